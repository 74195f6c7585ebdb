"""The rollout step. Its status is the whole of its state, and names each command before that is submitted."""

import json
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.api.disruption.command import is_command_id
from orchestrator.api.disruption.rollout import RolloutNode, RolloutPhase, RolloutSpec, RolloutStatus, Stage, StopCause
from orchestrator.api.disruption.status import Reason
from orchestrator.api.errors import InvalidInput, Unreadable
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.machines import CachedNode, select
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.rollout import pacing
from orchestrator.controllers.disruption.rollout import record as rollouts
from orchestrator.controllers.disruption.rollout.record import BY_ROLLOUT, NODE_ROLLOUT
from orchestrator.controllers.disruption.rollout.slots import Slots
from orchestrator.controllers.disruption.scope import PassLimitReached, for_each
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.engine import feed
from orchestrator.engine.outcomes import Done, Next, Outcome, Wait
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import labels_of, name_of, pick, uid_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.runtime.cluster import Cluster

STEP = "rollout"


def reconcile(context: ReconcileContext, cluster: Cluster) -> Outcome:
    if context.position.step != STEP:
        return Next(STEP)
    name = context.name.removeprefix(rollouts.KEY_PREFIX)
    record = cluster.live(NODE_ROLLOUT, name) if is_command_id(name) else None
    try:
        if record:
            rollout = Rollout(context, cluster, record)
            if not rollout.status.phase.is_final and (outcome := rollout.advance()):
                return outcome
            cluster.edit(NODE_ROLLOUT, rollout.record, records.remove_finalizer)
        _dequeue(cluster, name, cluster.find(NODES, BY_ROLLOUT, name))
    except PassLimitReached:
        return Next(STEP)
    return Done()


def _dequeue(cluster: Cluster, name: str, nodes: Sequence[CachedNode]) -> None:
    for_each(cluster, nodes, lambda node: cluster.edit(NODE, node, lambda current: rollouts.dequeue(current, name)))


class Rollout:
    def __init__(self, context: ReconcileContext, cluster: Cluster, record: Unstructured) -> None:
        self.record = record
        self._context = context
        self._cluster = cluster
        self._name = name_of(record)
        try:
            self.status = RolloutStatus.parse(record.get("status") or {"startedAt": context.now()})
        except InvalidInput as error:
            raise Unreadable(f"NodeRollout {self._name} has a newer or damaged status: {error}") from None

    def advance(self) -> Outcome | None:
        """Returns None once the rollout has ended."""
        try:
            return self._advance()
        except KubeError as error:
            # A rollout has no copy in Redis to note this in, and would otherwise stand still without a word.
            if "status" in self.record and not isinstance(error, Conflict):
                with suppress(KubeError):
                    noted = {**self.record["status"], "message": f"retrying: {error}"}
                    self._cluster.set_status(NODE_ROLLOUT, self.record, noted)
            raise

    def _advance(self) -> Outcome | None:
        status = self.status
        spec, problem = self._spec()
        if not status.nodes:
            problem = problem or self._choose(spec)
            if problem:
                status.phase, status.reason = RolloutPhase.REFUSED, Reason.MALFORMED
                status.message = f"{problem}; delete this NodeRollout and create it again"
                self._end()
                return None
            self.record = self._cluster.edit(NODE_ROLLOUT, self.record, records.add_finalizer) or self.record
            self._save()

        slots = Slots(self._context, self._cluster, self.record, spec, status)
        self._consider_stopping(spec)
        self._follow(slots, has_spec=not problem)
        stopped_before = status.stopping
        self._consider_stopping(spec)
        self._keep_taints()
        begun = None if status.stopping or spec.paused else slots.choose_next(uid_of(self.record))

        status.phase = pacing.phase_of(status, spec.paused)
        status.message = f"paused by a faulty spec: {problem}" if problem else pacing.describe(status)
        if status.phase.is_final:
            _dequeue(self._cluster, self._name, self._cluster.find_live(NODE, BY_ROLLOUT, self._name))
            status.reason = status.stopping or (StopCause.NODE_FAILED if status.at(Stage.FAILED) else Reason.COMPLETED)
            self._end()
            return None
        self._save()
        if begun or slots.look_again or status.stopping != stopped_before:
            return Next(STEP)
        return Wait(until=slots.look_by)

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

        for_each(self._cluster, [node for node in self.status.nodes if node.stage.holds_slot], follow)

    def _spec(self) -> tuple[RolloutSpec, str | None]:
        """A spec that someone has broken since the start pauses the rollout, and can still cancel it."""
        cancelled = rollouts.is_cancelled(self.record)
        try:
            return RolloutSpec.parse({**self.record["spec"], "cancelled": cancelled}), None
        except InvalidInput as error:
            return RolloutSpec.model_construct(
                paused=True, cancelled=cancelled, max_failures=len(self.status.nodes)
            ), str(error)

    def _choose(self, spec: RolloutSpec) -> str | None:
        try:
            chosen = rollouts.choose(
                spec, select(self._cluster, NODE, rollouts.label_selector(spec)), self._context.now()
            )
        except TerminalError as error:
            return str(error)
        if problem := rollouts.unfit(spec, chosen):
            return problem
        self.status.nodes = [
            RolloutNode(
                name=name_of(node),
                uid=uid_of(node),
                group=labels_of(node).get(spec.group_by or ""),
                node_pool=registry.pool_in(labels_of(node)),
            )
            for node in chosen
        ]
        return None

    def _consider_stopping(self, spec: RolloutSpec) -> None:
        status = self.status
        if status.stopping in (None, StopCause.OUT_OF_TIME):
            status.stopping = pacing.cause_to_stop(spec, status, self._context.now()) or status.stopping
            status.reason = status.stopping

    def _keep_taints(self) -> None:
        """Also notices the queued nodes that something else has retired."""
        cluster, name = self._cluster, self._name
        tainted = {uid_of(node): node for node in cluster.find(NODES, BY_ROLLOUT, name)}
        unfinished = {node.uid for node in self.status.nodes if node.stage not in (Stage.DONE, Stage.FAILED)}
        _dequeue(cluster, name, [node for uid, node in tainted.items() if uid not in unfinished])

        def taint(queued: RolloutNode) -> None:
            node = cluster.get(NODES, queued.name)
            if node is None or uid_of(node) != queued.uid:
                node = cluster.live(NODE, queued.name)
            if node is None or uid_of(node) != queued.uid:
                queued.stage, queued.message = Stage.DONE, "retired by something else"
            elif not self.status.stopping:
                cluster.edit(NODE, node, lambda current: rollouts.enqueue(current, name))

        for_each(cluster, [node for node in self.status.at(Stage.QUEUED) if node.uid not in tainted], taint)

    def _save(self) -> None:
        self.status.progress = f"{len(self.status.at(Stage.DONE))}/{len(self.status.nodes)}"
        if self.status.document() != self.record.get("status"):
            self.record = self._cluster.set_status(NODE_ROLLOUT, self.record, self.status.document())
            change = {"name": self._name, **pick(self.record["status"], "phase", "reason", "message", "progress")}
            feed.add(self._context.work_queue.redis, "rollout", json.dumps(change))

    def _end(self) -> None:
        status = self.status
        status.finished_at = self._context.now()
        self._save()
        warning = status.phase in (RolloutPhase.FAILED, RolloutPhase.REFUSED)
        self._cluster.announce(NODE_ROLLOUT, self.record, f"Rollout{status.phase}", status.message, warning)
