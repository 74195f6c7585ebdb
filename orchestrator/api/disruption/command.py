"""The command document: which nodes to retire, and what must be ready first."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from orchestrator.api.disruption.actions import ACTIONS, Action, ActionName
from orchestrator.api.disruption.options import AUTOSCALER, Options

MAX_NODES = 100
MAX_OPEN_COMMANDS = 20_000
# They describe a replacement that the command builds.
LAUNCH_FIELDS = ("fallbackInstanceTypes", "toNodePool", "require")

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KUBECTL_PREFIX = re.compile(r"^(?:(?:nodes?|nodeclaims?(?:\.karpenter\.sh)?)/)+")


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


class CommandFields(Options):
    """The fields of a command. Its status repeats them, even when they were refused as malformed."""

    candidates: list[NodeReference] = Field(
        default=[], max_length=MAX_NODES, description="Node names, NodeClaim names or provider IDs to retire."
    )
    action: ActionName = Field(default="delete", description="What is done to them.")
    replacements: list[NodeReference] = Field(
        default=[], max_length=MAX_NODES, description="NodeClaims that the caller made, to wait for."
    )
    launch: bool = Field(default=False, description="Have each candidate's provider build a replacement.")
    wait_for_nodes: list[NodeReference] | None = Field(
        default=None, max_length=MAX_NODES, description="Nodes that must be Ready first, whoever makes them."
    )
    rollout: str | None = Field(default=None, max_length=63, description="The NodeRollout that this is a part of.")

    @property
    def does(self) -> Action:
        return ACTIONS[self.action]

    @property
    def awaits_capacity(self) -> bool:
        return bool(self.launch or self.replacements or self.wait_for_nodes or self.wait_for_new_nodes)

    @property
    def grows(self) -> bool:
        """Whether new capacity comes before the candidates go."""
        return self.awaits_capacity and not self.terminate_first

    @property
    def refills(self) -> bool:
        """Whether new capacity comes only once the candidates have gone. Their groups keep their sizes meanwhile."""
        return self.awaits_capacity and not self.grows

    @property
    def launches_in_group(self) -> bool:
        """Whether each candidate's own group is to make its replacement."""
        return self.launch and not self.to_node_pool

    @property
    def drains_in_place(self) -> bool:
        """Whether it empties nodes that stay."""
        return self.does.empties and not self.does.ends_machine

    @property
    def summons_capacity(self) -> bool:
        """Whether its new nodes come from an autoscaler that sees its placeholders pending."""
        return self.launch and self.provider == AUTOSCALER

    @property
    def summons_room(self) -> bool:
        """Whether its pending placeholders may make an autoscaler add a node, as where it brings none itself."""
        return self.summons_capacity or not self.awaits_capacity

    @property
    def checks_placement(self) -> bool:
        return self.placement is not False

    @property
    def proves_placement(self) -> bool:
        """Capacity that comes after the commit cannot be proved. The caller may still ask for a place elsewhere."""
        return self.checks_placement and (bool(self.placement) or not self.terminate_first)

    @property
    def surges(self) -> bool:
        return self.surge is not False

    @property
    def waives_checks(self) -> bool:
        """Whether submitting it takes the right to override."""
        return bool(self.override) or self.placement is False

    def request(self) -> dict[str, object]:
        """These fields alone, by which two submissions under one id are compared."""
        return self.model_dump(mode="json", exclude_none=True, include=set(CommandFields.model_fields))


class Command(CommandFields):
    """A request to retire nodes."""

    model_config = ConfigDict(extra="forbid")

    id: str | None = Field(default=None, description="Makes a repeated submission return the same command.")

    @field_validator("id")
    @classmethod
    def _id_can_name_a_record(cls, value: str | None) -> str | None:
        if value is not None and not is_command_id(value):
            raise ValueError(
                f"{value!r:.70} must be at most 63 lower-case letters, digits, '-' and '.', "
                "with a letter or digit at each end"
            )
        return value

    @field_validator("candidates", "replacements", "wait_for_nodes")
    @classmethod
    def _each_node_once(cls, value: list[str] | None) -> list[str] | None:
        return value and list(dict.fromkeys(value))

    @model_validator(mode="after")
    def _roles_are_sound(self) -> Self:
        if not self.candidates:
            raise ValueError("candidates: name at least one node")
        for field, kind, names in (
            ("replacements", "NodeClaim", self.replacements),
            ("waitForNodes", "Node", self.wait_for_nodes or []),
        ):
            for name in names:
                if name in self.candidates:
                    raise ValueError(f"{name} is both a candidate and a replacement")
                if not is_object_name(name):
                    raise ValueError(f"{field}: {name!r:.70} is not a {kind} name")
        return self

    @model_validator(mode="after")
    def _every_field_has_an_effect(self) -> Self:
        """A safeguard that was asked for must not be ignored in silence."""
        arrives = self.launch or self.wait_for_nodes or self.wait_for_new_nodes
        bare = CommandFields(candidates=self.candidates, action=self.action, method=self.method, rollout=self.rollout)
        if not self.does.empties and self.request() != bare.request():
            raise ValueError(f"`action: {self.action}` takes only candidates")
        if self.does.comes_back and self.awaits_capacity:
            raise ValueError(f"`action: {self.action}` brings the same node back, and waits for no other")
        if self.reboot_with and self.action != "reboot":
            raise ValueError("rebootWith needs `action: reboot`")
        if self.expect and not self.awaits_capacity and not self.does.comes_back:
            raise ValueError("expect: there is no replacement to hold to it")
        for name in LAUNCH_FIELDS:
            if self.request().get(name) and not self.launch:
                raise ValueError(f"{name} needs `launch`")
        if self.terminate_first and (not arrives or self.replacements or not self.does.ends_machine):
            raise ValueError("terminateFirst needs `action: delete` and launch, waitForNodes or waitForNewNodes")
        if self.summons_capacity:
            if not self.checks_placement or self.terminate_first:
                raise ValueError("the provider autoscaler adds nodes by placement, before the old ones go")
            for name in ("fallbackInstanceTypes", "toNodePool"):
                if self.request().get(name):
                    raise ValueError(f"{name}: the autoscaler chooses the new nodes; `require` can hold it to labels")
        if self.pod_selector and not self.does.leaves_drained:
            raise ValueError("podSelector needs `action: drain`, since a node that goes down takes all its pods along")
        if self.wait_for_pods_timeout and not self.wait_for_pods:
            raise ValueError("waitForPodsTimeout needs waitForPods")
        return self
