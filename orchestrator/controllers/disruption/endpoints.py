"""Calls to the HTTP services that Gates, Notifiers and the provider webhook name."""

import base64
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import urllib3

from orchestrator.api.disruption.endpoint import Endpoint, SecretKey
from orchestrator.api.foreign_text import clean
from orchestrator.controllers.disruption.config import settings
from orchestrator.kube import own_namespace
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import SECRET

MAX_ANSWER_BYTES = 4 * 2**20
_READ_SECONDS = 5
_TIMEOUT = urllib3.Timeout(connect=3, read=_READ_SECONDS)
_EXCERPT_LENGTH = 200


class CallFailed(Exception):
    """There is no answer to go by. The message holds no credential."""


@dataclass(frozen=True)
class Reply:
    status: int
    retry_after: str
    # As it came. Whatever is shown of it must go through `quote`.
    body: bytes = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def quote(self, text: str) -> str:
        """Makes a part of the body fit to be shown."""
        return clean(text, self.secrets, _EXCERPT_LENGTH)

    @property
    def excerpt(self) -> str:
        return self.quote(self.body.decode(errors="replace"))

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def __str__(self) -> str:
        return f"answered {self.status}: {self.excerpt}".removesuffix(": ")


def read_secret(api: KubeApi, reference: SecretKey) -> str:
    """Raises CallFailed."""
    namespace = reference.namespace or settings().namespace
    title = f"Secret {namespace}/{reference.name}"
    try:
        secret = api.get(SECRET, reference.name, namespace)
    except KubeError as error:
        absence = own_namespace.absence_behind(error, api, settings().namespace)
        raise CallFailed(f"cannot read {title}: {absence or error.quoted}") from None
    if secret is None or reference.key not in secret.get("data", {}):
        raise CallFailed(f"{title} has no key {reference.key}" if secret else f"there is no {title}")
    # One that was made from a file usually ends in a newline.
    return base64.b64decode(secret["data"][reference.key]).decode("utf-8-sig", errors="replace").strip()


def call(
    api: KubeApi, endpoint: Endpoint, method: str, headers: Mapping[str, str], body: bytes | None = None, path: str = ""
) -> Reply:
    """Raises CallFailed. `path` is added to the endpoint's own."""
    secrets = {name: read_secret(api, reference) for name, reference in endpoint.secret_headers.items()}
    for name, value in secrets.items():
        if not (value.isascii() and value.isprintable()):
            raise CallFailed(f"the Secret for the header {name} must hold one line of ASCII")
    address, mark, query = endpoint.url.partition("?")
    url = (address.rstrip("/") + path if path else address) + mark + query
    return send(_pool(endpoint.ca), method, url, {**headers, **secrets}, body, tuple(secrets.values()))


def send(
    pool: urllib3.PoolManager,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    secrets: tuple[str, ...],
) -> Reply:
    """Raises CallFailed."""
    try:
        # A redirect could lead the credentials elsewhere.
        response = pool.request(method, url, body=body, headers=headers, redirect=False, preload_content=False)
        return Reply(response.status, response.headers.get("Retry-After", ""), _read(response), secrets)
    except urllib3.exceptions.HTTPError as error:
        # The error quotes an answer that is not HTTP.
        raise CallFailed(clean(f"no answer: {error.__cause__ or error}", secrets, _EXCERPT_LENGTH)) from None


def _read(response: urllib3.BaseHTTPResponse) -> bytes:
    """The timeout is for each packet, so a service that trickles could otherwise hold a worker's thread for ever."""
    content, deadline = bytearray(), time.monotonic() + _READ_SECONDS
    with response:
        while chunk := response.read1(64 * 1024):
            content += chunk
            if len(content) > MAX_ANSWER_BYTES:
                raise CallFailed(f"the answer has more than {MAX_ANSWER_BYTES // 2**20} MiB")
            if time.monotonic() > deadline:
                raise CallFailed(f"the answer took more than {_READ_SECONDS}s")
    return bytes(content)


@lru_cache(maxsize=32)
def _pool(authority: str | None) -> urllib3.PoolManager:
    try:
        context = ssl.create_default_context(cadata=authority)
    except (OSError, ValueError, TypeError):
        raise CallFailed("its `ca` is not a certificate in PEM") from None
    return urllib3.PoolManager(maxsize=8, retries=False, timeout=_TIMEOUT, ssl_context=context)
