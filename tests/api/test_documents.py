"""Commands as people write them."""

import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Command, InvalidInput
from orchestrator.api.documents import MAX_BYTES, one_document, read_command
from orchestrator.api.durations import format_duration, parse_duration

CLEAN = "candidates:\n  - a\ntimeout: 90m\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "command").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_command(str(tmp_path / "command"))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "candidates:\t\n  -\ta\t# why\ntimeout:\t90m\t\n\t\n",
        f"\n\n# why\n---\n{CLEAN}---\n",
        "{candidates: [node/a, node/node/a, a, ' a '], timeout: 1h30m}",
        "{candidates: [a], timeout: 1.5h, action: delete, replacements: [], launch: false}",
        '{\n\t"candidates": ["a"],\n\t"timeout": "5400s"\n}'.encode("utf-8-sig"),
    ],
)
def test_file_means_the_same_however_it_was_saved(read, content):
    assert read(content) == Command(candidates=["a"], timeout=timedelta(minutes=90))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds 0 documents"),
        (f"{CLEAN}---\n{CLEAN}", "holds 2 documents"),
        ("- a", "a mapping of fields"),
        ("candidates: [a\n", "line 2"),
        ("candidates: [007]", "put it in quotes"),
        ("candidates: ['a b']", "not a name"),
        ("{candidates: [a], timeout: 600}", "with a unit"),
        ("candidates: [a]\ntimeout: 1:30", "'1:30' is not a duration"),
        ("candidates:\n\t- a", "line 2"),
        (f"candidates: [{'a,' * 125_000}a]", "more than 5500 values"),
        (f"timeout: {'9' * 200_000}", "a number has over 100 digits"),
        ("{candidates: [a], timeout: 0s}", "above zero"),
        ("{candidates: [a], id: Patch_1}", "lower-case"),
        ("{candidates: [a], replacements: [x/y]}", "not a NodeClaim name"),
        ("{candidates: [a], replacements: [b], replacements: []}", "appears twice"),
        ('{"candidates": ["a"], "launch": true, "launch": false}', "appears twice"),
        ("{candidates: &a [x], replacements: *a}", "aliases"),
        ("{candidates: [a], expect: {kernelVersion: '6'}}", "no replacement"),
        ("{candidates: [a], launch: true, expect: {kernelVersoin: '6'}}", "did you mean 'kernelVersion'"),
        ("{candidates: [a], terminateFirst: true}", "terminateFirst needs"),
        ("{candidates: [a], podSelector: app=x}", "needs `action: drain`"),
        ("{candidates: [a], waitForPods: ' '}", "empty selector"),
        ("{candidates: [a], override: [all]}", "'budget'"),
        ("{apiVersion: orchestrator.dev/v1alpha1, kind: Disruption}", "kubectl apply"),
        ("[" * 5000, "nested too deeply"),
        ("#" * (MAX_BYTES + 1), "at most 256 KiB"),
        (f"candidates: {[f'n{index}' for index in range(101)]}", "at most 100"),
        (b"method: caf\xe9", "UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_file_gets_one_line_that_names_the_cause(read, content, cause):
    with pytest.raises(InvalidInput, match=cause) as raised:
        read(content)

    assert "\n" not in str(raised.value)


def test_tab_within_a_value_stays():
    assert one_document(b'a:\t"x\ty"\t\nb: |\n  x\ty\nc: x\ty\t') == {"a": "x\ty", "b": "x\ty\n", "c": "x\ty"}


def test_emoji_that_json_escapes_as_two_halves_is_one_character():
    assert one_document(json.dumps({"reason": "\N{FIRE}"}).encode()) == {"reason": "\N{FIRE}"}


@given(st.integers(1, 365 * 86_400_000))
def test_duration_survives_being_stored(milliseconds):
    duration = timedelta(milliseconds=milliseconds)

    assert parse_duration(format_duration(duration)) == duration


JSON = st.recursive(st.none() | st.booleans() | st.floats() | st.text(), st.lists, max_leaves=4)


@given(st.dictionaries(st.sampled_from(["id", "candidates", "replacements", "timeout", "method", "x"]), JSON))
def test_any_document_is_a_command_that_can_be_stored_or_else_invalid_input(fields):
    try:
        command = Command.parse({"candidates": ["a"], **fields})
    except InvalidInput as error:
        assert "\n" not in str(error)
    else:
        assert Command.parse(command.document()) == command
