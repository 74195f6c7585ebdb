"""Walking an expression's tree. There are no loops, so only strings and regular expressions need a limit."""

from collections.abc import Mapping
from typing import Any

from lark import Token

from orchestrator.controllers.workflow.expressions import syntax
from orchestrator.controllers.workflow.expressions.operators import BINARY, bounded, expect, is_in, kind_of
from orchestrator.controllers.workflow.expressions.syntax import ExpressionError, Node

# A search takes at worst its text's length times its program's size.
_SEARCH_BUDGET = 30_000_000
_CONSTANTS = {"true": True, "false": False, "nil": None}
_SIZED = (bytes, list, range, dict)


def holds(text: str, variables: Mapping[str, int | str | ExpressionError]) -> bool:
    """An empty expression does. Raises ExpressionError, also on reading a variable that is one."""
    if not text.strip():
        return True
    value = _Walk(variables).value(syntax.parse(text))
    if not isinstance(value, bool):
        raise ExpressionError(f"it gives {kind_of(value)}, and must give true or false")
    return value


class _Walk:
    """A method for each rule of the grammar."""

    def __init__(self, variables: Mapping[str, int | str | ExpressionError]) -> None:
        self._names = {name: each.encode() if isinstance(each, str) else each for name, each in variables.items()}
        self._search_budget = _SEARCH_BUDGET

    def value(self, node: Node) -> Any:
        return getattr(self, f"_{node.data}")(*node.children)

    def _truth(self, user: str, node: Node) -> bool:
        expect(user, (bool,), value := self.value(node))
        return bool(value)

    def _choose(self, condition: Node, then: Node, otherwise: Node) -> Any:
        return self.value(then if self._truth("?", condition) else otherwise)

    def _or_else(self, left: Node, right: Node) -> bool:
        return self._truth("or", left) or self._truth("or", right)

    def _and_also(self, left: Node, right: Node) -> bool:
        return self._truth("and", left) and self._truth("and", right)

    def _negate(self, operand: Node) -> bool:
        return not self._truth("not", operand)

    def _binary(self, left: Node, operator: Node, right: Node) -> Any:
        symbol = str(operator.children[0])
        return (self._matches if symbol == "matches" else BINARY[symbol])(self.value(left), self.value(right))

    def _not_in(self, left: Node, right: Node) -> bool:
        return not is_in(self.value(left), self.value(right))

    def _matches(self, text: Any, pattern: Any) -> bool:
        expect("matches", (bytes,), text, pattern)
        if len(pattern) > syntax.MAX_LENGTH:
            raise ExpressionError(f"a regular expression is longer than {syntax.MAX_LENGTH} bytes")
        program = syntax.regex(pattern)
        self._search_budget -= program.programsize * max(len(text), 100)
        if self._search_budget < 0:
            raise ExpressionError("its regular expressions are too large for so long a text")
        return program.search(text) is not None

    def _sign(self, sign: Node, operand: Node) -> Any:
        expect("a sign", (int, float), number := self.value(operand))
        return bounded(-number if sign.children[0] == "-" else number)

    def _item(self, holder: Node, key: Node) -> Any:
        return _look_up(self.value(holder), self.value(key))

    def _member(self, holder: Node, name: Token) -> Any:
        return _look_up(self.value(holder), name.encode())

    def _cut(self, holder: Node, start: Node | None, stop: Node | None) -> Any:
        expect("a slice", (bytes, list, range), whole := self.value(holder))
        bounds = (self.value(start) if start else 0, self.value(stop) if stop else len(whole))
        expect("a slice's bounds", (int,), *bounds)
        if min(bounds) < 0:
            raise ExpressionError("a slice has a negative bound")
        return whole[bounds[0] : bounds[1]]

    def _call(self, _: Token, argument: Node) -> int:
        expect("len", _SIZED, sized := self.value(argument))
        return len(sized)

    def _sequence(self, *items: Node) -> list[Any]:
        return [self.value(item) for item in items]

    def _mapping(self, *pairs: Node) -> dict[bytes, Any]:
        return dict(map(self.value, pairs))

    def _pair(self, key: Token, value: Node) -> tuple[bytes, Any]:
        return self._string(key) if key.type == "STRING" else key.encode(), self.value(value)

    def _number(self, literal: Token) -> Any:
        digits = literal.replace("_", "").lower()
        if digits.startswith("0x"):
            return bounded(int(digits[2:] or "0", 16))
        return bounded(int(digits) if digits.isdecimal() else float(digits))

    def _string(self, literal: Token) -> bytes:
        return syntax.string_value(literal)

    def _name(self, name: Token) -> Any:
        value = _CONSTANTS[name] if name in _CONSTANTS else self._names.get(name)
        if isinstance(value, ExpressionError):
            raise value
        return value


def _look_up(holder: Any, key: Any) -> Any:
    expect("indexing", _SIZED, holder)
    expect(f"the index of {kind_of(holder)}", (bytes,) if isinstance(holder, dict) else (int,), key)
    if isinstance(holder, dict):
        return holder.get(key)
    if not 0 <= key < len(holder):
        raise ExpressionError(f"the index {key} is out of range")
    return holder[key]
