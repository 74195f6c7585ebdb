"""What a Framework's roles can do beyond FrameworkController's spec. It is asked for in an annotation."""

from enum import StrEnum
from typing import Literal

from pydantic import ConfigDict, Field

from orchestrator.api.framework.status import POD_DELETED_CODE, POD_INVALID_CODE, POD_REFUSED_CODE, Completion
from orchestrator.api.model import Frozen

ANNOTATION = "orchestrator.dev/roles"
# In the template of a role that has options: the task's index plus one.
ORDINAL = "FC_TASK_ORDINAL"
_WHEN_BY_CODE = {POD_DELETED_CODE: "PodDeleted", POD_INVALID_CODE: "PodRefused", POD_REFUSED_CODE: "PodRefused"}


class _Strict(Frozen):
    model_config = ConfigDict(extra="forbid")


class Reaction(StrEnum):
    # The task stays failed, and does not count towards minFailedTaskCount.
    IGNORE = "Ignore"
    # A new pod, without using a retry. Only for a deleted pod.
    RECREATE = "Recreate"
    # Only the task's retry policy applies.
    RETRY_TASK = "RetryTask"
    # Only the framework's retry policy applies.
    RETRY_FRAMEWORK = "RetryFramework"
    # Neither does.
    END = "End"


class Rule(_Strict):
    when: Literal["PodFailed", "PodDeleted", "PodRefused"]
    container: str | None = None
    exit_code: int | None = None
    then: Reaction
    # Belongs to whoever wrote the rule. The framework controller never reads it.
    note: str = ""

    def applies_to(self, outcome: Completion) -> bool:
        if outcome.pod is None:
            return self.when == _WHEN_BY_CODE.get(outcome.code)
        exit_codes = {each.name: each.code for each in outcome.pod.containers or []}
        is_failure = self.when == "PodFailed" and outcome.failed
        return is_failure and self.exit_code in (None, exit_codes.get(self.container or ""))


class StartAfter(_Strict):
    # How many tasks of each role must be running or have succeeded.
    roles: dict[str, int]
    any: bool = False


class RoleOptions(_Strict):
    # In place of `<framework>-<role>`.
    pod_prefix: str | None = Field(None, pattern=r"^[a-z0-9][-.a-z0-9]{0,200}$")
    rules: list[Rule] = []
    # A pod that is forbidden waits, as one over quota does.
    wait_if_forbidden: bool = False
    start_after: StartAfter | None = None

    def rule_for(self, outcome: Completion | None) -> Rule | None:
        return next((rule for rule in self.rules if outcome and rule.applies_to(outcome)), None)


class FrameworkOptions(_Strict):
    version: Literal[1] = 1
    roles: dict[str, RoleOptions] = {}

    def reaction(self, role: str, outcome: Completion | None) -> Reaction | None:
        rule = self.roles[role].rule_for(outcome) if role in self.roles else None
        return rule.then if rule else None
