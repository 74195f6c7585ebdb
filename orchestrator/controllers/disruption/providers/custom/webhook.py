"""A `MachineSource` that is somebody's HTTP service. `docs/reference/providers.md` has the contract."""

import ssl
from functools import cache
from pathlib import Path

import orjson
import urllib3

from orchestrator import providers as public
from orchestrator.api.errors import InvalidInput, Refused
from orchestrator.api.foreign_text import clean
from orchestrator.api.model import Model
from orchestrator.controllers.disruption import endpoints
from orchestrator.controllers.disruption.endpoints import CallFailed
from orchestrator.controllers.disruption.providers.base import NotConfigured, ProviderError
from orchestrator.kube.client.errors import error_for
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.settings import Settings

_MAX_ANSWER_BYTES = 64 * 1024
_TIMEOUT = urllib3.Timeout(connect=3, read=10)


class NoneFree(Exception):
    """The service has no machine to give yet, and has said why."""


class _Answer(Model):
    # Required, so that some other service's `{}` does not pass for a machine that has ended.
    machine: public.Machine | None
    message: str | None = None


class WebhookSource:
    def __init__(self) -> None:
        settings = Settings.load()
        if not settings.provider_webhook_url or not settings.provider_webhook_token:
            raise NotConfigured(
                "set ORCHESTRATOR_PROVIDER_WEBHOOK_URL and ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN for the workers"
            )
        self._url, self._token = (
            settings.provider_webhook_url.rstrip("/"),
            settings.provider_webhook_token.get_secret_value(),
        )
        self._pool = _pool(settings.provider_webhook_ca)

    def describe(self, node: public.Node) -> public.Machine | None:
        return self._post("describe", {"node": node.model_dump()}).machine

    def launch(self, key: str, machine_id: str, node: public.Node) -> public.Machine | None:
        answer = self._post("launch", {"key": key, "replaces": {"id": machine_id, "node": node.model_dump()}}, key)
        if answer.machine is None and answer.message:
            raise NoneFree(f"the webhook has no machine to give yet: {answer.message}")
        return answer.machine

    def cancel(self, key: str) -> public.Machine | None:
        return self._post("cancel", {"key": key}).machine

    def terminate(self, machine_id: str) -> public.Machine | None:
        return self._post("terminate", {"id": machine_id}).machine

    def reboot(self, machine_id: str, boot_id: str) -> None:
        self._post("reboot", {"id": machine_id, "bootID": boot_id})

    def _post(self, operation: str, body: JsonObject, key: str | None = None) -> _Answer:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        headers |= {"Idempotency-Key": key} if key else {}
        url, title = f"{self._url}/{operation}", f"the provider webhook's {operation}"
        try:
            reply = endpoints.send(self._pool, "POST", url, headers, orjson.dumps(body), (self._token,))
        except CallFailed as error:
            raise ProviderError(f"{title}: {error}") from None
        if len(reply.body) > _MAX_ANSWER_BYTES:
            raise ProviderError(f"the provider webhook answered {operation} with more than 64 KiB", 502)
        if reply.status == 422:
            raise Refused(self._quote(_message_in(reply.body)))
        if reply.status != 200:
            raise error_for(reply.status, title, self._quote(_message_in(reply.body)), reply.retry_after)
        try:
            answer = _Answer.parse_json(reply.body.decode(errors="replace"))
        except InvalidInput as error:
            raise ProviderError(
                f"the provider webhook's answer to {operation} breaks the contract: {self._quote(str(error))}", 502
            ) from None
        if answer.machine and answer.machine.message:
            answer.machine.message = self._quote(answer.machine.message)
        answer.message = answer.message and self._quote(answer.message)
        return answer

    def _quote(self, text: str) -> str:
        return clean(text, [self._token])


def _message_in(body: bytes) -> str:
    try:
        return str(orjson.loads(body)["message"])
    except (ValueError, LookupError, TypeError):
        return body.decode(errors="replace")


@cache
def _pool(authority: Path | None) -> urllib3.PoolManager:
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise NotConfigured(f"cannot read ORCHESTRATOR_PROVIDER_WEBHOOK_CA: {error.strerror}") from None
    return urllib3.PoolManager(maxsize=8, retries=False, timeout=_TIMEOUT, ssl_context=context)
