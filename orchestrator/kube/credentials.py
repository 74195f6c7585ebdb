"""Finding the cluster, and proving who we are, with the official client's loaders."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from urllib3 import PoolManager

from orchestrator.kube.errors import KubeError

_POOL_SIZE = 32
# The client reruns an exec plugin on every request once its token has under five minutes left.
_TOKEN_CHECK_SECONDS = 10
_RELOAD_SECONDS = 1


@dataclass(frozen=True)
class Connection:
    host: str
    pool: PoolManager
    authorization: str | None


class Credentials:
    """Safe to share between threads."""

    def __init__(self, load: Callable[[Any], None]) -> None:
        """`load` fills in a `kubernetes.client.Configuration`."""
        self._load = load
        self._lock = threading.Lock()
        self._reload()

    @classmethod
    def discover(cls, context: str | None = None, kubeconfig: Path | None = None) -> "Credentials":
        """As kubectl does: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account."""
        from kubernetes import config

        default = Path.home() / ".kube/config"
        paths = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
        if not paths and not default.exists() and "KUBERNETES_SERVICE_HOST" in os.environ:
            return cls(config.load_incluster_config)
        paths = paths or str(default)
        if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
            raise KubeError(f"no kubeconfig at {paths}: set KUBECONFIG, or try `orchestrator sandbox`")
        return cls(lambda target: config.load_kube_config(paths, context, target, persist_config=False))

    def current(self) -> Connection:
        with self._lock:
            if time.monotonic() - self._checked > _TOKEN_CHECK_SECONDS:
                self._refresh()
            return self._connection

    def rejected(self, connection: Connection) -> bool:
        """Starts afresh after a 401, which the client alone never does. Returns whether to try again."""
        with self._lock:
            if connection is self._connection and time.monotonic() - self._loaded > _RELOAD_SECONDS:
                self._reload()
            return connection is not self._connection

    def _reload(self) -> None:
        from kubernetes.client import Configuration
        from kubernetes.client.rest import RESTClientObject

        configuration = Configuration()
        try:
            self._load(configuration)
        except Exception as error:
            # A YAML error goes on to quote the file, and with it perhaps a token.
            raise KubeError(f"cannot load the cluster's credentials: {str(error).partition(chr(10))[0]}") from None
        configuration.retries = False
        configuration.keep_alive = True
        configuration.connection_pool_maxsize = _POOL_SIZE
        self._configuration = configuration
        self._pool = RESTClientObject(configuration).pool_manager
        self._loaded = time.monotonic()
        self._refresh()

    def _refresh(self) -> None:
        authorization = self._configuration.get_api_key_with_prefix("BearerToken")
        host = self._configuration.host.rstrip("/")
        self._connection = Connection(host, self._pool, authorization and authorization.strip())
        self._checked = time.monotonic()
