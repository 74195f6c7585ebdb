import threading

from orchestrator.kube.client.watch import ListWatch


class History:
    """Every change to one kind from now on, as a watch reports it."""

    def __init__(self, api, kind):
        self.changes = []
        self.watch = ListWatch(api, kind, self)
        threading.Thread(target=self.watch.run, daemon=True).start()
        self.watch.await_sync()

    def replace(self, pages):
        assert not self.changes, "the watch lost its place"
        list(pages)

    def apply(self, changes, version):
        self.changes += changes

    def fall_behind(self):
        pass
