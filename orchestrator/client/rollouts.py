"""Rollouts as the command line and the HTTP API reach them: objects in the cluster."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from typing import Protocol

from pydantic.alias_generators import to_camel, to_snake

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.plan import Blocker, Plan
from orchestrator.api.disruption.rollout import (
    SHOWN_AS,
    Change,
    Rollout,
    RolloutEdit,
    RolloutPhase,
    RolloutPlan,
    RolloutRequest,
    RolloutSpec,
    RolloutTemplate,
    Stage,
    pinned,
)
from orchestrator.api.disruption.status import Requester, Status
from orchestrator.api.errors import InvalidInput, Refused, Taken, TooLate, UnknownRollout
from orchestrator.client.arguments import as_given
from orchestrator.client.objects import ClusterObjects
from orchestrator.controllers.disruption.rollout.choice import choose, label_selector, unfit
from orchestrator.controllers.disruption.storage.record import requester_of
from orchestrator.controllers.disruption.storage.rollouts import CHANGED_BY, NODE_ROLLOUT
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import created_at, name_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

_PATCHES = {"pause": {"paused": True}, "resume": {"paused": False}, "cancel": {"cancelled": True}}
# The clients of earlier releases wrote each of these into a rollout's `command`, asked for or not.
_ONCE_ALWAYS_WRITTEN = {
    "surge",
    "method",
    "timeout",
    "drain_timeout",
    "terminate_first",
    "force",
    "delete_emptydir_data",
}


class Planner(Protocol):
    def plan(self, command: Command, /) -> Status: ...


class ClusterRollouts(ClusterObjects):
    def __init__(self, api: KubeApi, client: Callable[[], Planner], requester: Requester | None = None) -> None:
        """Only a plan needs the client."""
        super().__init__(api, requester)
        self._client = client

    def all(self) -> list[Rollout]:
        """Newest first."""
        rollouts = map(rollout_from, self._list(NODE_ROLLOUT))
        return sorted(rollouts, key=lambda each: (each.started_at, each.name), reverse=True)

    def get(self, name: str) -> Rollout:
        return rollout_from(self._record(name))

    def choose(self, spec: RolloutSpec) -> list[str]:
        try:
            labelled = self._api.items(NODE, labelSelector=label_selector(spec))
        except KubeError as error:
            if error.status == 400:
                raise InvalidInput(f"--selector, or the field selector: {error.answer}") from None
            raise
        nodes = choose(spec, labelled, datetime.now(UTC))
        if problem := unfit(spec, labelled, nodes):
            raise Refused(problem)
        return [name_of(node) for node in nodes]

    def plan(self, request: RolloutRequest, most: int | None = None) -> RolloutPlan:
        """Each node's plan as if it were the next to go, merged into one. Only the first `most` are planned."""
        nodes, name, client = self.choose(request), request.name_or_new(), self._client()
        with ThreadPoolExecutor(8) as pool:
            statuses = list(pool.map(lambda node: client.plan(request.command_for(name, node)), nodes[:most]))
        plans = list(map(_plan_in, statuses))
        plan = Plan(
            machines=[machine for each in plans for machine in each.machines],
            node_claims=[claim for each in plans for claim in each.node_claims],
            pods=[pod for each in plans for pod in each.pods],
            outages=list(dict.fromkeys(outage for each in plans for outage in each.outages)),
            blockers=list({blocker.message: blocker for each in plans for blocker in each.blockers}.values()),
            gates=list({gate.name: gate for each in plans for gate in each.gates}.values()),
            warnings=list(dict.fromkeys(warning for each in plans for warning in each.warnings)),
        )
        return RolloutPlan(nodes=nodes, plan=plan)

    def existing(self, request: RolloutRequest) -> Rollout | None:
        """The one that an earlier, equal request has begun. Raises Taken if another has the name."""
        if (record := self._find(NODE_ROLLOUT, request.name or "")) is None:
            return None
        with suppress(InvalidInput):
            if _is_same(RolloutSpec.parse(record["spec"]), request):
                return rollout_from(record)
        raise Taken(f"there is already a different rollout named {request.name}")

    def create(self, request: RolloutRequest) -> Rollout:
        if found := self.existing(request):
            return found
        self.choose(request)
        name, spec = request.name_or_new(), as_given(request)
        spec.pop("name", None)
        try:
            return rollout_from(self._create(NODE_ROLLOUT, {"name": name}, spec))
        except Conflict:
            if found := self.existing(request):
                return found
            raise Taken(f"there is already a rollout named {name}") from None

    def retrial(self, name: str) -> RolloutRequest:
        """A request for another rollout like this one, of its failed nodes alone.

        Asked again, it names the same retry, unless that has ended without success.
        """
        rollout = rollout_from(record := self._record(name))
        if not rollout.phase.is_final:
            raise Refused(f"rollout {name} has not ended; wait for it, or cancel it")
        if not (failed := rollout.at(Stage.FAILED)):
            raise Refused(f"no node of rollout {name} has failed")
        stem = name.rpartition("-retry-")[0] or name
        names = (f"{stem[:52].rstrip('-.')}-retry-{number}" for number in count(1))
        spec = RolloutSpec.parse(record["spec"])
        template = spec.model_dump(mode="json", exclude_unset=True, include=set(RolloutTemplate.model_fields))
        request = RolloutRequest.parse({**template, "nodes": [pinned(each.name, each.uid) for each in failed]})
        for each in names:
            request.name = each
            with suppress(Taken):
                earlier = self.existing(request)
                if earlier is None or not earlier.phase.is_final or earlier.phase is RolloutPhase.SUCCEEDED:
                    break
        if not self.choose(request.model_copy(update={"allow_empty": True})):
            raise Refused(f"the failed nodes of rollout {name} no longer exist")
        return request

    def change(self, name: str, change: Change) -> Rollout:
        record = self._unfinished(name)
        if _PATCHES[change].items() <= {"paused": False, **record["spec"]}.items():
            return rollout_from(record)
        return self._patch(record, _PATCHES[change])

    def edit(self, name: str, edit: RolloutEdit, authorize: Callable[[RolloutSpec], None] = lambda _: None) -> Rollout:
        """`authorize` is shown the spec as it would become."""
        record, fields = self._unfinished(name), edit.patch()
        # A manifest may spell a field the other way, and the two must not both be there.
        fields |= {other: None for each in fields if (other := to_snake(each)) != each and other in record["spec"]}
        spec = {field: value for field, value in {**record["spec"], **fields}.items() if value is not None}
        authorize(RolloutSpec.parse(spec))
        return rollout_from(record) if spec == record["spec"] else self._patch(record, fields)

    def _unfinished(self, name: str) -> Unstructured:
        if (phase := rollout_from(record := self._record(name)).phase).is_final:
            raise TooLate(f"rollout {name} has already ended: {phase}")
        return record

    def _patch(self, record: Unstructured, spec: JsonObject) -> Rollout:
        name, signed = name_of(record), {CHANGED_BY: f"{record['metadata']['generation'] + 1}:{self._caller}"}
        patch = {"metadata": {"annotations": signed}, "spec": spec}
        try:
            return rollout_from(self._write(NODE_ROLLOUT, "PATCH", NODE_ROLLOUT.path(name), patch))
        except NotFound:
            raise UnknownRollout(f"rollout {name} has just been deleted") from None

    def _record(self, name: str) -> Unstructured:
        if (record := self._find(NODE_ROLLOUT, name)) is None:
            raise UnknownRollout(f"there is no rollout named {name!r:.70}")
        return record


