"""Counts a workload's Ready pods after every change to one, so that no outage can fall between two looks."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from orchestrator.kube.client.watch import Change, ListWatch
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import uid_of, version_of
from orchestrator.kube.objects.pods import is_ready
from orchestrator.kube.objects.shapes import Page, Pod
from orchestrator.sandbox.control_plane import ControlPlane


class ReadyCounts:
    """A sink for a watch of pods."""

    def __init__(self) -> None:
        self.counts: list[int] = []
        self._pods: dict[str, Pod] = {}

    def replace(self, pages: Iterable[Page[Pod]]) -> None:
        self._count({uid_of(pod): pod for page in pages for pod in page["items"]})

    def apply(self, changes: Sequence[Change], version: str) -> None:
        for pod, deleted in changes:
            others = {uid: each for uid, each in self._pods.items() if uid != uid_of(pod)}
            self._count(others if deleted else others | {uid_of(pod): pod})

    def fall_behind(self) -> None:
        """The watch goes on from the last change that it had."""

    def has_seen(self, pods: Iterable[Pod]) -> bool:
        return set(map(version_of, pods)) == set(map(version_of, self._pods.values()))

    def _count(self, pods: dict[str, Pod]) -> None:
        self.counts.append(sum(map(is_ready, pods.values())))
        self._pods = pods


@contextmanager
def measured(plane: ControlPlane, selector: str) -> Iterator[list[int]]:
    """The list has the number of Ready pods at the start and after each change. It is complete after the block."""
    sink = ReadyCounts()
    watch = ListWatch(plane.api, POD, sink, selector=selector)
    threading.Thread(target=watch.run, daemon=True).start()
    try:
        plane.wait_until(lambda: bool(sink.counts), "a watch of the pods")
        yield sink.counts
        plane.wait_until(lambda: sink.has_seen(plane.api.items(POD, labelSelector=selector)), "the pods' last change")
    finally:
        watch.stop()
