"""A large rollout rests between passes. Each costs more the more nodes there are, and it is woken all the time."""

from datetime import datetime, timedelta

from orchestrator.api.disruption.rollout import RolloutStatus, Stage
from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME
from orchestrator.sdk import Context, Store

_FEW_NODES = 100
_PER_NODE = timedelta(milliseconds=1)


def begin(context: Context, name: str, status: RolloutStatus) -> None:
    if len(status.nodes) > _FEW_NODES and len(status.at(Stage.ACTIVE)) > 1:
        context.store.redis.set(_key(name), "", px=len(status.nodes) * _PER_NODE)


def ends_at(context: Context, name: str) -> datetime | None:
    left = int(context.store.redis.pttl(_key(name)))
    return context.now() + timedelta(milliseconds=left) if left > 0 else None


def _key(name: str) -> str:
    return Store.key(CONTROLLER_NAME, "resting", name)
