"""What the ways in share that work on objects in the cluster."""

from functools import cached_property
from typing import cast

from orchestrator.api.disruption.command import is_command_id
from orchestrator.api.disruption.status import Requester
from orchestrator.api.errors import Forbidden, InvalidInput, Unavailable
from orchestrator.controllers.disruption.storage.record import REQUESTED_BY, naming
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError, NotServed
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

_WHO_AM_I: Kind[Unstructured] = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")


def user_of(api: KubeApi) -> str:
    """Whom the cluster takes these credentials for."""
    return str(api.create(_WHO_AM_I, _WHO_AM_I.new({}))["status"]["userInfo"]["username"])


class ClusterObjects:
    def __init__(self, api: KubeApi, requester: Requester | None = None) -> None:
        """Without a requester, the cluster knows who is asking."""
        self.host = api.host
        self._api, self._requester = api, requester

    @cached_property
    def _caller(self) -> str:
        if self._requester:
            return self._requester.name or ""
        return user_of(self._api)

    def _find(self, kind: Kind[Unstructured], name: str) -> Unstructured | None:
        try:
            return self._api.get(kind, name) if is_command_id(name) else None
        except NotServed:
            raise self._not_installed(kind) from None

    def _list(self, kind: Kind[Unstructured]) -> list[Unstructured]:
        try:
            return self._api.items(kind)
        except NotServed:
            raise self._not_installed(kind) from None

    def _create(self, kind: Kind[Unstructured], metadata: JsonObject, spec: JsonObject) -> Unstructured:
        annotations = naming(self._requester) if self._requester else {REQUESTED_BY: self._caller}
        return self._write(kind, "POST", kind.path(), kind.new({**metadata, "annotations": annotations}, spec=spec))

    def _write(self, kind: Kind, method: str, path: str, body: JsonObject | None = None) -> Unstructured:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            return cast(Unstructured, self._api.request(method, path, body, content_type=content_type))
        except NotServed:
            raise self._not_installed(kind) from None
        except KubeError as error:
            if error.status in (400, 422):
                raise InvalidInput(error.answer) from None
            # With a requester, the right that is lacking is the server's and not the caller's.
            if error.status == 403 and not self._requester:
                raise Forbidden(error.answer) from None
            raise

    def _not_installed(self, kind: Kind) -> Unavailable:
        return Unavailable(f"{self.host} has no {kind.name}s; run `orchestrator up` or `install` first")
