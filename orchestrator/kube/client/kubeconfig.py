"""Reads a kubeconfig with the official client's loader, mended where it differs from kubectl."""

import logging
import tempfile
from base64 import b64encode
from typing import IO, Any
from urllib.parse import quote

from kubernetes.config import ConfigException, kube_config
from kubernetes.config.dateutil import parse_rfc3339
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger, _is_expired

from orchestrator.kube.client.errors import NoCredentials, first_line

# On the command line structlog prints to standard output, where JSON may be expected.
log = logging.getLogger(__name__)


_unnamed_files: dict[bytes, IO[bytes]] = {}


def _unnamed_file(content: bytes, *_: object, **__: object) -> str:
    """OpenSSL reads keys only from files. The client's own have names, so a killed process would leave them behind."""
    if content not in _unnamed_files:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it is in use for as long as the process runs
        file.write(content)
        _unnamed_files.setdefault(content, file)
    # On macOS, whoever opens that path shares our position in the file.
    _unnamed_files[content].seek(0)
    return f"/dev/fd/{_unnamed_files[content].fileno()}"


kube_config._create_temp_file_with_content = _unnamed_file


class Kubeconfig:
    def __init__(self, paths: str, context: str | None, server: str) -> None:
        """`server`, if given, replaces the cluster's own address."""
        self._paths, self._context, self._server = paths, context, server

    def load(self, target: Any) -> list[tuple[str, str]]:
        """Fills in a `kubernetes.client.Configuration`, and returns the headers that impersonate someone.

        Raises NoCredentials if its source of tokens fails.
        """
        config = KubeConfigMerger(self._paths).config
        if config is None:
            raise ConfigException("the kubeconfig is empty")
        if self._context and not config["contexts"].get_with_name(self._context, safe=True):
            advice = "`kubectl config get-contexts` lists those that it has"
            raise ConfigException(f"the kubeconfig has no context {self._context}; {advice}")
        loader = _Loader(config, self._context, config_base_path=None)
        # `kubectl config use-context` must not move a running process to another cluster.
        self._context = loader.current_context["name"]
        loader.load_and_set(target)
        target.host = self._server or target.host
        return _impersonation(loader._user.value if loader._user else {})


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    extra = user.get("as-user-extra") or {}
    fields = [
        ("User", user.get("as")),
        ("Uid", user.get("as-uid")),
        *(("Group", group) for group in user.get("as-groups") or ()),
        *((f"Extra-{quote(key, safe='')}", value) for key, values in extra.items() for value in values),
    ]
    # Python sends a header as Latin-1, and the API server reads it as UTF-8.
    return [(f"Impersonate-{name}", str(value).encode().decode("latin-1")) for name, value in fields if value]


class _Loader(KubeConfigLoader):  # type: ignore[misc]
    """The original carries on as the anonymous user when it gets no token, and never asks again."""

    _failure = ""

    def load_and_set(self, target: Any) -> None:
        super().load_and_set(target)
        if not (target.api_key or target.cert_file):
            for source in ("exec", "auth-provider", "tokenFile"):
                if source in (self._user or ()):
                    raise NoCredentials(self._failure or f"the kubeconfig's {source} gave no token")

    def _load_from_exec_plugin(self) -> bool:
        if "exec" not in self._user:
            return False
        try:
            status = ExecProvider(self._user["exec"], self._get_base_path(self._cluster.path), self._cluster).run()
            self._accept(status)
        except Exception as error:
            self._failure = f"the kubeconfig's exec plugin failed: {first_line(error)}"
            return False
        self._failure = ""
        return True

    def _accept(self, status: dict[str, str]) -> None:
        """A plugin may give a token, a certificate or both."""
        token, certificate, key = map(status.get, ("token", "clientCertificateData", "clientKeyData"))
        if not (token or (certificate and key)):
            raise ConfigException("it gave neither a token nor a certificate with its key")
        self.expiry = parse_rfc3339(until) if (until := status.get("expirationTimestamp")) else None
        if token:
            self.token = f"Bearer {token}"
        if certificate and key:
            self._user.value["client-certificate-data"] = b64encode(certificate.encode())
            self._user.value["client-key-data"] = b64encode(key.encode())
            # The original reads the two fields above only if it has no certificate yet.
            self.__dict__.pop("cert_file", None)

    def _set_config(self, target: Any) -> None:
        super()._set_config(target)
        # The original renews a token, but not a certificate.
        target.refresh_api_key_hook = self._renew

    def _renew(self, target: Any) -> None:
        if (expiry := vars(self).get("expiry")) and _is_expired(expiry):
            self._load_authentication()
            if self._failure:
                # Renewal begins five minutes early, so what we have may well still work.
                log.warning("cannot renew the cluster's credentials: %s", self._failure)
            self._load_cluster_info()
            host = target.host
            self._set_config(target)
            target.host = host
