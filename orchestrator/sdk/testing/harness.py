"""One controller on a real API server and Redis, with its passes, its cache and its clock in the test's hands."""

import json
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, cast

import pytest

from orchestrator.engine import epoch
from orchestrator.engine.outcomes import Outcome, Retry
from orchestrator.engine.runner import Result
from orchestrator.engine.work_queue import Fenced
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.install import crds, rbac
from orchestrator.kube.objects.deletion import BACKGROUND
from orchestrator.kube.objects.kinds import ACCESS_REVIEW, EVENT, NAMESPACE, NODE, Kind
from orchestrator.kube.objects.meta import uid_of, version_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sandbox import manifests
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sdk.controller import Controller
from orchestrator.sdk.resource import AnyKind, Resource, kind_of
from orchestrator.sdk.running import worker_permissions
from orchestrator.sdk.testing import passes
from orchestrator.sdk.testing.clock import Clock
from orchestrator.sdk.testing.follower import Follower
from orchestrator.sdk.testing.link import Died, Link
from orchestrator.sdk.testing.redis_server import RedisServer
from orchestrator.sdk.testing.waiting import Found, eventually

_MOST_PASSES = 500
_MOST_FAILURES = 5
_MERGE = "application/merge-patch+json"
_OUR_NAMESPACE = "kube-system"


