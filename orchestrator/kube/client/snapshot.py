"""A read-only view of the cluster for a job that asks about thousands of objects, such as the plan of a rollout.

The first few questions about a kind go to the API server. After that the kind is listed once, and answered from memory.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import orjson

from orchestrator.kube.client.api import PAGE_SIZE, KubeApi, Whole
from orchestrator.kube.client.decoding import storable
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.client.slimming import slim
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import JsonObject, Page

_SINGLE_READS = 10
# A worker's memory sets this. A kind that has more objects is still asked about piece by piece.
_MOST_OBJECTS = 50_000
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_ON_NODE = "spec.nodeName="
_IS_IN = r"([^ ,()!=]+) in \(([^()]*)\)"


class _Stored(NamedTuple):
    labels: Mapping[str, str]
    # As text it takes a quarter of the memory.
    text: bytes


class _Listing:
    def __init__(self) -> None:
        self.by_name: dict[tuple[str | None, str], _Stored] = {}
        self._by_namespace: dict[str | None, list[_Stored]] = defaultdict(list)
        self._by_node: dict[str | None, list[_Stored]] = defaultdict(list)
        self._by_label: dict[tuple[str | None, str], dict[str | None, list[_Stored]]] = {}

    def add(self, obj: Any) -> None:
        metadata = obj["metadata"]
        metadata.get("annotations", {}).pop(_LAST_APPLIED, None)
        stored = _Stored(metadata.get("labels") or {}, orjson.dumps(storable(obj)))
        self.by_name[metadata.get("namespace"), metadata["name"]] = stored
        for namespace in {None, metadata.get("namespace")}:
            self._by_namespace[namespace].append(stored)
        self._by_node[obj.get("spec", {}).get("nodeName")].append(stored)

    def select(self, namespace: str | None, labels: str, fields: str) -> Sequence[_Stored] | None:
        """None for selectors that only the API server understands."""
        if fields:
            is_plain = fields.startswith(_ON_NODE) and "," not in fields and not labels and not namespace
            return self._by_node[fields.removeprefix(_ON_NODE)] if is_plain else None
        if not labels:
            return self._by_namespace[namespace]
        if not re.fullmatch(f"{_IS_IN}(,{_IS_IN})*", labels):
            return None
        (key, values), *others = ((key, text.split(",")) for key, text in re.findall(_IS_IN, labels))
        if (namespace, key) not in self._by_label:
            index = self._by_label[namespace, key] = defaultdict(list)
            for each in self._by_namespace[namespace]:
                index[each.labels.get(key)].append(each)
        found = (each for value in values for each in self._by_label[namespace, key][value])
        return [each for each in found if all(each.labels.get(name) in allowed for name, allowed in others)]


class Snapshot(KubeApi):
    def __init__(self, api: KubeApi) -> None:
        super().__init__(api._credentials, api._timeout)
        self._asked: Counter[Kind] = Counter()
        self._listings: dict[Kind, _Listing | None] = {}
        self._tried: dict[tuple[str, str], JsonObject] = {}
        self._parse = lru_cache(1000)(orjson.loads)
        self._read_once = lru_cache(200)(self._read_live)

    def read_ahead(self, kinds: Sequence[Kind]) -> None:
        """For a caller who knows that it will ask much about these. The API server works on them side by side."""
        self._listings |= zip(kinds, in_parallel(self._list, kinds), strict=True)

    def get(self, kind: Kind[Whole], name: str, namespace: str | None = None) -> Whole | None:
        if (listing := self._listing(kind)) is None:
            return super().get(kind, name, namespace)
        stored = listing.by_name.get((namespace, name))
        return cast(Whole, self._parse(stored.text)) if stored else None

    def pages(self, kind: Kind[Whole], namespace: str | None = None, **selectors: str) -> Iterator[Page[Whole]]:
        listing, labels, fields = self._listing(kind), selectors.get("labelSelector"), selectors.get("fieldSelector")
        found = listing.select(namespace, labels or "", fields or "") if listing else None
        if found is None:
            yield from super().pages(kind, namespace, **selectors)
            return
        size = int(selectors.get("limit", PAGE_SIZE))
        for start in range(0, len(found) or 1, size):
            items = [self._parse(each.text) for each in found[start : start + size]]
            yield {"metadata": {"continue": "more" if start + size < len(found) else ""}, "items": items}

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> JsonObject:
        if query and "continue" in query:
            # Kept, the pages of a long listing would fill the memory.
            return super().request(method, path, query=query)
        if method == "GET":
            return self._read_once(path, tuple((query or {}).items()))
        if "dryRun" not in (query or {}):
            raise TypeError("a snapshot cannot be written to")
        # One that has passed stands for all that are like it.
        if (method, path) not in self._tried:
            self._tried[method, path] = super().request(method, path, body, query, content_type)
        return self._tried[method, path]

    def _read_live(self, path: str, query: tuple[tuple[str, str], ...]) -> JsonObject:
        return super().request("GET", path, query=dict(query))

    def _listing(self, kind: Kind) -> _Listing | None:
        self._asked[kind] += 1
        if self._asked[kind] > _SINGLE_READS and kind not in self._listings:
            self._listings[kind] = self._list(kind)
        return self._listings.get(kind)

    def _list(self, kind: Kind) -> _Listing | None:
        listing = _Listing()
        try:
            for page in KubeApi(self._credentials, self._timeout).pages(kind):
                if len(listing.by_name) + int(page["metadata"].get("remainingItemCount", 0)) > _MOST_OBJECTS:
                    return None
                for obj in page["items"]:
                    slim(kind, obj)
                    listing.add(obj)
        except KubeError as error:
            # The right to get one of a kind need not include the right to list them.
            if error.status not in (403, 404):
                raise
            return None
        return listing
