"""Reconciles a NodePolicy. It reads from the cache until there is something to do, so an idle one costs no request."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from orchestrator.api.caching import cached_property
from orchestrator.api.disruption.policy import PolicyPhase, PolicyReason, PolicyRun, PolicySpec, PolicyStatus
from orchestrator.api.disruption.rollout import RolloutStatus, Stage, StopCause, pinned
from orchestrator.api.errors import InvalidInput
from orchestrator.api.moments import earliest
from orchestrator.api.wording import and_more, counted
from orchestrator.controllers.disruption.gates import expected_gates
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.machines import select
from orchestrator.controllers.disruption.policy import limits, matching, runs
from orchestrator.controllers.disruption.policy.limits import Verdict
from orchestrator.controllers.disruption.policy.matching import Match, Survey
from orchestrator.controllers.disruption.providers import instances
from orchestrator.controllers.disruption.storage import freeze, rollouts
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY, rollout_name
from orchestrator.controllers.disruption.storage.record import parse_status
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT, ROLLOUTS
from orchestrator.kube.objects.indexes import ALL
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import cached_labels, created_at, is_deleting, name_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk import Cluster, Context, Done, Outcome, Wait

_NODES_NAMED = 20
# A rollout whose nodes have all been blocked for this long makes way for one that has the newer matches too.
_STALLED = timedelta(minutes=5)
# Or for this long, if the other matches were blocked too when they last had their turn.
_LONG_STALLED = timedelta(hours=6)
# No change of a Gate wakes a policy.
_GATE_POLL = timedelta(minutes=1)


def reconcile(obj: Unstructured, context: Context) -> Outcome:
    cluster = context.cluster
    if is_deleting(obj):
        return Done()
    status = parse_status(PolicyStatus, NODE_POLICY, obj)
    try:
        verdict = _Policy(cluster, obj, PolicySpec.parse(obj["spec"]), status, context.now()).advance()
    except InvalidInput as error:
        verdict = Verdict(PolicyPhase.HALTED, PolicyReason.MALFORMED, str(error))
    _save(cluster, obj, status, verdict, context.now())
    return Wait(min(verdict.until, context.now() + timedelta(weeks=1))) if verdict.until else Done()


def _save(cluster: Cluster, obj: Unstructured, status: PolicyStatus, verdict: Verdict, now: datetime) -> None:
    is_news = not status.since or (status.phase, status.reason) != (verdict.phase, verdict.reason)
    was_idle = not status.since or status.phase is PolicyPhase.IDLE
    status.phase, status.reason, status.message = verdict.phase, verdict.reason, verdict.message
    status.since, status.observed_generation = now if is_news else status.since, obj["metadata"]["generation"]
    if status.document() != obj.get("status"):
        cluster.set_status(NODE_POLICY, obj, status.document())
    if was_idle and verdict.phase is not PolicyPhase.IDLE:
        # Until the cache shows that, the watcher passes over changes of nodes that matter only to a busy policy.
        cluster.wake_when_cached(NODE_POLICY)
    if is_news and verdict.phase is PolicyPhase.HALTED:
        cluster.announce(NODE_POLICY, obj, str(verdict.reason), verdict.message, warning=True)


@dataclass
class _Policy:
    cluster: Cluster
    obj: Unstructured
    spec: PolicySpec
    status: PolicyStatus
    now: datetime

    def advance(self) -> Verdict:
        spec, status, now = self.spec, self.status, self.now
        self._tidy_runs()
        running = self._follow()
        survey = self._survey(live=False)
        if self._calls_for_action(survey, is_running=running is not None):
            survey = self._survey(live=True)
        due = survey.due(now)
        status.matching, status.nodes = len(due), [each.name for each in due[:_NODES_NAMED]]
        halt = limits.halt(spec, status, survey, now)
        status.relapsed = limits.relapsed(spec, status, survey, now) or None
        status.rollout = next((run.rollout for run in status.runs if run.halts or not run.finished_at), None)
        verdict = halt or self._report()
        if running and verdict:
            self._withdraw(running[0], is_halted=bool(halt))
        verdict = verdict or (self._steer(*running, survey) if running else self._start(survey))
        later = (at for at in limits.rests_until(status).values() if at > now)
        return verdict._replace(
            until=earliest(verdict.until, survey.changes_at(now), limits.next_firing(spec, now), *later)
        )

    def _tidy_runs(self) -> None:
        status = self.status
        is_edited = status.observed_generation != self.obj["metadata"]["generation"]
        if is_edited:
            status.relapsed = None
        for run in status.runs:
            if is_edited and run.finished_at:
                run.halts = run.failure = run.failed = run.renewed = run.gates = None
            if (run.halts or run.gates) and not (
                self.cluster.get(ROLLOUTS, run.rollout) or self.cluster.live(NODE_ROLLOUT, run.rollout)
            ):
                run.halts = run.gates = None
        name = rollout_name(self.obj, status.started + 1)
        if self.cluster.get(ROLLOUTS, name) and (unnoted := self.cluster.live(NODE_ROLLOUT, name)):
            self._note_started(unnoted)

    def _follow(self) -> tuple[Unstructured, RolloutStatus] | None:
        """Returns its rollout, if one is unfinished."""
        for run in self.status.runs:
            if run.finished_at:
                continue
            if (record := self.cluster.live(NODE_ROLLOUT, run.rollout)) is None:
                run.finished_at, run.failure = self.now, StopCause.CANCELLED
                continue
            runs.follow(self.cluster, self.spec, run, progress := rollouts.status_of(record, self.now), self.now)
            if not run.finished_at:
                return record, progress
            runs.disown(self.cluster, record)
        return None

    def _survey(self, live: bool) -> Survey:
        cluster, rule = self.cluster, self.spec.when
        if live:
            nodes = list(map(NODES.trim, select(cluster, NODE, self.spec.selector)))
        else:
            nodes = cluster.find_cached(NODES, ALL, ALL)
        drifted = instances.drifted(cluster, live) if rule and rule.drifted else []
        return matching.survey(self.spec, nodes, {each.node_name or "" for each in drifted})

    def _calls_for_action(self, survey: Survey, is_running: bool) -> bool:
        """Whether the cache suggests a new halt or a new rollout, which only a live read may decide."""
        spec, status, now = self.spec, self.status, self.now
        if halt := limits.halt(spec, status, survey, now):
            return halt.reason != status.reason
        is_free = not is_running and spec.mode == "enforce"
        return is_free and bool(limits.eligible(status, survey, now)) and not self._delay()

    @cached_property
    def _firing(self) -> datetime | None:
        return limits.due_firing(self.spec, self.status.scheduled_at or created_at(self.obj), self.now)

    def _delay(self) -> Verdict | None:
        if frozen := freeze.cached(self.cluster):
            return Verdict(PolicyPhase.WAITING, PolicyReason.FROZEN, str(frozen))
        return limits.delay(self.spec, self.status, bool(self._firing or not self.spec.schedule), self.now)

    def _report(self) -> Verdict | None:
        if self.spec.mode == "enforce":
            return None
        nodes, action = self.status.nodes, self.spec.rollout.action
        message = f"it would {action} {nodes[0]}{and_more(self.status.matching)}" if nodes else "no node matches"
        return Verdict(PolicyPhase.REPORTING, None, message)

    def _start(self, survey: Survey) -> Verdict:
        spec, status, now = self.spec, self.status, self.now
        if not (chosen := limits.eligible(status, survey, now)):
            status.scheduled_at = self._firing or status.scheduled_at
            others = f"{counted(status.matching, 'node')} match, but failed lately, are drained or are being worked on"
            return Verdict(PolicyPhase.IDLE, None, others if status.matching else "no node matches")
        if delay := self._delay():
            return delay._replace(message=f"{chosen[0].name}{and_more(len(chosen))} is due; {delay.message}")
        if missing := self._missing_gate(chosen):
            return missing
        status.runs = [run for run in status.runs if limits.still_matters(spec, run, now)]
        nodes = chosen[: limits.room(spec, status, now)]
        if not self.cluster.is_current(NODE_POLICY, self.obj):
            return Verdict(status.phase, None, status.message, now)
        if rollout := runs.start(self.cluster, self.obj, spec, status.started + 1, nodes, now):
            self._note_started(rollout)
        if not status.rollout:
            return Verdict(status.phase, None, "the name for its next rollout was taken", now)
        return Verdict(PolicyPhase.ROLLING, None, f"rollout {status.rollout} is running")

    def _missing_gate(self, chosen: list[Match]) -> Verdict | None:
        """A new rollout finds its gates anew, and would not miss one that earlier rollouts had."""
        last, names = next(reversed(self.status.runs), None), {each.name for each in chosen}
        if not last or not last.gates:
            return None

        def labels_at(_: str) -> list[Mapping[str, str]]:
            return [cached_labels(node) for node in self.cluster.find(NODES, ALL, ALL) if name_of(node) in names]

        if why := expected_gates.lapse(last.gates, self.cluster.live_items(GATE), labels_at):
            advice = f"put it back, or to go on without it, edit this policy or delete rollout {last.rollout}"
            return Verdict(PolicyPhase.HALTED, PolicyReason.GATE_MISSING, f"{why}; {advice}", self.now + _GATE_POLL)
        return None

    def _note_started(self, rollout: Unstructured) -> None:
        status = self.status
        status.started += 1
        if runs.is_started_by(self.obj, rollout):
            listed = rollout["spec"].get("nodes", [])
            run = PolicyRun(rollout=name_of(rollout), at=created_at(rollout), nodes=len(listed))
            if status.runs:
                run.gates, status.runs[-1].gates = status.runs[-1].gates, None
            status.runs.append(run)
            status.rollout, status.scheduled_at = name_of(rollout), self._firing or status.scheduled_at

    def _steer(self, record: Unstructured, rollout: RolloutStatus, survey: Survey) -> Verdict:
        """It takes nodes off the list and does not cancel, so that the last gates still check what was done."""
        status, now = self.status, self.now
        stalled_at = self._stalled_at(record, rollout, survey)
        is_stalled = stalled_at is not None and now >= stalled_at
        if not is_stalled and rollout.at(Stage.QUEUED, Stage.ACTIVE):
            status.scheduled_at = self._firing or status.scheduled_at
        kept = set() if is_stalled else {each.uid for each in survey.due(now)}
        dropped = {pinned(node.name, node.uid) for node in rollout.at(Stage.QUEUED) if node.uid not in kept}
        listed = record["spec"].get("nodes", [])
        if not (left := [entry for entry in listed if entry not in dropped]):
            self._withdraw(record, is_halted=False)
        elif left != listed:
            runs.amend(self.cluster, self.obj, record, nodes=left)
        message = f"rollout {name_of(record)} is running"
        return Verdict(PolicyPhase.ROLLING, None, message, None if is_stalled else stalled_at)

    def _stalled_at(self, record: Unstructured, rollout: RolloutStatus, survey: Survey) -> datetime | None:
        """When a rollout that has only blocked nodes left makes way for the next."""
        if rollout.working or rollout.hold or not any(node.message for node in rollout.at(Stage.QUEUED)):
            return None
        if self.spec.schedule:
            return self._firing if self._firing and self._firing > created_at(record) else None
        others = {each.uid for each in limits.eligible(self.status, survey, self.now)}
        others -= {node.uid for node in rollout.nodes}
        is_any_fresh = others - {uid for run in self.status.runs for uid in run.blocked or []}
        return (rollout.since or self.now) + (_STALLED if is_any_fresh else _LONG_STALLED) if others else None

    def _withdraw(self, record: Unstructured, is_halted: bool) -> None:
        """After a halt the policy rests as after a failure, so that a count that wavers starts nothing at once."""
        run = self.status.runs[-1]
        run.is_withdrawn = (not is_halted and (run.is_withdrawn or not rollouts.is_cancelled(record))) or None
        runs.amend(self.cluster, self.obj, record, cancelled=True)
