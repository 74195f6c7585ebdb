"""How any step says that a command must end."""


class TerminalError(Exception):
    """The command cannot go ahead. Before admission that is a refusal; after it, a rollback."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
