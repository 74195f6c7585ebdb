"""The dashboard in headless Chromium."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from orchestrator import Client, processes
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE
from orchestrator.controllers.workflow.kinds import WORKFLOW, WORKFLOW_NODE
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.spreads import SPREAD
from orchestrator.sandbox import manifests
from orchestrator.sdk.testing.waiting import eventually
from tests.support.http import Http
from tests.support.manifests import workflows
from tests.support.manifests.flows import flow, task, template
from tests.support.manifests.spreads import spread
from tests.support.manifests.workflows import pause, workflow
from tests.support.stack import BIN

MARKUP = "<img/src=x/onerror=alert(1)><b>bold</b>"


class Demo:
    def __init__(self, output):
        self.url, token = re.search(r"Dashboard +(\S+) \(token in (.+)\)", output).groups()
        self.home = Path(token).parent
        self.token = Path(token).read_text()
        self.client = Client((self.home / "redis-url").read_text().strip())
        self.api = KubeApi(Credentials.discover(kubeconfig=self.home.with_name("kubeconfig")))


@pytest.fixture
def demo(tmp_path):
    log = tmp_path / "demo.log"
    process = processes.spawn([BIN / "orchestrator", "demo", "--keep"], log=log)
    try:
        eventually(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None, timeout=180)
        yield (demo := Demo(log.read_text()))
    finally:
        processes.stop([process], grace=60)
    assert (process.returncode, demo.home.exists()) == (0, False)


@pytest.fixture
def other_site():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}/"
        server.shutdown()


def show_failures(api):
    """Starts work that fails within an object that succeeds. Returns what each page should then say."""
    failing = task(sim={"exit-code": 3, "output": "out of cheese"})
    for kind, obj in (
        (WORKFLOW, workflow(workflows.task("check", "exit 7"), name="seven")),
        (JOB_TEMPLATE, template("doomed", failing)),
        (JOB_FLOW, flow({"doomed": []}, name="zz")),
    ):
        obj["metadata"]["namespace"] = "default"
        api.create(kind, obj)
    return [
        ("workflow?match=seven", "1 step failed.*exited 7"),
        ("framework", r"zzdoomed.*task failed.*-0 on .*\(3\).*out of cheese"),
    ]


def test_markup_in_what_a_user_wrote_is_shown_as_text(space, stack, page):
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    space.also_wipe(WORKFLOW_NODE)
    space.create(WORKFLOW, workflow(pause("a"), name="healthy"))
    odd = workflow(pause("a"), name="odd")
    odd["spec"]["entry"] = MARKUP
    space.create(WORKFLOW, odd)
    space.create(SPREAD, spread({"name": MARKUP}, name="odd", target="x"))
    stack.client.submit(id="marked-up", candidates=[MARKUP])
    stack.serve("disruption,workflow,spread", workers=1)
    http = Http.serve(stack)

    page.goto(http.url)
    page.fill("#token", http.token)
    page.keyboard.press("Enter")

    # It sorts after the healthy one, and has failed.
    workflows_shown = page.locator("section", has=page.get_by_role("heading", name="Workflows", exact=True))
    expect(workflows_shown.locator("h3")).to_have_text([space.key("odd"), space.key("healthy")])
    for place in ("commands", "commands/marked-up", "workflow?match=odd", "spread"):
        page.goto(f"{http.url}/#/{place}")
        expect(page.locator("nav [aria-current]")).to_have_attribute("href", "#/" + re.match("[a-z]+", place)[0])
        expect(page.locator("main")).to_contain_text(MARKUP[:28])
        assert page.locator("img").count() == 0
    assert faults == []


@pytest.mark.thorough
def test_dashboard_shows_all_five_controllers_live_and_only_its_own_page_can_cancel(
    demo, page, other_site, check_access
):
    def section(title):
        return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))

    requested, faults, questions = [], [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))

    assert page.goto(demo.url).status == 401
    for token in ("wrong", demo.token):
        page.fill("#token", token)
        page.keyboard.press("Enter")
        expect(page.locator("#trouble")).to_have_text(re.compile("neither" if token == "wrong" else "^$"))
    expect(section("Rollouts").locator("article").first.locator(".cells > *")).to_have_count(12)
    section("Rollouts").get_by_role("button", name="Pause").click()
    expect(section("Rollouts")).to_contain_text("Paused")
    expect(section("Queues and workers").get_by_text("synced", exact=True)).to_have_count(5)
    expect(section("Frameworks").locator("[title='worker-0: succeeded']")).to_be_visible()
    expect(section("Job flows").locator("g.good", has_text="fetch")).to_be_visible()
    expect(section("Workflows").locator("g.good", has_text="probe")).to_be_visible()
    expect(section("Spreads").locator("tr", has_text="reserved")).to_contain_text("3/3")
    assert page.get_by_role("link", name="Flower").get_attribute("href").startswith("http://127.0.0.1:")

    check_access(page)

    demo.api.create(NODE, manifests.plain_node("old", {}))
    demo.client.submit(
        id="mine", candidates=["old"], provider="none", wait_for_nodes=["new"], override=["uninitialized", "unhealthy"]
    )
    for place, words in show_failures(demo.api):
        page.goto(f"{demo.url}#/{place}")
        expect(page.locator("article").first.locator(".badge").first).to_have_class(re.compile("bad"))
        expect(page.locator("article").first).to_contain_text(re.compile(words, re.DOTALL))
    for place in ("framework", "jobflow", "workflow", "spread"):
        page.goto(f"{demo.url}#/{place}")
        expect(page.locator("nav [aria-current]")).to_have_attribute("href", f"#/{place}")
        check_access(page)

    page.goto(f"{demo.url}#/commands/mine")
    expect(page.locator("dl")).to_contain_text("new")
    expect(page.locator(".timeline")).to_contain_text("Admitted")
    stranger = page.context.new_page()
    stranger.goto(other_site)
    # As if a proxy turned the browser's cookie into a token.
    page.context.set_extra_http_headers({"Authorization": f"Bearer {demo.token.strip()}"})
    with stranger.expect_response(f"{demo.url}v1/commands/mine/cancel") as forged:
        stranger.set_content(f"<form method=post action='{demo.url}v1/commands/mine/cancel'><button>Go</button></form>")
        stranger.click("button")
    assert (forged.value.status, demo.client.get("mine").phase) == (403, "Waiting")
    page.context.set_extra_http_headers({})
    stranger.close()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".timeline")).to_contain_text("cancelled on request of api-token")

    page.click("#sign-out")
    expect(page.locator("#sign-in")).to_be_visible()
    assert (faults, questions) == ([], ["Roll back command mine?"])
    assert all(url.startswith(demo.url) for url in requested)
