"""A rollout's order and its time to go, both from the forecast."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import datetime, timedelta

from orchestrator.api.disruption.rollout import RolloutSpec, RolloutStatus, RolloutTemplate, Stage
from orchestrator.controllers.disruption.forecast import schedule
from orchestrator.controllers.disruption.forecast.loads import Loads
from orchestrator.controllers.disruption.forecast.outlook import Outlook
from orchestrator.controllers.disruption.forecast.schedule import Schedule, Terms
from orchestrator.controllers.disruption.forecast.timings import precedents
from orchestrator.controllers.disruption.rollout import pacing, reading
from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME, CommandStore
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.kube.objects.shapes import Named
from orchestrator.sdk import Context, Store

# Pods come and go, so the loads are read again after this long.
_LOADS_KEPT = timedelta(hours=1)
_LONGEST_ESTIMATE = timedelta(days=365)
_REVISED_EVERY = timedelta(minutes=1)
# Working an estimate out takes a small part of this for each node.
_PAUSE_PER_NODE = timedelta(milliseconds=10)
_FEW_NODES = 100


def outlook_of(context: Context, template: RolloutTemplate, loads: Loads, running: int = 0) -> Outlook:
    command = template.command_for("any", "any")
    return Outlook(command, loads, precedents(CommandStore(context.store), command, running))


def best_order(outlook: Outlook, template: RolloutTemplate, groups: Mapping[str, str | None]) -> list[str]:
    """`groups` has each node's group under its name, by group and oldest first."""
    jobs = [outlook.job(name, group) for name, group in groups.items()]
    return schedule.best(jobs, outlook.lanes, _terms(template, template.max_parallel)).order


def in_order(outlook: Outlook, template: RolloutTemplate, groups: Mapping[str, str | None], parallel: int) -> Schedule:
    jobs = [outlook.job(name, group) for name, group in groups.items()]
    return schedule.play(jobs, outlook.lanes, _terms(template, parallel))


def _terms(template: RolloutTemplate, parallel: int) -> Terms:
    return Terms(parallel, template.canaries, _seconds(template.soak), _seconds(template.settle))


def put_in_order(context: Context, record: Named, spec: RolloutSpec, status: RolloutStatus) -> None:
    """Before any node has begun."""
    nodes = {node.name: node for node in status.nodes}
    outlook = outlook_of(context, spec, _loads(context, record, spec, list(nodes)))
    groups = {name: node.group for name, node in nodes.items()}
    status.nodes = [nodes[name] for name in best_order(outlook, spec, groups)]
    status.time_left, status.estimated_at = time_left(outlook, spec, status, context.now()), context.now()


def revise(context: Context, record: Named, spec: RolloutSpec, status: RolloutStatus, has_changed: bool) -> None:
    now = context.now()
    if status.stopping:
        status.time_left = status.estimated_at = None
    elif _is_due(status, has_changed, now):
        left = [node.name for node in status.nodes if not node.stage.is_final]
        outlook = outlook_of(context, spec, _loads(context, record, spec, left), len(status.working))
        status.time_left, status.estimated_at = time_left(outlook, spec, status, now), now


def _is_due(status: RolloutStatus, has_changed: bool, now: datetime) -> bool:
    if status.estimated_at is None:
        return True
    if has_changed and len(status.nodes) <= _FEW_NODES:
        return True
    is_running = status.at(Stage.ACTIVE) or (status.soak_started_at and not status.soaked_at)
    pause = min(_REVISED_EVERY, len(status.nodes) * _PAUSE_PER_NODE) if has_changed else _REVISED_EVERY
    return bool(has_changed or is_running) and now >= status.estimated_at + pause


def time_left(outlook: Outlook, spec: RolloutSpec, status: RolloutStatus, now: datetime) -> timedelta | None:
    """None if nothing tells how long a node takes."""
    if not outlook.timings.knows_machines:
        return None
    working, queued = status.working, status.at(Stage.QUEUED)
    jobs = [outlook.job(each.name, each.group, (now - (each.started_at or now)).total_seconds()) for each in working]
    jobs += sorted((outlook.job(each.name, each.group) for each in queued), key=lambda job: job.is_last)
    canaries, soak = 0, 0.0
    if pacing.is_at_canaries(spec, status):
        canaries = max(0, spec.canaries - sum(bool(each.is_canary) and each.stage.is_final for each in status.nodes))
        soak = max(0, _seconds(spec.soak) - (now - (status.soak_started_at or now)).total_seconds())
    parallel = len(working) if working and pacing.held_by_budget(status) else spec.max_parallel
    seconds = schedule.play(jobs, outlook.lanes, Terms(parallel, canaries, soak, _seconds(spec.settle))).seconds
    return timedelta(seconds=math.ceil(min(seconds, _LONGEST_ESTIMATE.total_seconds()))) or None


def forget(store: Store, record: Named) -> None:
    store.redis.delete(_key(record))


def _loads(context: Context, record: Named, spec: RolloutSpec, nodes: Sequence[str]) -> Loads:
    """They would not fit in the status, and can be read again."""
    redis = context.store.redis
    if (stored := redis.get(_key(record))) and (loads := Loads.parse_or_none(str(stored))):
        return loads
    loads = Loads()
    try:
        with closing(reading.preflights(context, spec, name_of(record), nodes, is_whole=False)) as preflights:
            for preflight in preflights:
                loads.add(preflight.survey)
    except KubeError as error:
        # The rollout goes on with a rougher forecast, and its own checks will meet whatever is wrong.
        if error.is_general:
            raise
    redis.set(_key(record), loads.model_dump_json(exclude_defaults=True), ex=_LOADS_KEPT)
    return loads


def _key(record: Named) -> str:
    return Store.key(CONTROLLER_NAME, "loads", uid_of(record))


def _seconds(duration: timedelta | None) -> float:
    return duration.total_seconds() if duration else 0
