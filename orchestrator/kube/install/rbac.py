"""The roles and bindings that give a ServiceAccount some permissions."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.permissions import OUR_NAMESPACE, Permission, rules
from orchestrator.kube.objects.shapes import JsonObject

_GROUP = "rbac.authorization.k8s.io"


def kind_named(name: str) -> Kind:
    return Kind(f"{_GROUP}/v1", name, f"{name.lower()}s")


def manifests(
    purpose: str, permissions: Iterable[Permission], namespace: str, account: str, our_namespace: str
) -> Iterator[JsonObject]:
    """Their names are the account's own, so that applying them takes nothing from another."""
    name = f"orchestrator:{namespace}:{account}:{purpose}"
    located = (
        replace(each, namespace=our_namespace) if each.namespace == OUR_NAMESPACE else each for each in permissions
    )
    for scope, granted in rules(located).items():
        role, where = ("ClusterRole", {}) if scope == "cluster" else ("Role", {"namespace": scope})
        yield kind_named(role).new({"name": name, **where}, rules=granted)
        yield kind_named(f"{role}Binding").new(
            {"name": name, **where},
            roleRef={"apiGroup": _GROUP, "kind": role, "name": name},
            subjects=[{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        )
