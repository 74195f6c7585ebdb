"""One node's way through a rollout: its command, its reboot, and its workloads coming back."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from orchestrator.api.caching import cached_property
from orchestrator.api.disruption import account
from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.gate import failed
from orchestrator.api.disruption.rollout import Hold, RolloutNode, RolloutSpec, RolloutStatus, Stage, StopCause
from orchestrator.api.disruption.status import Activity, Phase, Reason, Status, is_transient
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.checks import control_plane
from orchestrator.controllers.disruption.checks.preflight import Preflight, summary
from orchestrator.controllers.disruption.errors import ExpectationNotMet
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.gates import expected_gates
from orchestrator.controllers.disruption.gates.record import GATE, spec_of
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.budgets import is_busy
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_POOL
from orchestrator.controllers.disruption.nodes.lookups import Lookups, Shared
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.pods import fitness
from orchestrator.controllers.disruption.rollout import audit, kept, pacing, release
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.rollouts import is_checked_to_the_end
from orchestrator.controllers.disruption.storage.store import CommandStore, Damaged, lookup_locks
from orchestrator.kube.client import limits
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import full_name_of, is_deleting, is_true, name_of, uid_of
from orchestrator.kube.objects.names import json_digest
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.kube.objects.shapes import Node, Unstructured
from orchestrator.sdk import Cluster, Context

_MESSAGE_LENGTH = 300
_SOON = timedelta(milliseconds=300)


def _fits_beside(preflight: Preflight, promised: Mapping[str, Mapping[str, float]]) -> bool:
    """`promised` has the shares that commands will reserve which have not been submitted yet, by scope."""
    quotas = [replace(each, observed={**promised.get(each.scope, {}), **each.observed}) for each in preflight.quotas]
    return all(each.overridden for each in preflight.exceeded(quotas))


@dataclass
class Slots:
    context: Context
    cluster: Cluster
    record: Unstructured
    spec: RolloutSpec
    status: RolloutStatus
    look_again: bool = False
    look_by: datetime | None = None
    _admitting: bool = False

    def choose_next(self) -> list[RolloutNode]:
        """Names a command for each of the first nodes that nothing blocks. They are submitted once that is stored.

        Asking first keeps a night of waiting for a budget from leaving thousands of refused commands. Each check must
        see the shares of the nodes before it, so none is made while a command of an earlier pass awaits admission.
        """
        now, begun, shared = self.context.now(), list[RolloutNode](), Shared()
        promised: dict[str, dict[str, float]] = defaultdict(dict)
        line = [] if self._admitting else pacing.next_in_line(self.spec, self.status, now)
        for _ in range(limits.PREFLIGHTS):
            if not line:
                break
            node = line.pop(0)
            status = self._new_status("unnamed", self._command_for(node))
            preflight = Preflight.for_admission(self.context, self.cluster, status, shared)
            if preflight.candidates and preflight.candidates[0].result.node_uid != node.uid:
                node.stage, node.message = Stage.DONE, "retired by something else"
            elif not preflight.enforced and (why := self._absent_peer(preflight) or self._why_later(node, preflight)):
                node.message, node.remedy, node.blocked_at = why[:_MESSAGE_LENGTH], None, now
            elif not preflight.enforced:
                if begun and not _fits_beside(preflight, promised):
                    break
                self._begin(node, preflight)
                begun.append(node)
                for quota in preflight.quotas:
                    promised[quota.scope] |= quota.wanted
                left = set(map(id, line))
                line = [each for each in pacing.next_in_line(self.spec, self.status, now) if id(each) in left]
            elif wrong := [each for each in preflight.enforced if not is_transient(each.reason)]:
                node.stage, node.message = Stage.FAILED, summary(wrong)[:_MESSAGE_LENGTH]
                node.reason, node.finished_at, self.look_again = wrong[0].reason, now, True
                break
            else:
                node.message, node.remedy = summary(preflight.enforced)[:_MESSAGE_LENGTH], preflight.enforced[0].remedy
                if all(each.check == "budget" for each in preflight.enforced):
                    # It keeps its place. Of the rest of its pool, only a node that is charged already can fare better.
                    pool = self.cluster.find(NODES, BY_POOL, node.node_pool or "")
                    alike = {uid_of(each) for each in pool if not is_busy(Machine(node=each))}
                    line = [other for other in line if other.uid not in alike]
                else:
                    node.blocked_at = now
        else:
            newly_blocked = any(node.blocked_at == now for node in self.status.nodes)
            self.look_again = newly_blocked and any(node.blocked_at is None for node in line)
        return begun

    def _begin(self, node: RolloutNode, preflight: Preflight) -> None:
        position = next(position for position, each in enumerate(self.status.nodes) if each is node)
        node.attempts += 1
        node.command = pacing.command_id(name_of(self.record), uid_of(self.record), position, node.attempts)
        node.stage, node.message, node.blocked_at, node.remedy = Stage.ACTIVE, None, None, None
        node.started_at, node.is_canary = self.context.now(), pacing.is_at_canaries(self.spec, self.status) or None
        if present := preflight.candidates[0].machine.node:
            node.before = audit.versions_of(present)
        self._expect_gates(preflight)
        node.release_gates = (preflight.release_gates or None) if self.spec.action == "drain" else None

    def _expect_gates(self, preflight: Preflight) -> None:
        """Some were made after the start, or select only new nodes."""
        names, status = {each.name for each in preflight.gates}, self.status
        found = {name_of(obj): spec_of(obj) for obj in preflight.lookups.items(GATE) if name_of(obj) in names}
        status.expected_gates = expected_gates.adding(status.expected_gates, found, self.spec.gate_names)

    def _absent_peer(self, preflight: Preflight) -> str | None:
        """The cluster does not show a member that is being imaged anew, nor that an uncordoned one is not back yet."""
        nodes = filter(None, (each.machine.node for each in preflight.candidates))
        if not any(map(control_plane.is_control_plane, nodes)):
            return None
        for other in self.status.at(Stage.DRAINED):
            node = self._present(other)
            if node is None or control_plane.is_control_plane(node):
                return control_plane.awaiting(other.name)
        return None

    def _why_later(self, node: RolloutNode, preflight: Preflight) -> str | None:
        """A node whose PodDisruptionBudget has to be asked goes last, and only once for as long as that is the same."""
        # A workload that is short for another node's sake will be whole by the time that this one's pods can move.
        questions = [each for each in preflight.questions if each.key or each.workload not in self._being_moved]
        keys = sorted(each.key for each in questions if each.key)
        node.question = json_digest(keys, 12) if keys else None
        if self.spec.command.overrides("pdb"):
            return None
        if waiting := next((each for each in questions if each.key is None), None):
            # That explains a denial, and will pass.
            node.denied = None
            return waiting.message
        held = [each.pod for each in preflight.survey.departures if each.uid in (node.denied or ())]
        if held and node.question == node.unanswered:
            what = questions[0].held if questions else f"the eviction of pod {full_name_of(held[0])} was denied"
            return f"{what}, and its owner did not hand over; waiting for that to change"
        if questions and not pacing.is_turn_of_asked(self.spec, self.status):
            return f"{questions[0].held}, so the node goes last"
        return None

    def follow(self, node: RolloutNode) -> None:
        if node.stage is Stage.ACTIVE:
            self.follow_command(node)
        if node.stage is Stage.DRAINED:
            self._await_return(node)
        if node.stage is Stage.SETTLING:
            self._settle(node)
        node.message = node.message and node.message[:_MESSAGE_LENGTH]
        if node.stage.is_final:
            node.finished_at, node.remedy = self.context.now(), None
            node.release_gates = node.release = None

    def _new_status(self, command_id: str, command: Command) -> Status:
        requester = records.requester_of(self.record)._replace(via="rollout")
        return Status.submitted(command_id, command, self.context.now(), requester)

    def _command_for(self, node: RolloutNode) -> Command:
        return self.spec.command_for(name_of(self.record), node.name, *kept.still_there(self.cluster, node))

    def _submit(self, command_id: str, command: Command) -> Status:
        return CommandStore(self.context.store).submit(self._new_status(command_id, command), self.context)

    def _command_named(self, command_id: str | None) -> Status | None:
        try:
            if stored := CommandStore(self.context.store).read(command_id or ""):
                return stored.status
        except Damaged:
            pass  # the record says the same, and a finished command has no pass soon that would mend its copy
        record = self.cluster.live(records.DISRUPTION, command_id) if command_id else None
        return records.status_of(record) if record else None

    def follow_command(self, node: RolloutNode) -> None:
        stopping, command = self.status.stopping, self._command_named(node.command)
        if command is None:
            # Not submitted yet, or lost with Redis before it touched the cluster.
            if stopping or self.spec.paused or self.status.hold == Hold.FROZEN or self._present(node) is None:
                node.stage, node.is_canary = Stage.QUEUED, None
                return
            command = self._submit(node.command or "", self._command_for(node))
        node.message, node.remedy = command.last_error or command.message, command.remedy
        audit.note_command(node, command)
        if command.phase.is_final:
            node.stage = pacing.stage_after(command, stopping=bool(stopping))
            if node.stage is Stage.QUEUED:
                node.blocked_at, node.is_canary = self.context.now(), None
                node.unanswered, node.denied = node.question, command.drain.denied if command.drain else None
                node.committed_at = node.new_nodes = None
            elif node.stage is Stage.FAILED:
                node.reason = command.reason
                node.is_fatal = bool(command.committed_at and failed(command.gates)) or None
                self._note_versions(node)
                if not failed(command.gates) and (gate := pacing.unpassed_gate(command)):
                    node.message = f"{gate.title} never passed: {command.message}"
            kept.note(node, command)
            if command.account:
                self.status.account = account.joined(self.status.account or [], command.account)
            node.boot_id = command.nodes[0].boot_id if command.nodes else None
            return
        has_failed = stopping in (StopCause.NODE_FAILED, StopCause.GATE_FAILED)
        is_spared = is_checked_to_the_end(self.record) and command.activity == Activity.VERIFYING
        is_stopped = (stopping == StopCause.CANCELLED and not is_spared) or (has_failed and not command.committed_at)
        if is_stopped and command.can_be_cancelled:
            CommandStore(self.context.store).request_cancel(command.id, f"rollout {name_of(self.record)}")
        if command.phase is Phase.PENDING:
            self._admitting = True
        # A refusal leaves no record to wake us, and a record's end reaches the watcher a moment before Redis.
        cached = self.cluster.last_cached(records.RECORDS, command.id)
        if self.context.waits < 2 and (cached is None or cached["status"].get("phase") != command.phase):
            self._look_by(self.context.now() + _SOON)

    def _await_return(self, queued: RolloutNode) -> None:
        """The slot is free when the machine is Ready again, having been rebooted, imaged anew or released."""
        if queued.release:
            self._follow_release(queued)
            return
        node, queued.remedy = self.cluster.live(NODE, queued.name), None
        if node is None or is_deleting(node):
            # Karpenter removes a node that is empty. One that was seen to go down first has died.
            if queued.node_pool and not queued.retired_at:
                queued.stage = Stage.DRAINED if node else Stage.SETTLING
            else:
                self._await_while_down(queued, "its Node is gone, and has not registered again")
            return
        rebooted = uid_of(node) != queued.uid or boot_id_of(node) != queued.boot_id
        holder = self._holder_of(queued) if rebooted else None
        # The tool may have asked for a release itself, which is not to be undone.
        is_releasing = holder is not None and holder.action == "release"
        is_gated = is_releasing or (rebooted and release.close_for_gates(self.cluster, queued, node))
        if not is_true(node, "Ready"):
            self._await_while_down(queued, "it is not Ready")
        elif not rebooted and markers.is_drained(node):
            queued.message, queued.retired_at = "drained; waiting for a reboot, or for `orchestrator release`", None
            queued.remedy = f"orchestrator release {queued.name}"
        elif rebooted and not self._is_fit(queued, node):
            return
        elif is_gated:
            self._begin_release(queued, holder)
        else:
            self.cluster.edit(NODE, node, markers.release)
            queued.stage, queued.retired_at = Stage.SETTLING, None

    def _holder_of(self, queued: RolloutNode) -> Status | None:
        holders = lookup_locks(self.context.store.redis, [f"node/{queued.name}"])
        return self._command_named(holders[0].command) if holders else None

    def _begin_release(self, queued: RolloutNode, holder: Status | None) -> None:
        if holder and holder.action != "release":
            self._await_while_down(queued, f"rebooted, and is in command {holder.id}")
            return
        if holder:
            queued.release = holder.id
        else:
            queued.attempts += 1
            queued.release = f"{queued.command}-{queued.attempts}"
            self._submit(
                queued.release, Command(candidates=[queued.name], action="release", rollout=name_of(self.record))
            )
        self._follow_release(queued)

    def _follow_release(self, queued: RolloutNode) -> None:
        release.follow(queued, self._command_named(queued.release))
        if queued.stage is Stage.DRAINED and self.context.waits < 2:
            self._look_by(self.context.now() + _SOON)

    def _is_fit(self, queued: RolloutNode, node: Node) -> bool:
        command = self._command_named(queued.command)
        before = command.nodes[0].daemons if command and command.nodes else None
        try:
            unfit = fitness.obstacle(self.cluster, node, "rebooted, and", self.spec.command.expect, before)
        except ExpectationNotMet as error:
            queued.stage, queued.reason, queued.message = Stage.FAILED, error.reason, str(error)
            queued.after = audit.versions_of(node)
            return False
        if unfit:
            self._await_while_down(queued, f"rebooted, and {unfit}")
        return not unfit

    def _await_while_down(self, node: RolloutNode, message: str) -> None:
        node.message = message
        self._fail_when_overdue(node, Reason.REBOOT_FAILED)

    def _fail_when_overdue(self, node: RolloutNode, reason: Reason) -> None:
        now, patience = self.context.now(), self.spec.command.timeout
        node.retired_at = node.retired_at or now
        if self.status.hold == Hold.FROZEN:
            return
        if now > node.retired_at + patience:
            node.stage, node.reason = Stage.FAILED, reason
            node.message = f"{node.message} after {format_duration(patience)}"
        else:
            self._look_by(node.retired_at + patience)

    def _settle(self, node: RolloutNode) -> None:
        now, command = self.context.now(), self._command_named(node.command)
        node.retired_at = node.retired_at or now
        self._note_versions(node)
        short = Survey(Lookups(self.cluster, command)).short_of_pods() if command else []
        unready = [each for each in short if each.title not in self._being_moved]
        if unready:
            first = unready[0]
            node.message = f"{first.kind} {first.namespace}/{first.name} is not Ready{and_more(len(unready))}"
            node.ready_at = node.settled_at = None
            self._fail_when_overdue(node, Reason.TIMEOUT)
            return
        pause = self.spec.settle or timedelta()
        # The first release stored only when the pause would end.
        node.ready_at = node.ready_at or min(now, (node.settled_at or now + pause) - pause)
        node.settled_at = node.ready_at + pause
        if now < node.settled_at:
            node.message = "its workloads are Ready; letting them settle"
            self._look_by(node.settled_at)
        else:
            node.stage, node.message = Stage.DONE, None
            node.retired_at = node.ready_at = node.settled_at = None
            # It may have been what blocked its neighbours, which get another look before their group is left.
            for neighbour in self.status.at(Stage.QUEUED) if node.group else []:
                if neighbour.group == node.group:
                    neighbour.blocked_at = None

    @cached_property
    def _being_moved(self) -> set[str]:
        """The titles of the workloads that may be short for the sake of a node whose command is watching them."""
        active = filter(None, (self._command_named(each.command) for each in self.status.at(Stage.ACTIVE)))
        return {each.title for one in active for each in one.workloads or [] if each.is_moving or each.is_owed}

    def _note_versions(self, node: RolloutNode) -> None:
        names = (node.new_nodes or []) if self.spec.action == "replace" else [node.name]
        if names and node.committed_at and not node.after and (found := self.cluster.live(NODE, names[0])):
            node.after = audit.versions_of(found)

    def _present(self, queued: RolloutNode) -> Node | None:
        node = self.cluster.live(NODE, queued.name)
        return node if node and uid_of(node) == queued.uid else None

    def _look_by(self, moment: datetime) -> None:
        self.look_by = min(moment, self.look_by or moment)
