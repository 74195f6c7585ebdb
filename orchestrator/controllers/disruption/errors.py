"""How any step says that a command must end."""

from orchestrator.api.disruption.status import Reason


class TerminalError(Exception):
    """The command cannot go ahead. Before admission that is a refusal; after it, a rollback.

    After the commit it fails, and the nodes whose machines it has not had ended return to service.

    `reason` is for the status. An ending that a step treats differently from the rest has a class of its own.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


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
