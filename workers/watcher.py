"""The watcher: the one process per controller that mirrors the cluster into Redis and wakes keys."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import structlog
from redis import RedisError

from orchestrator import controllers, processes
from orchestrator.engine import wakeups
from orchestrator.engine.ledger import Fenced, Ledger
from orchestrator.engine.term import Term
from orchestrator.kube.controller import Controller
from orchestrator.kube.errors import KubeError
from orchestrator.kube.installation import LEASE_SECONDS, Election, Installation
from orchestrator.kube.mirror import MirrorWriter
from orchestrator.kube.watch import ListWatch
from orchestrator.settings import Settings
from workers import startup

_RENEW_SECONDS = LEASE_SECONDS / 4
_TICK_SECONDS = 1
# Storing a batch of events costs little more than storing one.
_GATHER_SECONDS = 0.05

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
        self._pulse = partial(probe.pulse, controller.name)
        self._election = Election(installation, controller.name)
        self._log = log.bind(controller=controller.name)

    def run(self) -> None:
        """Returns when asked to stop. Raises Refused if a rival takes the cluster or this Redis."""
        try:
            while not self._stopping.is_set():
                self._pulse()
                try:
                    self._installation.bind_redis()
                    if self._election.hold():
                        self._serve_term()
                except (RedisError, KubeError, Fenced) as error:
                    self._log.warning("starting over", error=str(error))
                self._stopping.wait(_TICK_SECONDS)
        finally:
            self._stopping.set()
            with suppress(KubeError):
                self._election.resign()

    def _serve_term(self) -> None:
        api, queue = self._installation.api, self._controller.queue
        term = Term(Ledger(self._installation.redis, queue))
        publish = partial(wakeups.publish, term.ledger)
        watches = [
            ListWatch(api, each.kind, MirrorWriter(term, each, publish), selector=each.selector, gather=_GATHER_SECONDS)
            for each in self._controller.watches
        ]
        pool = ThreadPoolExecutor(len(watches) + 1, f"watch-{queue.name}")
        try:
            jobs = [pool.submit(watch.run) for watch in watches]
            self._keep(term, [*jobs, pool.submit(self._rebuild, term, watches)])
        finally:
            for watch in watches:
                watch.stop()
            pool.shutdown(wait=False)
            with suppress(RedisError, Fenced):
                term.end()

    def _rebuild(self, term: Term, watches: list[ListWatch]) -> None:
        if self._controller.rebuild:
            self._controller.rebuild(self._installation.api, term)
        if all(watch.await_sync() for watch in watches):
            term.resume()
            self._log.info("synced")
            wakeups.publish(term.ledger, term.ledger.sweep())

    def _keep(self, term: Term, jobs: list[Future[None]]) -> None:
        renewed = time.monotonic()
        while not self._stopping.wait(_TICK_SECONDS):
            self._pulse()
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
            term.renew()


def run(settings: Settings) -> None:
    enabled = controllers.load(settings.controllers)
    installation = startup.join(settings, enabled)
    stopping, probe = processes.stop_requested(), startup.Probe(settings)
    with ThreadPoolExecutor(len(enabled), "watcher") as pool:
        for job in [pool.submit(Watcher(each, installation, stopping, probe).run) for each in enabled]:
            job.result()
