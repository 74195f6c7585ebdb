"""`orchestrator up`: every process in the foreground, each restarted if it dies."""

import os
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import structlog
from pydantic import SecretStr
from redis import Redis, RedisError

from orchestrator import controllers, processes
from orchestrator.api.errors import InvalidInput, Refused, Unavailable
from orchestrator.engine import embedded_redis, store
from orchestrator.engine.backoff import Backoff
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.cluster_id import cluster_id
from orchestrator.kube.install import crds, policies, priority_classes
from orchestrator.runtime.installation import Installation, default_name
from orchestrator.runtime.webhook import admission
from orchestrator.sdk import Controller
from orchestrator.sdk.running import connect
from orchestrator.settings import PREFIX, Settings
from orchestrator.web.readiness import problems
from workers import monitor
from workers.listening import listen

_RESTART = Backoff(first=0.5, cap=10)
_HEALTHY_AFTER_SECONDS = 30
_REDIS_START_SECONDS = 60
_TICK_SECONDS = 0.2

log = structlog.get_logger()


@dataclass
class Child:
    name: str
    command: Sequence[str | Path]
    env: Mapping[str, str] | None = None
    process: processes.Process | None = None
    started: float = 0
    restart_at: float = 0
    crashes: int = 0

    def keep_running(self) -> None:
        now = time.monotonic()
        if self.process and (code := self.process.poll()) is not None:
            if code == Refused.exit_code:
                raise Refused(f"stopping, because the {self.name} was shut out")
            self.crashes = 0 if now - self.started > _HEALTHY_AFTER_SECONDS else self.crashes + 1
            self.process, self.restart_at = None, now + _RESTART.delay(self.crashes)
            log.warning("restarting", process=self.name, exit_code=code)
        if self.process is None and now >= self.restart_at:
            self.process, self.started = processes.spawn(self.command, self.env), now
            log.info("started", process=self.name, pid=self.process.pid)


def _stop(children: Sequence[Child]) -> None:
    processes.stop(child.process for child in children if child.process)


def _unregister(installation: Installation, controllers: Sequence[str]) -> None:
    for name in controllers:
        try:
            admission.unregister(installation.api, installation.name, name)
        except KubeError as error:
            log.warning("left the webhook registered", name=f"orchestrator-{name}", error=str(error))


def run(settings: Settings) -> None:
    settings.check_token_to_serve()
    stopping = processes.stop_requested()
    enabled = controllers.load(settings.controllers)
    with ExitStack() as stack:
        stack.enter_context(processes.exclusive(settings.home, "`orchestrator up`"))
        api = connect(enabled, settings.context)
        listen(settings, "http_port").close()
        listen(settings, "flower_port").close()
        with_webhook = [each.name for each in enabled if each.webhook]
        if with_webhook:
            admission.Endpoint.of(settings)
            listen(settings, "webhook_port").close()

        storage = []
        if not settings.redis_url:
            name = settings.installation or default_name(settings)
            child, url = _start_redis(settings, api, stack, stopping)
            storage.append(child)
            settings = settings.model_copy(update={"redis_url": SecretStr(url), "installation": name})
        installation = Installation.join(settings, [each.name for each in enabled], api, settings.take_over)
        is_guarded = _install_policies(api, enabled)
        for name in crds.install(api, (crd for each in enabled for crd in each.crds())):
            log.info("installed", crd=name)
        for controller in enabled if is_guarded else ():
            policies.install(api, controller.policies())
            controller.await_installed(api)

        env = {
            f"{PREFIX}FLOWER_URL": f"http://{settings.local_host}:{settings.flower_port}",
            **os.environ,
            f"{PREFIX}PROBE_PORT": "",
            f"{PREFIX}REDIS_URL": settings.find_redis_url(),
            f"{PREFIX}INSTALLATION": installation.name,
        }
        roles = ["watcher", *["worker"] * settings.workers, "serve", *["webhook"] * bool(with_webhook)]
        children = [Child(role, processes.role_command(role), env) for role in roles]
        if not settings.api_token:
            env[f"{PREFIX}API_TOKEN"] = processes.kept_secret(settings.api_token_file)
        # Once the webhook has stopped, so that it cannot register itself again.
        stack.callback(_unregister, installation, with_webhook)
        stack.callback(_stop, children)
        stack.callback(settings.server_url_file.unlink, missing_ok=True)
        processes.write_private(settings.server_url_file, _server_url(settings) + "\n")
        ready = False
        while not stopping.is_set():
            for child in (*storage, *children):
                child.keep_running()
            if not ready and not problems(installation.redis, enabled) and _is_serving(settings):
                ready = True
                # Flower asks the workers about themselves only when it starts.
                children.append(Child("flower", processes.role_command("flower"), env))
                _announce(settings, installation)
            stopping.wait(_TICK_SECONDS)
        log.info("stopping")


def _install_policies(api: KubeApi, enabled: Sequence[Controller]) -> bool:
    try:
        policies.install(api, policies.before_crds(policy for each in enabled for policy in each.policies()))
        for name in crds.upgrade(api, (crd for each in enabled for crd in each.crds())):
            log.info("upgraded", crd=name)
        priority_classes.install(api, (one for each in enabled for one in each.priority_classes()))
    except KubeError as error:
        if error.status != 403:
            raise
        log.warning("cannot bring policies, CRDs and priority classes up to date; have an administrator run `install`")
        return False
    return True


def _start_redis(settings: Settings, api: KubeApi, stack: ExitStack, stopping: threading.Event) -> tuple[Child, str]:
    # A folder per cluster, because a Redis that has served one cluster refuses another.
    config, url = embedded_redis.configure(settings.home / "redis" / cluster_id(api))
    child = Child("redis", [settings.redis_server, config])
    stack.callback(_stop, [child])
    try:
        child.keep_running()
    except OSError as error:
        raise InvalidInput(f"cannot run {settings.redis_server}: {error.strerror}") from None
    deadline = time.monotonic() + _REDIS_START_SECONDS
    while not _answers(store.connect(url)):
        died = child.process is None or child.process.poll() is not None
        if died or time.monotonic() > deadline or stopping.wait(_TICK_SECONDS / 4):
            raise Unavailable(f"the embedded Redis did not start; see {config.with_name('redis.log')}")
    stack.callback(settings.embedded_redis_url_file.unlink, missing_ok=True)
    processes.write_private(settings.embedded_redis_url_file, url + "\n")
    return child, url


def _answers(redis: Redis) -> bool:
    try:
        return bool(redis.ping())
    except RedisError:
        return False


def _is_serving(settings: Settings) -> bool:
    try:
        socket.create_connection((settings.bind, settings.http_port), timeout=1).close()
    except OSError:
        return False
    return True


def _server_url(settings: Settings) -> str:
    return f"{'https' if settings.tls_cert_dir else 'http'}://{settings.local_host}:{settings.http_port}"


def _announce(settings: Settings, installation: Installation) -> None:
    token = f"{PREFIX}API_TOKEN" if settings.api_token else settings.api_token_file
    login = monitor.LOGIN_VARIABLE if os.environ.get(monitor.LOGIN_VARIABLE) else monitor.login_file(settings)
    print(
        f"Ready. Serving {settings.controllers} on {installation.api.host} as {installation.name}.\n"
        f"  Dashboard and API  {_server_url(settings)} (token in {token})\n"
        f"  Flower             http://{settings.local_host}:{settings.flower_port} (login in {login})",
        flush=True,
    )