def _plan_in(status: Status) -> Plan:
    """A dry run can be refused before any plan is made."""
    if status.plan:
        return status.plan
    blocker = Blocker(reason=status.reason, message=f"{status.candidates[0]} could not be planned: {status.message}")
    return Plan(node_claims=[], pods=[], outages=[], blockers=[blocker])


def _is_same(stored: RolloutSpec, request: RolloutRequest) -> bool:
    aside = {"name", "paused", "cancelled"}
    asked = request.model_dump(exclude=aside)
    if request.command.surge is None and stored.command.model_fields_set >= _ONCE_ALWAYS_WRITTEN:
        # What such a client made of a request that left it out.
        unasked = {**asked, "command": {**asked["command"], "surge": False}}
        return stored.model_dump(exclude=aside) in (asked, unasked)
    return stored.model_dump(exclude=aside) == asked


def _with_defaults(spec: JsonObject) -> JsonObject:
    """Only what was given is stored, but programs read fields such as `paused` without testing for them."""
    try:
        return RolloutSpec.parse(spec).document()
    except InvalidInput:
        return spec


def rollout_from(record: Unstructured) -> Rollout:
    requester = requester_of(record)
    known = {"name": name_of(record), "requestedBy": requester.name, "via": requester.via}
    waiting = {"phase": RolloutPhase.PENDING, "message": "waiting for a worker", "startedAt": created_at(record)}
    fields = _with_defaults(record["spec"])
    spec = {shown: fields.get(to_camel(name), fields.get(name)) for name, shown in SHOWN_AS.items()}
    try:
        return Rollout.parse({**spec, **(record.get("status") or waiting), **known})
    except InvalidInput as error:
        return Rollout.parse({**spec, **waiting, **known, "message": f"its status is newer or damaged: {error}"})
