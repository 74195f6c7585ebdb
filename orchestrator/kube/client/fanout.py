"""Many requests from one pass, a few at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from orchestrator.kube.client.errors import KubeError

AT_ONCE = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(request: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    if len(items) < 2:
        return [request(item) for item in items]
    with ThreadPoolExecutor(AT_ONCE, "request") as pool:
        return list(pool.map(request, items))


def attempt_all(requests: Sequence[Callable[[], object]]) -> KubeError | None:
    """Returns the first error. One does not stop the others, unless the whole API server is in trouble."""
    errors: list[KubeError] = []

    def attempt(request: Callable[[], object]) -> None:
        if not any(error.is_general for error in errors):
            try:
                request()
            except KubeError as error:
                errors.append(error)

    in_parallel(attempt, requests)
    return max(errors, key=lambda error: error.is_general, default=None)
