"""What a command can do to its candidates.

Checks, gates and the loop that moves pods read an action's traits, and never its name. What it does after the commit
is in the stage file that has its name.
"""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field


class Action(NamedTuple):
    # As in "rebooted node-a".
    done: str
    # It moves the node's pods away, so budgets and freezes hold it back.
    empties: bool = True
    ends_machine: bool = False
    # The node goes down, and the same command returns it to service. A pod that is tied to it waits for that.
    comes_back: bool = False

    @property
    def leaves_drained(self) -> bool:
        return self.empties and not self.ends_machine and not self.comes_back


ACTIONS = {
    "delete": Action("retired", ends_machine=True),
    "drain": Action("drained"),
    "reboot": Action("rebooted", comes_back=True),
    "release": Action("released", empties=False),
}


def _known(name: str) -> str:
    if name not in ACTIONS:
        raise ValueError(f"{name!r:.40} is not one of {', '.join(ACTIONS)}")
    return name


ActionName = Annotated[
    str, AfterValidator(_known), Field(json_schema_extra=lambda schema: schema.update(enum=list(ACTIONS)))
]
