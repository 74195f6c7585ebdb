"""A gate that asks Prometheus. The query is sent as it was written, and nodes are matched in its answer."""

from collections.abc import Callable
from typing import Literal
from urllib.parse import urlencode

from orchestrator.api.disruption.gate import PrometheusCheck
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Model
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import endpoints
from orchestrator.controllers.disruption.endpoints import CallFailed
from orchestrator.controllers.disruption.gates.question import Answer, Question, Verdict
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.kube.objects.meta import name_of

_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
# Remarks on the query, such as that a metric might not be a counter. Prometheus 3 has a field of their own for them.
_HINT = "PromQL info"


class _Series(Model):
    metric: dict[str, str]
    # A native histogram has none.
    value: tuple[float, str] | None = None

    @property
    def is_nan(self) -> bool:
        return self.value is not None and self.value[1].lower() == "nan"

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
    # How a VictoriaMetrics cluster says that some of its storage did not answer.
    is_partial: bool = False


def ask(question: Question, check: PrometheusCheck) -> Answer:
    """Raises CallFailed, also for an answer that proves nothing."""
    series, quote = _query(question, check, check.query)
    if label := check.node_label:
        nodes = _present_nodes(question)
        series = [each for each in series if each.metric.get(label) in nodes]
        if check.pass_if == "notEmpty" and (silent := sorted(nodes - {each.metric[label] for each in series})):
            return Answer(Verdict.NO, f"the query gives no series for {silent[0]}{and_more(len(silent))}")
    numbers = [each for each in series if not each.is_nan]
    message = f"the query gives {quote(str(numbers[0])) if numbers else 'no series'}{and_more(len(numbers))}"
    if numbers and check.pass_if == "empty":
        return Answer(Verdict.NO, message)
    if undefined := next((each for each in series if each.is_nan), None):
        raise CallFailed(f"the query gives NaN for {quote(str(undefined))}, which proves nothing")
    if check.pass_if == "notEmpty":
        return Answer(Verdict.PASS if numbers else Verdict.NO, message)
    signs_of_life, _ = _query(question, check, check.has_data)
    if all(each.is_nan for each in signs_of_life):
        raise CallFailed(f"{message}, but Prometheus has no data: {check.has_data:.100} gives none either")
    return Answer(Verdict.PASS, message)


def _query(question: Question, check: PrometheusCheck, query: str) -> tuple[list[_Series], Callable[[str], str]]:
    """The series, and what makes text from this answer fit to be shown."""
    body = urlencode({"query": query}).encode()
    reply = endpoints.call(question.cluster.api, check, "POST", _FORM, body, "/api/v1/query")
    if not reply.is_success:
        raise CallFailed(f"Prometheus {reply}")
    try:
        result = _Result.parse_json(reply.body.decode(errors="replace"))
    except InvalidInput:
        raise CallFailed(f"the answer is not an instant vector from Prometheus: {reply.excerpt}") from None
    if warnings := [each for each in result.warnings or [] if not each.startswith(_HINT)]:
        # Thanos and Mimir say so when a store was down, and the alert may be in just that one.
        raise CallFailed(f"the answer may be partial: {reply.quote(warnings[0])}")
    if result.is_partial:
        raise CallFailed("the answer is partial: some of the storage did not answer")
    return result.data.result, reply.quote


def _present_nodes(question: Question) -> set[str]:
    """A node's series outlive it by minutes."""
    if question.entry.node:
        return {question.entry.node}
    names = [*question.subject.nodes, *question.subject.new_nodes]
    return set(map(name_of, question.cluster.get_many(NODES, names, namespace="")))
