"""Proxies and certificates between us and the cluster."""

import json
import ssl
import tempfile
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlsplit

import pytest
import yaml

from orchestrator.kube.client import credentials
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import NAMESPACE
from tests.kube.test_kubeconfigs import EXPIRED, Plugin
from tests.support.certificates import Bare
from tests.support.servers.proxy import write_kubeconfig
from tests.support.servers.relays import HttpProxy, SocksProxy

LOGIN = ("ann@corp", "hunter2:/@%")
PROXIES = pytest.mark.parametrize(("scheme", "kind"), [("http", HttpProxy), ("socks5", SocksProxy)])


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def connect(plane, tmp_path):
    def connect(cluster):
        config = yaml.safe_load(plane.kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"] | cluster, config["users"][0]["user"]
        return KubeApi(Credentials.discover(kubeconfig=write_kubeconfig(tmp_path / "config", cluster, user)))

    return connect


def url_of(scheme, proxy, login):
    return f"{scheme}://{':'.join(quote(each, safe='') for each in login)}@127.0.0.1:{proxy.port}"


@PROXIES
def test_proxy_gets_its_login_and_resolves_the_name_whatever_no_proxy_says(plane, connect, monkeypatch, scheme, kind):
    monkeypatch.setenv("NO_PROXY", "localhost")
    port = urlsplit(plane.api.host).port
    with kind(port, LOGIN) as proxy:
        cluster = {"server": f"https://localhost:{port}", "tls-server-name": "127.0.0.1"}

        assert connect(cluster | {"proxy-url": url_of(scheme, proxy, LOGIN)}).get(NAMESPACE, "default")
        assert proxy.asked == ["localhost"]


@PROXIES
def test_login_that_a_proxy_refuses_is_reported_without_the_password(plane, connect, scheme, kind):
    with kind(urlsplit(plane.api.host).port, LOGIN) as proxy, pytest.raises(KubeError, match=r"(?i)authent") as raised:
        connect({"proxy-url": url_of(scheme, proxy, ("ann", "hunter2"))}).get(NAMESPACE, "default")

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["ftp://ann:hunter2@127.0.0.1", "http://ann:hunter2/@127.0.0.1", "socks5://:hunter2@"])
def test_faulty_proxy_url_is_refused_without_being_quoted(connect, url):
    with pytest.raises(KubeError, match="must look like") as raised:
        connect({"proxy-url": url})

    assert "hunter2" not in str(raised.value)


def test_proxy_of_the_environment_is_not_used_for_loopback(plane, connect, monkeypatch):
    with HttpProxy(urlsplit(plane.api.host).port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.port}")

        assert connect({}).get(NAMESPACE, "default")
        assert proxy.asked == []


class _NamesItsCaller(BaseHTTPRequestHandler):
    def do_GET(self):
        certificate = self.connection.getpeercert()
        body = json.dumps({"caller": certificate and certificate["subject"][0][0][1]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Gateway:
    """Ends TLS as one in front of a cluster does, with certificates that the sandbox would not make."""

    def __init__(self, folder):
        self._folder = folder
        self.root = Bare(folder, "root", is_authority=True)
        self.authority = Bare(folder, "intermediate", self.root, is_authority=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(Bare(folder, "gateway", self.authority).path)
        tls.load_verify_locations(cadata=self.root.pem + self.authority.pem)
        tls.verify_mode = ssl.CERT_OPTIONAL
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _NamesItsCaller)
        self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def connect(self, trusted, user=None, **more):
        cluster = {"server": f"https://127.0.0.1:{self.server.server_port}", "tls-server-name": "gateway"}
        cluster |= {"certificate-authority": str(trusted.path), **more}
        return KubeApi(Credentials.discover(kubeconfig=write_kubeconfig(self._folder / "config", cluster, user or {})))


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_TOKEN_CHECK_SECONDS", 0)
    gateway = Gateway(tmp_path)
    yield gateway
    gateway.server.shutdown()
    gateway.server.server_close()


@pytest.mark.parametrize("trusted", ["root", "authority"])
def test_authority_that_kubectl_accepts_is_accepted(gateway, trusted):
    assert gateway.connect(getattr(gateway, trusted)).request("GET", "/") == {"caller": None}


def test_another_authority_or_name_is_refused_unless_the_check_is_off(gateway, tmp_path):
    stranger = Bare(tmp_path, "stranger", is_authority=True)
    for api in (gateway.connect(stranger), gateway.connect(gateway.root, **{"tls-server-name": "other"})):
        with pytest.raises(KubeError, match="CERTIFICATE_VERIFY_FAILED"):
            api.request("GET", "/")

    with pytest.warns(match="Unverified"):
        assert gateway.connect(stranger, **{"insecure-skip-tls-verify": True}).request("GET", "/")


@pytest.mark.parametrize("more", [{}, {"token": "too"}])
def test_certificate_of_a_plugin_is_renewed_when_it_expires(gateway, tmp_path, more):
    def issue(name):
        issued = Bare(tmp_path, name, gateway.root)
        plugin.answer(
            clientCertificateData=issued.pem, clientKeyData=issued.key_pem, expirationTimestamp=EXPIRED, **more
        )

    plugin = Plugin(tmp_path / "answer")
    issue("first")
    api = gateway.connect(gateway.root, plugin.user)
    assert api.request("GET", "/") == {"caller": "first"}

    issue("second")

    assert api.request("GET", "/") == {"caller": "second"}


def test_certificate_file_is_read_again_once_it_has_been_replaced_in_full(gateway, tmp_path):
    path = Bare(tmp_path, "first", gateway.root).path
    api = gateway.connect(gateway.root, {"client-certificate": str(path), "client-key": str(path)})
    path.write_text("")
    assert api.request("GET", "/") == {"caller": "first"}

    Bare(tmp_path, "second", gateway.root).path.replace(path)

    assert api.request("GET", "/") == {"caller": "second"}


def test_embedded_key_is_in_no_file_that_a_killed_process_would_leave(gateway, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", scratch := tmp_path / "scratch")
    scratch.mkdir()
    issued = Bare(tmp_path, "embedded", gateway.root)
    fields = {"client-certificate-data": issued.pem, "client-key-data": issued.key_pem}

    api = gateway.connect(gateway.root, {name: b64encode(text.encode()).decode() for name, text in fields.items()})

    assert (api.request("GET", "/"), list(scratch.iterdir())) == ({"caller": "embedded"}, [])
