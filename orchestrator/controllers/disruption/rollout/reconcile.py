"""Reconciles a NodeRollout. Its status is the whole of its state, and names each command before that is submitted."""

import json
from contextlib import suppress

from orchestrator.api.disruption.account import FIRST_VERSION_WITH_ACCOUNT
from orchestrator.api.disruption.command import is_command_id
from orchestrator.api.disruption.gate import GateResult, Point, skip_unfinished
from orchestrator.api.disruption.rollout import (
    Hold,
    RolloutNode,
    RolloutPhase,
    RolloutSpec,
    RolloutStatus,
    Stage,
    StopCause,
)
from orchestrator.api.disruption.status import Reason
from orchestrator.api.errors import InvalidInput, Unreadable
from orchestrator.api.moments import earliest
from orchestrator.controllers.disruption import metrics
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.gates import expected_gates
from orchestrator.controllers.disruption.gates import job as gate_jobs
from orchestrator.controllers.disruption.gates import record as gates
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_ROLLOUT
from orchestrator.controllers.disruption.nodes.machines import select
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.rollout import audit, choice, forecasting, kept, pacing, queueing, resting
from orchestrator.controllers.disruption.rollout.holds import Held, Holds, restart_clocks
from orchestrator.controllers.disruption.rollout.slots import Slots
from orchestrator.controllers.disruption.slices import PassLimitReached, for_each
from orchestrator.controllers.disruption.storage import feed, freeze, rollouts
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.notifiers import is_end_awaited
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.controllers.disruption.storage.store import FORMAT_VERSION
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import labels_of, name_of, pick, uid_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk import Context, Done, Next, Outcome, Wait


def reconcile(name: str, context: Context) -> Outcome:
    cluster = context.cluster
    if rested_at := resting.ends_at(context, name):
        return Wait(rested_at)
    record = cluster.live(NODE_ROLLOUT, name) if is_command_id(name) else None
    try:
        if record:
            rollout = Rollout(context, record)
            if not rollout.status.phase.is_final and (outcome := rollout.advance()):
                return outcome
            if is_end_awaited(cluster, rollout.record, rollout.status.finished_at, context.now()):
                return Wait(context.after_backoff())
            cluster.edit(NODE_ROLLOUT, rollout.record, records.remove_finalizer)
        queueing.remove(cluster, name, cluster.find(NODES, BY_ROLLOUT, name))
    except PassLimitReached:
        return Next()
    return Done()


