"""How long each step takes in this cluster: as in its latest commands, or else as its machines and pods once took."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from statistics import median

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.status import Phase, Status
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import and_more, counted
from orchestrator.controllers.disruption.forecast.loads import Load, Loads
from orchestrator.controllers.disruption.storage.store import CommandStore

_COMMANDS_READ = 30
# What our own passes and the scheduler add, where no command has shown it.
_OWN_LEAD, _OWN_BATCH, _OWN_TAIL = 1.0, 0.3, 0.5
# No command shows this: one has given up a slot or a workload, and the next has to be woken and look.
HANDOVER = 0.5


def precedents(commands: CommandStore, wanted: CommandFields, running: int = 0) -> list[Status]:
    """The latest that did the same, and succeeded. So many are `running` that are no use."""
    latest, _ = commands.newest(_COMMANDS_READ + min(running, 100))
    return [each for each in latest if each.phase is Phase.SUCCEEDED and _kind(each) == _kind(wanted)]


def _kind(command: CommandFields) -> tuple[object, ...]:
    return command.action, command.launch, command.terminate_first, bool(command.wait_for_new_nodes)


@dataclass(frozen=True)
class _Measured:
    """From submitting a command until its pods could move, and from its last move to its end."""

    lead: float
    tail: float
    count: int

    @classmethod
    def of(cls, commands: Sequence[Status]) -> "_Measured":
        leads, tails = [], []
        for each in commands:
            assert each.committed_at and each.finished_at
            leads.append(
                (((each.proof and each.proof.pulled_at) or each.committed_at) - each.submitted_at).total_seconds()
            )
            tails.append(
                (each.finished_at - (each.drain.moved_at if each.drain else each.committed_at)).total_seconds()
            )
        return cls(median(leads), median(tails), len(commands))


class Timings:
    """In seconds. What nothing tells of counts as none, and is listed in `unmeasured`."""

    def __init__(self, command: CommandFields, loads: Loads, earlier: Sequence[Status]) -> None:
        self._command, self._loads = command, loads
        earlier = [each for each in earlier if each.committed_at]
        by_pool, totals = defaultdict(list), defaultdict[str, list[float]](lambda: [0, 0])
        for each in earlier:
            by_pool[each.nodes[0].node_pool or each.nodes[0].group].append(each)
            for entry in (entry for entry in each.account or [] if entry.batches):
                totals[entry.title][0] += entry.batch_seconds or 0
                totals[entry.title][1] += entry.batches or 0
        self._overall = _Measured.of(earlier) if earlier else None
        self._of_pool = {pool: _Measured.of(commands) for pool, commands in by_pool.items()}
        self._batches = {title: seconds / count for title, (seconds, count) in totals.items()}
        boots = [each.boot for each in loads.nodes.values() if each.boot is not None]
        self._boot = median(boots) if boots else None
        self._pulls = {title: each.pull for title, each in loads.workloads.items()}

    @property
    def knows_machines(self) -> bool:
        """Whether it has the time that usually counts for most."""
        return self._overall is not None or (self._command.awaits_capacity and self._boot is not None)

    def lead(self, load: Load) -> float:
        """Until its first pod can move."""
        if measured := self._of_pool.get(load.pool, self._overall):
            return measured.lead
        ahead = (self._pulls[title] for title in load.pods if self._loads.workloads[title].is_pulled_ahead)
        return _OWN_LEAD + ((self._boot or 0) if self._command.grows else 0) + max(ahead, default=0)

    def tail(self, load: Load) -> float:
        """From when its last pod has moved."""
        if measured := self._of_pool.get(load.pool, self._overall):
            return measured.tail
        return _OWN_TAIL + ((self._boot or 0) if self._command.refills else 0)

    def batch(self, title: str) -> float | None:
        if title in self._batches:
            return self._batches[title]
        pace = self._loads.workloads[title]
        if (start := pace.start) is None:
            return None
        return _OWN_BATCH + (0 if pace.is_pulled_ahead else self._pulls[title]) + start + pace.trial

    def omits_stop(self, title: str) -> bool:
        return self._loads.workloads[title].stops_first and title not in self._batches

    @property
    def measured(self) -> list[str]:
        found = []
        if each := self._overall:
            found.append(
                f"a node takes {_about(each.lead)} until its pods move and {_about(each.tail)} afterwards, "
                f"as in {counted(each.count, 'recent command')}"
            )
        elif self._command.awaits_capacity and self._boot is not None:
            found.append(f"a machine boots in {_about(self._boot)}, as the present ones did")
        times = {title: seconds for title in self._loads.workloads if (seconds := self.batch(title)) is not None}
        if times:
            slowest = max(times, key=times.__getitem__)
            source = "in recent commands" if slowest in self._batches else "its present pods started"
            found.append(f"the slowest pods, of {slowest}, move in {_about(times[slowest])}, as {source}")
        return found

    @property
    def unmeasured(self) -> list[str]:
        command, found = self._command, []
        if self._overall is None:
            if command.awaits_capacity and self._boot is None:
                found.append("how long a machine takes to boot")
            if command.does.comes_back:
                found.append("how long a reboot takes")
            found.append("how long pods take to stop" + (", and a machine to end" if command.does.ends_machine else ""))
        elif stopping := list(filter(self.omits_stop, self._loads.workloads)):
            found.append(f"how long the pods of {stopping[0]}{and_more(len(stopping))} take to stop")
        if unknown := [title for title in self._loads.workloads if self.batch(title) is None]:
            found.append(f"how long the pods of {unknown[0]}{and_more(len(unknown))} take to start")
        if command.rollout and command.does.leaves_drained:
            found.append("how long each node stays drained")
        if asked := [name for name, load in self._loads.nodes.items() if load.is_asked]:
            found.append(f"how long a PodDisruptionBudget holds {asked[0]}{and_more(len(asked))}")
        if command.wait_for_pods and self._overall is None:
            found.append("how long the awaited pods still run")
        return found


def _about(seconds: float) -> str:
    return format_duration(timedelta(seconds=round(seconds)))
