"""Identities on the sandbox, with the roles that the chart gives."""

import uuid

import yaml

from orchestrator.kube.install.rbac import kind_named
from orchestrator.kube.objects.kinds import ACCESS_REVIEW
from orchestrator.sdk.testing.waiting import eventually
from tests.support.servers.proxy import write_kubeconfig
from tests.support.space import SERVICE_ACCOUNT
from tests.support.tools import ROOT

RULES = yaml.safe_load((ROOT / "chart/files/rbac.yaml").read_text())


def grant(api, user, *parts):
    """Each part has rules by namespace, as in `RULES`. Returns once the API server applies them."""
    for scope, rules in (each for part in parts for each in part.items()):
        role = "ClusterRole" if scope == "cluster" else "Role"
        metadata = {
            "name": uuid.uuid4().hex,
            "namespace": {"cluster": None, "$namespace": "kube-system"}.get(scope, scope),
        }
        roles, bindings = kind_named(role), kind_named(f"{role}Binding")
        api.create(roles, roles.new(metadata, rules=rules))
        reference = {"apiGroup": roles.group, "kind": role, "name": metadata["name"]}
        api.create(bindings, bindings.new(metadata, roleRef=reference, subjects=[{"kind": "User", "name": user}]))
        resource, _, subresource = rules[0]["resources"][0].partition("/")
        target = {"group": rules[0]["apiGroups"][0], "resource": resource, "subresource": subresource}
        target |= {"verb": rules[0]["verbs"][0], "namespace": metadata["namespace"]}
        target |= {"name": rules[0].get("resourceNames", [None])[0]}
        review = ACCESS_REVIEW.new({}, spec={"user": user, "resourceAttributes": target})
        eventually(lambda review=review: api.create(ACCESS_REVIEW, review)["status"]["allowed"])


class Account:
    """A new ServiceAccount, unless one is named."""

    def __init__(self, plane, *rights, name=None, namespace="default"):
        self._plane, self._name, self._namespace = plane, name or f"caller-{uuid.uuid4().hex[:8]}", namespace
        self.user = f"system:serviceaccount:{namespace}:{self._name}"
        if not name:
            plane.api.create(SERVICE_ACCOUNT, SERVICE_ACCOUNT.new({"name": self._name, "namespace": namespace}))
        grant(plane.api, self.user, *(RULES["rights"][each] for each in rights))
        self.token = self.new_token()

    def new_token(self, **spec):
        path = SERVICE_ACCOUNT.path(self._name, self._namespace, "token")
        return self._plane.api.request("POST", path, {"spec": spec})["status"]["token"]

    def kubeconfig(self, folder):
        cluster = {"server": self._plane.api.host, "certificate-authority": str(self._plane.folder / "ca.crt")}
        return str(write_kubeconfig(folder / f"{self._name}.kubeconfig", cluster, {"token": self.token}))

    def delete(self):
        self._plane.api.request("DELETE", SERVICE_ACCOUNT.path(self._name, self._namespace))
