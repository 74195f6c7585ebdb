"""Failures a caller can act on. Each reads as one line and carries the command line's exit code."""


class OrchestratorError(Exception):
    exit_code = 1


class InvalidInput(OrchestratorError):
    """A document, flag or setting is malformed."""

    exit_code = 2


class Refused(OrchestratorError):
    """The request is well formed, and will not be carried out."""

    exit_code = 3


class UnknownCommand(Refused):
    """No command has this id."""


class UnknownRollout(Refused):
    """No rollout has this name."""


class Taken(Refused):
    """The id or name belongs to something else."""


class TooLate(Refused):
    """The command has committed, or the rollout has ended."""


class Overloaded(Refused):
    """Too many commands are open."""


class Unreadable(OrchestratorError):
    """A record was stored by a newer release, or is damaged. It is left as it is."""


class Unauthenticated(Refused):
    """The caller has no token, or one that is not valid."""


class Forbidden(Refused):
    """The caller lacks a right."""


class TooLarge(InvalidInput):
    """The document is past the limit on its size."""


class Unavailable(OrchestratorError):
    """Redis, the cluster or a worker cannot be reached."""

    exit_code = 4
