"""What the harness lets pass is what the manual tells users. These need no original."""

import pytest

from tests.conformance.originals.contest import CONTESTS
from tests.conformance.originals.differential import Deliberate, Difference
from tests.support.tools import ROOT


@pytest.mark.parametrize("name", CONTESTS)
def test_each_deliberate_difference_is_on_the_controllers_page(name):
    page = " ".join((ROOT / f"docs/controllers/{name}.md").read_text().split())
    listed = page.partition("## Differences from")[2].partition("## ")[0]

    assert [each.words for each in CONTESTS[name][1].DELIBERATE if each.words not in listed] == []


def test_difference_is_explained_only_if_all_of_it_is():
    first, second = Deliberate("first", lambda _: ["a.*"]), Deliberate("second", lambda _: ["b"])
    difference = Difference([], {"a": {"x": 1}, "b": 1, "c": 1}, {"a": {"x": 2}, "b": 2, "c": 1}, {})

    assert difference.explanations([first]) == []
    assert difference.explanations([first, second, Deliberate("idle", lambda _: ["c"])]) == ["first", "second"]
