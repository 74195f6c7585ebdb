"""The state of each pool of workers, and whether a command submitted now would be carried out."""

from collections.abc import Iterable

from redis import Redis, RedisError

from orchestrator.api.disruption.service import Pool
from orchestrator.engine import dead_letters, epoch, presence, refusals, store
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.runtime.webhook import admission
from orchestrator.sdk import Controller


def pool_of(redis: Redis, controller: Controller) -> Pool:
    work_queue = WorkQueue(redis, controller.queue)
    load = work_queue.load()
    return Pool(
        controller=controller.name,
        workers=presence.live_workers(redis, controller.name),
        watcher_synced=all(epoch.sync_state(work_queue)),
        keys=load.keys,
        running_keys=load.running,
        overdue_keys=load.overdue,
        lag_seconds=load.lag_seconds,
        queued_messages=load.messages,
        set_aside=dead_letters.count(redis, controller.name),
    )


def problems(redis: Redis, controllers: Iterable[Controller]) -> list[str]:
    found = []
    try:
        # Running processes cannot report to a Redis that refuses writes, and would get the blame.
        store.probe(redis)
        for controller in controllers:
            if not all(epoch.sync_state(WorkQueue(redis, controller.queue))):
                found.append(f"{controller.name}: no watcher has synced")
            if not presence.live_workers(redis, controller.name):
                found.append(f"{controller.name}: no worker is running")
            if controller.webhook and not presence.live_workers(redis, admission.presence_name(controller.name)):
                found.append(f"{controller.name}: no webhook is registered and reached by the API server")
    except RedisError as error:
        return [refusals.summarize(error)]
    return found
