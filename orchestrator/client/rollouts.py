"""Rollouts as the command line and the HTTP API reach them: objects in the cluster."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import cast

from pydantic.alias_generators import to_camel

from orchestrator.api.disruption.command import is_command_id
from orchestrator.api.disruption.plan import Plan
from orchestrator.api.disruption.rollout import Change, Rollout, RolloutPhase, RolloutPlan, RolloutRequest, RolloutSpec
from orchestrator.api.disruption.status import Requester
from orchestrator.api.errors import Forbidden, InvalidInput, Refused, Taken, TooLate, Unavailable, UnknownRollout
from orchestrator.client import Client
from orchestrator.controllers.disruption.rollout.record import NODE_ROLLOUT, choose, label_selector, unfit
from orchestrator.controllers.disruption.storage.record import naming, requester_of
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound, NotServed
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import created_at, name_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

_PATCHES = {"pause": {"paused": True}, "resume": {"paused": False}, "cancel": {"cancelled": True}}


class ClusterRollouts:
    def __init__(self, api: KubeApi, client: Callable[[], Client], requester: Requester | None = None) -> None:
        """Only a plan needs the client. Without a requester, the cluster knows who is asking."""
        self.host = api.host
        self._api, self._client, self._requester = api, client, requester

    def all(self) -> list[Rollout]:
        """Newest first."""
        try:
            rollouts = map(rollout_from, self._api.items(NODE_ROLLOUT))
        except NotServed:
            raise self._not_installed() from None
        return sorted(rollouts, key=lambda each: (each.started_at, each.name), reverse=True)

    def get(self, name: str) -> Rollout:
        try:
            record = self._api.get(NODE_ROLLOUT, name) if is_command_id(name) else None
        except NotServed:
            raise self._not_installed() from None
        if record is None:
            raise UnknownRollout(f"there is no rollout named {name!r:.70}")
        return rollout_from(record)

    def choose(self, spec: RolloutSpec) -> list[str]:
        try:
            nodes = choose(spec, self._api.items(NODE, labelSelector=label_selector(spec)), datetime.now(UTC))
        except KubeError as error:
            if error.status == 400:
                raise InvalidInput(f"--selector, or the field selector: {error.answer}") from None
            raise
        if problem := unfit(spec, nodes):
            raise Refused(problem)
        return [name_of(node) for node in nodes]

    def plan(self, request: RolloutRequest) -> RolloutPlan:
        """Each node's plan as if it were the next to go, merged into one."""
        nodes, name, client = self.choose(request), _name_for(request), self._client()
        with ThreadPoolExecutor(8) as pool:
            statuses = list(pool.map(lambda node: client.plan(request.command_for(name, node)), nodes))
        plans = [status.plan for status in statuses if status.plan]
        plan = Plan(
            machines=[machine for each in plans for machine in each.machines],
            node_claims=[claim for each in plans for claim in each.node_claims],
            pods=[pod for each in plans for pod in each.pods],
            outages=list(dict.fromkeys(outage for each in plans for outage in each.outages)),
            blockers=list({blocker.message: blocker for each in plans for blocker in each.blockers}.values()),
            warnings=list(dict.fromkeys(warning for each in plans for warning in each.warnings)),
        )
        return RolloutPlan(nodes=nodes, plan=plan)

    def create(self, request: RolloutRequest) -> Rollout:
        self.choose(request)
        name, spec = _name_for(request), request.model_dump(mode="json", exclude_none=True, exclude={"name"})
        metadata = {"name": name, "annotations": naming(self._requester) if self._requester else {}}
        try:
            return rollout_from(self._write("POST", NODE_ROLLOUT.path(), NODE_ROLLOUT.new(metadata, spec=spec)))
        except Conflict:
            raise Taken(f"there is already a rollout named {name}") from None
        except NotServed:
            raise self._not_installed() from None

    def change(self, name: str, change: Change) -> Rollout:
        if (phase := self.get(name).phase).is_final:
            raise TooLate(f"rollout {name} has already ended: {phase}")
        try:
            patch = {"spec": _PATCHES[change]}
            return rollout_from(self._write("PATCH", NODE_ROLLOUT.path(name), patch, "application/merge-patch+json"))
        except NotFound:
            raise UnknownRollout(f"rollout {name} has just been deleted") from None

    def _write(self, method: str, path: str, body: JsonObject, content_type: str = "application/json") -> Unstructured:
        try:
            return cast(Unstructured, self._api.request(method, path, body, content_type=content_type))
        except KubeError as error:
            if error.status in (400, 422):
                raise InvalidInput(error.answer) from None
            # With a requester, the right that is lacking is the server's and not the caller's.
            if error.status == 403 and not self._requester:
                raise Forbidden(error.answer) from None
            raise

    def _not_installed(self) -> Unavailable:
        return Unavailable(f"{self.host} has no NodeRollouts; run `orchestrator up` or `install` first")


def _name_for(request: RolloutRequest) -> str:
    now = datetime.now(UTC)
    return request.name or f"rollout-{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}"


def rollout_from(record: Unstructured) -> Rollout:
    requester = requester_of(record)
    known = {"name": name_of(record), "requestedBy": requester.name, "via": requester.via}
    waiting = {"phase": RolloutPhase.PENDING, "message": "waiting for a worker", "startedAt": created_at(record)}
    spec = {name: record["spec"].get(name) for name in map(to_camel, RolloutSpec.model_fields)}
    try:
        return Rollout.parse({**spec, **(record.get("status") or waiting), **known})
    except InvalidInput as error:
        return Rollout.parse({**spec, **waiting, **known, "message": f"its status is newer or damaged: {error}"})
