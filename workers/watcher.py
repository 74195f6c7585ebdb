"""The watcher: the one process per controller that caches the cluster into Redis and wakes keys."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import structlog
from redis import RedisError

from orchestrator import controllers, processes
from orchestrator.engine import refusals, wakeups
from orchestrator.engine.epoch import Epoch
from orchestrator.engine.work_queue import Fenced, WorkQueue
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.watch import ListWatch
from orchestrator.runtime.cache_writer import CacheWriter
from orchestrator.runtime.election import LEASE_SECONDS, Election
from orchestrator.runtime.installation import Installation
from orchestrator.sdk import Controller, Store
from orchestrator.settings import Settings
from workers import startup

_RENEW_SECONDS = LEASE_SECONDS / 4
_TICK_SECONDS = 1
# Storing a batch of events costs little more than storing one.
_BATCH_SECONDS = 0.05

log = structlog.get_logger()


class Watcher:
    def __init__(
        self,
        controller: Controller,
        installation: Installation,
        stopping: threading.Event,
        probe: startup.Probe,
    ) -> None:
        self._controller = controller
        self._installation = installation
        self._stopping = stopping
        self._heartbeat = partial(probe.heartbeat, controller.name)
        self._election = Election(installation, controller.name)
        self._log = log.bind(controller=controller.name)

    def run(self) -> None:
        """Returns when asked to stop. Raises Refused if another installation takes the cluster or this Redis."""
        try:
            while not self._stopping.is_set():
                self._heartbeat()
                try:
                    # Before Redis is needed, so that the Lease of a holder that died with Redis lapses meanwhile.
                    if self._election.is_open():
                        self._installation.bind_redis()
                        if self._election.hold():
                            self._serve_epoch()
                except (RedisError, KubeError, Fenced) as error:
                    self._log.warning("starting over", error=refusals.describe(error))
                self._stopping.wait(_TICK_SECONDS)
        finally:
            self._stopping.set()
            with suppress(KubeError):
                self._election.resign()

    def _serve_epoch(self) -> None:
        api, queue = self._installation.api, self._controller.queue
        epoch = Epoch(WorkQueue(self._installation.redis, queue))
        publish = partial(wakeups.publish, epoch.work_queue)
        watches = [
            ListWatch(
                api, each.kind, CacheWriter(epoch, each, publish), selector=each.selector, batch_seconds=_BATCH_SECONDS
            )
            for each in self._controller.watches
        ]
        pool = ThreadPoolExecutor(len(watches) + 1, f"watch-{queue.name}")
        try:
            jobs = [pool.submit(watch.run) for watch in watches]
            self._renew_until_stopped(epoch, [*jobs, pool.submit(self._rebuild, epoch, watches)])
        finally:
            for watch in watches:
                watch.stop()
            pool.shutdown(wait=False)
            with suppress(RedisError, Fenced):
                epoch.end()

    def _rebuild(self, epoch: Epoch, watches: list[ListWatch]) -> None:
        if self._controller.rebuild:
            self._controller.rebuild(self._installation.api, Store(epoch.work_queue), epoch.token)
        if all(watch.await_sync() for watch in watches):
            epoch.resume()
            self._log.info("synced")
            wakeups.publish(epoch.work_queue, epoch.work_queue.sweep())

    def _renew_until_stopped(self, epoch: Epoch, jobs: list[Future[None]]) -> None:
        renewed = time.monotonic()
        while not self._stopping.wait(_TICK_SECONDS):
            self._heartbeat()
            for job in jobs:
                if job.done():
                    job.result()
            if time.monotonic() - renewed > _RENEW_SECONDS:
                try:
                    if not self._election.hold():
                        return
                    renewed = time.monotonic()
                except KubeError:
                    if time.monotonic() - renewed > LEASE_SECONDS:
                        raise
            epoch.renew()


def run(settings: Settings) -> None:
    enabled = controllers.load(settings.controllers)
    installation = startup.join(settings, enabled)
    stopping, probe = processes.stop_requested(), startup.Probe(settings)
    with ThreadPoolExecutor(len(enabled), "watcher") as pool:
        for job in [pool.submit(Watcher(each, installation, stopping, probe).run) for each in enabled]:
            job.result()
