"""The engine's guarantees, on a real Redis."""

import json
from datetime import timedelta

import pytest

from orchestrator.engine import store
from orchestrator.engine.ledger import Fenced, Ledger, Queue
from orchestrator.engine.outcomes import Backoff, Done, Next, Position, Wait
from orchestrator.engine.runner import Runner
from orchestrator.engine.term import Term, standing
from tests.support.stepper import lapse_lease, make_due
from tests.support.waiting import eventually

QUEUE = Queue("sample", ("first", "second"), Backoff(1, 10))
SCHEDULE = store.key("sample", "schedule")
FIRST = Position("first")


@pytest.fixture
def ledger(redis_server):
    ledger = Ledger(redis_server.redis, QUEUE)
    Term(ledger).resume()
    return ledger


def wake(ledger, name="k"):
    messages = ledger.wake([name])[1]
    return messages[0] if messages else None


def begin(ledger, name="k"):
    return ledger.begin(name, wake(ledger, name).generation)


def tick(ledger):
    then = store.now(ledger.redis)
    eventually(lambda: store.now(ledger.redis) - then > timedelta(milliseconds=1))


def test_burst_of_wake_ups_is_one_pass(ledger):
    messages = [wake(ledger) for _ in range(5)]

    assert messages[0].step == "first"
    assert messages[1:] == [None] * 4


def test_wake_ups_during_a_pass_are_one_more_pass(ledger):
    turn = begin(ledger)
    assert [wake(ledger), wake(ledger)] == [None, None]

    again = ledger.finish(turn, FIRST, None)

    assert again.countdown == 0
    assert ledger.finish(ledger.begin("k", again.generation), FIRST, None) is None
    assert not ledger.redis.exists(ledger.entries_key, SCHEDULE)


def test_duplicate_of_a_message_does_nothing_during_or_after_its_pass(ledger):
    generation = wake(ledger).generation
    turn = ledger.begin("k", generation)

    assert ledger.begin("k", generation) is None
    ledger.finish(turn, FIRST, 0)
    assert ledger.begin("k", generation) is None


def test_wake_up_overtakes_a_countdown_and_voids_it(ledger):
    countdown = ledger.finish(begin(ledger), Position("second", waits=4), 10)

    woken = wake(ledger)

    assert (woken.step, woken.countdown) == ("second", 0)
    assert ledger.begin("k", countdown.generation) is None
    assert ledger.begin("k", woken.generation).position == Position("second", waits=0)


def test_long_wait_stays_in_the_ledger_until_it_is_near(ledger):
    assert ledger.finish(begin(ledger), FIRST, 3600) is None
    assert ledger.sweep() == []

    due = json.loads(ledger.redis.hget(ledger.entries_key, "k"))["due"]
    assert 0 < due - ledger.redis.zscore(SCHEDULE, "k") <= 10_000


def test_countdown_that_a_fast_clock_fires_early_is_left_to_the_sweeper(ledger):
    early = ledger.finish(begin(ledger), FIRST, 10)

    assert ledger.begin("k", early.generation) is None
    lapse_lease(ledger, "k")
    assert [message.generation for message in ledger.sweep()] == [early.generation]


def test_lost_message_is_sent_again(ledger):
    lost = wake(ledger)
    assert ledger.sweep() == []

    lapse_lease(ledger, "k")

    assert ledger.sweep() == [lost]
    assert ledger.sweep() == []


def test_backlog_is_not_multiplied_but_a_message_that_was_overtaken_is_sent_again(ledger):
    ledger.redis.lpush(QUEUE.name, "a backlog")
    wake(ledger, "slow")
    lapse_lease(ledger, "slow")
    assert ledger.sweep() == []

    tick(ledger)
    begin(ledger, "later")
    lapse_lease(ledger, "slow")
    assert [message.name for message in ledger.sweep()] == ["slow"]


