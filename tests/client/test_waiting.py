"""Waiting, on a clock that only sleeping moves."""

from types import SimpleNamespace

import pytest

from orchestrator import Refused, Unavailable, UnknownCommand
from orchestrator.client import waiting


@pytest.fixture(autouse=True)
def slept(monkeypatch):
    slept = []
    monkeypatch.setattr(waiting, "time", SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept)))
    return slept


def reader(*answers):
    """The last answer is repeated."""
    left = list(answers)

    def read():
        answer = left.pop(0) if left[1:] else left[0]
        if isinstance(answer, Exception):
            raise answer
        return answer

    return read


def test_each_change_is_yielded_once_until_the_timeout(slept):
    assert (list(waiting.changes(reader("a", "a", "b", "a"), 10, 1)), sum(slept)) == (["a", "b", "a"], 10)


def test_wait_outlasts_a_redis_that_restarts_empty():
    read = reader("before", Unavailable(), UnknownCommand(), "after")

    assert waiting.until(read, lambda each: each == "after", 10, 1) == "after"


def test_wait_gives_up_once_the_outage_is_too_long(slept):
    with pytest.raises(Unavailable):
        list(waiting.changes(reader("before", "before", Unavailable()), None, 1))

    assert sum(slept) == 1 + waiting.OUTAGE_SECONDS + 1


@pytest.mark.parametrize("answers", [[UnknownCommand()], [Unavailable()], ["before", Refused()]])
def test_error_at_the_start_or_a_refusal_is_raised_at_once(slept, answers):
    with pytest.raises(type(answers[-1])):
        list(waiting.changes(reader(*answers), None, 1))

    assert len(slept) == len(answers) - 1
