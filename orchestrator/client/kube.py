"""Rollouts, approvals and the freeze, as objects in the cluster."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from typing import cast

from pydantic.alias_generators import to_snake

from orchestrator.api.disruption.command import MAX_OPEN_COMMANDS, is_command_id
from orchestrator.api.disruption.filters import CommandFilter
from orchestrator.api.disruption.freeze import FreezeReport, FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, Decision, GateResult
from orchestrator.api.disruption.people import is_same_person
from orchestrator.api.disruption.rollout import (
    Change,
    Rollout,
    RolloutEdit,
    RolloutPhase,
    RolloutPlan,
    RolloutRequest,
    RolloutSpec,
    Stage,
)
from orchestrator.api.disruption.status import Phase, Requester, Status
from orchestrator.api.disruption.work import InFlight
from orchestrator.api.errors import (
    Forbidden,
    InvalidInput,
    Refused,
    Taken,
    TooLate,
    Unavailable,
    UnknownCommand,
    UnknownRollout,
)
from orchestrator.client import in_flight, waiting
from orchestrator.client.arguments import as_given
from orchestrator.client.identity import user_of
from orchestrator.client.redis import RedisTransport
from orchestrator.client.rollouts import is_same, retrial_of, rollout_from
from orchestrator.client.transport import Transport
from orchestrator.controllers.disruption.gates.record import APPROVAL, object_name
from orchestrator.controllers.disruption.storage import freeze, plans
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.record import DISRUPTION, REQUESTED_BY, naming, requester_of, status_of
from orchestrator.controllers.disruption.storage.rollouts import CHANGED_BY, NODE_ROLLOUT
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound, NotServed
from orchestrator.kube.objects.kinds import NODE, Kind
from orchestrator.kube.objects.meta import created_at, name_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

_PATCHES = {"pause": {"paused": True}, "resume": {"paused": False}, "cancel": {"cancelled": True}}


class KubeObjects(Transport):
    """A subclass brings the way in for commands and dry runs."""

    _requester: Requester
    _api: Callable[[], KubeApi]

    def rollouts(self) -> list[Rollout]:
        # One that no worker has seen began at its creation, of which the cluster tells only the second.
        found = [(created_at(each), "status" not in each, rollout_from(each)) for each in self._list(NODE_ROLLOUT)]
        found.sort(key=lambda each: (*each[:2], each[2].started_at, each[2].name), reverse=True)
        return [rollout for _, _, rollout in found]

    def rollout(self, name: str) -> Rollout:
        return rollout_from(self._record(name))

    def existing(self, request: RolloutRequest) -> Rollout | None:
        """The one that an earlier, equal request has begun. Raises Taken if another has the name."""
        if (record := self._find(NODE_ROLLOUT, request.name or "")) is None:
            return None
        if not is_same(record, request):
            raise Taken(f"there is already a different rollout named {request.name}")
        return rollout_from(record)

    def start_rollout(self, request: RolloutRequest) -> Rollout:
        if found := self.existing(request):
            return found
        self.rollout_nodes(request)
        name, spec = request.name_or_new(), as_given(request)
        spec.pop("name", None)
        try:
            return rollout_from(self._create(NODE_ROLLOUT, {"name": name}, spec))
        except Conflict:
            if found := self.existing(request):
                return found
            raise Taken(f"there is already a rollout named {name}") from None

    def retrial(self, name: str) -> RolloutRequest:
        """Asked again, it names the same retry, unless that has ended without success."""
        request, stem = retrial_of(self._record(name)), name.rpartition("-retry-")[0] or name
        for number in count(1):
            request.name = f"{stem[:52].rstrip('-.')}-retry-{number}"
            with suppress(Taken):
                earlier = self.existing(request)
                if earlier is None or not earlier.phase.is_final or earlier.phase is RolloutPhase.SUCCEEDED:
                    break
        if not self.rollout_nodes(request.model_copy(update={"allow_empty": True})):
            raise Refused(f"the failed nodes of rollout {name} no longer exist")
        return request

    def change_rollout(self, name: str, change: Change) -> Rollout:
        record = self._unfinished(name)
        if _PATCHES[change].items() <= {"paused": False, **record["spec"]}.items():
            return rollout_from(record)
        return self._patch(record, _PATCHES[change])

    def edit_rollout(self, name: str, edit: RolloutEdit) -> Rollout:
        record, fields = self._unfinished(name), edit.patch()
        # A manifest may spell a field the other way, and the two must not both be there.
        fields |= {other: None for each in fields if (other := to_snake(each)) != each and other in record["spec"]}
        spec = {field: value for field, value in {**record["spec"], **fields}.items() if value is not None}
        RolloutSpec.parse(spec)  # raises if the fields do not go together
        return rollout_from(record) if spec == record["spec"] else self._patch(record, fields)

    def rollout_nodes(self, request: RolloutRequest) -> list[str]:
        # It brings every provider along, which no other verb needs.
        from orchestrator.controllers.disruption.rollout.choice import choose, label_selector, unfit

        try:
            with self._asking(NODE):
                labelled = self._api().items(NODE, labelSelector=label_selector(request))
        except KubeError as error:
            if error.status == 400:
                raise InvalidInput(f"--selector, or the field selector: {error.answer}") from None
            raise
        nodes = choose(request, labelled, datetime.now(UTC))
        if problem := unfit(request, labelled, nodes):
            raise Refused(problem)
        return [name_of(node) for node in nodes]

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

    def decide(self, decision: ApprovalSpec) -> Decision:
        """A rollout's name stands for the rollout itself, and for each of its commands that is waiting now."""
        alike = [each for each in self._gates_of(decision.subject) if each[2].name == decision.gate]
        waiting = [(kind, record, entry) for kind, record, entry in alike if entry.awaits_approval]
        if not waiting:
            state = (
                f"it is {alike[0][2].state}, and of the kind {alike[0][2].kind}" if alike else "it is at no such gate"
            )
            raise Refused(f"{decision.subject} is not waiting for the approval {decision.gate!r:.70}: {state}")
        if decision.approved:
            waiting = [(kind, record, entry) for kind, record, entry in waiting if self._may_approve(record, entry)]
        if not waiting:
            raise Forbidden(
                f"{self._caller} asked for {decision.subject}, so the approval {decision.gate} needs a second person"
            )
        recorded = []
        for kind, record, entry in waiting:
            metadata = {"name": object_name(record, entry), "ownerReferences": [kind.reference(record)]}
            with suppress(Conflict):
                self._create(APPROVAL, metadata, decision.but(subject=name_of(record)).document())
                recorded.append(name_of(record))
        if not recorded:
            raise Taken(f"the approval {decision.gate} of {decision.subject} has just been decided")
        return Decision(decided_by=self._caller, subjects=list(dict.fromkeys(recorded)))

    def _may_approve(self, record: Unstructured, entry: GateResult) -> bool:
        """The worker decides the same of an Approval that came another way. Here the caller can be told."""
        requester = requester_of(record).name
        # A Python program submits under its local name.
        alias = self._requester.name if self._requester.via == "python" else None
        is_own = is_same_person(self._caller, requester) or is_same_person(alias, requester)
        return bool(entry.allows_requester) or not is_own

    def _gates_of(self, name: str) -> Iterator[tuple[Kind, Unstructured, GateResult]]:
        rollout, commands = self._find(NODE_ROLLOUT, name), [self._find(DISRUPTION, name)]
        if not rollout and not commands[0]:
            raise UnknownCommand(f"no admitted command and no rollout is called {name!r:.70}")
        if rollout:
            status = rollout_from(rollout)
            yield from ((NODE_ROLLOUT, rollout, entry) for entry in status.gates or [])
            commands += [self._find(DISRUPTION, node.command or "") for node in status.at(Stage.ACTIVE)]
            commands += [self._find(DISRUPTION, node.release or "") for node in status.at(Stage.DRAINED)]
        for record in filter(None, commands):
            yield from ((DISRUPTION, record, entry) for entry in status_of(record).gates or [])

    def freeze(self, spec: FreezeSpec) -> FreezeReport:
        """One that is there already stays as it is."""
        with suppress(Conflict):
            self._create(FREEZE, {"name": freeze.NAME}, spec.document())
        return self.freeze_report()

    def unfreeze(self) -> FreezeReport:
        """Returns the freeze that has ended, if there was one."""
        ended = freeze.freeze_in(self._list(FREEZE))
        with suppress(NotFound):
            self._write(FREEZE, "DELETE", FREEZE.path(freeze.NAME))
        return FreezeReport(freeze=ended)

    def freeze_report(self) -> FreezeReport:
        if (found := freeze.freeze_in(self._list(FREEZE))) is None:
            return FreezeReport()
        return in_flight.despite(found, self._list(DISRUPTION), self._api().items(NODE))

    def host(self) -> str:
        return self._api().host

    def _in_flight(self, pending: list[Status], errors: Mapping[str, str], has_workers: bool) -> InFlight:
        commands = in_flight.commands(self._list(DISRUPTION), pending, errors, has_workers)
        items = [*in_flight.policies(self._list(NODE_POLICY)), *in_flight.rollouts(self._list(NODE_ROLLOUT)), *commands]
        return InFlight(freeze=freeze.freeze_in(self._list(FREEZE)), items=items)

    @property
    def _is_server(self) -> bool:
        """A server acts with its own credentials, for a caller whom it has identified."""
        return self._requester.via == "http"

    @cached_property
    def _caller(self) -> str:
        return (self._requester.name or "") if self._is_server else user_of(self._api())

    def _find(self, kind: Kind[Unstructured], name: str) -> Unstructured | None:
        with self._asking(kind):
            return self._api().get(kind, name) if is_command_id(name) else None

    def _list(self, kind: Kind[Unstructured]) -> list[Unstructured]:
        with self._asking(kind):
            return self._api().items(kind)

    def _create(self, kind: Kind[Unstructured], metadata: JsonObject, spec: JsonObject) -> Unstructured:
        annotations = naming(self._requester) if self._is_server else {REQUESTED_BY: self._caller}
        annotations |= metadata.get("annotations", {})
        return self._write(kind, "POST", kind.path(), kind.new({**metadata, "annotations": annotations}, spec=spec))

    def _write(self, kind: Kind, method: str, path: str, body: JsonObject | None = None) -> Unstructured:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            with self._asking(kind):
                return cast(Unstructured, self._api().request(method, path, body, content_type=content_type))
        except KubeError as error:
            if error.status in (400, 422):
                raise InvalidInput(error.answer) from None
            raise

    @contextmanager
    def _asking(self, kind: Kind) -> Iterator[None]:
        try:
            yield
        except NotServed:
            raise Unavailable(f"{self.host()} has no {kind.name}s; run `orchestrator up` or `install` first") from None
        except KubeError as error:
            # On a server, the right that is lacking is its own and not the caller's.
            if error.status == 403 and not self._is_server:
                raise Forbidden(error.answer) from None
            raise


