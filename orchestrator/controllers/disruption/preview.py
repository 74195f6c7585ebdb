"""Turns a review into the plan that a dry run shows."""

from collections.abc import Iterator

from orchestrator.api.plan import Plan, PlannedClaim, PlannedPod
from orchestrator.api.status import Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.blockers import can_return, has_local_data, pdb_blocker
from orchestrator.controllers.disruption.placement import estimate
from orchestrator.controllers.disruption.placement.needs import unproved, will_be_recreated
from orchestrator.controllers.disruption.replacement import Launch, build_replacement, describe
from orchestrator.controllers.disruption.review import Review
from orchestrator.controllers.disruption.survey import Subject
from orchestrator.kube.karpenter import CAPACITY_TYPE, DISRUPTED_TAINT, INSTANCE_TYPE, ZONE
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
from orchestrator.kube.pods import belongs_to_node, is_finished, is_workload, tolerates

_TYPES_SHOWN = 3


def plan_of(review: Review) -> Plan:
    status = review.status
    needs = [] if status.action == "release" else review.needs
    places = estimate.destinations(review.survey, review.subjects, needs, review.arrivals, status.action == "delete")
    pods = [
        PlannedPod(
            node=subject.result.name,
            pod=full_name_of(pod),
            owner=_owner(review, pod),
            fate=_fate(review, subject, pod),
            destination=places.get(uid_of(pod)),
        )
        for subject in review.subjects
        for pod in subject.pods
    ]
    return Plan(
        node_claims=[_claim(status, name, launch) for name, launch in review.launches.items()],
        pods=pods,
        outages=_outages(review),
        blockers=review.blockers,
        warnings=list(_warnings(review, [each.pod for each in pods if each.destination == estimate.NO_PLACE])),
    )


def _claim(status: Status, replaces: str, launch: Launch) -> PlannedClaim:
    first, pool = launch.choices[0], launch.constraints.pool
    claim = build_replacement("any", "any", replaces, pool, launch.shape, status, first)
    types, zones, capacity_types = (
        first.get(key) or launch.constraints.values(key) or [] for key in (INSTANCE_TYPE, ZONE, CAPACITY_TYPE)
    )
    listed = " or ".join(types[:_TYPES_SHOWN]) + and_more(len(types) - _TYPES_SHOWN + 1)
    narrowed = {key: values for key in (ZONE, CAPACITY_TYPE) if (values := launch.constraints.values(key))}
    return PlannedClaim(
        replaces=replaces,
        node_pool=name_of(pool),
        instance_types=launch.instance_types or [listed] * bool(types),
        zone=" or ".join(zones) or None,
        capacity_type=" or ".join(capacity_types) or None,
        requests=claim["spec"]["resources"]["requests"],
        otherwise=[describe(narrowed | each) for each in launch.choices[max(1, len(launch.instance_types)) :]],
    )


def _warnings(review: Review, unplaced: list[str]) -> Iterator[str]:
    status = review.status
    if unplaced:
        is_proved = status.checks_placement and not (status.terminate_first and status.placement is None)
        then = "if the scheduler agrees, the command rolls back" if is_proved else "it would be evicted all the same"
        yield f"pod {unplaced[0]}{and_more(len(unplaced))} seems to have no place; {then}"
    if status.checks_placement:
        yield from unproved(review.needs)
    for subject in review.subjects:
        period = subject.machine.claim and subject.machine.claim["spec"].get("terminationGracePeriod")
        if period and not review.drains_itself(subject):
            yield (
                f"{subject.result.name} has a terminationGracePeriod of {period}: by then Karpenter deletes the pods "
                "that are left on it, past PodDisruptionBudgets and do-not-disrupt"
            )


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
    if belongs_to_node(pod):
        return "stays with the node"
    if is_finished(pod):
        return "removed"
    is_ours = review.drains_itself(subject) or (review.status.checks_placement and will_be_recreated(pod))
    if not is_ours and tolerates(pod, DISRUPTED_TAINT):
        return "not evicted, since it tolerates Karpenter's taint; ends with the machine"
    if pdb_blocker(pod, review.survey.pdbs_beside(pod)):
        return "cannot be evicted now: its PodDisruptionBudget says no"
    losses = ["not recreated"] * (controller_of(pod) is None) + ["emptyDir lost"] * has_local_data(pod)
    losses += ["may come back to this node, and is then left there"] * can_return(pod, review.status.id)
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
