"""What Prometheus and its look-alikes answer, as their documents give it."""

import json
from types import SimpleNamespace

import pytest

from orchestrator.api.disruption.gate import PrometheusCheck
from orchestrator.controllers.disruption.endpoints import CallFailed
from orchestrator.controllers.disruption.gates import prometheus
from orchestrator.controllers.disruption.gates.question import Answer, Verdict

HINT = 'PromQL info: metric might not be a counter, name does not end in _total/_sum/_count/_bucket: "errors"'


def vector(*values, **more):
    result = [{"metric": {"n": str(index)}, "value": [1700000000.5, each]} for index, each in enumerate(values)]
    return json.dumps({"status": "success", "data": {"resultType": "vector", "result": result}, **more})


def ask(receiver, pass_if, answer, up=None, **more):
    receiver.answer = lambda body: answer if body == b"query=q" else up or vector("3")
    check = PrometheusCheck(url=receiver.url, query="q", pass_if=pass_if, **more)
    try:
        return prometheus.ask(SimpleNamespace(cluster=SimpleNamespace(api=None)), check)
    except CallFailed as error:
        return Answer(Verdict.ERROR, str(error))


@pytest.mark.parametrize(
    ("pass_if", "answer", "verdict", "words"),
    [
        ("empty", vector(), Verdict.PASS, "no series"),
        ("empty", vector(isPartial=False), Verdict.PASS, "no series"),
        ("empty", vector(isPartial=True), Verdict.ERROR, "is partial"),
        ("notEmpty", vector("1", isPartial=True), Verdict.ERROR, "is partial"),
        ("empty", vector(warnings=[HINT]), Verdict.PASS, "no series"),
        ("notEmpty", vector("1", warnings=[HINT], infos=[HINT]), Verdict.PASS, 'n="0"'),
        ("empty", vector(warnings=[HINT, "a store is down"]), Verdict.ERROR, "may be partial: a store is down"),
        ("empty", vector(warnings=["PromQL warning: encountered a mix of histograms"]), Verdict.ERROR, "a mix"),
        ("notEmpty", vector("NaN"), Verdict.ERROR, "NaN"),
        ("notEmpty", vector("1", "NaN"), Verdict.ERROR, 'NaN for {n="1"}'),
        ("empty", vector("NaN"), Verdict.ERROR, "NaN"),
        ("empty", vector("NaN", "1"), Verdict.NO, 'gives {n="1"}'),
    ],
)
def test_only_a_whole_answer_of_numbers_can_pass(receiver, pass_if, answer, verdict, words):
    found = ask(receiver, pass_if, answer)

    assert found.verdict is verdict and words in found.message


@pytest.mark.parametrize("up", [vector(), vector("NaN"), vector("3", isPartial=True)])
def test_empty_answer_is_no_pass_while_there_is_no_data_to_go_by(receiver, up):
    assert ask(receiver, "empty", vector(), up).verdict is Verdict.ERROR


def test_gate_may_name_what_shows_that_there_is_data(receiver):
    assert "has no data: heartbeat" in ask(receiver, "empty", vector(), vector(), has_data="heartbeat").message
    assert receiver.requests[-1].body == b"query=heartbeat"
