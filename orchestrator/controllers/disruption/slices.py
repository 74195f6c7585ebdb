"""Work on many objects, in slices that keep a pass short."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import KubeError
from orchestrator.sdk import Cluster

Item = TypeVar("Item")


class PassLimitReached(Exception):
    """This pass has written as much as one may. The next one carries on."""


def for_each(cluster: Cluster, items: Iterable[Item], act: Callable[[Item], object]) -> None:
    """One item's failure does not keep the others waiting, unless the whole API server is in trouble."""
    first_error = None
    for item in items:
        if cluster.writes >= limits.SERIAL_WRITES:
            raise PassLimitReached
        try:
            act(item)
        except KubeError as error:
            if error.is_general:
                raise
            first_error = first_error or error
    if first_error:
        raise first_error
