"""What each node has to move, and how fast each of those workloads may be moved."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from statistics import median

from pydantic import Field

from orchestrator.api.model import Model
from orchestrator.controllers.disruption.eviction import limits, successors
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.nodes.lookups import Candidate
from orchestrator.controllers.disruption.placement import pulling, topology
from orchestrator.controllers.disruption.pods.pdbs import most_disruptions
from orchestrator.controllers.disruption.pods.workloads import Group, kind_of
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import JOB, REPLICA_SET
from orchestrator.kube.objects.meta import condition
from orchestrator.kube.objects.shapes import Pod

# A pod that became Ready later than this has most likely been unready in between.
_LONGEST_STEP = 900
_SAMPLES = 20


class Pace(Model):
    """Of one workload."""

    # How many of its pods may be moving at once, on all nodes together and on one.
    limit: int
    batch: int
    # It has no Ready pod while one moves.
    is_lone: bool = False
    # Its pods wait for their node.
    is_parked: bool = False
    is_pulled_ahead: bool = False
    # A successor comes only when the old pod has stopped.
    stops_first: bool = False
    # For how long a successor is watched once it is Ready.
    trial: float = 0
    # How long some of its present pods took from being scheduled to Ready: what pulling ahead saves, and the rest.
    pulls: list[float] = Field(default_factory=list)
    starts: list[float] = Field(default_factory=list)

    @property
    def pull(self) -> float:
        """Only the first of them on a node had to pull."""
        return median([each for each in self.pulls if each >= max(self.pulls) / 2]) if self.pulls else 0

    @property
    def start(self) -> float | None:
        """Each time is in whole seconds, so the mean is finer than the median."""
        usual = [each for each in self.starts if each <= 2 * median(self.starts) + 1]
        return sum(usual) / len(usual) if usual else None


class Load(Model):
    """Of one node."""

    # By the title of their workload.
    pods: dict[str, int] = Field(default_factory=dict)
    # Its NodePool, or its provider's group.
    pool: str | None = None
    # How long its own machine took to be ready.
    boot: float | None = None
    # An exhausted PodDisruptionBudget has to be asked.
    is_asked: bool = False


class Loads(Model):
    nodes: dict[str, Load] = Field(default_factory=dict)
    workloads: dict[str, Pace] = Field(default_factory=dict)

    def add(self, survey: Survey) -> None:
        by_node = defaultdict(list)
        for each in survey.departures:
            if each.way in (Way.SURGE, Way.EVICT, Way.PARK) and pods.is_active(each.pod):
                by_node[each.node].append(each)
        for candidate in survey.candidates:
            self._add_node(survey, candidate, by_node[candidate.result.node or ""])

    def _add_node(self, survey: Survey, candidate: Candidate, leaving: Sequence[Departure]) -> None:
        result, instance = candidate.result, candidate.machine.instance
        load = self.nodes[result.name] = Load(
            pool=result.node_pool or result.group,
            boot=instance.startup_seconds if instance else None,
            is_asked=any(_is_asked(each) for each in leaving) and not survey.command.overrides("pdb"),
        )
        for title, alike in limits.by_workload(leaving).items():
            load.pods[title] = len(alike)
            if title not in self.workloads:
                self.workloads[title] = _pace(survey, alike[0])
            pace = self.workloads[title]
            if len(pace.starts) < _SAMPLES and (times := start_times(alike[0].pod)):
                pace.pulls.append(times[0])
                pace.starts.append(times[1])


def _is_asked(departure: Departure) -> bool:
    return departure.way is not Way.SURGE and departure.is_held and not most_disruptions(departure.pdbs[0])


def _pace(survey: Survey, departure: Departure) -> Pace:
    pod, workload, command = departure.pod, departure.workload, survey.command
    assert workload
    if departure.deployment:
        limit, is_lone = max(1, departure.allowance), False
        group = Group([pod], min_ready_seconds=departure.deployment["spec"].get("minReadySeconds", 0))
    else:
        group = survey.group(workload)
        limit = max(1, min(most_disruptions(departure.pdbs[0]), group.ready - 1)) if departure.pdbs else 1
        is_lone = group.ready <= 1 and kind_of(workload) is not JOB
    return Pace(
        limit=limit,
        batch=1 if departure.deployment and topology.hard_spread(pod) else limit,
        is_lone=is_lone,
        stops_first=kind_of(workload) not in (REPLICA_SET, JOB),
        is_parked=departure.way is Way.PARK,
        is_pulled_ahead=command.grows and command.proves_placement and bool(pulling.images_of(pod)),
        trial=successors.trial(group).total_seconds(),
    )


def start_times(pod: Pod) -> tuple[float, float] | None:
    """Its pull, and the rest of its start."""
    containers = pod["status"].get("containerStatuses", [])
    started = [each.get("state", {}).get("running", {}).get("startedAt", "") for each in containers]
    scheduled, ready = (condition(pod, name).get("lastTransitionTime") for name in ("PodScheduled", "Ready"))
    if not (scheduled and ready and started and all(started)) or any(each.get("restartCount") for each in containers):
        return None
    first, second, third = map(datetime.fromisoformat, (scheduled, max(started), ready))
    # Nothing tells the time that a volume took to attach from that of a pull, and every successor needs it again.
    pull = 0 if pods.claim_names_of(pod) else max(0, (second - first).total_seconds() - _init_seconds(pod))
    start = (third - first).total_seconds() - pull
    return (pull, max(0, start)) if pods.is_ready(pod) and max(pull, start) < _LONGEST_STEP else None


def _init_seconds(pod: Pod) -> float:
    seconds = 0.0
    for container in pod["status"].get("initContainerStatuses", []):
        run = container.get("state", {}).get("terminated", {})
        if (began := run.get("startedAt")) and (ended := run.get("finishedAt")):
            seconds += (datetime.fromisoformat(ended) - datetime.fromisoformat(began)).total_seconds()
    return seconds
