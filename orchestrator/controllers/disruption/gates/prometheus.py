"""A gate that asks Prometheus. The query is sent as it was written, and nodes are matched in its answer."""

from typing import Literal
from urllib.parse import urlencode

from orchestrator.api.disruption.gate import PrometheusCheck
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Model
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import endpoints
from orchestrator.controllers.disruption.gates.question import Answer, Question, Verdict
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.kube.objects.meta import name_of

_FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class _Series(Model):
    metric: dict[str, str]

    def __str__(self) -> str:
        labels = ", ".join(f'{name}="{value}"' for name, value in self.metric.items() if name != "__name__")
        return f"{self.metric.get('__name__', '')}{{{labels}}}"


class _Vector(Model):
    result_type: Literal["vector"]
    result: list[_Series]


class _Result(Model):
    status: Literal["success"]
    data: _Vector
    warnings: list[str] | None = None


def ask(question: Question, check: PrometheusCheck) -> Answer:
    """Raises CallFailed."""
    body = urlencode({"query": check.query}).encode()
    reply = endpoints.call(question.cluster.api, check, "POST", _FORM, body, "/api/v1/query")
    if not reply.is_success:
        return Answer(Verdict.ERROR, f"Prometheus {reply}")
    try:
        result = _Result.parse_json(reply.body.decode(errors="replace"))
    except InvalidInput:
        return Answer(Verdict.ERROR, f"the answer is not an instant vector from Prometheus: {reply.excerpt}")
    if result.warnings:
        # Thanos and Mimir say so when a store was down, and the alert may be in just that one.
        return Answer(Verdict.ERROR, f"the answer may be partial: {reply.quote(result.warnings[0])}")
    series = result.data.result
    if label := check.node_label:
        nodes = _present_nodes(question)
        series = [each for each in series if each.metric.get(label) in nodes]
        if check.pass_if == "notEmpty" and (silent := sorted(nodes - {each.metric[label] for each in series})):
            return Answer(Verdict.NO, f"the query gives no series for {silent[0]}{and_more(len(silent))}")
    message = f"the query gives {reply.quote(str(series[0])) if series else 'no series'}{and_more(len(series))}"
    return Answer(Verdict.PASS if bool(series) == (check.pass_if == "notEmpty") else Verdict.NO, message)


def _present_nodes(question: Question) -> set[str]:
    """A node's series outlive it by minutes."""
    if question.entry.node:
        return {question.entry.node}
    names = [*question.subject.nodes, *question.subject.new_nodes]
    return set(map(name_of, question.cluster.get_many(NODES, names, namespace="")))
