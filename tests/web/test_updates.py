"""What survives when the dashboard's script updates a view, in headless Chromium and under the page's own policy."""

import pytest
from playwright.sync_api import expect

from orchestrator import processes
from orchestrator.web.dashboard.rendering import shell


def view_of(*commands, note=""):
    articles = "\n".join(
        f"""<article data-key='{each}'><p>{note}</p> <input aria-label='Comment on {each}'>
        <details><summary>More on {each}</summary>{note}</details>
        <button data-key="cancel" title='{each}'>Cancel</button></article>"""
        for each in commands
    )
    return f'<main data-key="commands" tabindex="-1">{articles}</main>'


@pytest.fixture
def show(page):
    """The page has the real shell. Its own requests go unanswered, so only the test updates it."""
    response, url = shell(200), f"http://127.0.0.1:{processes.free_ports(1)[0]}/"
    page.route("**/*", lambda _: None)
    page.route(url, lambda route: route.fulfill(body=response.body, headers=dict(response.headers)))
    page.goto(url)
    return lambda html: page.evaluate("(html) => show(html, 'commands')", html)


def test_focus_typed_text_and_open_details_survive_while_their_command_moves_and_changes(page, show):
    show(view_of("a", "b"))
    page.get_by_text("More on b").click()
    page.get_by_label("Comment on b").fill("looks good")

    show(view_of("new", "b", "a", note="changed"))

    expect(page.locator("article p")).to_have_text(["changed"] * 3)
    expect(page.get_by_label("Comment on b")).to_be_focused()
    assert [each.input_value() for each in page.locator("article input").all()] == ["", "looks good", ""]
    expect(page.locator("details[open] summary")).to_have_text(["More on b"])


def test_button_of_a_command_that_has_gone_is_not_reused_for_another_and_the_focus_stays_near(page, show):
    show(view_of('a "b]'))
    button = page.get_by_role("button", name="Cancel").element_handle()
    button.focus()

    show(view_of("other"))

    assert button.evaluate("(button) => [button.isConnected, button.title]") == [False, 'a "b]']
    expect(page.get_by_role("button", name="Cancel")).to_have_attribute("title", "other")
    expect(page.locator("main")).to_be_focused()
