"""Requests to the API server: raw JSON, always with a timeout, and never retried behind the caller's back."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

import orjson
import urllib3
from urllib3 import BaseHTTPResponse, HTTPHeaderDict

from orchestrator.kube.client import decoding
from orchestrator.kube.client.credentials import Connection, Credentials
from orchestrator.kube.client.errors import KubeError, NotFound, NotServed, error_for
from orchestrator.kube.client.slimming import slim
from orchestrator.kube.objects.kinds import POD, Kind
from orchestrator.kube.objects.meta import name_of, uid_of, version_of
from orchestrator.kube.objects.shapes import JsonObject, Named, Page, Patch, Resource, Unstructured

PAGE_SIZE = 500
USER_AGENT = "orchestrator"
_LOG_SECONDS = 5
_CONNECT_SECONDS = 3
_JSON = "application/json"

Whole = TypeVar("Whole", bound=Resource)


class KubeApi:
    def __init__(self, credentials: Credentials, timeout: float = 10) -> None:
        self._credentials = credentials
        self._timeout = timeout

    @property
    def host(self) -> str:
        return self._credentials.current().host

    def get(self, kind: Kind[Whole], name: str, namespace: str | None = None) -> Whole | None:
        try:
            return cast(Whole, self._get(kind, kind.path(name, namespace)))
        except NotFound:
            return None

    def pages(self, kind: Kind[Whole], namespace: str | None = None, **selectors: str) -> Iterator[Page[Whole]]:
        """One consistent listing. `selectors` are query parameters, such as `fieldSelector`."""
        query = {"limit": str(PAGE_SIZE), **selectors}
        while True:
            page = cast(Page[Whole], self._get(kind, kind.path(namespace=namespace), query))
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def items(self, kind: Kind[Whole], namespace: str | None = None, **selectors: str) -> list[Whole]:
        """Each page is made slim before the next is read, since a large cluster would not fit in memory whole."""
        found: list[Whole] = []
        try:
            for page in self.pages(kind, namespace, **selectors):
                for item in page["items"]:
                    slim(kind, item)
                found += page["items"]
        except NotServed:
            if kind.optional:
                return []
            raise
        return found

    def serves(self, kind: Kind) -> bool:
        return self.discover(kind.api_version, kind.name) is not None

    def discover(self, api_version: str, name: str) -> Kind[Unstructured] | None:
        found = self._resource(api_version, name)
        return Kind(api_version, name, found["name"], optional=True) if found else None

    def is_namespaced(self, kind: Kind) -> bool:
        """False too if it is not served."""
        return bool((self._resource(kind.api_version, kind.name) or {}).get("namespaced"))

    def create(self, kind: Kind[Whole], manifest: Mapping[str, Any]) -> Whole:
        return cast(Whole, self.request("POST", kind.path(namespace=manifest["metadata"].get("namespace")), manifest))

    def merge(self, kind: Kind[Whole], obj: Named, patch: Patch, subresource: str | None = None) -> Whole:
        """A merge patch. Raises Conflict if the object has changed since `obj` was read."""
        guarded = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": version_of(obj)}}
        path = kind.path_of(obj, subresource)
        return cast(Whole, self.request("PATCH", path, guarded, content_type="application/merge-patch+json"))

    def apply(self, kind: Kind[Whole], manifest: Mapping[str, Any], manager: str | None = None) -> Whole:
        """A server-side apply, which takes over the manifest's fields from whoever has changed them.

        In the name of a `manager`, it raises Conflict instead.
        """
        path = kind.path(manifest["metadata"]["name"], manifest["metadata"].get("namespace"))
        query = {"fieldManager": manager} if manager else {"fieldManager": USER_AGENT, "force": "true"}
        return cast(Whole, self.request("PATCH", path, manifest, query, "application/apply-patch+yaml"))

    def set_status(self, kind: Kind[Whole], obj: Named, status: Mapping[str, object]) -> Whole:
        """Replaces the whole status. Raises Conflict if the object has changed since `obj` was read."""
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version_of(obj)},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = kind.path_of(obj, None if kind.inline_status else "status")
        return cast(Whole, self.request("PATCH", path, patch, content_type="application/json-patch+json"))

    def delete(self, kind: Kind, obj: Named, **options: Any) -> JsonObject:
        """Raises Conflict if the name now belongs to another object."""
        return self.request("DELETE", kind.path_of(obj), {"preconditions": {"uid": uid_of(obj)}, **options})

    def evict(self, pod: Named, grace_period: int | None = None, unchanged: bool = False) -> JsonObject:
        """Raises Conflict if the name now belongs to another pod, or it had to be `unchanged` and is not."""
        preconditions = {"uid": uid_of(pod), "resourceVersion": version_of(pod) if unchanged else None}
        options = {"preconditions": preconditions, "gracePeriodSeconds": grace_period}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
        return self.request("POST", POD.path_of(pod, "eviction"), {**eviction, "deleteOptions": options})

    def log(self, pod: Named, container: str, limit_bytes: int, tail_lines: int | None = None) -> str:
        path = POD.path_of(pod, "log")
        query = {"container": container, "limitBytes": str(limit_bytes)}
        query |= {"tailLines": str(tail_lines)} if tail_lines else {}
        # The answer comes from a kubelet, which may be on the very machine that has died.
        response = self.open("GET", path, query=query, timeout=_LOG_SECONDS)
        return self._read(response, "GET", path).decode(errors="replace")

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, str] | None = None,
        content_type: str = _JSON,
    ) -> JsonObject:
        response = self.open(method, path, body, query, content_type)
        answer: JsonObject = decoding.loads(self._read(response, method, path))
        return answer

    def open(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, str] | None = None,
        content_type: str = _JSON,
        timeout: float | None = None,
    ) -> BaseHTTPResponse:
        """A successful response whose body is still unread."""
        content, headers = None if body is None else orjson.dumps(body), {"Accept": _JSON, "Content-Type": content_type}
        response, connection = self._exchange(method, path, query, content, headers, timeout)
        if response.status >= 300:
            cause, names_object = _cause(self._read(response, method, path))
            if response.status == 404 and names_object:
                raise NotFound(f"{method} {path} answered 404: {cause}", 404, cause)
            retry_after = response.headers.get("Retry-After", "")
            raise error_for(response.status, f"{method} {path}", cause, retry_after, [connection.authorization or ""])
        return response

    def send(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> BaseHTTPResponse:
        """Whatever is answered. For what the API server passes on to another."""
        return self._exchange(method, path, None, body, headers, timeout)[0]

    def _exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: bytes | None,
        given: Mapping[str, str],
        timeout: float | None,
    ) -> tuple[BaseHTTPResponse, Connection]:
        def send(connection: Connection) -> BaseHTTPResponse:
            headers = HTTPHeaderDict({**given, "User-Agent": USER_AGENT})
            headers.extend(connection.impersonation)
            if connection.authorization:
                headers["Authorization"] = connection.authorization
            try:
                return connection.pool.urlopen(
                    method,
                    connection.host + path + (f"?{urlencode(query)}" if query else ""),
                    body=body,
                    headers=headers,
                    timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=timeout or self._timeout),
                    redirect=False,
                    preload_content=False,
                )
            except urllib3.exceptions.HTTPError as error:
                raise self._no_answer(method, path, error) from error

        connection = self._credentials.current()
        response = send(connection)
        if response.status == 401 and self._credentials.rejected(connection):
            response.drain_conn()
            connection = self._credentials.current()
            response = send(connection)
        return response, connection

    def _resource(self, api_version: str, name: str) -> JsonObject | None:
        try:
            resources = self.request("GET", Kind(api_version, name, "").path().rstrip("/"))["resources"]
        except NotServed:
            return None
        return next((each for each in resources if each["kind"] == name and "/" not in each["name"]), None)

    def _get(self, kind: Kind, path: str, query: Mapping[str, str] | None = None) -> JsonObject:
        try:
            return self.request("GET", path, query=query)
        except NotServed as error:
            if not kind.installed_by:
                raise
            message = f"the cluster does not serve {kind.name}s; if that lasts, run `{kind.installed_by}` ({error})"
            raise NotServed(message, error.status, error.answer) from error

    def _read(self, response: BaseHTTPResponse, method: str, path: str) -> bytes:
        try:
            return response.read()
        except urllib3.exceptions.HTTPError as error:
            raise self._no_answer(method, path, error) from error

    def _no_answer(self, method: str, path: str, error: Exception) -> KubeError:
        return KubeError(f"no answer from the cluster at {self.host} to {method} {path}: {error.__cause__ or error}")


def label_query(selector: str) -> dict[str, str]:
    return {"labelSelector": selector} if selector else {}


def _cause(body: bytes) -> tuple[str, bool]:
    """The server's Status message, or whatever a proxy in front of it said; and whether it names an object."""
    try:
        status = orjson.loads(body)
        details = status.get("details", {})
        # Only the causes name the PodDisruptionBudget that denied an eviction.
        causes = [each.get("message", "") for each in details.get("causes", [])]
        text = " ".join([status["message"], *(cause for cause in causes if cause not in status["message"])])
    except (ValueError, LookupError, TypeError, AttributeError):
        text, details = body.decode(errors="replace"), {}
    return " ".join(text.split()), "name" in details
