"""The HTTP server process."""

import asyncio
import ssl
import threading
import time
from pathlib import Path

import structlog
import uvicorn
from anyio import to_thread

from orchestrator import controllers
from orchestrator.api.errors import InvalidInput
from orchestrator.client.redis import RedisConnection
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.runtime.webhook import certificates
from orchestrator.sdk.running import connect
from orchestrator.settings import PREFIX, Settings
from orchestrator.web.access import Access
from orchestrator.web.app import create_app
from orchestrator.web.dependencies import Service
from workers.listening import listen, load_certificate

# A submission holds one while it waits for its verdict.
_THREADS = 256
_CERTIFICATE_SECONDS = 2

log = structlog.get_logger()


def run(settings: Settings) -> None:
    settings.check_token_to_serve()
    enabled, url = controllers.load(settings.controllers), settings.find_redis_url()
    connection = RedisConnection(url)
    api: KubeApi | None = None
    try:
        api = connect(enabled, settings.context)
    except KubeError as error:
        accepted = f"only {PREFIX}API_TOKEN" if settings.api_token else "only health and metrics"
        log.warning(f"serving {accepted}, and no rollouts, without credentials for the cluster", error=str(error))
    service = Service(connection, Access(settings, connection.redis, api), enabled, settings.flower_url)
    app = create_app(service, settings.rate_limit, lambda: server.should_exit)
    config = uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=12
    )
    config.load()
    if settings.tls_cert_dir:
        config.ssl = _reloading_tls(settings.tls_cert_dir)
    server: uvicorn.Server = uvicorn.Server(config)

    async def serve() -> None:
        to_thread.current_default_thread_limiter().total_tokens = _THREADS
        with listen(settings, "http_port") as listener:
            await server.serve([listener])

    asyncio.run(serve())


def _reloading_tls(folder: Path) -> ssl.SSLContext:
    tls, loaded = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), certificates.supplied(folder).pem
    load_certificate(tls, loaded)

    def reload(seen: str) -> None:
        while True:
            time.sleep(_CERTIFICATE_SECONDS)
            try:
                if (pem := certificates.supplied(folder).pem) != seen:
                    load_certificate(tls, seen := pem)
            except InvalidInput as error:
                log.warning("kept the previous certificate", error=str(error))

    threading.Thread(target=reload, args=[loaded], daemon=True).start()
    return tls
