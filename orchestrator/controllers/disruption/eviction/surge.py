"""Moving a Deployment's pod new pod first. Pure decisions.

The pod is released from its ReplicaSet, which then makes a successor. It runs on meanwhile, and still counts for its
Services and its PodDisruptionBudget. No Deployment is touched, so an HPA and GitOps have nothing to revert.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from orchestrator.controllers.disruption.nodes.budgets import share
from orchestrator.controllers.disruption.pods.needs import required_terms
from orchestrator.controllers.disruption.pods.workloads import RELEASED, TEMPLATE_HASH, Release, release_of
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import DEPLOYMENT, REPLICA_SET
from orchestrator.kube.objects.meta import controller_of, labels_of, name_of, uid_of
from orchestrator.kube.objects.nodes import HOSTNAME
from orchestrator.kube.objects.selectors import matches, satisfies
from orchestrator.kube.objects.shapes import OwnerReference, Patch, Pod, Requirement
from orchestrator.kube.objects.workload_shapes import Deployment, Pdb, ResourceQuota, Service, VolumeClaim


@dataclass(frozen=True)
class Surroundings:
    """What, in a pod's namespace, has a say in whether it can be doubled."""

    claims: Sequence[VolumeClaim]
    services: Sequence[Service]
    pdbs: Sequence[Pdb]
    quotas: Sequence[ResourceQuota]
    pods: Sequence[Pod]


def allowance(deployment: Deployment) -> int:
    """How many pods it may have beyond its replicas."""
    spec = deployment["spec"]
    rolling = spec["strategy"].get("rollingUpdate")
    return share(rolling["maxSurge"], max(1, spec["replicas"])) if rolling else 0


def obstacle(pod: Pod, deployment: Deployment, around: Surroundings) -> str | None:
    if deployment["spec"]["strategy"]["type"] == "Recreate":
        return "its strategy is Recreate"
    if allowance(deployment) < 1:
        return "its maxSurge is 0"
    if deployment["spec"]["template"]["spec"].get("nodeName"):
        return "its nodeName puts the new pod on the same node"
    for claim in around.claims:
        if not {"ReadWriteMany", "ReadOnlyMany"} & set(claim["spec"]["accessModes"]):
            return f"only one node at a time can mount its ReadWriteOnce volume {name_of(claim)}"
    return _kept_out(pod) or _selected_by_hash(pod, around) or _over_quota(pod, around)


def _kept_out(pod: Pod) -> str | None:
    """The old pod still counts for the rules of the new one."""
    for term in required_terms(pod, "podAntiAffinity"):
        if term["topologyKey"] != HOSTNAME and matches(term.get("labelSelector"), labels_of(pod)):
            return f"its anti-affinity keeps the new pod out of the old one's {term['topologyKey']}"
    for term in required_terms(pod, "podAffinity"):
        if term["topologyKey"] == HOSTNAME and matches(term.get("labelSelector"), labels_of(pod)):
            return "its affinity keeps the new pod on the old one's node"
    return None


def _selected_by_hash(pod: Pod, around: Surroundings) -> str | None:
    labels = labels_of(pod)
    without = {key: value for key, value in labels.items() if key != TEMPLATE_HASH}
    for service in around.services:
        selector = service["spec"].get("selector") or {}
        if TEMPLATE_HASH in selector and selector.items() <= labels.items():
            return f"Service {name_of(service)} selects its {TEMPLATE_HASH}"
    for pdb in around.pdbs:
        if matches(pdb["spec"].get("selector"), labels) != matches(pdb["spec"].get("selector"), without):
            return f"PodDisruptionBudget {name_of(pdb)} selects its {TEMPLATE_HASH}"
    return None


def _over_quota(pod: Pod, around: Surroundings) -> str | None:
    """A quota's own count lags, and includes pods on their way out, whose share the successor only has to wait for."""
    for quota in (each for each in around.quotas if is_in_scope(pod, each)):
        staying = (each for each in around.pods if pods.is_active(each) and not release_of(each))
        used, wanted = pods.total(_charge(each) for each in staying if is_in_scope(each, quota)), _charge(pod)
        for name, most in pods.parse_resources(quota["spec"].get("hard")).items():
            if wanted.get(name) and used.get(name, 0) + wanted[name] > most:
                return f"ResourceQuota {name_of(quota)} has no {name} left for another pod"
    return None


def _charge(pod: Pod) -> pods.Resources:
    """Under each name that a quota may use."""
    requests = pods.requests_of(pod)
    limits = pods.total(
        pods.parse_resources(each.get("resources", {}).get("limits")) for each in pods.running_containers(pod)
    )
    return {
        **requests,
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{name}": amount for name, amount in limits.items()},
        "count/pods": Decimal(1),
    }


def is_in_scope(pod: Pod, quota: ResourceQuota) -> bool:
    is_best_effort, ends = pod["status"].get("qosClass") == "BestEffort", "activeDeadlineSeconds" in pod["spec"]
    holds = {
        "BestEffort": is_best_effort,
        "NotBestEffort": not is_best_effort,
        "Terminating": ends,
        "NotTerminating": not ends,
    }
    expressions = [
        *({"scopeName": name, "operator": "Exists"} for name in quota["spec"].get("scopes", [])),
        *quota["spec"].get("scopeSelector", {}).get("matchExpressions", []),
    ]
    for each in expressions:
        if each["scopeName"] == "PriorityClass":
            requirement = Requirement(key="", operator=each["operator"], values=list(each.get("values", [])))
            if not satisfies(pod["spec"].get("priorityClassName"), [requirement]):
                return False
        elif not holds.get(each["scopeName"]):
            return False
    return True


def release(pod: Pod, deployment: Deployment, command_id: str) -> Patch | None:
    """The Deployment becomes its owner. Otherwise the pod would outlive that, and Argo CD might prune it."""
    owner = controller_of(pod)
    if owner is None or not pods.is_active(pod):
        return None
    note = Release(
        uid=uid_of(pod),
        command=command_id,
        hash=labels_of(pod)[TEMPLATE_HASH],
        replica_set=owner["name"],
        replica_set_uid=owner["uid"],
    )
    metadata = {
        "labels": {TEMPLATE_HASH: None},
        "annotations": {RELEASED: note.model_dump_json()},
        "ownerReferences": [*_other_owners(pod), DEPLOYMENT.reference(deployment)],
    }
    return {"metadata": metadata}


def put_back(pod: Pod, command_id: str) -> Patch | None:
    """Its ReplicaSet then has a pod too many, and removes one that is not Ready before any that is."""
    note = release_of(pod)
    if note is None or note.command != command_id or not pods.is_active(pod):
        return None
    owner = {"apiVersion": REPLICA_SET.api_version, "kind": REPLICA_SET.name, "name": note.replica_set}
    controller = {**owner, "uid": note.replica_set_uid, "controller": True, "blockOwnerDeletion": True}
    metadata = {
        "labels": {TEMPLATE_HASH: note.hash},
        "annotations": {RELEASED: None},
        "ownerReferences": [*_other_owners(pod), controller],
    }
    return {"metadata": metadata}


def _other_owners(pod: Pod) -> Iterable[OwnerReference]:
    owners = pod["metadata"].get("ownerReferences", [])
    return (each for each in owners if not each.get("controller") and not DEPLOYMENT.is_kind_of(each))
