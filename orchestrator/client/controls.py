"""What an operator does beside submitting: approve, freeze, and look at everything in flight."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from orchestrator.api.disruption.freeze import FreezeReport, FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, Decision, GateResult
from orchestrator.api.disruption.people import is_same_person
from orchestrator.api.disruption.policy import PolicyPhase
from orchestrator.api.disruption.rollout import Stage
from orchestrator.api.disruption.status import NodeState, Phase, Requester, Status
from orchestrator.api.disruption.work import InFlight, Work
from orchestrator.api.errors import Forbidden, Refused, Taken, Unavailable, UnknownCommand, Unreadable
from orchestrator.client.commands import RedisCommands, own_commands
from orchestrator.client.objects import ClusterObjects
from orchestrator.client.rollouts import rollout_from
from orchestrator.controllers.disruption.gates.record import APPROVAL, object_name
from orchestrator.controllers.disruption.nodes.autoscalers import has_disrupted_taint
from orchestrator.controllers.disruption.storage import freeze
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects.kinds import NODE, Kind
from orchestrator.kube.objects.meta import created_at, is_deleting, name_of
from orchestrator.kube.objects.shapes import Unstructured


class ClusterControls(ClusterObjects):
    def __init__(
        self,
        api: KubeApi,
        requester: Requester | None = None,
        commands: Callable[[], RedisCommands] = own_commands,
        alias: str | None = None,
    ) -> None:
        """Only `in_flight` asks Redis. `alias` is the name under which the same caller submits there."""
        super().__init__(api, requester)
        self._commands = commands
        self._alias = alias

    def decide(self, decision: ApprovalSpec) -> Decision:
        """A rollout's name stands for the rollout itself, and for each of its commands that is waiting now."""
        alike = [each for each in self._gates_of(decision.subject) if each[2].name == decision.gate]
        waiting = [(kind, record, entry) for kind, record, entry in alike if entry.awaits_approval]
        if not waiting:
            state = (
                f"it is {alike[0][2].state}, and of the kind {alike[0][2].kind}" if alike else "it is at no such gate"
            )
            raise Refused(f"{decision.subject} is not waiting for the approval {decision.gate!r:.70}: {state}")
        if decision.approved:
            waiting = [(kind, record, entry) for kind, record, entry in waiting if self._may_approve(record, entry)]
        if not waiting:
            raise Forbidden(
                f"{self._caller} asked for {decision.subject}, so the approval {decision.gate} needs a second person"
            )
        recorded = []
        for kind, record, entry in waiting:
            metadata = {"name": object_name(record, entry), "ownerReferences": [kind.reference(record)]}
            with suppress(Conflict):
                self._create(APPROVAL, metadata, decision.but(subject=name_of(record)).document())
                recorded.append(name_of(record))
        if not recorded:
            raise Taken(f"the approval {decision.gate} of {decision.subject} has just been decided")
        return Decision(decided_by=self._caller, subjects=list(dict.fromkeys(recorded)))

    def _may_approve(self, record: Unstructured, entry: GateResult) -> bool:
        """The worker decides the same of an Approval that came another way. Here the caller can be told."""
        requester = records.requester_of(record).name
        is_own = is_same_person(self._caller, requester) or is_same_person(self._alias, requester)
        return bool(entry.allows_requester) or not is_own

    def _gates_of(self, name: str) -> Iterator[tuple[Kind, Unstructured, GateResult]]:
        rollout, commands = self._find(NODE_ROLLOUT, name), [self._find(DISRUPTION, name)]
        if not rollout and not commands[0]:
            raise UnknownCommand(f"no admitted command and no rollout is called {name!r:.70}")
        if rollout:
            status = rollout_from(rollout)
            yield from ((NODE_ROLLOUT, rollout, entry) for entry in status.gates or [])
            commands += [self._find(DISRUPTION, node.command or "") for node in status.at(Stage.ACTIVE)]
            commands += [self._find(DISRUPTION, node.release or "") for node in status.at(Stage.DRAINED)]
        for record in filter(None, commands):
            yield from ((DISRUPTION, record, entry) for entry in records.status_of(record).gates or [])

    def freeze(self, spec: FreezeSpec) -> FreezeReport:
        """One that is there already stays as it is."""
        with suppress(Conflict):
            self._create(FREEZE, {"name": freeze.NAME}, spec.document())
        return self.freeze_report()

    def unfreeze(self) -> FreezeReport:
        """Returns the freeze that has ended, if there was one."""
        ended = freeze.freeze_in(self._list(FREEZE))
        with suppress(NotFound):
            self._write(FREEZE, "DELETE", FREEZE.path(freeze.NAME))
        return FreezeReport(freeze=ended)

    def freeze_report(self) -> FreezeReport:
        if (found := freeze.freeze_in(self._list(FREEZE))) is None:
            return FreezeReport()
        commands = [each for each in self._open_commands() if isinstance(each, Status)]
        candidates = [node for each in commands for node in each.with_role("candidate")]
        ending = {node.node or node.name for node in candidates if node.state == NodeState.DELETING}
        rebooting = sorted(node.name for node in candidates if node.state == NodeState.REBOOTING)
        ending |= {name_of(node) for node in self._api.items(NODE) if is_deleting(node) or has_disrupted_taint(node)}
        held = [each for each in commands if each.phase is not Phase.ROLLING_BACK and each.action != "release"]
        unconfirmed = [each.id for each in held if not each.frozen_at]
        return FreezeReport(freeze=found, draining=sorted(ending), rebooting=rebooting, unconfirmed=sorted(unconfirmed))

    def in_flight(self) -> InFlight:
        """Only Redis has the commands that are not admitted yet, and the error that a command keeps meeting."""
        try:
            commands, incomplete = self._commands(), None
            copies = {each.id: each for each in commands.unfinished_in(self._api)}
            has_workers = commands.workers() > 0
        except Unavailable as error:
            copies, has_workers, incomplete = {}, True, str(error)
        work = {name: _work_of(each, each, has_workers) for name, each in copies.items() if each.phase is Phase.PENDING}
        for each in self._open_commands():
            if isinstance(each, Status):
                work[each.id] = _work_of(each, copies.get(each.id), has_workers)
            else:
                work[each.name] = each
        items = [*self._policies(), *self._rollouts(), *work.values()]
        return InFlight(freeze=freeze.freeze_in(self._list(FREEZE)), items=items, incomplete=incomplete)

    def _open_commands(self) -> Iterator[Status | Work]:
        """One that cannot be read is described."""
        for record in self._list(DISRUPTION):
            try:
                if "finishedAt" not in (record.get("status") or {}):
                    yield records.status_of(record)
            except Unreadable as error:
                name, since = name_of(record), created_at(record)
                yield Work(kind="command", name=name, phase="Unknown", waits_for=str(error), since=since)

    def _rollouts(self) -> Iterator[Work]:
        for each in (rollout_from(record) for record in self._list(NODE_ROLLOUT)):
            if not each.phase.is_final:
                phase, since = f"{each.phase} {each.progress}", each.since or each.started_at
                yield Work(
                    kind="rollout", name=each.name, phase=phase, waits_for=each.message, since=since, remedy=each.remedy
                )

    def _policies(self) -> Iterator[Work]:
        for policy in self._list(NODE_POLICY):
            name, status = name_of(policy), policy.get("status") or {}
            if (phase := status.get("phase")) in (PolicyPhase.HALTED, PolicyPhase.WAITING):
                yield Work(
                    kind="policy",
                    name=name,
                    phase=phase,
                    waits_for=status.get("message", ""),
                    since=status.get("since") or created_at(policy),
                    remedy=f"kubectl edit nodepolicy {name}" if phase == PolicyPhase.HALTED else None,
                )


def _work_of(command: Status, copy: Status | None, has_workers: bool) -> Work:
    """A command's own message is from the last pass that got anywhere."""
    obstacle = copy.last_error if copy else None
    if not has_workers:
        obstacle = "no worker is running"
    return Work(
        kind="command",
        name=command.id,
        part_of=command.rollout,
        phase=command.phase,
        waits_for=obstacle or command.message,
        since=command.frozen_at or command.waiting_since,
        remedy="orchestrator doctor" if obstacle else command.remedy,
    )
