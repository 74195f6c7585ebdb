from orchestrator.kube.client.watch import ListWatch
from tests.support.watching import start_watches


class History:
    """Every change to one kind from now on, as a watch reports it."""

    def __init__(self, api, kind):
        self.changes = []
        self.watch = ListWatch(api, kind, self)
        start_watches(self.watch)

    def replace(self, pages):
        assert not self.changes, "the watch lost its place"
        list(pages)

    def apply(self, changes, version):
        self.changes += changes

    def fall_behind(self):
        pass