class KubeTransport(KubeObjects, RedisTransport):
    """Commands and dry runs go through Redis."""

    def get(self, command_id: str) -> Status:
        """While Redis is away or being rebuilt, the record still says what became of a command."""
        try:
            return super().get(command_id)
        except (UnknownCommand, Unavailable):
            with suppress(Unavailable):
                if record := self._find(DISRUPTION, command_id):
                    return self._as_submitted(status_of(record))
            raise

    def plan_rollout(self, request: RolloutRequest) -> RolloutPlan:
        # The rollout would be started through the kubeconfig, so the plan must be of that cluster.
        if not self._is_server and self.cluster() not in (None, self.host()):
            self._connection().check_serves(self._api())
        with self._connected() as connection:
            name = plans.ask(connection.store, as_given(request))
            try:
                answer = waiting.workers_answer(self, lambda: plans.answer_to(connection.store, name))
            finally:
                plans.forget(connection.store, name)
        if answer is None:
            raise Unavailable("no worker made the plan; `orchestrator doctor` says why")
        planned = answer.checked().rollout
        assert planned
        return planned

    def in_flight(self) -> InFlight:
        """Only Redis has the commands that are not admitted yet, and the error that a command keeps meeting."""
        api = self._api()
        try:
            # Until a first worker starts it serves no cluster, and every command in it is waiting for that.
            if self.cluster():
                self._connection().check_serves(api)
            copies, has_workers = self.find(CommandFilter(open=True), MAX_OPEN_COMMANDS), self.workers() > 0
        except Unavailable as error:
            return self._in_flight([], {}, has_workers=True).model_copy(update={"incomplete": str(error)})
        pending = [each for each in copies if each.phase is Phase.PENDING]
        return self._in_flight(pending, {each.id: each.last_error for each in copies if each.last_error}, has_workers)
