"""From an expression's text to its tree."""

import re
from functools import cache
from typing import Any

import re2
from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

MAX_LENGTH = 2048
MAX_DEPTH = 150
MAX_SEARCHES = 10
# Compiling takes time quadratic in the size that this allows, and no other thread runs meanwhile.
_REGEX_MEMORY = 1 << 16

_GRAMMAR = r"""
?start: choice
?choice: either | either "?" choice ":" choice -> choose
?either: both | either ("or" | "||") both -> or_else
?both: relation | both ("and" | "&&") relation -> and_also
?relation: span | relation relator span -> binary | relation "not" "in" span -> not_in
?span: sum | span spanner sum -> binary
?sum: negation | sum adder negation -> binary
?negation: product | ("not" | "!") negation -> negate
?product: power | product multiplier power -> binary
?power: signed | signed raiser power -> binary
?signed: postfix | adder signed -> sign
?postfix: atom
    | postfix "[" choice "]" -> item
    | postfix "." NAME -> member
    | postfix "[" [choice] ":" [choice] "]" -> cut
?atom: NUMBER -> number | STRING -> string | NAME -> name
    | NAME "(" _series{choice}? ")" -> call
    | "[" _series{choice}? "]" -> sequence
    | "{" _series{pair}? "}" -> mapping
    | "(" choice ")"
pair: (NAME | STRING | NUMBER) ":" choice
_series{item}: item ("," item)* ","?

!relator: "==" | "!=" | "<" | ">" | "<=" | ">=" | "in" | "matches" | "contains" | "startsWith" | "endsWith"
!spanner: ".."
!adder: "+" | "-"
!multiplier: "*" | "/" | "%"
!raiser: "**"

NAME: /[A-Za-z_$][A-Za-z0-9_$]*/
NUMBER: /0[xX][0-9a-fA-F_]+|([0-9][0-9_]*(\.(?!\.)[0-9_]*)?|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?/
STRING: /"([^"\\\n]|\\.)*"|'([^'\\\n]|\\.)*'/
%ignore /\s+/
"""
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3][0-7]{2}|.)")
_ESCAPED = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True))

Node = Tree[Token]


class ExpressionError(Exception):
    """The message says what is wrong, for the expression's author."""


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic")


def parse(text: str) -> Node:
    """Raises ExpressionError for whatever is wrong regardless of the variables."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"it is longer than {MAX_LENGTH} characters")
    try:
        tree = _parser().parse(text)
    except (UnexpectedCharacters, UnexpectedToken) as error:
        raise ExpressionError(_syntax_error(text, error)) from None
    if searches_in(tree) > MAX_SEARCHES:
        raise ExpressionError(f"it has more than {MAX_SEARCHES} matches")
    level = [tree]
    for _ in range(MAX_DEPTH):
        for node in level:
            _check(node)
        if not (level := [child for node in level for child in node.children if isinstance(child, Tree)]):
            return tree
    raise ExpressionError(f"it is nested more than {MAX_DEPTH} levels deep")


def searches_in(tree: Node) -> int:
    return sum(node.children == ["matches"] for node in tree.find_data("relator"))


def names_in(tree: Node) -> set[str]:
    return {str(node.children[0]) for node in tree.find_data("name")}


def string_value(literal: str) -> bytes:
    def unescaped(found: re.Match[str]) -> str:
        code = found[1]
        if len(code) > 1:
            return chr(int(code, 8) if code[0].isdigit() else int(code[1:], 16))
        if code not in _ESCAPED:
            raise ExpressionError(f"\\{code} is no escape; write a backslash as \\\\")
        return _ESCAPED[code]

    return _ESCAPE.sub(unescaped, literal[1:-1]).encode(errors="replace")


def regex(pattern: bytes) -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, _REGEX_MEMORY
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ExpressionError(f"bad regular expression: {error.args[0].decode(errors='replace'):.100}") from None


def _check(node: Node) -> None:
    match node.data, node.children:
        case "call", [name, *arguments] if name != "len" or len(arguments) != 1:
            raise ExpressionError(f"{name:.40}(...) is not supported; the only function is len(x)")
        case "string", [Token() as literal]:
            string_value(literal)
        case "binary", [_, Tree(children=["matches"]), Tree(data="string", children=[Token() as literal])]:
            regex(string_value(literal))


def _syntax_error(text: str, error: UnexpectedCharacters | UnexpectedToken) -> str:
    if re.search(r"\b(all|none|any|one|filter|map|count)\s*\(", text):
        return "functions that take a closure, such as all and any, are not supported"
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        return "it ends too early"
    found = error.char if isinstance(error, UnexpectedCharacters) else str(error.token)
    return f"unexpected {found!r:.40} at character {(error.pos_in_stream or 0) + 1}"
