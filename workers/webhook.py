"""The admission webhook process. Any number may run, behind one Service or on one port."""

import hmac
import math
import ssl
import threading
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import structlog
import uvicorn
from redis import RedisError

from orchestrator import controllers
from orchestrator.api.errors import InvalidInput, Refused, Unavailable
from orchestrator.engine import presence, store
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.client.watch import Change, ListWatch
from orchestrator.kube.objects.admission import MUTATING, VALIDATING, Webhook
from orchestrator.kube.objects.shapes import Page, Resource
from orchestrator.runtime.installation import Installation
from orchestrator.runtime.webhook import admission, certificates
from orchestrator.runtime.webhook.admission import Endpoint
from orchestrator.sdk import Store
from orchestrator.sdk.running import connect
from orchestrator.settings import PREFIX, Settings
from orchestrator.web.admission import create_app
from workers.listening import listen, load_certificate

_RENEW_SECONDS = 3600
_WARN_SECONDS = 15
# Well within the time that the API server gives a review.
_REDIS_SECONDS = 1
# Longer than the API server keeps an idle connection, or it would now and then send a review into a closing one.
_KEEP_ALIVE_SECONDS = 120

log = structlog.get_logger()


class _ChangeFlag(threading.Event):
    """A watch's sink that only notes that something has changed."""

    def replace(self, pages: Iterable[Page[Resource]]) -> None:
        list(pages)
        self.set()

    def apply(self, changes: Sequence[Change], version: str) -> None:
        if changes:
            self.set()

    def fall_behind(self) -> None:
        pass


class Registrar:
    """Keeps the certificate fresh and the hooks registered, and announces itself while the API server calls them."""

    def __init__(self, settings: Settings, installation: Installation, webhooks: Mapping[str, Webhook]) -> None:
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._settings, self._installation, self._webhooks = settings, installation, webhooks
        self._endpoint = Endpoint.of(settings)
        self._serving: certificates.Serving | None = None
        self._renewed = -math.inf
        self._changed = _ChangeFlag()
        # By controller.
        self._tokens: dict[str, str] = {}
        # Those that the API server has not yet been seen to call.
        self._unconfirmed = dict(webhooks)

    def accepts(self, token: str) -> bool:
        return any(hmac.compare_digest(token.encode(), each.encode()) for each in self._tokens.values())

    def renew(self) -> None:
        """Raises Refused if another installation has taken over."""
        folder, installation, before = self._settings.webhook_cert_dir, self._installation, self._serving
        supplied = certificates.supplied(folder) if folder else None
        is_due = time.monotonic() - self._renewed > _RENEW_SECONDS or supplied not in (None, before)
        if not is_due and not self._changed.is_set():
            return
        self._changed.clear()
        # It counts as due until it has succeeded, so that a failure is tried again.
        renewed, self._renewed, self._unconfirmed = self._renewed, -math.inf, dict(self._webhooks)
        now = datetime.now(UTC)
        serving = supplied or certificates.own(installation.api, self._settings.namespace, self._endpoint.host, now)
        load_certificate(self.tls, serving.pem)
        trusted = serving.authorities
        if supplied and trusted and before and before.authorities not in (None, trusted):
            trusted += f"\n{before.authorities}"  # for replicas whose folder has yet to change
        for name, webhook in self._webhooks.items():
            installation.own(name)
            # Another replica's registration stands. Overwriting each other's would never end.
            token = None if is_due else admission.registered_token(installation.api, name)
            token = token or admission.register(
                installation.api, installation.name, name, webhook.hooks, self._endpoint, trusted
            )
            self._tokens = self._tokens | {name: token}
        self._serving, self._renewed = serving, time.monotonic() if is_due else renewed

    def run(self, server: uvicorn.Server) -> None:
        for kind in (MUTATING, VALIDATING):
            watch = ListWatch(self._installation.api, kind, self._changed, selector=admission.LABEL)
            threading.Thread(target=watch.run, daemon=True).start()
        identity, warned = uuid.uuid4().hex, time.monotonic()
        while not server.should_exit:
            try:
                self.renew()
                self._unconfirmed = {
                    n: each for n, each in self._unconfirmed.items() if not (server.started and each.is_called())
                }
            except (KubeError, InvalidInput) as error:
                log.warning("cannot keep the webhook registered", error=str(error))
            if not self._unconfirmed:
                warned = time.monotonic()
            elif time.monotonic() - warned > _WARN_SECONDS:
                warned = time.monotonic()
                advice = f"set {PREFIX}WEBHOOK_URL or {PREFIX}WEBHOOK_SERVICE to where it can reach this process"
                log.warning("the API server does not call the webhook", host=self._endpoint.host, advice=advice)
            with suppress(RedisError):
                for name in self._webhooks.keys() - self._unconfirmed.keys():
                    presence.announce(self._installation.redis, admission.presence_name(name), identity)
            time.sleep(1)


def run(settings: Settings) -> None:
    enabled = [each for each in controllers.load(settings.controllers) if each.webhook]
    if not enabled:
        raise InvalidInput(f"{settings.controllers} has no webhook; use --controllers spread")
    api = connect(enabled, settings.context)
    try:
        installation = Installation.join(settings, [each.name for each in enabled], api)
    except Unavailable as error:
        # Under the policy Fail, Redis's own pod may be waiting for this process.
        if isinstance(error, KubeError) or not settings.installation:
            raise
        installation = Installation(api, store.connect(settings.find_redis_url()), settings.installation)
    redis = store.connect(settings.find_redis_url(), _REDIS_SECONDS)
    webhooks = {
        each.name: each.webhook(settings, api, Store(WorkQueue(redis, each.queue))) for each in enabled if each.webhook
    }
    registrar = Registrar(settings, installation, webhooks)
    hooks = [hook for webhook in webhooks.values() for hook in webhook.hooks]
    config = uvicorn.Config(
        create_app(hooks, registrar.accepts),
        log_config=None,
        access_log=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=3,
    )
    config.load()
    config.ssl = registrar.tls
    server, refusals = uvicorn.Server(config), list[Refused]()

    def keep_registered() -> None:
        try:
            registrar.run(server)
        except Refused as refusal:
            refusals.append(refusal)
        finally:
            server.should_exit = True

    with listen(settings, "webhook_port", shared=True) as listener:
        _renew_despite_replicas(registrar)
        threading.Thread(target=keep_registered, daemon=True).start()
        server.run([listener])
    if refusals:
        raise refusals[0]


def _renew_despite_replicas(registrar: Registrar) -> None:
    """Replicas that start together race to write the same few objects, and each race has a winner."""
    for _ in range(10):
        with suppress(Conflict):
            return registrar.renew()
    return registrar.renew()