class Harness(passes.Passes):
    """Its passes have only the rights that `orchestrator rbac` prints. Objects go in a namespace of its own."""

    def __init__(self, controller: Controller, plane: ControlPlane, folder: Path) -> None:
        self.api, self.namespace = plane.api, f"test-{uuid.uuid4().hex[:8]}"
        # The keys of the passes so far, in order.
        self.ran: list[str] = []
        self._made: list[tuple[Kind, Unstructured]] = []
        self._plane, self._watches = plane, controller.watches
        with ExitStack() as cleanup:
            patches = cleanup.enter_context(pytest.MonkeyPatch.context())
            # Nothing renews the lease of a pass that a busy machine, or a debugger, holds up.
            patches.setattr("orchestrator.engine.work_queue.LEASE_SECONDS", 86400)
            self._clock = Clock(patches)
            server = RedisServer(folder / self.namespace)
            cleanup.callback(server.kill)
            crds.install(self.api, controller.crds())
            self.create(NAMESPACE, {"metadata": {"name": self.namespace}})
            cleanup.callback(self._wipe)
            admin = Credentials.discover(kubeconfig=plane.kubeconfig).current()
            self.link = Link(admin, self._account_for(controller), server.redis.flushall)
            super().__init__(controller, self.link.api, server.redis)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def create(self, kind: AnyKind, manifest: Mapping[str, Any]) -> JsonObject:
        metadata = {**manifest["metadata"], "namespace": self._namespace_of(kind_of(kind))}
        made = self.api.create(kind_of(kind), {**manifest, **kind_of(kind).new(metadata)})
        self._made.append((kind_of(kind), cast(Unstructured, made)))
        return cast(JsonObject, made)

    def add_node(self) -> None:
        """Pods stay Pending until there is one. The sandbox's annotations say how they end."""
        node = self.create(NODE, manifests.plain_node(f"node-{uuid.uuid4().hex[:8]}", {}))
        self._plane.wait_for_condition(NODE, cast(Unstructured, node), "Ready")

    def get(self, kind: AnyKind, name: str) -> JsonObject | None:
        return cast(JsonObject | None, self.api.get(kind_of(kind), name, self._namespace_of(kind_of(kind))))

    def items(self, kind: AnyKind) -> list[JsonObject]:
        return cast(list[JsonObject], self.api.items(kind_of(kind), self._namespace_of(kind_of(kind))))

    def patch(self, kind: AnyKind, name: str, patch: Mapping[str, Any], subresource: str | None = None) -> JsonObject:
        """A merge patch."""
        path = kind_of(kind).path(name, self._namespace_of(kind_of(kind)), subresource)
        return self.api.request("PATCH", path, patch, content_type=_MERGE)

    def delete(self, kind: AnyKind, name: str) -> None:
        self.api.request("DELETE", kind_of(kind).path(name, self._namespace_of(kind_of(kind))), BACKGROUND)

    def events(self) -> list[JsonObject]:
        """Those that the controller has sent about this test's objects, oldest first."""
        found = self.api.items(EVENT, fieldSelector="source=orchestrator")
        ours = {uid_of(obj) for _, obj in self._made}
        found = [each for each in found if each["metadata"]["namespace"] == self.namespace or _about(each) in ours]
        return cast(list[JsonObject], sorted(found, key=lambda each: int(version_of(each))))

    def reconcile(self, resource: Resource[Any, Any], name: str) -> Outcome:
        """One pass over that object, whether or not it is due."""
        result = self.step(resource.key(name, self._namespace_of(resource.kind)))
        assert result, "the pass died"
        return result.outcome

    def settle(self) -> None:
        """Runs what is due, as workers would, until nothing is. A pass that keeps failing raises its error here."""
        for _ in range(_MOST_PASSES):
            due, entries = self.due(), passes.entries_of(self.work_queue)
            due += [key for key, entry in entries.items() if entry["failures"]]
            if not due:
                return
            # The one that has waited longest, so that a busy key starves no other.
            key = min(due, key=lambda each: entries[each]["generation"])
            result = self.step(key)
            if result and isinstance(result.outcome, Retry) and entries[key]["failures"] >= _MOST_FAILURES:
                raise result.outcome.error
        raise AssertionError(f"still not at rest after {_MOST_PASSES} passes, the last over {self.ran[-3:]}")

    def until(self, check: Callable[[], Found | None], timeout: float = 60) -> Found:
        """Settles again and again, for what the cluster has to do first. Returns the first truthy result."""

        def settled() -> Found | None:
            self.settle()
            return check()

        return eventually(settled, timeout)

    def advance(self, **by: float) -> None:
        """Moves `context.now()` and every wait on. It takes the arguments of `timedelta`."""
        self._clock.advance(**by)
        milliseconds = timedelta(**by) // timedelta(milliseconds=1)
        for key, entry in passes.entries_of(self.work_queue).items():
            self.redis.hset(self.work_queue.entries_key, key, json.dumps(entry | {"due": entry["due"] - milliseconds}))

    def metric(self, name: str, **labels: str) -> float:
        """Of a counter, named without `_total`."""
        return passes.metric(self.redis, name, "_total", **labels)

    def rebuild(self) -> None:
        super().rebuild()
        self.trust_cache()
        self._followers = [Follower(self.link.api, self.epoch, watch) for watch in self._watches]

    def sync(self) -> None:
        if not epoch.sync_state(self.work_queue).rebuilt:
            self.rebuild()
        for follower in self._followers:
            follower.catch_up()

    def step(self, key: str) -> Result | None:
        """None if the pass died."""
        self.ran.append(key)
        try:
            return super().step(key)
        except (Died, Fenced):
            self.link.is_dead = False
            passes.lapse_lease(self.work_queue, key)
            self.work_queue.sweep()
            return None

    def _namespace_of(self, kind: Kind) -> str | None:
        return self.namespace if self.api.is_namespaced(kind) else None

    def _account_for(self, controller: Controller) -> str:
        """Returns once the API server applies its roles."""
        permissions = worker_permissions(controller)
        for manifest in rbac.manifests(controller.name, permissions, self.namespace, "default", _OUR_NAMESPACE):
            kind = rbac.kind_named(manifest["kind"])
            self._made.append((kind, cast(Unstructured, self.api.create(kind, manifest))))
        user = f"system:serviceaccount:{self.namespace}:default"
        for needed in {each.namespace: each for each in permissions}.values():
            attributes = needed.attributes(_OUR_NAMESPACE)[0]
            review = ACCESS_REVIEW.new({}, spec={"user": user, "resourceAttributes": attributes})
            eventually(partial(self._is_allowed, review), interval=0.01)
        return user

    def _is_allowed(self, review: JsonObject) -> bool:
        return bool(self.api.create(ACCESS_REVIEW, review)["status"]["allowed"])

    def _wipe(self) -> None:
        """No controller is left to remove a finalizer, and the next test's would find whatever stayed."""
        namespaced = [each.kind for each in self._watches if self.api.is_namespaced(each.kind)]
        left = [(kind, obj) for kind in namespaced for obj in self.api.items(kind, self.namespace)]
        for kind, obj in [*left, *reversed(self._made)]:
            with suppress(NotFound, Conflict):
                self.api.delete(kind, obj, **BACKGROUND)
                if kind is not NAMESPACE:
                    unheld = {"metadata": {"finalizers": None}}
                    self.api.request("PATCH", kind.path_of(obj), unheld, content_type=_MERGE)


def _about(event: Mapping[str, Any]) -> str | None:
    return cast(str | None, event["involvedObject"].get("uid"))