def test_message_is_not_overtaken_by_one_that_was_sent_with_it(ledger):
    ledger.redis.lpush(QUEUE.name, "a backlog")
    first, _ = ledger.wake(["first", "second"])[1]

    ledger.begin("first", first.generation)
    lapse_lease(ledger, "second")

    assert ledger.sweep() == []


def test_slow_message_that_runs_after_it_was_sent_again_overtakes_nothing(ledger):
    slow = wake(ledger, "slow")
    tick(ledger)
    wake(ledger, "behind it")
    tick(ledger)
    lapse_lease(ledger, "slow")
    assert ledger.sweep() == [slow]
    ledger.redis.lpush(QUEUE.name, "a backlog")

    assert ledger.begin("slow", slow.generation)
    lapse_lease(ledger, "behind it")

    assert ledger.sweep() == []


def test_key_whose_message_was_sent_again_overtakes_with_its_next_one(ledger):
    ledger.finish(begin(ledger), FIRST, 10)
    lapse_lease(ledger, "k")
    assert len(ledger.sweep()) == 1
    ledger.redis.lpush(QUEUE.name, "a backlog")
    lost = wake(ledger, "lost")
    tick(ledger)

    begin(ledger)
    lapse_lease(ledger, "lost")

    assert ledger.sweep() == [lost]


def test_backlog_is_not_multiplied_on_a_new_master_whose_clock_is_behind(ledger):
    ledger.redis.hset(ledger.state_key, "frontier", int((store.now(ledger.redis).timestamp() + 300) * 1000))
    Term(ledger).resume()
    ledger.redis.lpush(QUEUE.name, "a backlog")
    wake(ledger)

    lapse_lease(ledger, "k")

    assert ledger.sweep() == []


def test_worker_that_lost_its_lease_can_write_nothing_and_its_successor_distrusts_the_mirror(ledger):
    stalled = begin(ledger)
    lapse_lease(ledger, "k")
    successor = ledger.begin("k", ledger.sweep()[0].generation)

    assert successor.unsure
    assert not ledger.renew(stalled)
    with pytest.raises(Fenced):
        stalled.ensure_held()
    assert ledger.finish(stalled, FIRST, 0) is None
    assert ledger.renew(successor)


def test_running_pass_keeps_its_lease(ledger):
    def slow_pass(turn):
        turn.renewed -= 5
        lapse_lease(ledger, "k")
        runner.renew_leases()
        return Wait() if ledger.sweep() else Done()

    runner = Runner(ledger, slow_pass)

    assert runner.run("k", wake(ledger).generation).outcome == Done()


def test_pass_that_raises_backs_off_and_success_resets_it(ledger):
    outcomes = iter([None, None, None, Next("second"), None])
    runner = Runner(ledger, lambda turn: next(outcomes) or 1 / 0)
    wake(ledger)

    delays = [runner.run("k", make_due(ledger, "k")).message.countdown for _ in range(5)]

    assert delays == [1, 2, 4, 0, 1]


def test_notes_reach_the_next_pass_even_after_the_key_was_done(ledger):
    turn = begin(ledger)
    turn.notes = "remember"
    ledger.finish(turn, FIRST, None)

    assert begin(ledger).notes == "remember"


def test_time_comes_from_redis(ledger):
    before = store.now(ledger.redis)

    began = begin(ledger).began_at

    assert timedelta() <= began - before <= store.now(ledger.redis) - before


@pytest.mark.parametrize("loss", ["restart", "emptied"])
def test_passes_pause_when_redis_may_have_lost_writes_until_a_new_term_resumes_them(redis_server, ledger, loss):
    old = Term(ledger)
    old.resume()
    if loss == "restart":
        redis_server.kill()
        redis_server.start()
    else:
        ledger.redis.flushall()

    assert not standing(ledger).rebuilt
    assert begin(ledger) is None
    assert ledger.sweep() == []
    with pytest.raises(Fenced):
        old.resume()

    Term(ledger).resume()
    assert ledger.begin("k", ledger.sweep()[0].generation)