class Rollout:
    def __init__(self, context: Context, record: Unstructured) -> None:
        self.record = record
        self.status = rollouts.status_of(record, context.now())
        self._context = context
        self._cluster = context.cluster
        self._name = name_of(record)
        self._saved_progress = self._progress()
        self._is_edited = record["metadata"]["generation"] != self.status.observed_generation

    def advance(self) -> Outcome | None:
        """Returns None once the rollout has ended."""
        try:
            return self._advance()
        except PassLimitReached:
            self._save()
            raise
        except KubeError as error:
            # A rollout has no copy in Redis to note this in, and would otherwise stand still without a word.
            if not isinstance(error, Conflict):
                with suppress(KubeError):
                    unstarted = RolloutStatus(phase=RolloutPhase.PENDING, started_at=self.status.started_at)
                    noted = {**(self.record.get("status") or unstarted.stored()), "message": f"retrying: {error}"}
                    self._cluster.set_status(NODE_ROLLOUT, self.record, noted)
            raise

    def _advance(self) -> Outcome | None:
        status, (spec, problem) = self.status, self._spec()
        if status.version < FIRST_VERSION_WITH_ACCOUNT and any(each.command for each in status.nodes):
            status.is_account_partial = True
        audit.note_change(self.record, spec, status, self._context.now())
        if not status.nodes and not self._start(spec, problem):
            return None
        if not (problem or spec.cancelled or status.estimated_at or any(each.attempts for each in status.nodes)):
            forecasting.put_in_order(self._context, self.record, spec, status)
        frozen = freeze.cached(self._cluster)
        if frozen:
            status.hold = Hold.FROZEN
        elif status.hold == Hold.FROZEN:
            status.hold = None
            restart_clocks(status, self._context.now())

        # The spec, the nodes and the gates can each give cause to stop, and each stage heeds what came before it.
        slots = Slots(self._context, self._cluster, self.record, spec, status)
        self._consider_stopping(spec)
        self._follow(slots, has_spec=not problem)
        kept.forget_gone(self._cluster, pacing.with_spares(status))
        stopped_before = status.stopping
        self._consider_stopping(spec)
        self._skip_unlisted(spec)
        is_resting = bool(spec.window and not spec.window.is_open(self._context.now()) and not status.working)
        is_labelled = not problem and spec.command_for(self._name, "any").grows
        unguarded = queueing.keep(self._cluster, self._name, status, is_resting, is_labelled)
        held = Holds(self._cluster, self.record, spec, status, self._save).find(frozen, not problem)
        if unguarded and not held:
            held = Held(Hold.UNGUARDED, unguarded)
        self._consider_stopping(spec)
        begun = None if status.stopping or held else slots.choose_next()

        status.phase = pacing.phase_of(status, spec.paused, not problem and rollouts.is_checked_to_the_end(self.record))
        if status.phase.is_final:
            self._close()
            return None
        self._describe(spec, held, problem)
        self._save()
        if begun or slots.look_again or status.stopping != stopped_before:
            return Next()
        resting.begin(self._context, self._name, status)
        until = spec.until if spec.until and spec.until > self._context.began_at else None
        look_by = earliest(until, slots.look_by, held.look_by if held else None)
        is_closed = is_resting and held and held.hold is Hold.WINDOW_CLOSED and not (status.working or status.stopping)
        return Wait(look_by if is_closed else earliest(look_by, self._context.after_backoff()))

    def _start(self, spec: RolloutSpec, problem: str | None) -> bool:
        """Returns False if that is already its end."""
        status = self.status
        if problem := problem or self._choose(spec):
            status.phase, status.reason = RolloutPhase.REFUSED, Reason.MALFORMED
            status.message = f"{problem}; delete this NodeRollout and create it again"
            self._end()
        elif not status.nodes:
            status.phase = RolloutPhase.SUCCEEDED
            self._close()
        else:
            self.record = self._cluster.edit(NODE_ROLLOUT, self.record, records.add_finalizer) or self.record
            self._save()
        return not status.phase.is_final

    def _follow(self, slots: Slots, has_spec: bool) -> None:
        """Without a spec there is no telling what a node that has come back must meet."""

        def follow(node: RolloutNode) -> None:
            try:
                if has_spec:
                    slots.follow(node)
                elif node.stage is Stage.ACTIVE:
                    slots.follow_command(node)
            except Unreadable as error:
                node.message = str(error)

        for_each(self._cluster, self.status.working, follow)

    def _spec(self) -> tuple[RolloutSpec, str | None]:
        """A spec that someone has broken since the start pauses the rollout, and can still cancel it."""
        cancelled = rollouts.is_cancelled(self.record)
        try:
            return RolloutSpec.parse({**self.record["spec"], "cancelled": cancelled}), None
        except InvalidInput as error:
            paused = RolloutSpec.model_construct(paused=True, cancelled=cancelled, max_failures=len(self.status.nodes))
            return paused, str(error)

    def _choose(self, spec: RolloutSpec) -> str | None:
        try:
            labelled = select(self._cluster, NODE, choice.label_selector(spec))
            chosen = choice.choose(spec, labelled, self._context.now())
            if problem := choice.unfit(spec, labelled, chosen):
                return problem
            refusals = choice.unrebootable(spec, chosen)
            # A policy leaves out a node that has failed, but would ask again and again for a rollout that is refused.
            if refusals and records.POLICY not in labels_of(self.record):
                return next(iter(refusals.values()))
            command, labels = spec.command_for(self._name, "any"), list(map(labels_of, chosen))
            applying = gates.applying(self._cluster.live_items(gates.GATE), command, labels)
        except TerminalError as error:
            return str(error)
        self.status.gates = gates.entries(applying, (Point.BEFORE_ROLLOUT, Point.AFTER_ROLLOUT)) or None
        self.status.nodes = [
            RolloutNode(
                name=name_of(node),
                uid=uid_of(node),
                group=labels_of(node).get(spec.group_by or ""),
                node_pool=registry.pool_in(labels_of(node)),
            )
            for node in chosen
        ]
        for node in (each for each in self.status.nodes if each.name in refusals):
            node.stage, node.reason, node.message = Stage.FAILED, Reason.REBOOT_FAILED, refusals[node.name]
            node.finished_at = self._context.now()
        self.status.expected_gates = expected_gates.adding(None, applying, spec.gate_names)
        if spec.action == "replace":
            kept.inherit(self.status.nodes, spec, self._cluster.live_items(NODE_ROLLOUT), self._context.now())
        return None

    def _skip_unlisted(self, spec: RolloutSpec) -> None:
        listed = set(spec.nodes or ())
        for node in self.status.at(Stage.QUEUED):
            if not choice.is_listed(node.name, node.uid, listed):
                node.stage, node.message, node.remedy = Stage.SKIPPED, "taken off the list", None

    def _consider_stopping(self, spec: RolloutSpec) -> None:
        status = self.status
        if status.stopping in (None, StopCause.OUT_OF_TIME):
            status.stopping = pacing.cause_to_stop(spec, status, self._context.now()) or status.stopping
            status.reason = status.stopping

    def _describe(self, spec: RolloutSpec, held: Held | None, problem: str | None) -> None:
        status = self.status
        status.hold = held and held.hold
        if not problem:
            has_changed = self._is_edited or self._progress() != self._saved_progress
            forecasting.revise(self._context, self.record, spec, status, has_changed)
        status.message, status.remedy = pacing.describe_nodes(spec, status)
        if problem:
            status.message = f"paused by a faulty spec: {problem}"
            status.remedy = f"kubectl edit noderollout {self._name}"
        elif held and (held.hold is Hold.FROZEN or not status.working):
            status.message, status.remedy = f"{held.message}; {len(status.at(Stage.QUEUED))} left", held.remedy

    def _progress(self) -> object:
        """A node that is tried and put back has got no further."""
        status = self.status
        nodes = [(node.name, node.stage, node.committed_at) for node in status.nodes if node.committed_at]
        return nodes, len(status.at(Stage.DONE, Stage.FAILED)), [each.state for each in status.gates or []], status.hold

    def _save(self) -> None:
        status = self.status
        status.progress = f"{len(status.at(Stage.DONE))}/{len(status.nodes)}"
        if not status.since or self._progress() != self._saved_progress:
            status.since, self._saved_progress = self._context.now(), self._progress()
            self._context.reset_backoff()
        status.version = FORMAT_VERSION
        if (stored := status.stored()) != self.record.get("status"):
            recorded = self.record.get("status") or {}
            earlier = list(map(GateResult.parse, recorded.get("gates") or []))
            self.record = self._cluster.set_status(NODE_ROLLOUT, self.record, stored)
            self._cluster.count(metrics.gate_increments(earlier, status.gates))
            change = {"name": self._name, **pick(stored, "phase", "reason", "message", "progress")}
            feed.add(self._context.store.redis, "rollout", json.dumps(change))

    def _close(self) -> None:
        status, phase = self.status, self.status.phase
        # This may take several passes, and the end is stored only by the last.
        status.phase = RolloutPhase.STOPPING if status.stopping else RolloutPhase.RUNNING
        marked = self._cluster.find_live(NODE, BY_ROLLOUT, self._name)
        try:
            queueing.remove(self._cluster, self._name, marked)
        except KubeError as error:
            if error.is_general:
                raise
        gate_jobs.stop(self._cluster, status.gates)
        skip_unfinished(status.gates)
        pacing.close(status, self._context.now())
        status.phase, status.hold, status.remedy = phase, None, None
        status.time_left = status.estimated_at = None
        forecasting.forget(self._context.store, self.record)
        status.reason = status.stopping or (StopCause.NODE_FAILED if status.at(Stage.FAILED) else Reason.COMPLETED)
        status.message = pacing.describe_end(status)
        self._end()

    def _end(self) -> None:
        status = self.status
        status.finished_at = self._context.now()
        self._save()
        self._cluster.count(metrics.ROLLOUTS.count(phase=status.phase, reason=status.reason or ""))
        warning = status.phase in (RolloutPhase.FAILED, RolloutPhase.REFUSED)
        self._cluster.announce(NODE_ROLLOUT, self.record, f"Rollout{status.phase}", status.message, warning)
