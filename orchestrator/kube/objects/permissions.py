"""Rights in the cluster, and the RBAC rules that grant them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from orchestrator.kube.objects.kinds import Kind

# Stands for the namespace in the settings.
OUR_NAMESPACE = "$namespace"
SYSTEM_NAMESPACE = "kube-system"


@dataclass(frozen=True)
class Permission:
    kind: Kind
    verbs: str
    subresource: str | None = None
    namespace: str | None = None
    # Only objects of these names.
    names: tuple[str, ...] = ()

    def attributes(self, our_namespace: str) -> list[dict[str, str | None]]:
        """What to ask in an access review, for each verb."""
        target = {
            "group": self.kind.group,
            "resource": self.kind.plural,
            "subresource": self.subresource,
            "namespace": our_namespace if self.namespace == OUR_NAMESPACE else self.namespace,
            "name": next(iter(self.names), None),
        }
        return [{**target, "verb": verb} for verb in self.verbs.split()]


def merged(permissions: Iterable[Permission]) -> list[Permission]:
    """One for each target, with all the verbs that any of these has for it."""
    verbs: dict[Permission, set[str]] = defaultdict(set)
    for each in permissions:
        verbs[replace(each, verbs="")].update(each.verbs.split())
    return [replace(target, verbs=" ".join(sorted(given))) for target, given in verbs.items()]


def rules(permissions: Iterable[Permission]) -> dict[str, list[dict[str, list[str]]]]:
    """By namespace."""
    resources: dict[tuple[str, str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for each in dict.fromkeys(permissions):
        resource = "/".join(filter(None, [each.kind.plural, each.subresource]))
        # GKE Autopilot allows no Role in kube-system. Limited to our names, a ClusterRole gives little more.
        is_cluster_wide = not each.namespace or (each.namespace == SYSTEM_NAMESPACE and each.names)
        scope = "cluster" if is_cluster_wide else str(each.namespace)
        resources[scope, each.kind.group, str(each.verbs), each.names].append(resource)
    scopes = defaultdict(list)
    for (scope, group, verbs, names), listed in resources.items():
        named = {"resourceNames": list(names)} if names else {}
        scopes[scope].append({"apiGroups": [group], "resources": listed, **named, "verbs": verbs.split()})
    return dict(scopes)
