"""The objects of one kind, as the simulation sees them during a round."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from orchestrator.kube.client.watch import Change
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.kube.objects.shapes import Page, Resource

Whole = TypeVar("Whole", bound=Resource)
Key = Callable[[Whole], str | None]
# What can change: with no key the object of that name, and otherwise the group for which the key gives that value.
Part = tuple[Key[Whole] | None, str | None]


class Cache(Generic[Whole]):
    """A watch's sink. Changes wait until the simulation takes them in between rounds, so that rules need no lock."""

    def __init__(self, changed: threading.Event) -> None:
        self.objects: dict[str, Whole] = {}
        self._groups: dict[Key[Whole], dict[str | None, dict[str, Whole]]] = {}
        self._changed = changed
        self._arrived: deque[tuple[str, Whole | None]] = deque()
        self._watched_names: set[str] = set()

    def replace(self, pages: Iterable[Page[Whole]]) -> None:
        listed = {full_name_of(obj): obj for page in pages for obj in page["items"]}
        self._arrived.extend([*((name, None) for name in self._watched_names - listed.keys()), *listed.items()])
        self._watched_names = set(listed)

    def apply(self, changes: Sequence[Change], version: str) -> None:
        for obj, deleted in changes:
            name = full_name_of(obj)
            self._arrived.append((name, None if deleted else obj))
            if deleted:
                self._watched_names.discard(name)
            else:
                self._watched_names.add(name)
        self._changed.set()

    def fall_behind(self) -> None:
        """Real controllers, too, carry on with what they have."""

    def group(self, key: Key[Whole], value: str | None) -> list[Whole]:
        if key not in self._groups:
            groups: dict[str | None, dict[str, Whole]] = {}
            for name, obj in self.objects.items():
                groups.setdefault(key(obj), {})[name] = obj
            self._groups[key] = groups
        return list(self._groups[key].get(value, {}).values())

    def take_in(self) -> Iterator[Part[Whole]]:
        """Yields what has changed."""
        for _ in range(len(self._arrived)):
            name, new = self._arrived.popleft()
            old = self.objects.get(name)
            if new:
                self.objects[name] = new
            elif old:
                del self.objects[name]
            yield None, name
            for key, groups in self._groups.items():
                if old and (not new or key(new) != key(old)):
                    del groups[key(old)][name]
                    if not groups[key(old)]:
                        del groups[key(old)]
                    yield key, key(old)
                if new:
                    groups.setdefault(key(new), {})[name] = new
                    yield key, key(new)
