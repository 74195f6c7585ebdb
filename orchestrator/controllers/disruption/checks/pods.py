"""What stands in the way of moving the candidates' pods, from a survey of them."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason, Status
from orchestrator.controllers.disruption.checks.verdict import Facts, verdict
from orchestrator.controllers.disruption.eviction import limits
from orchestrator.controllers.disruption.eviction.departures import Way
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.pods.pdbs import is_held_by, is_short, most_disruptions
from orchestrator.controllers.disruption.providers import registry
from orchestrator.kube.objects.meta import full_name_of, name_of, namespace_of, uid_of
from orchestrator.kube.objects.pods import is_active, is_workload


class Question(NamedTuple):
    """A pod that cannot be doubled, and whose eviction would be denied now."""

    held: str
    advice: str
    # None if the workload is only short of pods. Otherwise it is the same until the budget or the pod changes.
    key: str | None
    workload: str | None = None

    @property
    def message(self) -> str:
        return f"{self.held}; {self.advice}"


def blockers(survey: Survey) -> list[Blocker]:
    """They include what the command overrides."""
    found, command = [], survey.command
    for candidate in survey.candidates:
        if candidate.machine.node is None:
            continue
        facts = Facts(
            candidate.machine.node,
            candidate.affected,
            is_dead=candidate.is_dead,
            is_left_running=registry.deletes_only_the_node(candidate),
            jobs=survey.jobs,
            volumes=survey.doomed_volumes(candidate),
            pdbs={namespace_of(pod): survey.lookups.pdbs_beside(pod) for pod in candidate.affected if is_workload(pod)},
            orphans=survey.orphans,
            rules=survey.rules,
            tied={each.uid for each in survey.departures if each.way is Way.PARK},
        )
        found += verdict(facts, command, survey.lookups.cluster.now())
    return [*found, *_of_workloads(survey, command)]


def _of_workloads(survey: Survey, command: Status) -> Iterator[Blocker]:
    for message in limits.too_many_stranded(survey.departures):
        yield Blocker(check="pdb", reason=Reason.BLOCKED, message=message)
    unsurged = (each for each in survey.departures if command.surge and each.obstacle and each.way is not Way.RETURNED)
    for title, alike in limits.by_workload(unsurged).items():
        message = f"{title} on {alike[0].node} cannot start its new pod first: {alike[0].obstacle}"
        yield Blocker(check="surge", reason=Reason.CANNOT_SURGE, message=message)


def questions(survey: Survey) -> list[Question]:
    found = []
    for each in survey.departures:
        if each.way in (Way.STAY, Way.RETURNED) or each.node in survey.dead or not is_active(each.pod):
            continue
        pod = f"pod {full_name_of(each.pod)}" + (f" of {each.title}" if each.title else "")
        if each.way is Way.SURGE:
            # Its successor makes up for it, and for no other pod that the budget lacks.
            for pdb in filter(is_short, each.pdbs):
                held = f"{pod} is held by PodDisruptionBudget {name_of(pdb)}, which lacks Ready pods"
                found.append(Question(held, "wait for them", None, each.title))
        elif len(each.pdbs) == 1 and is_held_by(each.pod, pdb := each.pdbs[0]):
            held = f"{pod} is held by PodDisruptionBudget {name_of(pdb)}, which allows no disruption"
            if most_disruptions(pdb) and each.way is not Way.DOWN:
                found.append(Question(f"{held} until its other pods are Ready", "wait for them", None, each.title))
            else:
                key = f"{each.uid}/{uid_of(pdb)}/{pdb['metadata']['generation']}"
                found.append(Question(held, f"its owner is asked to hand over once {each.node} is cordoned", key))
        elif not each.pdbs and each.workload and each.way is not Way.DOWN:
            group = survey.group(each.workload)
            if why := limits.why_not_whole(each.workload, group, not survey.command.proves_placement, survey.leaving):
                found.append(Question(why, "wait for that", None, each.title))
    return list(dict.fromkeys(found))
