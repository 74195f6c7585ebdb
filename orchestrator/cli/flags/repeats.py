"""Refuses an option that takes one value and is given twice. The parser would silently keep the last."""

from collections.abc import Iterator
from typing import Any

from typer.core import TyperGroup, TyperOption

from orchestrator.api.errors import InvalidInput


class GroupWithoutRepeats(TyperGroup):
    """As the outermost group, it checks every command below it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        seen = set()
        # Completion parses half-written lines.
        for option in () if ctx.resilient_parsing else _options_in(given, self, ctx):
            is_plain_switch = option.is_flag and not option.secondary_opts
            if option.opts[0] in seen and not option.multiple and not is_plain_switch:
                raise InvalidInput(f"{'/'.join([*option.opts, *option.secondary_opts])} may be given only once")
            seen.add(option.opts[0])
        return rest


def _options_in(args: list[str], command: Any, context: Any) -> Iterator[TyperOption]:
    """Once for each time that it is given. The classes of commands and contexts differ between Typer's releases."""
    _, rest, parameters = command.make_parser(context).parse_args(args)
    yield from (each for each in parameters if isinstance(each, TyperOption))
    if isinstance(command, TyperGroup) and rest and (inner := command.get_command(context, rest[0])):
        below = inner.context_class(inner, info_name=rest[0], parent=context, **inner.context_settings)
        yield from _options_in(rest[1:], inner, below)
