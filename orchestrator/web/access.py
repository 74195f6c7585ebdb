"""Who a caller is and what they may do, as the API token or the cluster says."""

import hashlib
import hmac
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Required, TypedDict, cast

from redis import Redis

from orchestrator.api.disruption.people import SHARED_TOKEN
from orchestrator.api.disruption.query import LIFETIME
from orchestrator.api.errors import Forbidden, Unauthenticated, Unavailable
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.controllers.disruption.gates.record import APPROVAL
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.queries import FORGED_SIGN_IN, QUERY, SIGN_IN, name_for
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.cluster_id import READS_CLUSTER_ID
from orchestrator.kube.objects.kinds import ACCESS_REVIEW, NODE, Kind
from orchestrator.kube.objects.meta import created_at, pick
from orchestrator.kube.objects.permissions import Permission
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.runtime.installation import check_is_served
from orchestrator.sdk import Controller
from orchestrator.settings import Settings

TOKEN_REVIEW: Kind[Unstructured] = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews")
# This is also how long a revoked token or right goes on working.
REVIEW_TTL_SECONDS = 5
_MAX_CACHED_REVIEWS = 2000


def permissions(controller: Controller | None = None) -> tuple[Permission, ...]:
    """What the server needs in any case, or else on top of that for a controller."""
    if controller is None:
        return (Permission(TOKEN_REVIEW, "create"), Permission(ACCESS_REVIEW, "create"), READS_CLUSTER_ID)
    if controller.name == "disruption":
        return (
            Permission(NODE_ROLLOUT, "get list create patch"),
            Permission(DISRUPTION, f"get list {Right.DELEGATE}"),
            Permission(APPROVAL, "create"),
            Permission(FREEZE, "list create delete"),
            Permission(NODE_POLICY, "list"),
            Permission(NODE, "list"),
            Permission(QUERY, "get create"),
        )
    return ()


class UserInfo(TypedDict, total=False):
    username: Required[str]
    uid: str
    groups: list[str]
    extra: dict[str, list[str]]


class ReviewStatus(TypedDict, total=False):
    """An access review has `allowed`, and a token review has the others."""

    allowed: bool
    authenticated: bool
    audiences: list[str]
    user: UserInfo


@dataclass(frozen=True)
class Caller:
    name: str
    # As the cluster described them. None for the holder of the API token, who has every right.
    user: UserInfo | None = field(default=None, repr=False)


class Access:
    def __init__(self, settings: Settings, redis: Redis, api: KubeApi | None) -> None:
        self._token = settings.api_token and _digest(settings.api_token.get_secret_value())
        self._audiences = [settings.token_audience] if settings.token_audience else []
        self._redis, self._api = redis, api
        self._is_our_cluster = False
        self._answers: dict[bytes, tuple[float, ReviewStatus]] = {}
        self._lock = threading.Lock()

    def cluster(self) -> KubeApi:
        """With a kubeconfig for another cluster, that cluster's users could delete this one's nodes."""
        if self._api is None:
            raise Unavailable("this server has no credentials for the cluster; start it with KUBECONFIG set")
        if not self._is_our_cluster:
            check_is_served(self._redis, self._api, "this server's")
            self._is_our_cluster = True
        return self._api

    def identify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated("send a token, as `Authorization: Bearer TOKEN`")
        if self._token and hmac.compare_digest(self._token, _digest(token)):
            return Caller(SHARED_TOKEN)
        if self._api is None:
            raise Unauthenticated("that is not the API token, and this server has no cluster to ask about other tokens")
        if token.startswith(SIGN_IN):
            user = self._remembered(token, lambda: {"user": self._signed_in(token)})["user"]
            return Caller(user["username"], user)
        try:
            review = self._review(TOKEN_REVIEW, {"token": token, "audiences": self._audiences})
        except KubeError as error:
            raise Unavailable(f"the cluster could not be asked about the token (status {error.status})") from error
        if not review.get("authenticated") or not set(self._audiences) <= set(review.get("audiences") or []):
            audience = "".join(f" for the audience {each}" for each in self._audiences)
            raise Unauthenticated(f"the token is neither the API token nor one that the cluster accepts{audience}")
        return Caller(review["user"]["username"], review["user"])

    def allows(self, caller: Caller, verb: str, kind: Kind = DISRUPTION) -> bool:
        if caller.user is None:
            return True
        target = {"group": kind.group, "resource": kind.plural, "verb": verb}
        spec = {"user": caller.name, **pick(caller.user, "uid", "groups", "extra"), "resourceAttributes": target}
        return self._review(ACCESS_REVIEW, spec)["allowed"]

    def require(self, caller: Caller, verb: str, kind: Kind = DISRUPTION) -> None:
        if not self.allows(caller, verb, kind):
            raise Forbidden(f"{caller.name} lacks the verb '{verb}' on {f'{kind.plural}.{kind.group}'.rstrip('.')}")

    def _signed_in(self, token: str) -> UserInfo:
        query = self.cluster().get(QUERY, name_for(token))
        if query is None or "signIn" not in query["spec"] or datetime.now(UTC) > created_at(query) + LIFETIME:
            raise Unauthenticated("that sign-in has ended")
        # Only an admission policy keeps a sign-in from naming another user, so it must be in force.
        forged = QUERY.new({"generateName": "probe-"}, spec={"signIn": {"username": "another"}})
        try:
            self.cluster().request("POST", QUERY.path(), forged, {"dryRun": "All"})
        except KubeError as error:
            if FORGED_SIGN_IN not in error.answer:
                raise
            return cast(UserInfo, query["spec"]["signIn"])
        raise Unauthenticated("no admission policy checks sign-ins; have an administrator run `orchestrator install`")

    def _review(self, kind: Kind[Unstructured], spec: JsonObject) -> ReviewStatus:
        return self._remembered(
            json.dumps(spec), lambda: self.cluster().create(kind, kind.new({}, spec=spec))["status"]
        )

    def _remembered(self, question: str, ask: Callable[[], ReviewStatus]) -> ReviewStatus:
        key, now = _digest(question), time.monotonic()
        until, answer = self._answers.get(key, (0, ReviewStatus()))
        if now >= until:
            answer = ask()
            with self._lock:
                if len(self._answers) >= _MAX_CACHED_REVIEWS:
                    del self._answers[next(iter(self._answers))]
                self._answers[key] = (now + REVIEW_TTL_SECONDS, answer)
        return answer


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
