"""Asking the workers, and signing in to the HTTP API, with only a kubeconfig."""

import secrets
import time
import uuid

from orchestrator.api.disruption.query import Answer, QuerySpec
from orchestrator.api.errors import Forbidden, Unavailable
from orchestrator.client.arguments import as_given
from orchestrator.client.identity import describe_user
from orchestrator.controllers.disruption.storage.queries import QUERY, SIGN_IN, name_for
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError, NotServed
from orchestrator.kube.objects.shapes import JsonObject

# Any worker that is not cut off answers the simplest query in this time.
_SILENCE_SECONDS = 5
_ANSWER_SECONDS = 45
_POLL_SECONDS = 0.03


class NoAnswer(Unavailable):
    pass


def ask(api: KubeApi, spec: QuerySpec) -> Answer:
    """Raises NoAnswer, or the error that the worker met."""
    name, given = uuid.uuid4().hex, as_given(spec)
    _create(api, name, given)
    text = _await_answer(api, name, _SILENCE_SECONDS)
    if text is None and given:
        # The workers may be there, and slow. This raises if they are not.
        ask(api, QuerySpec())
        text = _await_answer(api, name, _ANSWER_SECONDS)
    if text is None:
        raise NoAnswer(
            f"no worker answers on {api.host}; see that the installation's pods run, or start `orchestrator up`"
        )
    return Answer.unpack(text).checked()


def sign_in(api: KubeApi) -> str:
    """Returns a token that the HTTP API takes for this user, for two minutes. No credential is given away."""
    token = SIGN_IN + secrets.token_urlsafe(32)
    _create(api, name_for(token), {"signIn": describe_user(api)})
    return token


def _create(api: KubeApi, name: str, spec: JsonObject) -> None:
    try:
        api.create(QUERY, QUERY.new({"name": name}, spec=spec))
    except NotServed:
        raise Unavailable(
            f"the orchestrator is not installed on {api.host}, or is older than this client; "
            "install its chart, or start `orchestrator up`"
        ) from None
    except KubeError as error:
        if error.status == 403:
            raise Forbidden(error.answer) from None
        raise


def _await_answer(api: KubeApi, name: str, seconds: float) -> str | None:
    began = time.monotonic()
    while (waited := time.monotonic() - began) < seconds:
        time.sleep(max(_POLL_SECONDS, waited / 20))
        if (query := api.get(QUERY, name)) and "status" in query:
            return str(query["status"]["answer"])
    return None
