"""What a spread does, as its user sees it. Each scenario has a namespace of its own, and they run side by side."""

from tests.controllers.spread.scenarios import admission, caps, pod_updates, rescheduling
from tests.controllers.spread.scenarios.registry import SCENARIOS

__all__ = ["SCENARIOS", "admission", "caps", "pod_updates", "rescheduling"]
