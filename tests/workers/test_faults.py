"""Processes and Redis die in the middle of commands. `benchmarks/recovery.py` times the same faults."""

import signal
import threading

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.engine import store, wakeups
from orchestrator.engine.work_queue import Message
from orchestrator.sdk.testing.passes import lapse_lease, metric
from orchestrator.sdk.testing.waiting import eventually
from tests.support.servers.proxy import WRITE


def assert_replaced_once(fleet, proxy, stack, command_ids):
    statuses = [stack.finished(command_id) for command_id in command_ids]
    assert {status.phase for status in statuses} == {Phase.SUCCEEDED}
    for status in statuses:
        phases = [entry.phase for entry in status.history]
        assert phases == [Phase.PENDING, Phase.WAITING, Phase.WAITING, Phase.TERMINATING, Phase.SUCCEEDED]
    assert fleet.claim_names() == sorted(status.nodes[1].name for status in statuses)
    assert len(proxy.seen("POST .*/nodeclaims")) == len(statuses)
    assert fleet.marked() == []
    assert stack.redis.hgetall(store.key("disruption", "claims")) == {}


def start_waiting(fleet, stack, count):
    """Commands named after their candidates, each waiting for a replacement that is held back."""
    names = [f"n{index}" for index in range(count)]
    fleet.pool(launch="hold")
    fleet.nodes(*names)
    stack.start()
    return {name: stack.waiting(name, candidates=[name], launch=True).nodes[1].name for name in names}


@pytest.mark.both_crds
def test_command_survives_its_worker_being_killed_after_every_write(fleet, proxy, stack):
    fleet.nodes("a")
    stack.start(workers=1)
    killed = threading.Event()

    def kill(_):
        stack.workers[-1].kill()
        stack.workers[-1].wait()
        killed.set()

    kills = proxy.on(f"^({WRITE}) (?!.*(events|leases))", after=kill)
    stack.client.submit(id="c", candidates=["a"], launch=True)

    def is_over():
        if killed.is_set():
            killed.clear()
            lapse_lease(stack.work_queue, "c")
            stack.workers.append(stack.spawn("worker"))
        return stack.client.get("c").phase.is_final

    eventually(is_over, timeout=200)

    assert kills.hits >= 9
    assert_replaced_once(fleet, proxy, stack, ["c"])
    assert metric(stack.redis, "orchestrator_disruption_commands") == 1


@pytest.mark.both_crds
def test_duplicated_tasks_change_nothing(fleet, proxy, stack):
    fleet.nodes("a")
    stack.start()
    stack.client.submit(id="c", candidates=["a"], launch=True)

    def repeat_the_latest_message():
        generation = int(stack.redis.hget(stack.work_queue.state_key, "generation"))
        wakeups.publish(stack.work_queue, [Message("c", step, generation, 0) for step in CONTROLLER.queue.steps])
        return stack.client.get("c").phase.is_final

    eventually(repeat_the_latest_message)

    assert_replaced_once(fleet, proxy, stack, ["c"])
    assert metric(stack.redis, "orchestrator_nodeclaims_terminated") == 1


@pytest.mark.parametrize("then", [pytest.param(signal.SIGKILL, marks=pytest.mark.thorough), signal.SIGCONT])
def test_another_worker_finishes_the_command_of_one_that_freezes_holding_its_lock(fleet, proxy, stack, then):
    fleet.nodes("a")
    stack.start(workers=1)
    (frozen,) = stack.workers
    freeze = proxy.on("POST .*/nodeclaims", times=1, after=lambda _: frozen.send_signal(signal.SIGSTOP))
    stack.client.submit(id="c", candidates=["a"], launch=True)
    eventually(lambda: freeze.hits)
    stack.spawn("worker")

    if then is signal.SIGCONT:
        stack.finished("c")
    frozen.send_signal(then)
    if then is signal.SIGCONT:
        eventually(lambda: "pass failed" in stack.log(frozen))

    assert_replaced_once(fleet, proxy, stack, ["c"])


@pytest.mark.thorough
def test_workers_and_commands_outlive_redis_being_killed_under_load(fleet, proxy, stack, redis_server):
    replacements = start_waiting(fleet, stack, 10)
    # Celery 5.7.0 exits only if it holds a message at that moment, as a countdown is held.
    eventually(lambda: stack.redis.hlen("unacked") >= 5)

    redis_server.kill()
    for claim in replacements.values():
        fleet.initialize(claim)
    eventually(lambda: all("cannot sweep" in stack.log(worker) for worker in stack.workers))
    redis_server.start()

    assert_replaced_once(fleet, proxy, stack, replacements)
    assert [process.poll() for process in (stack.watcher, *stack.workers)] == [None] * 3


def test_commands_and_node_locks_are_rebuilt_after_redis_is_emptied(fleet, proxy, stack):
    replacements = start_waiting(fleet, stack, 3)
    fleet.initialize(replacements["n0"])
    finished = stack.finished("n0")

    stack.redis.flushall()
    stack.client.submit(id="rival", candidates=["n1"])

    assert stack.finished("rival").message == "n1 is already a candidate in command n1"
    assert stack.finished("n0") == finished
    for claim in replacements.values():
        fleet.initialize(claim)
    assert_replaced_once(fleet, proxy, stack, replacements)


@pytest.mark.thorough
def test_commands_go_on_without_a_watcher_and_a_standby_takes_over(fleet, proxy, stack):
    replacements = start_waiting(fleet, stack, 1)

    stack.watcher.kill()
    fleet.initialize(replacements["n0"])
    assert_replaced_once(fleet, proxy, stack, replacements)

    standby = stack.spawn("watcher")
    eventually(lambda: "synced" in stack.log(standby))
