"""The tries at launching one replacement: what each asks for, and what it is called. Pure decisions."""

from collections.abc import Iterable, Mapping
from typing import cast

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.requirements import parse_requirement
from orchestrator.api.disruption.status import NodeResult, Status
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.nodes import INSTANCE_TYPE
from orchestrator.kube.objects.selectors import satisfies
from orchestrator.kube.objects.shapes import Requirement

# Azure puts `aks-` before it, and a label's value has at most 63 characters.
_LONGEST_NAME = 59

# For one try: the values that it may give some labels. The provider chooses the rest.
Choice = dict[str, list[str]]


def replacement_name(command_id: str, record_uid: str, index: int, attempt: int = 0) -> str:
    """The same whenever this try is repeated, so that a second create conflicts instead of buying a second machine.

    The UID keeps an id that is used again from meeting the earlier command's replacements.
    """
    suffix = f"-{index}-{digest(f'{record_uid}/{attempt}', 8)}"
    return command_id.replace(".", "-")[: _LONGEST_NAME - len(suffix)] + suffix


def candidate_of(status: Status, replacement: NodeResult) -> NodeResult:
    return next(each for each in status.with_role("candidate") if each.name == replacement.replaces)


def choice_position(replacement: NodeResult) -> int:
    if replacement.choices:
        return replacement.choice or 0
    return (replacement.attempt or 0) % len(replacement.instance_types or [None])


def has_next_choice(replacement: NodeResult) -> bool:
    """Whether one is left that has never been tried."""
    tried = choice_position(replacement) if replacement.too_small else replacement.attempt or 0
    return tried + 1 < len(replacement.choices or replacement.instance_types or [])


def required(command: CommandFields) -> dict[str, Requirement]:
    """What `require` asks of a replacement's labels, by how it was written."""
    return {text: cast(Requirement, parse_requirement(text)) for text in command.require or []}


def unmet_requirement(command: CommandFields, labels: Mapping[str, str]) -> str | None:
    unmet = (text for text, each in required(command).items() if not satisfies(labels.get(each["key"]), [each]))
    return next(unmet, None)


def instance_types_in(choices: Iterable[Choice]) -> list[str]:
    """Those that are tried by name, in order."""
    return list(dict.fromkeys(name for each in choices for name in each.get(INSTANCE_TYPE, [])))
