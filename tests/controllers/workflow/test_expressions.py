"""Branch expressions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.controllers.workflow.expressions.evaluation import holds
from orchestrator.controllers.workflow.expressions.syntax import ExpressionError, parse

VARIABLES = {"exitCode": 2, "stdout": "héllo\nworld"}
TRUTHS = r"""
exitCode == 2 && stdout != "" || false
true or false and false
not (exitCode == 1) and !false
not false == true
exitCode in 0..3 and exitCode not in [0, 1, "2"] and 2.0 in 1..2 and not (2.5 in 1..3)
exitCode in 1..1 + 1
1 + 2 * 3 == 7 and 10 - 2 - 3 == 5 and 2 ** 3 ** 2 == 512 and -2 ** 2 == 4 and 2 ** -1 == .5
7 / 2 == 3 and -7 / 2 == -3 and -7 % 2 == -1 and 7 / 2.0 == 3.5
0x1F == 31 and 1_000 == 1e3 and 1. == 1
exitCode != "2" and true != 1 and nil != false and other == nil and [1] != [true]
len(stdout) == 12 and len([1, 2,]) == 2 and len(3..1) == 0 and len({a: 1}) == 1
stdout startsWith 'h\u00e9' and stdout endsWith "\nworld" and stdout contains "o\x0aw"
stdout matches "w.rld" and not (stdout matches '^world') and stdout matches "(?m)^\\w+$"
stdout[0:1] + stdout[7:] == "hworld" and stdout[:100] == stdout and stdout[5:2] == "" and stdout[0] == 104
[1, [2]][1][0] == 2 and {a: 1, "b c": 2}["b c"] == 2 and {a: 1}.a == 1 and {a: 1}.b == nil and "a" in {a: 1}
1..3 == [1, 2, 3] and (1..9)[2:4] == [3, 4]
exitCode > 1 ? exitCode < 3 ? true : 1 / 0 : 1 / 0
"a" < "b" and 1 <= 1.5
true || 1 / 0 == 1
android == nil and notes == nil and index == nil
"""


@pytest.mark.parametrize("text", ["", " \n", *TRUTHS.strip().splitlines()])
def test_expression_holds_and_its_negation_does_not(text):
    assert holds(text, VARIABLES)
    assert not text.strip() or not holds(f"not ({text})", VARIABLES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("exitCode = 0", "unexpected '=' at character 10"),
        ("exitCode ==", "ends too early"),
        ("'open", "unexpected"),
        ("all([1], {# > 0})", "closure"),
        ("__import__('os')", "the only function is len"),
        ("len(1, 2)", "the only function is len"),
        (r'stdout matches "\d"', "is no escape"),
        ("stdout matches '(?=a)'", "bad regular expression"),
        (f"stdout matches '{'a{0,1000}' * 40}'", "too large"),
        (" or ".join(["stdout matches 'a'"] * 11), "more than 10 matches"),
        ("[" * 200 + "]" * 200, "nested more than"),
        ("1" * 3000, "longer than 2048"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_wrong_whatever_the_task_does_is_refused_beforehand(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("exitCode + 1", "gives a number"),
        ("not exitCode == 0", "not cannot take a number"),
        ("exitCode && true", "and cannot take a number"),
        ("'o' in stdout", "see contains"),
        ("stdout > 1", "a string and a number"),
        ("true + true == 2", "cannot take a boolean"),
        ("1 % 0 == 0", "division by zero"),
        ("[1][1] == 1", "out of range"),
        ("stdout[-1:] == ''", "negative"),
        ("1 in 0..9999999", "a range has more than"),
        ("9 ** 9 ** 9 > 0", "out of range"),
        ("9223372036854775807 + 1 > 0", "out of range"),
        ("1e999 > 0", "out of range"),
        ("big + big + big + big + big == ''", "a string is longer"),
        ("big matches '(x{1,900}y?)z'", "too large for so long a text"),
        ("'' matches big", "longer than 2048 bytes"),
    ],
)
def test_what_goes_wrong_in_evaluating_is_a_clear_error(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        holds(text, VARIABLES | {"big": "x" * 65536})


ATOMS = st.sampled_from(
    [
        "stdout",
        "exitCode",
        "nil",
        "true",
        "0",
        "-1",
        "1e308",
        "0x",
        "9223372036854775807",
        ".5",
        "'a('",
        '""',
        "[]",
        "{}",
        "1..999999",
    ]
)
OPERATORS = ["or", "&&", "==", "<", "in", "not in", "matches", "contains", "..", "+", "-", "*", "/", "%", "**"]
SHAPES = ["not {0}", "-{0}", "len({0})", "{0}[{1}]", "{0}[{1}:{2}]", "[{0}, {1}]", "{{k: {0}}}.k", "{0} ? {1} : {2}"]
WELL_FORMED = st.recursive(
    ATOMS,
    lambda inner: st.builds(
        lambda shape, *parts: f"({shape.format(*parts)})",
        st.sampled_from([*SHAPES, *(f"{{0}} {each} {{1}}" for each in OPERATORS)]),
        *[inner] * 3,
    ),
    max_leaves=12,
)
SOUP = st.lists(ATOMS | st.sampled_from([*OPERATORS, *"()[]{},:?.!#\\'\"", "len"]), max_size=30).map(" ".join)
REPEATED = st.builds(
    lambda part, times: part * times, SOUP | st.sampled_from(["(", "-", "!", "1+", "2**"]), st.integers(1, 3000)
)


@settings(max_examples=600)
@given(st.text() | SOUP | WELL_FORMED | REPEATED.map(lambda text: text + "1"))
def test_any_text_ends_in_a_truth_or_a_short_error(text):
    try:
        assert holds(text, VARIABLES) in (True, False)
    except ExpressionError as error:
        assert 0 < len(str(error)) < 200
