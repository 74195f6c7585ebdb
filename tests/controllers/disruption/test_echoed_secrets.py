"""A credential that another service echoes is shown nowhere."""

import json
from urllib.parse import quote

import pytest

from orchestrator import providers
from orchestrator.controllers.disruption.providers.custom.webhook import WebhookSource

TOKEN = "k3/Zx+9=qT/w0abcd=="


def escaped(document):
    """As PHP and Gson write JSON."""
    return json.dumps(document).replace("/", "\\/").replace("=", "\\u003d")


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        (401, escaped({"error": f"bad token {TOKEN}"})),
        (422, escaped({"message": "x" * 285 + f" {TOKEN}"})),
        (500, f"GET /?token={quote(TOKEN, safe='')}"),
        (200, escaped({"machine": None, "message": f"no room for {TOKEN}"})),
        (200, escaped({"machine": {"id": "m", "failed": True, "message": f"denied {TOKEN}"}})),
    ],
    ids=["json", "at-the-cut", "url", "waiting", "machine"],
)
def test_provider_webhooks_words_come_without_its_token(receiver, monkeypatch, code, answer):
    monkeypatch.setenv("ORCHESTRATOR_PROVIDER_WEBHOOK_URL", receiver.url)
    monkeypatch.setenv("ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN", TOKEN)
    receiver.status, receiver.answer = code, answer

    try:
        words = WebhookSource().launch("key", "old", providers.Node(name="a")).message
    except Exception as error:
        words = str(error)

    assert "(secret)" in words and "k3" not in words


def vector(*series, **more):
    return escaped({"status": "success", "data": {"resultType": "vector", "result": series}, **more})


@pytest.mark.parametrize(
    ("kind", "code", "answer"),
    [
        ("http", 403, escaped({"error": f"bad token {TOKEN}"})),
        ("prometheus", 200, vector(warnings=[f"store refused {TOKEN}"])),
        ("prometheus", 200, vector({"metric": {"header": TOKEN}, "value": [0, "1"]})),
    ],
    ids=["refusal", "warning", "label"],
)
def test_gates_answer_is_shown_without_its_credential(fleet, stepper, receiver, kind, code, answer):
    fleet.plain("a")
    fleet.secret("hook", header=f"Bearer {TOKEN}")
    check = {"url": receiver.url, "secretHeaders": {"Authorization": {"name": "hook", "key": "header"}}}
    if kind == "prometheus":
        check |= {"query": "ALERTS", "passIf": "empty"}
    fleet.gate("ok", "beforeCommit", **{kind: check})
    receiver.status, receiver.answer = code, answer

    status = stepper.start(candidates=["a"], action="drain", gates=["ok"])

    assert "(secret)" in status.message and "k3/" not in json.dumps(fleet.record("c")).replace("\\", "")


@pytest.mark.parametrize("is_readable", [True, False])
def test_gate_jobs_log_is_shown_without_the_secrets_that_its_pod_was_given(fleet, proxy, stepper, is_readable):
    fleet.plain("a", "spare")
    fleet.secret("database", password=TOKEN)
    container = {
        "name": "main",
        "image": "simulated",
        "command": ["sh", "-c", f"echo 'cannot log in with {TOKEN}'; exit 1"],
        "env": [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "database", "key": "password"}}}],
    }
    fleet.gate("backup", "beforeCommit", job={"template": {"spec": {"containers": [container]}}})
    if not is_readable:
        proxy.on("GET .*/secrets/database", status=403)
    stepper.start(candidates=["a"], action="drain", gates=["backup"])

    status = stepper.finish()

    assert ("cannot log in with (secret)" if is_readable else "the log is left out") in status.gates[0].log
    assert TOKEN not in json.dumps(fleet.record("c"))
