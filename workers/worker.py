"""The worker: a Celery task for each step of each enabled controller."""

import os
import socket
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import structlog
from celery import Celery, signals
from celery.exceptions import CPendingDeprecationWarning, Reject, SecurityWarning
from kombu import Queue
from redis import RedisError

from orchestrator import controllers
from orchestrator.api.errors import OrchestratorError
from orchestrator.engine import broker, dead_letters, refusals, wakeups
from orchestrator.engine.outcomes import Next, Poll, Retry
from orchestrator.engine.runner import Runner
from orchestrator.engine.sweeper import Sweeper
from orchestrator.sdk import Controller, Store
from orchestrator.sdk.controller import EntryTask
from orchestrator.sdk.running import runner_for
from orchestrator.settings import Settings
from workers import startup
from workers.exits import exit_on_error
from workers.patches import kombu_guard, tuning

IN_BATCHES = {
    "worker_consumer": "workers.patches.consumer:Consumer",
    "worker_pool": "workers.pool:Pool",
    # The consumer keeps a limit of its own, and Celery's must stay out of its way.
    "worker_prefetch_multiplier": 3,
    "worker_enable_prefetch_count_reduction": False,
}

log = structlog.get_logger()


class Worker:
    """Connects only once Celery starts a worker, so that Flower can load the app without credentials."""

    def __init__(self, settings: Settings, enabled: Sequence[Controller]) -> None:
        self._settings = settings
        self._enabled = enabled
        self._runners: dict[str, Runner] = {}
        self._sweeper: Sweeper | None = None

    def connect(self, **_: Any) -> None:
        # Celery would log an exception from a signal handler and carry on.
        with exit_on_error():
            installation = startup.join(self._settings, self._enabled)
            self._probe = startup.Probe(self._settings)
        self._runners = {each.name: runner_for(each, installation) for each in self._enabled}

    def start_sweeping(self, **_: Any) -> None:
        self._sweeper = Sweeper(list(self._runners.values()), self._probe.heartbeat)
        self._sweeper.start()
        log.info("consuming", controllers=",".join(self._runners))

    def stop_sweeping(self, **_: Any) -> None:
        if self._sweeper:
            self._sweeper.stop()

    def dead_letter(self, queue: str, cause: str, message: object) -> None:
        # Flower loads this app too, and has no runners.
        runner = self._runners.get(str(queue)) or next(iter(self._runners.values()), None)
        if runner is None:
            return
        cause = ascii(cause)[1:-1][:200]
        log.warning("dropped an unreadable message", controller=runner.work_queue.spec.name, cause=cause)
        with suppress(RedisError):
            dead_letters.drop_message(runner.work_queue.redis, runner.work_queue.spec.name, cause, message)

    def on_task_failure(self, sender: Any, exception: Exception, args: object, **_: Any) -> None:
        """A pass cannot raise, so the fault lies with the message."""
        self.dead_letter(sender.queue, f"{sender.name}: {exception}", args)

    def step(self, controller: Controller) -> Callable[..., str]:
        def run(task: Any, name: str, generation: int, version: int, *_: object) -> str:
            if version > wakeups.MESSAGE_VERSION:
                return "left to a newer worker"
            if not isinstance(name, str) or not isinstance(generation, int):
                raise TypeError("its arguments are not a key and a generation")
            runner = self._runners[controller.name]
            try:
                result = runner.run(name, generation)
            except RedisError as error:
                log.warning("left a pass to the sweeper", key=name, error=refusals.describe(error))
                return "interrupted"
            if result is None:
                return "superseded"
            outcome, message = result.outcome, result.message
            repeats = message and wakeups.task_name(runner.work_queue.spec, message.step) == task.name
            if message and repeats and isinstance(outcome, Poll | Retry):
                error_shown = OrchestratorError(str(outcome.error)) if isinstance(outcome, Retry) else None
                try:
                    task.retry(args=wakeups.arguments(message), countdown=message.countdown, exc=error_shown)
                except Reject:
                    return "interrupted"
            if message:
                wakeups.publish(runner.work_queue, [message])
            elif result.delay is not None and self._sweeper:
                self._sweeper.sweep_within(runner, result.delay)
            return f"next: {outcome.step or 'again'}" if isinstance(outcome, Next) else type(outcome).__name__.lower()

        return run

    def entry(self, controller: Controller, handle: EntryTask) -> Callable[..., None]:
        def run(task: Any, document: object = None) -> None:
            try:
                handle(
                    Store(self._runners[controller.name].work_queue),
                    task.request.id,
                    document,
                    task.request.origin,
                )
            except RedisError as error:
                # Until it is in the work queue, this message is the only copy.
                raise Reject(str(error), requeue=True) from error

        return run


def build_app(settings: Settings) -> Celery:
    enabled = controllers.load(settings.controllers)
    app = broker.celery_app(settings.find_redis_url())
    app.conf.update(
        task_queues=[Queue(each.name, routing_key=each.name) for each in enabled],
        task_default_queue=enabled[0].name,
        worker_concurrency=settings.concurrency,
        **IN_BATCHES,
    )
    worker = Worker(settings, enabled)
    app.dead_letter = worker.dead_letter
    kombu_guard.install(worker.dead_letter)
    tuning.install()
    for controller in enabled:
        options = {"bind": True, "max_retries": None, "shared": False, "queue": controller.name}
        for step in controller.queue.steps:
            app.task(name=wakeups.task_name(controller.queue, step), **options)(worker.step(controller))
        for name, handle in controller.entry_tasks.items():
            app.task(name=name, **options)(worker.entry(controller, handle))
    signals.worker_init.connect(worker.connect, weak=False)
    signals.task_failure.connect(worker.on_task_failure, weak=False)
    signals.worker_ready.connect(worker.start_sweeping, weak=False)
    signals.worker_shutdown.connect(worker.stop_sweeping, weak=False)
    return app


def run(settings: Settings) -> None:
    # Celery warns about running as root because of pickle, which this app does not accept.
    warnings.simplefilter("ignore", SecurityWarning)
    # Its advice on a lost connection is for tasks that are not safe to repeat.
    warnings.simplefilter("ignore", CPendingDeprecationWarning)
    name = f"worker-{os.getpid()}@{socket.gethostname()}"
    # Any receiver stops Celery from replacing our logging with its own.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    app = build_app(settings)
    app.set_default()
    app.start(["--quiet", "worker", "--hostname", name, "--without-mingle", "--without-gossip"])
