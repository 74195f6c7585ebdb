"""The engine's guarantees, on a real Redis."""

import json
import math
from dataclasses import replace
from datetime import timedelta

import pytest

from orchestrator.engine import metrics, store
from orchestrator.engine.backoff import Backoff, Position
from orchestrator.engine.epoch import Epoch, sync_state
from orchestrator.engine.outcomes import Done, Next, Poll, Wait
from orchestrator.engine.runner import Runner
from orchestrator.engine.work_queue import Fenced, QueueSpec, WorkQueue
from orchestrator.sdk.testing.passes import lapse_lease, make_due
from orchestrator.sdk.testing.waiting import eventually

QUEUE = QueueSpec("sample", ("first", "second"), Backoff(1, 10))
SCHEDULE = store.key("sample", "schedule")
FIRST = Position("first")


@pytest.fixture
def work_queue(redis_server):
    work_queue = WorkQueue(redis_server.redis, QUEUE)
    Epoch(work_queue).resume()
    return work_queue


def wake(work_queue, name="k"):
    messages = work_queue.wake([name])[1]
    return messages[0] if messages else None


def begin(work_queue, name="k"):
    return work_queue.begin(name, wake(work_queue, name).generation)


def tick(work_queue):
    then = store.now(work_queue.redis)
    eventually(lambda: store.now(work_queue.redis) - then > timedelta(milliseconds=1))


def test_burst_of_wake_ups_is_one_pass(work_queue):
    messages = [wake(work_queue) for _ in range(5)]

    assert messages[0].step == "first"
    assert messages[1:] == [None] * 4


def report(work_queue, *changes, name="k"):
    return work_queue.wake([], changes=[(name, each) for each in changes])[1]


@pytest.mark.parametrize(
    ("reported", "is_woken"), [(["a", "b"], False), (["a"], False), (["a", "theirs"], True), (["a", "a"], True)]
)
def test_only_changes_that_a_pass_did_not_make_bring_another(work_queue, reported, is_woken):
    context = begin(work_queue)
    context.own_changes += ["a", "b"]
    report(work_queue, *reported)

    assert bool(work_queue.finish(context, FIRST, None)) == is_woken


@pytest.mark.parametrize("order", [1, -1])
def test_own_change_does_not_hide_a_plain_wake_up(work_queue, order):
    context = begin(work_queue)
    context.own_changes.append("a")
    for happen in [lambda: report(work_queue, "a"), lambda: wake(work_queue)][::order]:
        happen()

    assert work_queue.finish(context, FIRST, None)


def test_own_change_that_is_reported_after_the_pass_wakes_only_other_keys(work_queue):
    context = begin(work_queue)
    context.own_changes.append("a")
    work_queue.finish(context, FIRST, None)

    assert report(work_queue, "a", name="owner")
    assert not report(work_queue, "a")
    assert report(work_queue, "theirs")


def test_changes_of_a_pass_that_failed_wake_its_key(work_queue):
    context = begin(work_queue)
    context.own_changes.append("a")
    work_queue.finish(context, Position("first", failures=1), 5)

    assert report(work_queue, "a")[0].countdown == 0


def test_wake_ups_during_a_pass_are_one_more_pass(work_queue):
    context = begin(work_queue)
    assert [wake(work_queue), wake(work_queue)] == [None, None]

    again = work_queue.finish(context, FIRST, None)

    assert again.countdown == 0
    assert work_queue.finish(work_queue.begin("k", again.generation), FIRST, None) is None
    assert not work_queue.redis.exists(work_queue.entries_key, SCHEDULE)


def test_duplicate_of_a_message_does_nothing_during_or_after_its_pass(work_queue):
    generation = wake(work_queue).generation
    context = work_queue.begin("k", generation)

    assert work_queue.begin("k", generation) is None
    work_queue.finish(context, FIRST, 0)
    assert work_queue.begin("k", generation) is None


