"""Headless Chromium, and the accessibility check."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
AXE = os.environ.get("AXE_CORE")
SCREENSHOTS = os.environ.get("SCREENSHOTS")

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet).new_context().new_page()


@pytest.fixture
def check_access(request):
    """Checks a page when it is wide and light, and when it is narrow and dark."""
    taken = []

    def check(page):
        if AXE and not page.evaluate("'axe' in window"):
            page.evaluate(Path(AXE).read_text())
        for width, scheme in ((390, "dark"), (1280, "light")):
            page.set_viewport_size({"width": width, "height": 720})
            page.emulate_media(color_scheme=scheme)
            if SCREENSHOTS:
                place = re.sub("[^a-z]+", "-", page.url.partition("#")[2])[:24]
                taken.append(f"{request.node.name[5:14]}-{len(taken):02}-{place}")
                page.screenshot(path=Path(SCREENSHOTS) / f"{taken[-1]}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            found = (
                page.evaluate("axe.run({resultTypes: ['violations']}).then((each) => each.violations)") if AXE else []
            )
            serious = [each for each in found if each["impact"] in ("serious", "critical")]
            assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []

    yield check
    if not AXE:
        pytest.skip("all but the accessibility rules was checked; those need the path of axe.min.js in AXE_CORE")
