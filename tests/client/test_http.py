"""The client against a real server, through a front that notes requests and loses answers."""

import html
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator import Client, Command, Unavailable
from orchestrator.sdk.testing.waiting import eventually
from tests.support.accounts import Account
from tests.support.http import TOKEN, Http, cause
from tests.support.tools import ROOT


@pytest.fixture
def front(site):
    """Passes each request on to the server. The next of `faults` says what becomes of the answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = site.http.request(self.command, self.path, body)
            server.bodies.append(json.loads(body))
            server.statuses.append(answer.status)
            if (status := server.faults.pop(0) if server.faults else answer.status) != "lost":
                self.send_response(status)
                self.end_headers()
                self.wfile.write(answer.data if status == answer.status else b"<h1>Bad Gateway</h1>")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.statuses, server.faults = [], [], []
        server.client = Client(f"http://127.0.0.1:{server.server_port}", token=TOKEN)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_commands_are_sent_as_they_were_given(front, own):
    front.client.submit(Command(id=f"{own}-model", candidates=[own]))
    front.client.submit(id=own, candidates=[own], surge=False)
    front.client.plan(candidates=[own])

    assert front.bodies == [
        {"id": f"{own}-model", "candidates": [own]},
        {"id": own, "candidates": [own], "surge": False},
        {"candidates": [own]},
    ]


def test_submission_whose_answer_is_lost_is_repeated_and_stored_once(site, front, own):
    front.faults = ["lost", 502]

    status = front.client.submit(candidates=[own])

    assert (len(front.statuses), [each.id for each in site.stack.client.list(node=own)]) == (3, [status.id])


def test_rollout_whose_answer_is_lost_is_started_once(front, nodes):
    front.faults = ["lost"]

    started = front.client.rollouts.start(nodes=nodes, action="drain", paused=True)

    assert (front.statuses, [each["name"] for each in front.bodies]) == ([201, 200], [started.name] * 2)
    assert front.client.rollouts.start(started.spec.document(), name=started.name).spec.nodes == nodes


def test_approval_whose_answer_is_lost_is_not_repeated(front):
    front.faults = ["lost"]

    with pytest.raises(Unavailable, match="no answer"):
        front.client.approve("any", "any")

    assert len(front.statuses) == 1


def test_client_past_its_rate_waits_and_holds_up_nobody_else(site):
    http = Http.serve(site.stack, ORCHESTRATOR_RATE_LIMIT="1")

    limited = next(answer for _ in range(500) if (answer := http.get("/v1/overview")).status != 200)

    assert (cause(limited), limited.headers["Retry-After"]) == ((429, "Unavailable"), "1")
    assert Client(http.url, token=TOKEN).workers() == 1
    assert (http.using(site.account.token).get("/v1/overview").status, http.get("/healthz").status) == (200, 200)


def test_the_dashboards_button_starts_what_was_filled_in(site, nodes):
    form = {"nodes": nodes, "canary": 1, "action": "drain", "command": {"force": True}}

    page = site.http.post("/ui/plan", form).data.decode()

    body = json.loads(html.unescape(re.search(r'data-body="(.*?)"', page)[1]))
    assert body.pop("name").startswith("rollout-")
    assert body == form


def test_plan_page_has_the_forecast_and_the_blockers_of_every_node(site, own):
    names = [f"{own}-{number}" for number in range(22)]
    site.fleet.plain(*names, test=own)
    for name in names:
        site.fleet.pod(name, name, wait=False)

    page = site.http.post("/ui/plan", {"selector": f"test={own}", "action": "drain"}).data.decode()

    blockers = page.partition("<h3>Blockers")[2].partition("</details>")[0]
    assert "<dt>Duration</dt><dd>at least" in page and "Drain 22 nodes" in page
    assert [name for name in names if f"default/{name} " not in blockers] == []


@pytest.mark.thorough
def test_example_runs_a_rollout_with_only_a_url_and_a_token(site, own):
    site.fleet.nodes(own, pool=own)
    command = [sys.executable, ROOT / "examples/rollout_python.py", site.http.url, own]
    token = Account(site.plane, "read", "submit").token

    result = subprocess.run(command, env={"ORCHESTRATOR_API_TOKEN": token}, timeout=100)

    assert (result.returncode, site.fleet.is_alive(own)) == (0, False)


def test_account_is_in_the_report_and_on_the_page_of_a_command_and_of_its_rollout(site, own):
    client, app = Client(site.http.url, token=TOKEN), f"app{own[1:]}"
    site.fleet.nodes(own, pool=own, labels={"test": own})
    site.fleet.workload(app, pod={"nodeSelector": {"karpenter.sh/nodepool": own}})
    (node,) = client.rollouts.wait(client.rollouts.start(name=own, nodes=[own]).name, 100).nodes

    def report(name):
        return site.stack.cli("report", name, f"--server={site.http.url}", env={"ORCHESTRATOR_API_TOKEN": TOKEN})

    for name, place in ((own, "rollouts"), (node.command, "commands")):
        assert f"| Deployment default/{app} | 1 | 1 of 1 | 0 |" in report(name).stdout
        path = f"/ui/{place}/{name}"
        eventually(lambda path=path: app in site.http.get(path).data.decode().partition("Cost to workloads")[2])
    assert node.command in site.http.get(f"/ui/commands?q=default/{app}").data.decode()
    assert report("nothing").returncode == 3
