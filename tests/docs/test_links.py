"""Every link, anchor and repository path in the manual leads somewhere."""

import re

import pytest

from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FOLDERS = ("orchestrator", "workers", "tests", "docs", "examples", "chart", "compose", "benchmarks", "scripts", ".ci")
REPOSITORY_PATH = re.compile(rf"(?<![\w./-])(?:\./)?((?:{'|'.join(map(re.escape, FOLDERS))})/[\w./-]*)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_to_files_and_headings_that_exist(page):
    broken = [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]

    assert broken == []


@each_page
def test_repository_paths_exist(page):
    paths = REPOSITORY_PATH.findall(re.sub(r"\]\([^)]+\)", "]", page.read_text()))

    # NAME stands for a file that the reader is to make.
    assert [path for path in paths if "NAME" not in path and not (ROOT / path.rstrip(".")).exists()] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"

    assert set(PAGES) - {target for _, target, _ in links(index)} == {ROOT / "README.md", index}
