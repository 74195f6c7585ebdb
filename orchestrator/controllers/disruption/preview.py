"""Turns a review into the plan that a dry run shows."""

from orchestrator.api.plan import Plan, PlannedClaim, PlannedPod
from orchestrator.controllers.disruption.blockers import has_local_data, pdb_blocker
from orchestrator.controllers.disruption.replacement import shape_of
from orchestrator.controllers.disruption.review import Review
from orchestrator.controllers.disruption.survey import Subject
from orchestrator.kube.karpenter import ZONE
from orchestrator.kube.objects import (
    POD,
    SERVICE,
    Object,
    controller_of,
    full_name_of,
    is_deleting,
    is_true,
    labels_of,
    name_of,
    uid_of,
)
from orchestrator.kube.pods import belongs_to_node, is_finished, is_workload


def plan_of(review: Review) -> Plan:
    claims = [
        PlannedClaim(
            replaces=subject.result.name,
            node_pool=subject.result.node_pool or "",
            instance_types=review.instance_types[subject.result.name],
            zone=subject.machine.labels.get(ZONE),
            capacity_type=subject.result.capacity_type,
            requests=shape_of({}, subject.affected).requests,
        )
        for subject in review.subjects
        if subject.result.name in review.instance_types
    ]
    pods = [
        PlannedPod(
            node=subject.result.name, pod=full_name_of(pod), owner=_owner(review, pod), fate=_fate(review, subject, pod)
        )
        for subject in review.subjects
        for pod in subject.pods
    ]
    return Plan(node_claims=claims, pods=pods, outages=_outages(review), blockers=review.blockers)


def _owner(review: Review, pod: Object) -> str | None:
    if deployment := review.survey.deployment(pod):
        return f"Deployment {name_of(deployment)}"
    owner = controller_of(pod)
    return f"{owner['kind']} {owner['name']}" if owner else None


def _fate(review: Review, subject: Subject, pod: Object) -> str:
    if uid_of(pod) in subject.awaited:
        return "finishes first"
    if any(uid_of(move.pod) == uid_of(pod) for move in review.moves):
        return "moves, new pod first"
    if is_finished(pod):
        return "removed"
    if belongs_to_node(pod):
        return "stays with the node"
    if pdb_blocker(pod, review.pdbs_beside(pod)):
        return "cannot be evicted now: its PodDisruptionBudget says no"
    losses = ["not recreated"] * (controller_of(pod) is None) + ["emptyDir lost"] * has_local_data(pod)
    return ", ".join(["evicted", *losses])


def _outages(review: Review) -> list[str]:
    evicted = {uid_of(pod): pod for subject in review.subjects for pod in review.evicted(subject) if is_workload(pod)}
    found = []
    for namespace in sorted({pod["metadata"]["namespace"] for pod in evicted.values()}):
        serving = [pod for pod in review.survey.items(POD, namespace) if is_true(pod, "Ready") and not is_deleting(pod)]
        groups = {
            f"Service {name_of(service)}": [pod for pod in serving if selector.items() <= labels_of(pod).items()]
            for service in review.survey.items(SERVICE, namespace)
            if (selector := service["spec"].get("selector"))
        }
        for pod in serving:
            owner = controller_of(pod)
            if uid_of(pod) in evicted and owner and owner["kind"] in ("ReplicaSet", "StatefulSet"):
                groups[_owner(review, pod) or ""] = [each for each in serving if controller_of(each) == owner]
        found += [
            f"{name} in {namespace}"
            for name, pods in groups.items()
            if pods and all(uid_of(pod) in evicted for pod in pods)
        ]
    return found
