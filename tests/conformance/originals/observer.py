"""What watches have shown of each namespace."""

import time
from collections import defaultdict

from orchestrator.kube.client.watch import Change, ListWatch
from orchestrator.kube.objects.meta import uid_of
from tests.support.watching import start_watches


class View:
    def __init__(self):
        self.changed_at = time.monotonic()
        # The last change of each object, by its kind's name and its UID, oldest object first.
        self.changes = defaultdict(dict)

    def present(self, kind):
        return [each.obj for each in list(self.changes[kind.name].values()) if not each.deleted]

    def ever(self, kind):
        return [each.obj for each in list(self.changes[kind.name].values())]


class Observer:
    def __init__(self, api, kinds):
        self.views = defaultdict(View)
        self._watches = [ListWatch(api, kind, _Sink(self.views, kind)) for kind in kinds]
        start_watches(*self._watches)

    def close(self):
        for watch in self._watches:
            watch.stop()


class _Sink:
    def __init__(self, views, kind):
        self._views, self._kind = views, kind

    def replace(self, pages):
        listed = {uid_of(obj): obj for page in pages for obj in page["items"]}
        known = [obj for view in list(self._views.values()) for obj in view.present(self._kind)]
        self.apply([Change(obj, True) for obj in known if uid_of(obj) not in listed], "")
        self.apply([Change(obj, False) for obj in listed.values()], "")

    def apply(self, changes, _):
        for change in changes:
            view = self._views[change.obj["metadata"].get("namespace")]
            view.changes[self._kind.name][uid_of(change.obj)] = change
            view.changed_at = time.monotonic()

    def fall_behind(self):
        pass
