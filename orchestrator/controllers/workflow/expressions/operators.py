"""What each operator does to values. A string is bytes, as in Go, and a range is never spelt out."""

import math
import operator
from collections.abc import Callable
from typing import Any

from orchestrator.controllers.workflow.expressions.syntax import ExpressionError

MAX_RANGE = 1_000_000
MAX_STRING_BYTES = 256 * 1024
_KINDS = {bool: "a boolean", int: "a number", float: "a number", bytes: "a string", dict: "a map", type(None): "nil"}


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "a list")


def expect(user: str, types: tuple[type, ...], *values: Any) -> None:
    """By exact type, since to Python a boolean is a number."""
    if any(type(value) not in types for value in values):
        raise ExpressionError(f"{user} cannot take {' and '.join(map(kind_of, values))}")


def bounded(number: Any) -> Any:
    if not (-(2**63) <= number < 2**63 if isinstance(number, int) else math.isfinite(number)):
        raise ExpressionError("a number is out of range")
    return number


def equal(left: Any, right: Any) -> bool:
    if kind_of(left) != kind_of(right):
        return False
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(equal(value, right[key]) for key, value in left.items())
    if isinstance(left, list) or isinstance(right, list):
        return len(left) == len(right) and all(map(equal, left, right))
    return bool(left == right)


def is_in(needle: Any, haystack: Any) -> bool:
    if isinstance(haystack, range):
        return type(needle) in (int, float) and needle == int(needle) and int(needle) in haystack
    if not isinstance(haystack, list | dict | None):
        raise ExpressionError(f"in needs a list, a range or a map, and not {kind_of(haystack)}; see contains")
    return any(equal(needle, each) for each in haystack or [])


def _order(symbol: str, compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def apply(left: Any, right: Any) -> bool:
        expect(symbol, (bytes,) if isinstance(left, bytes) else (int, float), left, right)
        return compare(left, right)

    return apply


def _on(symbol: str, types: tuple[type, ...], compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        expect(symbol, types, left, right)
        try:
            result = compute(left, right)
        except ZeroDivisionError:
            raise ExpressionError("division by zero") from None
        except (OverflowError, ValueError):
            raise ExpressionError("a number is out of range") from None
        return bounded(result) if type(result) in (int, float) else result

    return apply


def _add(left: Any, right: Any) -> Any:
    if not (isinstance(left, bytes) and isinstance(right, bytes)):
        return _on("+", (int, float), operator.add)(left, right)
    if len(left) + len(right) > MAX_STRING_BYTES:
        raise ExpressionError(f"a string is longer than {MAX_STRING_BYTES} bytes")
    return left + right


def _divide(left: Any, right: Any) -> Any:
    """Integers are divided towards zero."""
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _span(first: int, last: int) -> range:
    if last - first >= MAX_RANGE:
        raise ExpressionError(f"a range has more than {MAX_RANGE} numbers")
    return range(first, last + 1)


BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": _order("<", operator.lt),
    ">": _order(">", operator.gt),
    "<=": _order("<=", operator.le),
    ">=": _order(">=", operator.ge),
    "in": is_in,
    "contains": _on("contains", (bytes,), operator.contains),
    "startsWith": _on("startsWith", (bytes,), bytes.startswith),
    "endsWith": _on("endsWith", (bytes,), bytes.endswith),
    "..": _on("..", (int,), _span),
    "+": _add,
    "-": _on("-", (int, float), operator.sub),
    "*": _on("*", (int, float), operator.mul),
    "/": _on("/", (int, float), _divide),
    "%": _on("%", (int,), lambda left, right: left - right * _divide(left, right)),
    "**": _on("**", (int, float), math.pow),
}
