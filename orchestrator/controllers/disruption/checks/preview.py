"""Turns a preflight into the plan that a dry run shows."""

from collections.abc import Iterator

from orchestrator.api.disruption.plan import Plan, PlannedMachine, PlannedPod
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.checks.blockers import can_return, has_local_data, pdb_blocker
from orchestrator.controllers.disruption.checks.preflight import Preflight
from orchestrator.controllers.disruption.lookups import Candidate
from orchestrator.controllers.disruption.nodes.autoscalers import DISRUPTED_TAINT
from orchestrator.controllers.disruption.placement import estimate
from orchestrator.controllers.disruption.placement.needs import unproved, will_be_recreated
from orchestrator.controllers.disruption.providers import registry
from orchestrator.kube.objects.kinds import POD, SERVICE
from orchestrator.kube.objects.meta import controller_of, full_name_of, is_deleting, is_true, labels_of, name_of, uid_of
from orchestrator.kube.objects.pods import belongs_to_node, is_finished, is_workload, tolerates
from orchestrator.kube.objects.shapes import Pod


def plan_of(preflight: Preflight) -> Plan:
    status = preflight.status
    needs = [] if status.action == "release" else preflight.needs
    places = estimate.destinations(
        preflight.lookups, preflight.candidates, needs, preflight.arrivals, status.action == "delete"
    )
    pods = [
        PlannedPod(
            node=candidate.result.name,
            pod=full_name_of(pod),
            owner=_owner(preflight, pod),
            fate=_fate(preflight, candidate, pod),
            destination=places.get(uid_of(pod)),
        )
        for candidate in preflight.candidates
        for pod in candidate.pods
    ]
    results = [candidate.result for candidate in preflight.candidates]
    return Plan(
        machines=[
            PlannedMachine(
                node=each.name,
                provider=each.provider,
                machine=each.machine_id or each.node_claim,
                group=each.group or each.node_pool,
            )
            for each in results
            if each.provider
        ],
        node_claims=[
            plan.preview.model_copy(update={"replaces": name})
            for name, plan in preflight.launches.items()
            if plan.preview
        ],
        pods=pods,
        outages=_outages(preflight),
        blockers=preflight.blockers,
        gates=preflight.gates,
        warnings=list(_warnings(preflight, [each.pod for each in pods if each.destination == estimate.NO_PLACE])),
    )


def _warnings(preflight: Preflight, unplaced: list[str]) -> Iterator[str]:
    status = preflight.status
    if unplaced:
        is_proved = status.checks_placement and not (status.terminate_first and status.placement is None)
        then = "if the scheduler agrees, the command rolls back" if is_proved else "it would be evicted all the same"
        yield f"pod {unplaced[0]}{and_more(len(unplaced))} seems to have no place; {then}"
    if status.checks_placement:
        yield from unproved(preflight.needs)
    yield from preflight.warnings
    for candidate in preflight.candidates:
        warning = registry.provider_of(candidate.result).termination_warning(candidate.machine)
        if warning and not preflight.is_drained_by_us(candidate):
            yield f"{candidate.result.name} {warning}"


def _owner(preflight: Preflight, pod: Pod) -> str | None:
    if deployment := preflight.lookups.deployment(pod):
        return f"Deployment {name_of(deployment)}"
    owner = controller_of(pod)
    return f"{owner['kind']} {owner['name']}" if owner else None


def _fate(preflight: Preflight, candidate: Candidate, pod: Pod) -> str:
    if uid_of(pod) in candidate.awaited:
        return "finishes first"
    if any(uid_of(move.pod) == uid_of(pod) for move in preflight.moves):
        return "moves, new pod first"
    if belongs_to_node(pod):
        return "stays with the node"
    if is_finished(pod):
        return "removed"
    is_ours = preflight.is_drained_by_us(candidate) or (preflight.status.checks_placement and will_be_recreated(pod))
    if not is_ours and tolerates(pod, DISRUPTED_TAINT):
        return "not evicted, since it tolerates Karpenter's taint; ends with the machine"
    if pdb_blocker(pod, preflight.lookups.pdbs_beside(pod)):
        return "cannot be evicted now: its PodDisruptionBudget says no"
    losses = ["not recreated"] * (controller_of(pod) is None) + ["emptyDir lost"] * has_local_data(pod)
    losses += ["may come back to this node, and is then left there"] * can_return(pod, preflight.status.id)
    return ", ".join(["evicted", *losses])


def _outages(preflight: Preflight) -> list[str]:
    evicted = {
        uid_of(pod): pod
        for candidate in preflight.candidates
        for pod in preflight.evicted(candidate)
        if is_workload(pod)
    }
    found = []
    for namespace in sorted({pod["metadata"]["namespace"] for pod in evicted.values()}):
        serving = [
            pod for pod in preflight.lookups.items(POD, namespace) if is_true(pod, "Ready") and not is_deleting(pod)
        ]
        groups = {
            f"Service {name_of(service)}": [pod for pod in serving if selector.items() <= labels_of(pod).items()]
            for service in preflight.lookups.items(SERVICE, namespace)
            if (selector := service["spec"].get("selector"))
        }
        for pod in serving:
            owner = controller_of(pod)
            if uid_of(pod) in evicted and owner and owner["kind"] in ("ReplicaSet", "StatefulSet"):
                groups[_owner(preflight, pod) or ""] = [each for each in serving if controller_of(each) == owner]
        found += [
            f"{name} in {namespace}"
            for name, pods in groups.items()
            if pods and all(uid_of(pod) in evicted for pod in pods)
        ]
    return found
