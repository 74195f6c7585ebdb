"""Finding the cluster, and proving who we are, with the official client's loaders."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from urllib3 import PoolManager

from orchestrator.kube.client.errors import KubeError, NoCredentials, first_line

# The client reruns an exec plugin on every request once its token has under five minutes left.
_TOKEN_CHECK_SECONDS = 10
_RELOAD_SECONDS = 1
_PLUGIN_SECONDS = 30

# A name may come more than once.
Headers = Sequence[tuple[str, str]]


class Address(NamedTuple):
    """Where a controller's own configuration says that the cluster is. The server overrides the kubeconfig's."""

    kubeconfig: str = ""
    server: str = ""


@dataclass(frozen=True)
class Connection:
    host: str
    pool: PoolManager
    authorization: str | None = field(repr=False)
    impersonation: Headers


def _in_time(work: Callable[[], None]) -> None:
    """The client runs exec plugins without a timeout, so one that hangs is left behind on its own thread."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        outcome.result(_PLUGIN_SECONDS)
    except TimeoutError:
        raise KubeError(f"the kubeconfig's exec plugin gave no token in {_PLUGIN_SECONDS} s") from None


class Credentials:
    """Safe to share between threads."""

    def __init__(self, load: Callable[[Any], Headers | None]) -> None:
        """`load` fills in a `kubernetes.client.Configuration`, and may return headers that impersonate someone."""
        self._load = load
        self._lock = threading.Lock()
        self._loaded = self._checked = 0.0
        self._connection: Connection | None = None
        self._failure = ""
        # A server that starts while its plugin fails must not go without the cluster for good.
        with suppress(NoCredentials):
            self._reload()

    @classmethod
    def discover(cls, context: str | None = None, kubeconfig: Path | str = "", server: str = "") -> "Credentials":
        """As kubectl does: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account."""
        from kubernetes import config

        from orchestrator.kube.client.kubeconfig import Kubeconfig

        default = Path.home() / ".kube/config"
        given = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
        paths = given or str(default)
        has_file = any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep))
        if not has_file and (given or not (server or "KUBERNETES_SERVICE_HOST" in os.environ)):
            raise KubeError(f"no kubeconfig at {paths}: set KUBECONFIG, or try `orchestrator sandbox`")

        if has_file:
            return cls(Kubeconfig(paths, context, server).load)
        return cls((lambda target: setattr(target, "host", server)) if server else config.load_incluster_config)

    def current(self) -> Connection:
        if self._connection is None:
            self.rejected(None)
        if self._connection is None:
            raise NoCredentials(self._failure)
        # While one thread refreshes, the others carry on with the token that they have.
        if time.monotonic() - self._checked > _TOKEN_CHECK_SECONDS and self._lock.acquire(blocking=False):
            try:
                self._checked = time.monotonic()
                _in_time(self._refresh)
            finally:
                self._lock.release()
        return self._connection

    def rejected(self, connection: Connection | None) -> bool:
        """Starts afresh after a 401, which the client alone never does. Returns whether to try again."""
        with self._lock:
            if connection is self._connection and time.monotonic() - self._loaded > _RELOAD_SECONDS:
                try:
                    _in_time(self._reload)
                finally:
                    self._loaded = time.monotonic()
            return connection is not self._connection

    def _reload(self) -> None:
        from kubernetes.client import Configuration

        from orchestrator.kube.client import transport

        configuration = Configuration()
        try:
            impersonation = self._load(configuration) or ()
            certificates, pool = transport.certificate_versions(configuration), transport.new_pool(configuration)
        except NoCredentials as error:
            self._failure, self._loaded = str(error), time.monotonic()
            raise
        except Exception as error:
            raise KubeError(f"cannot load the cluster's credentials: {first_line(error)}") from None
        self._configuration, self._impersonation, self._certificates = configuration, impersonation, certificates
        self._pool = pool
        self._loaded = time.monotonic()
        self._publish(configuration.api_key.get("BearerToken"))

    def _refresh(self) -> None:
        from orchestrator.kube.client import transport

        authorization = self._configuration.get_api_key_with_prefix("BearerToken")
        # A certificate and its key are not replaced in one step. Until they match, the old ones serve.
        with suppress(OSError):
            if (certificates := transport.certificate_versions(self._configuration)) != self._certificates:
                self._pool, self._certificates = transport.new_pool(self._configuration), certificates
        self._publish(authorization)

    def _publish(self, authorization: str | None) -> None:
        host = self._configuration.host.rstrip("/")
        self._connection = Connection(host, self._pool, authorization and authorization.strip(), self._impersonation)
        self._checked = time.monotonic()


def default_namespace(context: str | None) -> str:
    """The one that kubectl would use."""
    from kubernetes import config

    try:
        contexts, current = config.list_kube_config_contexts(os.environ.get("KUBECONFIG") or None)
    except config.ConfigException:
        return "default"
    chosen = next((each for each in contexts if each["name"] == context), current)
    return str(chosen["context"].get("namespace") or "default")
