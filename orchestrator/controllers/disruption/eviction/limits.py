"""How many of a workload's pods may be down at once. Pure decisions.

One without a PodDisruptionBudget is treated as if it had one with `maxUnavailable: 1`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from orchestrator.api.disruption.moves import Workload
from orchestrator.api.wording import counted
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.pods.pdbs import disruptions_allowed, most_disruptions
from orchestrator.controllers.disruption.pods.workloads import Group, kind_of
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import JOB
from orchestrator.kube.objects.meta import full_name_of, uid_of


def why_not_whole(workload: Workload, group: Group, accepts_pending: bool, excused: Collection[str] = ()) -> str | None:
    """A Job serves nobody, and often has pods that wait for their turn."""
    if kind_of(workload) is JOB:
        return None
    # An operator does not say how many it wants, so one that is stopping is the only sign that it will be short.
    counted_pods = group.active if group.wanted is not None else group.all_pods
    down = [pod for pod in counted_pods if not pods.is_ready(pod) and uid_of(pod) not in excused]
    if accepts_pending:
        down = [pod for pod in down if pods.refusal_of(pod) is None]
    if down:
        state = f"its pod {full_name_of(down[0])} is not Ready"
    elif group.wanted is not None and len(group.active) + len(group.released) < group.wanted:
        state = f"it has only {len(group.active)} of its {group.wanted} pods"
    else:
        return None
    return f"{workload.title} has no PodDisruptionBudget, and cannot spare another pod while {state}"


def by_workload(departures: Iterable[Departure]) -> dict[str, list[Departure]]:
    found = defaultdict(list)
    for each in departures:
        if each.title:
            found[each.title].append(each)
    return found


def too_many_stranded(departures: Sequence[Departure]) -> Iterator[str]:
    """Pods whose successors cannot run before the candidates go down are all down together."""
    stranded = (each for each in departures if each.way in (Way.PARK, Way.ABANDON) and pods.is_active(each.pod))
    for title, alike in by_workload(stranded).items():
        pdbs = [pdb for each in alike for pdb in each.pdbs]
        if len(alike) > max([1, *map(most_disruptions, pdbs)]):
            yield (
                f"{counted(len(alike), 'pod')} of {title} cannot leave {alike[0].node}, and would be down together; "
                "ask its owner for a PodDisruptionBudget that allows that"
            )


def overdrawn(returned: Sequence[Departure], groups: Mapping[str, Group]) -> str | None:
    """Pods that came back end with their node, all at once, and no eviction stands guard over that."""
    for pdb in {uid_of(pdb): pdb for each in returned for pdb in each.pdbs}.values():
        covered = [each.pod for each in returned if pdb in each.pdbs]
        # The first test also counts those that are about to be Ready, which the budget's status does not show yet.
        if len(covered) > most_disruptions(pdb) or sum(map(pods.is_ready, covered)) > disruptions_allowed(pdb):
            return _came_back(len(covered), f"PodDisruptionBudget {full_name_of(pdb)}")
    for title, alike in by_workload(returned).items():
        is_last = alike[0].deployment and groups[title].ready <= sum(pods.is_ready(each.pod) for each in alike)
        if is_last or sum(not each.pdbs for each in alike) > 1:
            return _came_back(len(alike), title)
    return None


def _came_back(count: int, loser: str) -> str:
    return f"{counted(count, 'pod')} came back past the cordon, more than {loser} can spare; narrow their tolerations"
