"""An operator at work in headless Chromium."""

import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from orchestrator import Command
from orchestrator.api.disruption.status import Activity, Phase, Requester, Status
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.kube.objects.nodes import ZONE
from orchestrator.sdk import Store
from orchestrator.sdk.testing.waiting import eventually
from tests.support.accounts import Account
from tests.support.http import Http
from tests.support.servers.proxy import Proxy
from tests.support.stack import cli


@pytest.fixture
def servers_proxy(plane, tmp_path):
    (tmp_path / "server").mkdir()
    proxy = Proxy(plane, tmp_path / "server")
    yield proxy
    proxy.close()


def sign_in(page, token):
    page.fill("#token", token)
    page.keyboard.press("Enter")


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(80):
        if target.evaluate("(element) => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab never reaches {target}")


def press(page, name, role="button"):
    tab_to(page, page.get_by_role(role, name=name, exact=True).first)
    page.keyboard.press("Space" if role == "checkbox" else "Enter")


def test_old_node_is_found_planned_approved_and_replaced_by_keyboard(
    plane, fleet, stack, servers_proxy, page, check_access
):
    fleet.nodes("old", labels={ZONE: "zone-a"})
    fleet.workload("web", 2)
    fleet.nodes("young", "guarded", labels={ZONE: "zone-b"})
    fleet.pod("batch", "guarded", {"karpenter.sh/do-not-disrupt": "true"})
    fleet.gate("sign-off", "beforeCommit", approval={"allowRequester": True})
    stack.start(workers=1)
    http = Http.serve(stack, KUBECONFIG=str(servers_proxy.kubeconfig))
    operator, faults = Account(plane, "read", "submit", "cancel", "approve", "freeze"), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "console",
        lambda message: (
            re.search("Content Security Policy|duplicate ids", message.text) and faults.append(message.text)
        ),
    )
    page.on("dialog", lambda dialog: dialog.accept("drill"))
    main = page.locator("main")

    page.goto(http.url)
    check_access(page)
    sign_in(page, operator.token)
    press(page, "Fleet", "link")
    expect(page.locator("tbody tr", has_text="guarded")).to_contain_text("pod default/batch on guarded has")
    page.get_by_label("Map by").select_option("zone")
    expect(page.locator("legend")).to_have_text([re.compile("zone-a 1"), re.compile("zone-b 2")])
    press(page, "old: in order", "checkbox")
    expect(page.get_by_label("Select old")).to_be_checked()
    check_access(page)
    press(page, "Plan a rollout")
    tab_to(page, page.get_by_label("Gates"))
    page.keyboard.type("sign-off\n")
    expect(page.locator("#plan")).to_contain_text("sign-off: approval at beforeCommit")
    check_access(page)
    assert stack.client.list() == []
    press(page, "Replace 1 node")

    expect(main).to_contain_text(re.compile(r"Needs approval.*for old", re.DOTALL))
    check_access(page)
    press(page, "Freeze all")
    expect(page.locator("[data-key=freeze][role=alert]")).to_contain_text(f"frozen by {operator.user}: drill")
    for gauge in (
        "frozen 1.0",
        "oldest_approval_seconds [0-9.]*[1-9]",
        'rollout_seconds_without_progress{hold="Frozen"',
    ):
        eventually(lambda gauge=gauge: re.search(f"^orchestrator_{gauge}", http.get("/metrics").data.decode(), re.M))
    press(page, "Unfreeze")
    expect(page.get_by_role("button", name="Freeze all")).to_be_visible()
    press(page, "Reject")
    press(page, "Retry failed nodes")
    expect(page.locator("h2").first).to_contain_text("-retry-1")
    assert fleet.is_alive("old")
    tab_to(page, page.get_by_label("Comment on sign-off"))
    servers_proxy.requests.clear()
    page.keyboard.type("looks")
    for _ in range(2):
        with page.expect_response(re.compile("/ui/rollouts/")):
            pass
    page.keyboard.type(" good")
    press(page, "Approve")
    expect(page.locator("[data-key=summary] .badge")).to_have_text("Succeeded")
    expect(main).to_contain_text(f"sign-off approved by {operator.user}")
    expect(page.locator("svg.spans")).to_have_attribute("aria-label", re.compile("preparing.*draining"))
    check_access(page)
    (replaced,) = stack.client.list(node="old", phase="Succeeded")
    assert "looks good" in replaced.gates[0].message and not fleet.is_alive("old")
    assert len(servers_proxy.seen("POST .*/approvals")) == 1

    servers_proxy.requests.clear()
    press(page, "old", "link")
    expect(main).to_contain_text("no Node of this name")
    expect(page.locator("tbody .badge")).to_have_text(["Succeeded", "Failed"])
    new = replaced.with_role("replacement")[0].node
    for place, words in [
        (f"fleet/{new}", "karpenter"),
        (f"commands/{replaced.id}", "Deployment default/web"),
        ("commands", "Commands: 2"),
        ("rollouts", "Rollouts: 2"),
        ("", "Queues and workers"),
    ]:
        page.goto(f"{http.url}/#/{place}")
        expect(main).to_contain_text(words)
        check_access(page)
    for place in ("fleet", f"rollouts/{replaced.rollout}"):
        assert http.get(f"/ui/{place}").status == 200
    assert (servers_proxy.seen(""), faults) == (servers_proxy.seen("POST .*/(token|subjectaccess)reviews"), [])
    metrics = http.get("/metrics").data.decode()
    assert 'orchestrator_gates_total{at="beforeCommit",gate="sign-off",state="Failed"} 1.0' in metrics
    assert 'orchestrator_rollouts_finished_total{phase="Succeeded",reason="Completed"} 1.0' in metrics


