"""A gate that calls a URL."""

from urllib.parse import quote

import orjson
from pydantic.alias_generators import to_snake

from orchestrator.api.disruption.gate import HttpCheck
from orchestrator.controllers.disruption import endpoints
from orchestrator.controllers.disruption.gates.question import Answer, Question, Verdict


def ask(question: Question, check: HttpCheck) -> Answer:
    """Raises CallFailed."""
    facts = question.facts()
    if check.method == "POST":
        headers, body = {"Content-Type": "application/json", "Idempotency-Key": question.key}, orjson.dumps(facts)
    else:
        texts = {name: ",".join(value) if isinstance(value, list) else value for name, value in facts.items()}
        headers = {_header(name): quote(text, safe=",:@") for name, text in texts.items() if isinstance(text, str)}
        body = None
    reply = endpoints.call(question.cluster.api, check, check.method, headers, body)
    return Answer(Verdict.PASS, f"answered {reply.status}") if reply.is_success else Answer(Verdict.NO, str(reply))


def _header(fact: str) -> str:
    return "X-Gate-" + to_snake(fact).title().replace("_", "-")
