"""Waiting on a condition, so that no test depends on the machine's speed."""

import time
from collections.abc import Callable
from typing import TypeVar

Found = TypeVar("Found")


def eventually(check: Callable[[], Found | None], timeout: float = 60, interval: float = 0.05) -> Found:
    """Returns the first truthy result. The timeout only ends a test that has already failed."""
    began = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still false after {timeout} s: {check}"
        # Most checks are requests, and in a long wait they would take the CPU from what is awaited.
        time.sleep(max(interval, min(waited / 20, 0.25)))
    return result
