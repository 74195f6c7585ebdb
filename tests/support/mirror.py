"""Keeps a controller's cache with the watcher's own code, and lets a test say when it has to be current."""

import threading
from base64 import b64encode
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection
from urllib.parse import urlsplit

import orjson

from orchestrator.engine.work_queue import Fenced
from orchestrator.kube.client.watch import ListWatch
from orchestrator.kube.objects.meta import full_name_of, version_of
from orchestrator.runtime.cache_writer import CacheWriter
from tests.support.watching import start_watches


@cache
def watches_of(plane):
    """They last as long as the sandbox, since opening them would take longer than most tests do."""
    return Watches(plane)


class Watches:
    def __init__(self, plane):
        self._plane, self._trails = plane, {}
        # Not by urllib3, whose requests some tests take for those of a pass, and hold back.
        self._etcd, self._asking = HTTPConnection(urlsplit(plane.etcd_url).netloc), threading.Lock()
        self.changed = threading.Condition()

    def trail(self, kind):
        if kind not in self._trails:
            self._trails[kind] = _Trail(self._plane, kind, self.changed)
        return self._trails[kind]

    def forget(self, kind, reader):
        if trail := self._trails.get(kind):
            with self.changed:
                trail.unread.pop(reader, None)

    def stored(self, kinds):
        """etcd's revision, and the versions of each kind's objects at that moment. It takes one request for all."""
        body = b'{"success": [%s]}' % b",".join(map(_range_of, kinds))
        with self._asking:
            self._etcd.request("POST", "/v3/kv/txn", body)
            answer = orjson.loads(self._etcd.getresponse().read())
        found = (each["response_range"].get("kvs", []) for each in answer["responses"])
        versions = {kind: {each["mod_revision"] for each in keys} for kind, keys in zip(kinds, found, strict=True)}
        return int(answer["header"]["revision"]), versions

    def catch_up(self, kinds):
        """Returns once their watches have reported every write that came before this call.

        A watch cannot tell that by itself, since a kind in which nothing has changed sends nothing.
        """
        trails = {kind: self.trail(kind) for kind in kinds}
        revision, stored = self.stored(kinds)

        def behind():
            return [kind.name for kind, trail in trails.items() if not trail.has_reached(revision, stored[kind])]

        with self.changed:
            assert self.changed.wait_for(lambda: not behind(), 60), f"the watches of {behind()} stay behind"

    def await_object(self, kind, full_name, reached):
        """Until it exists and `reached` is true of it."""
        self.catch_up([kind])
        trail = self.trail(kind)
        with self.changed:
            is_reached = self.changed.wait_for(lambda: (obj := trail.objects.get(full_name)) and reached(obj), 60)
        assert is_reached, f"{kind.name} {full_name} is still {trail.objects.get(full_name)}"


@cache
def _range_of(kind):
    is_built_in = "." not in kind.group or kind.group.endswith(".k8s.io")
    folder = {"nodes": "minions"}.get(kind.plural, kind.plural) if is_built_in else f"{kind.group}/{kind.plural}"
    first, end = (b64encode(f"/registry/{folder}{last}".encode()).decode() for last in "/0")
    return orjson.dumps({"request_range": {"key": first, "range_end": end, "keys_only": True}})


class _Trail:
    """One kind's objects, and for each reader the changes that it has yet to take."""

    def __init__(self, plane, kind, changed):
        self.objects, self.version, self.unread = {}, "0", {}
        self._plane, self._changed = plane, changed
        self._watch = ListWatch(plane.api, kind, self)
        start_watches(self._watch)

    def has_reached(self, revision, versions):
        return int(self.version) >= revision or set(map(version_of, self.objects.values())) == versions

    def replace(self, pages):
        objects = {full_name_of(obj): obj for page in pages for obj in page["items"]}
        with self._changed:
            self.objects, self.unread = objects, {}

    def apply(self, changes, version):
        with self._changed:
            for obj, deleted in changes:
                if deleted:
                    self.objects.pop(full_name_of(obj), None)
                else:
                    self.objects[full_name_of(obj)] = obj
            for unread in self.unread.values():
                unread += changes
            self.version = version
            self._changed.notify_all()

    def fall_behind(self):
        """The watch ends with its sandbox."""
        if self._plane.process("etcd").poll() is not None:
            self._watch.stop()


class Mirror:
    """The cache of one epoch. It changes only in `sync`, and wakes keys then as a watcher would."""

    def __init__(self, plane, epoch, watches):
        assert not any(each.selector for each in watches), "the shared watches select nothing"
        self._watches = watches_of(plane)
        self._writers = {each.kind: CacheWriter(epoch, each, lambda _: None) for each in watches}
        # A rule of the proxy may run a pass from another thread.
        self._lock = threading.Lock()

    def sync(self):
        if not self._writers:
            return
        # A test may have emptied Redis, or started a real watcher.
        with self._lock, suppress(Fenced):
            self._watches.catch_up(self._writers)
            for kind, writer in self._writers.items():
                trail = self._watches.trail(kind)
                with self._watches.changed:
                    changes, objects, version = trail.unread.get(self), list(trail.objects.values()), trail.version
                    trail.unread[self] = []
                if changes is None:
                    writer.replace([{"items": objects}] if objects else [])
                if changes != []:
                    writer.apply(changes or [], version)

    def await_change(self, seconds):
        """Returns as soon as `sync` has something to do."""
        trails = list(map(self._watches.trail, self._writers))
        with self._watches.changed:
            self._watches.changed.wait_for(lambda: any(each.unread.get(self) for each in trails), seconds)

    def drop(self, only=None):
        """Leaves that kind's cache, or every one, as it is from now on."""
        for kind in [each for each in self._writers if only in (None, each)]:
            del self._writers[kind]
            self._watches.forget(kind, self)
