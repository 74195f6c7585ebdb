"""How anything says that a command must end."""

from orchestrator.api.disruption.status import Claim, NodeResult, Reason


class TerminalError(Exception):
    """The command cannot go ahead. Before admission that is a refusal; after it, a rollback.

    After the commit it fails, and the nodes whose machines it has not had ended return to service.

    `reason` is for the status. An ending that a stage treats differently from the rest has a class of its own.
    """

    def __init__(self, reason: str, message: str, remedy: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.remedy = remedy


def lock_conflict(command_id: str, node: NodeResult, holder: Claim) -> TerminalError:
    if holder.command == command_id:
        return TerminalError(Reason.CONFLICT, f"{node.name} is both a candidate and a replacement")
    return TerminalError(Reason.CONFLICT, f"{node.name} is already a {holder.role} in command {holder.command}")


class Cancelled(TerminalError):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.CANCELLED, message)


class ReplacementLost(TerminalError):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.REPLACEMENT_LOST, message)


class ExpectationNotMet(TerminalError):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.EXPECTATION_NOT_MET, message)


class NoPlace(TerminalError):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.NO_PLACE, message)


class GateFailed(TerminalError):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.GATE_FAILED, message)
