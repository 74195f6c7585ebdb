"""Runs a key's passes one at a time, so that a test can change the cluster between any two."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

from orchestrator import Client
from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.engine import presence, store
from orchestrator.kube.client.api import label_query
from orchestrator.kube.client.errors import NotServed
from orchestrator.runtime.cache_writer import CacheWriter
from orchestrator.sdk.testing import passes
from orchestrator.sdk.testing.waiting import eventually
from tests.support.mirror import Mirror

_QUIET_SECONDS = 0.12


class Passes(passes.Passes):
    """Any controller's passes, on real Redis, through the proxy, and with only the rights that the chart gives it."""

    def __init__(self, controller, proxy, redis_server):
        self._proxy = proxy
        super().__init__(controller, proxy.shortcut(controller.name), redis_server.redis)

    def freeze_cache(self, only=None):
        """Fills the cache with the cluster as it is now, and has it pass for current from then on."""
        for watch in (each for each in self.controller.watches if only in (None, each.kind)):
            writer = CacheWriter(self.epoch, watch, lambda _: None)
            try:
                writer.replace(self._installation.api.pages(watch.kind, **label_query(watch.selector)))
                writer.apply([], str(2**40))
            except NotServed:
                writer.apply([], "0")
        self.trust_cache()

    def thaw_cache(self):
        self.redis.hdel(self.work_queue.state_key, "watched_until")

    def sees_deleted(self, kind, obj):
        """What the watcher does on learning of it."""
        (watch,) = (each for each in self.controller.watches if each.kind == kind)
        watch.on_delete(watch.cached.trim(obj), self.store)

    def metric(self, name, suffix="_total", **labels):
        return passes.metric(self.redis, f"orchestrator_{name}", suffix, **labels)


class Stepper(Passes):
    """The main job's passes. Each reads from a cache that has all that was written before the pass began."""

    def __init__(self, fleet, proxy, redis_server, clock):
        self._fleet, self._mirror = fleet, None
        self.advance = clock.advance
        super().__init__(CONTROLLER, proxy, redis_server)
        self.client = Client(redis_server.url)

    def close(self):
        self._mirror.drop()
        self.client.close()

    def rebuild(self):
        super().rebuild()
        self.thaw_cache()

    def freeze_cache(self, only=None):
        self._mirror.drop(only)
        super().freeze_cache(only)

    def thaw_cache(self):
        """The cache follows the cluster again."""
        if self._mirror:
            self._mirror.drop()
        self._mirror = Mirror(self._fleet.plane, self.epoch, CONTROLLER.watches)
        self.trust_cache()

    def lose_cache(self):
        """As if no watcher ran, so that every read is live."""
        self._mirror.drop()
        self.redis.hdel(self.work_queue.state_key, "watched_until")

    def sync(self):
        """Each step does this. It is for a test that reads the cache by other means."""
        self._mirror.sync()

    def _with_provider(self, fields):
        """Plain nodes are deleted with `provider: none`, unless the test gives a provider, which may be None."""
        is_deletion = fields.get("action", "delete") == "delete" and not fields.get("launch")
        is_plain = self._fleet.plain_names.issuperset(fields.get("candidates", ()))
        return {"provider": "none", **fields} if is_deletion and is_plain else fields

    def settle(self, command_id):
        self.rest(command_id)
        return self.client.get(command_id)

    def start(self, command_id="c", **fields):
        self.client.submit(id=command_id, **self._with_provider(fields))
        return self.settle(command_id)

    def finish(self, command_id="c"):
        return self.until(lambda status: status.phase.is_final, command_id)

    def until(self, reached, command_id="c"):
        return self.repeat(lambda: reached(status := self.settle(command_id)) and status)

    def repeat(self, turn):
        """`eventually`, for a turn that runs passes. While the cluster is quiet it runs them less often."""
        turns = count()

        def take_turn():
            if next(turns):
                self._mirror.await_change(_QUIET_SECONDS)
            return turn()

        return eventually(take_turn, interval=0.03)

    def writes(self):
        return self._proxy.writes()

    def plan(self, **fields):
        with ThreadPoolExecutor(1) as caller:
            presence.announce(self.redis, "disruption", "stepper")
            self.sync()
            earlier = set(self.redis.hkeys(self.work_queue.entries_key))
            answer = caller.submit(self.client.plan, **self._with_provider(fields))
            self.step(eventually(lambda: set(self.redis.hkeys(self.work_queue.entries_key)) - earlier).pop())
            return answer.result()

    def refusal(self, command_id="refused", **fields):
        """Returns the reason and message, having checked that the refusal left nothing behind."""
        before = self._proxy.writes(), self.claims()
        status = self.start(command_id, **fields)
        assert status.phase == "Refused"
        assert (self._proxy.writes(), self.claims()) == before
        return status.reason, status.message

    def claims(self):
        return self.redis.hgetall(store.key("disruption", "claims"))
