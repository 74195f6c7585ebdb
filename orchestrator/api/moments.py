"""Finding the next moment at which something is due."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(kw_only=True)
class Timed:
    """A plan that keeps the earliest future time that it was asked about, so that its key can be requeued for then."""

    wake_at: datetime | None = None

    def is_due(self, moment: datetime, now: datetime) -> bool:
        if now < moment:
            self.wake_at = earliest(self.wake_at, moment)
        return now >= moment


def earliest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)
