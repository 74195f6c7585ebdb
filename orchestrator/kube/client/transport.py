"""The pool of connections to the API server, with kubectl's rules for proxies and certificates.

The official client's own pool has no way to give a proxy's login or a TLS context.
"""

import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from kubernetes.client.rest import should_bypass_proxies
from kubernetes.utils.keepalive import tcp_keepalive_socket_options
from urllib3 import PoolManager, ProxyManager, make_headers
from urllib3.contrib.socks import SOCKSProxyManager
from urllib3.util import create_urllib3_context

from orchestrator.kube.client.errors import KubeError

_POOL_SIZE = 128
_LOOPBACK = "localhost,127.0.0.0/8,::1"
# kubectl leaves it to a SOCKS 5 proxy to resolve the name, which is often known only behind it.
_SCHEMES = {"socks5": "socks5h", **{each: each for each in ("http", "https", "socks5h", "socks4", "socks4a")}}


def new_pool(configuration: Any) -> PoolManager:
    """`configuration` is a `kubernetes.client.Configuration`."""
    tls = _tls(configuration)
    options: dict[str, Any] = {
        "maxsize": _POOL_SIZE,
        "retries": False,
        "socket_options": tcp_keepalive_socket_options(),
        "ssl_context": tls,
        "cert_reqs": tls.verify_mode,
        "server_hostname": configuration.tls_server_name or None,
    }
    if not _needs_proxy(configuration):
        return PoolManager(**options)
    url, username, password = _split_login(configuration.proxy)
    if url.startswith("socks"):
        return SOCKSProxyManager(url, username, password, **options)
    login = make_headers(proxy_basic_auth=f"{username}:{password or ''}") if username else None
    return ProxyManager(url, proxy_headers=login, proxy_ssl_context=_tls(configuration), **options)


def certificate_versions(configuration: Any) -> list[tuple[str, int]]:
    """A pool reads its certificates once, so it is out of date when this changes."""
    paths = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
    return [(path, Path(path).stat().st_mtime_ns) for path in paths if path]


def _tls(configuration: Any) -> ssl.SSLContext:
    tls = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE)
    # As in Go: an authority need not be a root, nor have the extensions that Python asks for since 3.13.
    tls.verify_flags = tls.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if configuration.ssl_ca_cert:
        tls.load_verify_locations(configuration.ssl_ca_cert)
    elif configuration.host.startswith("https"):
        tls.load_default_certs()
    if configuration.cert_file:
        # Without a password, OpenSSL would ask for one on the terminal.
        tls.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
    return tls


def _needs_proxy(configuration: Any) -> bool:
    """The exceptions apply to a proxy from the environment, and not to a kubeconfig's own."""
    exceptions = f"{_LOOPBACK},{configuration.no_proxy or ''}" if configuration._proxy_from_env else ""
    return bool(configuration.proxy) and not should_bypass_proxies(configuration.host, exceptions)


def _split_login(url: str) -> tuple[str, str | None, str | None]:
    """urllib3 quotes a proxy's URL in its errors, so it gets one without the login."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if not parts.hostname or parts.port == 0 or "@" in parts.path + parts.query + parts.fragment:
            raise ValueError
        bare = f"{_SCHEMES[parts.scheme]}://{parts.netloc.rpartition('@')[2]}"
    except (ValueError, KeyError):
        form = "http://[user:password@]host:port, or the same with https or socks5"
        raise KubeError(f"the URL of the cluster's proxy must look like {form}") from None
    return bare, parts.username and unquote(parts.username), parts.password and unquote(parts.password)