@pytest.mark.thorough
def test_no_mistake_is_a_dead_end_and_filters_live_in_the_address(plane, fleet, stack, http, page, check_access):
    fleet.plain("a", "b")
    stack.waiting("waits", candidates=["a"], provider="none", wait_for_nodes=["never"])
    for number in range(55):
        stack.client.submit(id=f"lost-{number:02}", candidates=["nowhere"])
    eventually(lambda: len(stack.client.list(only_open=True)) == 1)
    main, rows = page.locator("main"), page.locator("tbody tr")
    page.on("dialog", lambda dialog: dialog.accept())

    page.goto(http.url)
    sign_in(page, "   ")
    expect(page.locator("#trouble")).to_contain_text("no token")
    sign_in(page, Account(plane).token)
    expect(main).to_contain_text("lacks the verb 'get'")
    expect(page.locator("header")).not_to_contain_text("127.0.0.1")
    press(page, "Sign out")
    sign_in(page, Account(plane, "read").token)
    press(page, "Fleet", "link")
    expect(rows).to_have_count(2)
    assert main.locator("[data-send], [type=checkbox], #review").count() == 0
    press(page, "Sign out")
    sign_in(page, http.token)
    for place, words in (
        ("commands/nope", "no command has the id"),
        ("fleet?olderThan=x", "not a duration"),
        ("nope", "no such page"),
    ):
        page.goto(f"{http.url}/#/{place}")
        page.reload()
        expect(main).to_contain_text(words)
    check_access(page)

    press(page, "Commands", "link")
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(6)
    page.get_by_role("link", name="Newer").click()
    expect(rows).to_have_count(50)
    page.get_by_label("Search").fill(" LOST-07 ")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    assert page.url.endswith("#/commands?q=LOST-07")
    page.go_back()
    expect(rows).to_have_count(50)
    expect(page.get_by_label("Search")).to_have_value("")

    focused = page.get_by_role("link", name="lost-30")
    focused.focus()
    stack.waiting("newest", candidates=["b"], provider="none", wait_for_nodes=["never-either"])
    expect(rows.first).to_contain_text("newest")
    expect(focused).to_be_focused()
    page.set_viewport_size({"width": 390, "height": 300})
    cancel = page.get_by_role("button", name="Cancel")
    cancel.scroll_into_view_if_needed()
    expect(cancel).to_be_in_viewport(ratio=1)
    page.route("**/cancel", lambda route: route.continue_(url=f"{http.url}/v1/commands/nope/cancel"))
    cancel.click()
    page.mouse.wheel(0, 2000)
    page.wait_for_function("scrollY > 1000")
    expect(page.locator("#notice")).to_contain_text("no command has the id")
    expect(page.locator("#notice")).to_be_in_viewport()


def test_a_command_that_turns_back_says_so_and_names_its_harm_on_its_page_and_the_command_line(stack, redis_server):
    now = datetime.now(UTC)
    status = Status.submitted("c", Command(candidates=["a"]), now, Requester("me", "cli"))
    status.enter(Phase.TERMINATING, "Returning", "going back", now, Activity.RETURNING)
    status.note_outages(["StatefulSet default/db"])
    status.note_destroyed(["pod default/bare"])
    CommandStore(Store(stack.work_queue)).submit(status)

    page = Http.serve(stack).get("/ui/commands/c").data.decode()
    printed = cli("get", "c", "--redis-url", redis_server.url).stdout

    assert '<span class="badge warn">Returning</span>' in page
    for text in (" ".join(re.sub("<.*?>", " ", page).split()), " ".join(printed.replace(":", "").split())):
        assert "Had no Ready pod StatefulSet default/db Destroyed pod default/bare" in text
        assert "Returning going back" in text