def test_wake_up_overtakes_a_countdown_and_voids_it(work_queue):
    countdown = work_queue.finish(begin(work_queue), Position("second", waits=4), 10)

    woken = wake(work_queue)

    assert (woken.step, woken.countdown) == ("second", 0)
    assert work_queue.begin("k", countdown.generation) is None
    assert work_queue.begin("k", woken.generation).position == Position("second", waits=0)


def test_long_wait_stays_in_the_work_queue_until_it_is_near(work_queue):
    assert work_queue.finish(begin(work_queue), FIRST, 3600) is None
    assert work_queue.sweep() == []

    due = json.loads(work_queue.redis.hget(work_queue.entries_key, "k"))["due"]
    assert 0 < due - work_queue.redis.zscore(SCHEDULE, "k") <= 10_000


def test_key_that_sleeps_has_no_message_however_soon_it_is_due(work_queue):
    assert work_queue.finish(begin(work_queue), FIRST, 0.001, is_countdown=False) is None

    assert [each.countdown for each in eventually(work_queue.sweep)] == [0]


def test_sweeper_is_told_when_the_first_sleep_ends(work_queue):
    assert work_queue.seconds_to_next_sweep() == math.inf

    for name, seconds in (("late", 7200), ("soon", 3600)):
        work_queue.finish(begin(work_queue, name), FIRST, seconds, is_countdown=False)

    assert 3000 < work_queue.seconds_to_next_sweep() <= 3600


def test_wait_sleeps_in_the_work_queue_and_poll_is_a_countdown(work_queue):
    outcomes = iter([Poll(), Wait(store.now(work_queue.redis) + timedelta(hours=1)), Wait()])
    runner = Runner(work_queue, lambda _: next(outcomes))
    wake(work_queue)

    polled, timed, untimed = (runner.run("k", make_due(work_queue, "k")) for _ in range(3))

    assert (polled.message.countdown, timed.message, untimed.message) == (1, None, None)
    assert 3000 < timed.delay <= 3600 and untimed.delay is None


def test_new_key_begins_with_the_step_of_its_prefix(redis_server):
    work_queue = WorkQueue(redis_server.redis, replace(QUEUE, first_steps={"other/": "second"}))

    assert [each.step for each in work_queue.wake(["k", "other/k", "another/k"])[1]] == ["first", "second", "first"]


def test_countdown_that_a_fast_clock_fires_early_is_left_to_the_sweeper(work_queue):
    early = work_queue.finish(begin(work_queue), Position("first", waits=1), 10)

    assert work_queue.begin("k", early.generation) is None
    lapse_lease(work_queue, "k")
    assert [message.generation for message in work_queue.sweep()] == [early.generation]


def test_pass_may_count_more_often_than_a_script_takes_arguments(work_queue):
    work_queue.finish(begin(work_queue), FIRST, None, counts=[("tasks", 1)] * 15_000)

    assert work_queue.redis.hget(metrics.KEY, "tasks") == "15000"


def test_lost_message_is_sent_again(work_queue):
    lost = wake(work_queue)
    assert work_queue.sweep() == []

    lapse_lease(work_queue, "k")

    assert work_queue.sweep() == [lost]
    assert work_queue.sweep() == []


def test_backlog_is_not_multiplied_but_a_message_that_was_overtaken_is_sent_again(work_queue):
    work_queue.redis.lpush(QUEUE.name, "a backlog")
    wake(work_queue, "slow")
    lapse_lease(work_queue, "slow")
    assert work_queue.sweep() == []

    tick(work_queue)
    begin(work_queue, "later")
    lapse_lease(work_queue, "slow")
    assert [message.name for message in work_queue.sweep()] == ["slow"]


def test_message_is_not_overtaken_by_one_that_was_sent_with_it(work_queue):
    work_queue.redis.lpush(QUEUE.name, "a backlog")
    first, _ = work_queue.wake(["first", "second"])[1]

    work_queue.begin("first", first.generation)
    lapse_lease(work_queue, "second")

    assert work_queue.sweep() == []


