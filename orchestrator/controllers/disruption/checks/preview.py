"""Turns a preflight into the plan that a dry run shows."""

from collections.abc import Iterator
from functools import partial

from orchestrator.api.disruption.plan import Forecast, Plan, PlannedMachine, PlannedPod
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.checks.preflight import Preflight
from orchestrator.controllers.disruption.eviction import limits
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.survey import can_return
from orchestrator.controllers.disruption.forecast import schedule
from orchestrator.controllers.disruption.forecast.loads import Loads
from orchestrator.controllers.disruption.forecast.outlook import Outlook
from orchestrator.controllers.disruption.forecast.timings import precedents
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.placement import estimate, topology
from orchestrator.controllers.disruption.placement.neighbours import all_nodes
from orchestrator.controllers.disruption.pods import local_volumes
from orchestrator.controllers.disruption.pods.needs import unproved
from orchestrator.controllers.disruption.pods.services import is_served_by
from orchestrator.controllers.disruption.pods.workloads import kind_of, workload_of
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.kube.objects.kinds import JOB, POD, SERVICE
from orchestrator.kube.objects.meta import full_name_of, name_of, namespace_of, uid_of
from orchestrator.kube.objects.pods import is_agent, is_finished, is_ready
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Service

_FATES = {
    Way.SURGE: "moves, new pod first",
    Way.PARK: "evicted, and waits for the node",
    Way.ABANDON: "evicted, and cannot run again",
    Way.DOWN: "evicted, and not waited for, since it is down already",
}


def plan_of(preflight: Preflight) -> Plan:
    departures, places = {each.uid: each for each in preflight.survey.departures}, preflight.estimate.destinations()
    pods = [
        PlannedPod(
            node=candidate.result.name,
            pod=full_name_of(pod),
            owner=_owner(pod),
            fate=_fate(preflight, departures.get(uid_of(pod))),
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


def forecast_of(preflight: Preflight, commands: CommandStore) -> Forecast | None:
    """A command's nodes are all under way at once."""
    status, loads = preflight.status, Loads()
    if not preflight.candidates or not status.does.empties:
        return None
    loads.add(preflight.survey)
    outlook = Outlook(status, loads, precedents(commands, status))
    jobs = list(map(outlook.job, loads.nodes))
    return outlook.forecast(schedule.play(jobs, outlook.lanes, schedule.Terms(len(jobs))))


def _warnings(preflight: Preflight, unplaced: list[str]) -> Iterator[str]:
    status = preflight.status
    if unplaced:
        if not status.proves_placement:
            then = "it would be evicted all the same"
        elif status.summons_room:
            then = "if the scheduler agrees, and no autoscaler adds a node, the command rolls back"
        else:
            then = "if the scheduler agrees, the command rolls back"
        yield f"pod {unplaced[0]}{and_more(len(unplaced))} seems to have no place; {then}"
    if status.checks_placement:
        yield from unproved(preflight.needs)
    yield from preflight.warnings
    yield from (each.message for each in preflight.questions)
    yield from _early_ends(preflight)
    for each in preflight.candidates:
        if each.machine.node and status.overrides("local-data"):
            for volume in preflight.survey.doomed_volumes(each):
                yield f"{local_volumes.loss_of(volume, each.machine.node).what} is lost with {each.result.name}"


def _early_ends(preflight: Preflight) -> Iterator[str]:
    """Where the old machine goes before the successors are Ready."""
    if not preflight.status.does.ends_machine:
        return
    for each in preflight.candidates:
        if each.is_dead:
            yield f"{each.result.name} is dead, so its machine goes without waiting for its pods' successors"
    homes = {each.result.node or "" for each in preflight.candidates}
    spread = (each for each in preflight.survey.departures if each.holds_node and topology.hard_spread(each.pod))
    for title, alike in limits.by_workload(spread).items():
        if topology.is_held_up_by(alike[0].pod, homes, all_nodes(preflight.lookups)):
            yield f"{alike[0].node} may go before all pods of {title} run again, since their topology spread counts it"


def _owner(pod: Pod) -> str | None:
    workload = workload_of(pod)
    if workload is None:
        return None
    return f"Deployment {workload.deployment}" if workload.deployment else f"{workload.kind} {workload.name}"


def _fate(preflight: Preflight, departure: Departure | None) -> str:
    if departure is None:
        return "finishes first" if preflight.status.does.empties else "stays"
    pod = departure.pod
    if departure.way is Way.STAY:
        return "stays with the node"
    if is_finished(pod):
        return "removed"
    parts = [_FATES.get(departure.way, "evicted")]
    if departure.obstacle:
        parts.append(f"old pod first, since {departure.obstacle}")
    if departure.is_held and departure.way is not Way.SURGE:
        parts.append("once its PodDisruptionBudget allows")
    if is_agent(pod):
        parts.append("and needs no successor")
    elif can_return(pod, preflight.status.id):
        parts.append("may come back to this node, and is then left there")
    return ", ".join([*parts, *(f"losing {each.what}" for each in departure.losses)])


def _outages(preflight: Preflight) -> list[str]:
    """A workload that cannot be doubled, and has no other Ready pod, and the Services that have no others either."""
    survey, lookups, found = preflight.survey, preflight.lookups, []
    leaving = [each for each in survey.departures if is_ready(each.pod) and each.holds_node]
    down = [each.pod for each in leaving if each.way is Way.DROP]
    unplaced = not preflight.status.proves_placement and preflight.status.refills
    for alike in limits.by_workload(each for each in leaving if unplaced or each.way is not Way.SURGE).values():
        workload = alike[0].workload
        if workload and kind_of(workload) is not JOB and survey.ready(workload) <= (len(alike) if unplaced else 1):
            found.append(f"{_owner(alike[0].pod)} in {workload.namespace}")
            down += [each.pod for each in alike]
    uids, services = set(map(uid_of, down)), []
    # A Service can select one pod of several, such as a database's primary.
    evicted = {uid_of(each.pod): each.pod for each in leaving if each.way is not Way.SURGE}
    touched = [*down, *evicted.values()]
    for namespace in sorted(set(map(namespace_of, touched))):
        for service in lookups.items(SERVICE, namespace):
            if not any(is_served_by(service, pod) for pod in touched):
                continue
            serving = lookups.shared.once(("serving", uid_of(service)), partial(_serving, lookups, service))
            if serving and (serving <= uids or (len(serving) == 1 and serving <= evicted.keys())):
                services.append(f"Service {name_of(service)} in {namespace}")
    return [*services, *found]


def _serving(lookups: Lookups, service: Service) -> set[str]:
    ready = filter(is_ready, lookups.items(POD, namespace_of(service)))
    return {uid_of(pod) for pod in ready if is_served_by(service, pod)}
