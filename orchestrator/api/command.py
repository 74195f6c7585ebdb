"""The command document: which nodes to retire, and what must be ready first."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from orchestrator.api.durations import Duration
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Model, explain

MAX_NODES = 100

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KUBECTL_PREFIX = re.compile(r"^(?:nodes?|nodeclaims?(?:\.karpenter\.sh)?)/")


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and re.fullmatch(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*", text) is not None


def is_command_id(text: str) -> bool:
    # An id is both the name of a Kubernetes object and the value of a taint.
    return len(text) <= 63 and is_object_name(text)


def node_reference(value: object) -> str:
    """A name or provider ID, without the `node/` that `kubectl get -o name` prints."""
    if not isinstance(value, str):
        raise ValueError(f"{value!r:.40} is not a name; if it was meant as one, put it in quotes")
    text = _KUBECTL_PREFIX.sub("", value.strip())
    if not 0 < len(text) <= 512 or not text.isprintable() or " " in text:
        raise ValueError(f"{value!r:.60} is not a name or a provider ID")
    return text


NodeReference = Annotated[str, BeforeValidator(node_reference)]


class CommandFields(Model):
    """The fields of a command. Its status repeats them, even when they were refused as malformed."""

    candidates: list[NodeReference] = Field(
        default=[], max_length=MAX_NODES, description="Node names, NodeClaim names or provider IDs to retire."
    )
    action: Literal["delete", "drain"] = Field(default="delete", description="What happens to a candidate.")
    replacements: list[NodeReference] = Field(
        default=[], max_length=MAX_NODES, description="NodeClaims that the caller made, to wait for."
    )
    launch: bool = Field(default=False, description="Build one replacement per candidate from its NodePool.")
    surge: bool = Field(default=False, description="Move single-replica Deployments, new pod first.")
    method: str = Field(default="manual", description="Why the nodes go; a label on events and metrics.")
    consolidation_type: str | None = Field(default=None, description="A second label on metrics.")
    timeout: Duration = Field(
        default=timedelta(minutes=10), description="How long replacements may take to become ready."
    )
    drain_timeout: Duration = Field(
        default=timedelta(hours=1), description="How long candidates may take to go after the commit."
    )

    def request(self) -> dict[str, object]:
        """These fields alone, by which two submissions under one id are compared."""
        return self.model_dump(mode="json", exclude_none=True, include=set(CommandFields.model_fields))


class Command(CommandFields):
    """A request to retire nodes."""

    model_config = ConfigDict(extra="forbid")

    id: str | None = Field(default=None, description="Makes a repeated submission return the same command.")

    @classmethod
    def parse(cls, document: object) -> Self:
        """Raises InvalidInput, naming the faulty field."""
        if not isinstance(document, Mapping):
            raise InvalidInput("a command is a mapping of fields, such as 'candidates: [node-a]'")
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise InvalidInput(explain(error, cls)) from None

    @field_validator("id")
    @classmethod
    def _id_can_name_a_record(cls, value: str | None) -> str | None:
        if value is not None and not is_command_id(value):
            raise ValueError(
                f"{value!r:.70} must be at most 63 lower-case letters, digits, '-' and '.', "
                "with a letter or digit at each end"
            )
        return value

    @field_validator("method", "consolidation_type")
    @classmethod
    def _label_is_one_word(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,62}", value):
            raise ValueError(f"{value!r:.70} must be one word of at most 63 letters, digits, '-', '_' and '.'")
        return value

    @field_validator("candidates", "replacements")
    @classmethod
    def _each_node_once(cls, value: list[str]) -> list[str]:
        return list(dict.fromkeys(value))

    @model_validator(mode="after")
    def _roles_are_sound(self) -> Self:
        if not self.candidates:
            raise ValueError("candidates: name at least one node")
        for name in self.replacements:
            if name in self.candidates:
                raise ValueError(f"{name} is both a candidate and a replacement")
            if not is_object_name(name):
                raise ValueError(f"replacements: {name!r:.70} is not a NodeClaim name")
        return self
