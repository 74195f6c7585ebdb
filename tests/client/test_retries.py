"""The client against a real server, through a front that loses answers."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator import Client, InvalidInput, Unavailable
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from tests.support.accounts import Account
from tests.support.http import TOKEN, cause


@pytest.fixture
def front():
    """Passes each request on to `http`. The next of `faults` says what becomes of the answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = server.http.request(self.command, self.path, body)
            server.statuses.append(answer.status)
            if (status := server.faults.pop(0) if server.faults else answer.status) != "lost":
                self.send_response(status)
                self.end_headers()
                self.wfile.write(answer.data if status == answer.status else b"<h1>Bad Gateway</h1>")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.statuses, server.faults, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_lost_answer_doubles_no_work_and_a_caller_past_its_rate_holds_up_nobody_else(plane, fleet, stack, serve, front):
    fleet.plain("a", "b")
    stack.start(workers=1)
    front.http, client = serve(ORCHESTRATOR_RATE_LIMIT="1"), Client(front.url, token=TOKEN)

    front.faults = ["lost", 502]
    status = client.submit(candidates=["a"], provider="none", wait_for_nodes=["never"])
    assert (len(front.statuses), [each.id for each in stack.client.list()]) == (3, [status.id])
    front.faults = ["lost"]
    started = client.rollouts.start(nodes=["b"], action="drain")
    assert (front.statuses[3:], len(fleet.api.items(NODE_ROLLOUT))) == ([201, 200], 1)
    assert client.rollouts.start(started.spec.document(), name=started.name).spec.nodes == ["b"]
    front.faults = ["lost"]
    with pytest.raises(Unavailable, match="no answer"):
        client.approve(status.id, "any")
    assert len(front.statuses) == 7

    other = front.http.using(Account(plane, "read").token)
    limited = next(answer for _ in range(500) if (answer := front.http.get("/v1/overview")).status != 200)
    assert (cause(limited), limited.headers["Retry-After"]) == ((429, "Unavailable"), "1")
    assert (other.get("/v1/overview").status, front.http.get("/healthz").status) == (200, 200)
    patient = Client(front.http.url, token=TOKEN)
    assert [patient.get(status.id).id for _ in range(2)] == [status.id] * 2


@pytest.mark.parametrize(
    ("url", "token", "words"),
    [
        ("redis://127.0.0.1:1", "secret", "https://"),
        ("https://", "secret", "https://host"),
        ("http://127.0.0.1:1", "se cret", "ASCII"),
    ],
)
def test_faulty_address_or_token_is_named_without_showing_the_token(url, token, words):
    with pytest.raises(InvalidInput, match=words) as raised:
        Client(url, token=token)

    assert token not in str(raised.value)