def test_slow_message_that_runs_after_it_was_sent_again_overtakes_nothing(work_queue):
    slow = wake(work_queue, "slow")
    tick(work_queue)
    wake(work_queue, "behind it")
    tick(work_queue)
    lapse_lease(work_queue, "slow")
    assert work_queue.sweep() == [slow]
    work_queue.redis.lpush(QUEUE.name, "a backlog")

    assert work_queue.begin("slow", slow.generation)
    lapse_lease(work_queue, "behind it")

    assert work_queue.sweep() == []


def test_key_whose_message_was_sent_again_overtakes_with_its_next_one(work_queue):
    work_queue.finish(begin(work_queue), FIRST, 10)
    lapse_lease(work_queue, "k")
    assert len(work_queue.sweep()) == 1
    work_queue.redis.lpush(QUEUE.name, "a backlog")
    lost = wake(work_queue, "lost")
    tick(work_queue)

    begin(work_queue)
    lapse_lease(work_queue, "lost")

    assert work_queue.sweep() == [lost]


def test_backlog_is_not_multiplied_on_a_new_master_whose_clock_is_behind(work_queue):
    work_queue.redis.hset(work_queue.state_key, "frontier", int((store.now(work_queue.redis).timestamp() + 300) * 1000))
    Epoch(work_queue).resume()
    work_queue.redis.lpush(QUEUE.name, "a backlog")
    wake(work_queue)

    lapse_lease(work_queue, "k")

    assert work_queue.sweep() == []


def test_worker_that_lost_its_lease_can_write_nothing_and_its_successor_distrusts_the_cache(work_queue):
    stalled = begin(work_queue)
    lapse_lease(work_queue, "k")
    successor = work_queue.begin("k", work_queue.sweep()[0].generation)

    assert successor.previous_pass_failed
    assert not work_queue.renew(stalled)
    with pytest.raises(Fenced):
        stalled.ensure_held()
    assert work_queue.finish(stalled, FIRST, 0) is None
    assert work_queue.renew(successor)


def test_running_pass_keeps_its_lease(work_queue):
    def slow_pass(context):
        context.renewed -= 5
        lapse_lease(work_queue, "k")
        runner.renew_leases()
        return Wait() if work_queue.sweep() else Done()

    runner = Runner(work_queue, slow_pass)

    assert runner.run("k", wake(work_queue).generation).outcome == Done()


def test_pass_that_raises_backs_off_and_success_resets_it(work_queue):
    outcomes = iter([None, None, None, Next("second"), None])
    runner = Runner(work_queue, lambda context: next(outcomes) or 1 / 0)
    wake(work_queue)

    delays = [runner.run("k", make_due(work_queue, "k")).message.countdown for _ in range(5)]

    assert delays == [1, 2, 4, 0, 1]


def test_notes_reach_the_next_pass_even_after_the_key_was_done(work_queue):
    context = begin(work_queue)
    context.notes = "remember"
    work_queue.finish(context, FIRST, None)

    assert begin(work_queue).notes == "remember"


def test_time_comes_from_redis(work_queue):
    before = store.now(work_queue.redis)

    began = begin(work_queue).began_at

    assert timedelta() <= began - before <= store.now(work_queue.redis) - before


@pytest.mark.parametrize("loss", ["restart", "emptied"])
def test_passes_pause_when_redis_may_have_lost_writes_until_a_new_epoch_resumes_them(redis_server, work_queue, loss):
    old = Epoch(work_queue)
    old.resume()
    if loss == "restart":
        redis_server.kill()
        redis_server.start()
    else:
        work_queue.redis.flushall()

    assert not sync_state(work_queue).rebuilt
    assert begin(work_queue) is None
    assert work_queue.sweep() == []
    with pytest.raises(Fenced):
        old.resume()

    Epoch(work_queue).resume()
    assert work_queue.begin("k", work_queue.sweep()[0].generation)
