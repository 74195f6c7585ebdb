"""A real worker or webhook whose transports are wrapped: `python -m tests.faults.saboteur [webhook]`.

It counts each run's writes by label, and strikes at the one that the run's plan names. A pass that "dies" can reach
nothing from then on, keeps its lock, and loses its message. The rest of the process lives, and serves other runs.
"""

import contextvars
import json
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import time_machine
import urllib3
from celery import signals
from redis import ConnectionError as RedisConnectionError
from redis import Redis
from redis.client import Pipeline

from orchestrator.engine import store
from orchestrator.settings import Settings
from tests.faults import late_calls
from workers.__main__ import main

RUN = r"x\d{4}"
_READS = {
    "GET",
    "HGET",
    "HGETALL",
    "HMGET",
    "HVALS",
    "EXISTS",
    "PTTL",
    "TIME",
    "SMEMBERS",
    "ZCARD",
    "ZRANGEBYLEX",
    "PING",
    "SCRIPT LOAD",
}
_READS |= {"get", "find", "exceeded", "inherited", "inspect", "PUBLISH", "LLEN"}
# If the write was the last that its key needs, nobody takes over.
_LONGEST_STALL_SECONDS = 20


@dataclass
class Pass:
    run: str
    key: str
    plan: dict
    token: str = ""
    is_dead: bool = False
    has_struck: bool = False


current = contextvars.ContextVar("pass", default=None)
stalled_tokens = set()


def notebook():
    """The next database of the same Redis, where the test and its workers talk."""
    return store.connect(os.environ["ORCHESTRATOR_REDIS_URL"].removesuffix("0") + "1")


def unwrapped(action, *arguments):
    return contextvars.Context().run(action, *arguments)


def wrap_transports(role):
    notes = notebook()
    # The worker has threads to spare for stalled passes. Were they all to run, they would swamp the API server.
    running = threading.Semaphore(Settings.model_fields["concurrency"].default)

    def begin(key):
        running.acquire()
        run = re.search(RUN, key)
        plan = run and json.loads(unwrapped(notes.hget, "plans", run[0]) or "null")
        current.set(Pass(run[0], key, plan) if plan and key.startswith(plan["scope"]) else None)

    def end(retval=None, **_):
        running.release()
        if mine := current.get():
            current.set(None)
            if mine.has_struck:
                notes.hset("struck", mine.run, "over")
            elif retval != "superseded":
                notes.hincrby("passes", mine.key)

    def review(hook, request):
        """It counts as a pass."""
        metadata = (request["oldObject"] or request["object"])["metadata"]
        begin(f"webhook:{metadata.get('generateName') or metadata['name']}")
        try:
            return answer(hook, request)
        finally:
            end()

    def guarded(label, send, broken):
        mine = current.get()
        if mine and mine.is_dead and label != "PUBLISH":
            raise broken
        if not mine or label in _READS:
            return send()
        if [label, unwrapped(notes.hincrby, f"writes:{mine.run}", label)] != mine.plan["write"]:
            return send()
        mine.has_struck = True
        unwrapped(notes.hset, "struck", mine.run, "under way")
        match mine.plan["way"]:
            case "dies":
                mine.is_dead = True
                raise broken
            case "is unanswered":
                send()
                raise broken
            case "is repeated":
                send()
            case way:
                stalled_tokens.add(mine.token)
                running.release()
                unwrapped(stall, mine, way == "stalls to the end")
                running.acquire()
        return send()

    def stall(mine, to_the_end):
        passes, deadline = notes.hget("passes", mine.key), time.monotonic() + _LONGEST_STALL_SECONDS
        while (
            not notes.sismember("ended", mine.run)
            if to_the_end
            else notes.hget("passes", mine.key) == passes and time.monotonic() < deadline
        ):
            time.sleep(0.5 if to_the_end else 0.1)

    def command(self, *args, **options):
        label = _label(args)
        if label == "renew" and stalled_tokens.intersection(json.loads(args[-1])):
            return 0
        if label == "begin" and (mine := current.get()):
            mine.token = next(each for each in json.loads(args[-1]) if re.fullmatch("[0-9a-f]{32}", str(each)))
        return guarded(label, lambda: execute_command(self, *args, **options), RedisConnectionError("injected"))

    def transaction(self, *args, **options):
        stack, scripts = list(self.command_stack), set(self.scripts)
        labels = [label for label in dict.fromkeys(_label(each) for each, _ in stack) if label not in _READS]

        def send():
            self.command_stack, self.scripts = list(stack), set(scripts)
            return execute(self, *args, **options)

        return guarded("+".join(labels) or "GET", send, RedisConnectionError("injected"))

    def request(self, method, url, *args, **options):
        path = re.sub(r".*?/v1[a-z0-9]*/(namespaces/[^/]+/)?", "", url, count=1).partition("?")[0].split("/")
        label = "GET" if method == "GET" or "dryRun" in url else f"{method} {'/'.join(path[::2])}"
        return guarded(
            label, lambda: urlopen(self, method, url, *args, **options), urllib3.exceptions.ProtocolError("injected")
        )

    execute_command, execute, urlopen = Redis.execute_command, Pipeline.execute, urllib3.PoolManager.urlopen
    Redis.execute_command, Pipeline.execute, urllib3.PoolManager.urlopen = command, transaction, request
    if role == "webhook":
        from orchestrator.web import admission

        answer, admission._answer = admission._answer, review
        return
    signals.task_prerun.connect(lambda task, args, **_: begin(f"{task.name.partition('.')[0]}:{args[0]}"), weak=False)
    signals.task_postrun.connect(end, weak=False)
    submit = ThreadPoolExecutor.submit
    ThreadPoolExecutor.submit = lambda self, *args, **options: submit(
        self, contextvars.copy_context().run, *args, **options
    )


def _label(args):
    return str(args[3 + int(args[2])] if args[0] == "EVALSHA" else args[0])


def patch_out(safeguard):
    """To show that the checker notices."""
    from orchestrator.controllers.disruption.checks import preflight
    from orchestrator.controllers.disruption.command.machines.ending import end_candidate
    from orchestrator.controllers.disruption.command.run import Run
    from orchestrator.controllers.disruption.providers.machine_lookup import read_live
    from orchestrator.controllers.disruption.storage import store as commands
    from orchestrator.engine.work_queue import WorkQueue

    if safeguard == "claims":
        commands.CommandStore.lock, preflight.lookup_locks = lambda *_: None, lambda *_: []
    elif safeguard == "sweeper":
        WorkQueue.sweep = lambda _: []
    elif safeguard == "commit":
        enter = Run.enter

        def act_first(run, phase, *rest, **options):
            if phase == "Terminating":
                for candidate in run.status.with_role("candidate"):
                    end_candidate(run, candidate, read_live(run.cluster, candidate))
            enter(run, phase, *rest, **options)

        Run.enter = act_first


if __name__ == "__main__":
    role = sys.argv.pop() if sys.argv[1:] else "worker"
    if skew := float(os.environ.get("CLOCK_SKEW", 0)):
        time_machine.travel(time.time() + skew).start()
    if os.environ.get("WRAP_TRANSPORTS"):
        wrap_transports(role)
    if seed := os.environ.get("LATE_CALLS"):
        late_calls.install(notebook(), seed)
    for each in os.environ.get("PATCH_OUT", "").split():
        patch_out(each)
    main(role)
