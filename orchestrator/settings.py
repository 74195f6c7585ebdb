"""Settings, read from `ORCHESTRATOR_*` variables. Flags reach the processes they start the same way."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from orchestrator.api.errors import InvalidInput, Unavailable

PREFIX = "ORCHESTRATOR_"
NO_REDIS = f"no Redis to talk to: start `orchestrator up`, or set {PREFIX}REDIS_URL"


def _fits_a_header(token: SecretStr) -> SecretStr:
    """A Secret made from a file usually ends in a newline."""
    text = token.get_secret_value().strip()
    if not text or not all("!" <= each <= "~" for each in text):
        raise ValueError("use only printable ASCII, without spaces")
    return SecretStr(text)


def _is_private(url: str) -> str:
    if not url.startswith("https://") and urlsplit(url).hostname not in ("127.0.0.1", "::1", "localhost"):
        raise ValueError("use https, since a token is sent to it")
    return url


Port = Annotated[int, Field(ge=1, le=65535)]
WebAddress = Annotated[str, Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")]


class Settings(BaseSettings):
    """Each description is an entry in `docs/settings.md`."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    redis_url: SecretStr | None = Field(
        None,
        description="[Where Redis is](reference/processes.md#redis). Unset, it is the embedded one of a running `up`",
    )
    redis_password: SecretStr | None = Field(None, description="Replaces the URL's password, and needs no escaping")
    redis_server: str = Field("redis-server", description="The program for the embedded Redis; fetched if missing")
    home: Path = Field(
        default_factory=lambda: Path.home() / ".local/state/orchestrator",
        description="For the embedded Redis's data, the logins that `up` makes and the sandbox's kubeconfig",
    )
    controllers: str = Field(
        "disruption",
        description="Which controllers to serve, by name or as `module:name`, separated by commas",
    )
    context: str | None = Field(None, description="The kubeconfig context")
    installation: str | None = Field(
        None,
        pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]{0,99}$",
        description="[This installation's name](reference/processes.md#one-installation-per-cluster)",
    )
    take_over: bool = Field(False, description="Lets `up` shut out the installation that owns the cluster")
    namespace: str = Field(
        "kube-system",
        pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$",
        description="Ours. It holds placeholder pods, Jobs and Secrets for gates, and the webhook's Secret and Service",
    )
    placeholder_image: str | None = Field(
        None,
        description="For [placeholder pods](how-to/placement.md#placeholders): one that only waits, as `pause` does",
    )
    sleep_image: str = Field(
        "busybox:1.37-musl",
        description="Otherwise they run `sleep` in this, and pull images ahead with its static `/bin/busybox`. "
        "The chart gives its own",
    )
    pull_secrets: str | None = Field(
        None, description="Secrets in our namespace for pulling those, separated by commas"
    )
    reboot_image: str = Field(
        "busybox:1.37", description="For the Job that [reboots a node](how-to/reboot.md). It needs `sh` and `nsenter`"
    )
    cluster_api_kubeconfig: Path | None = Field(
        None, description="For [Cluster API](how-to/providers.md#cluster-api), if another cluster manages this one"
    )
    cluster_api_context: str | None = Field(None, description="The context of that management cluster")
    provider_webhook_url: Annotated[WebAddress, AfterValidator(_is_private)] | None = Field(
        None, description="Your [provider webhook](reference/providers.md). It must use https, except on loopback"
    )
    provider_webhook_token: Annotated[SecretStr, AfterValidator(_fits_a_header)] | None = Field(
        None, description="The bearer token that is sent to it"
    )
    provider_webhook_ca: Path | None = Field(None, description="The authority that signed its certificate")
    workers: int = Field(2, ge=1, le=64, description="Worker processes under `up`")
    concurrency: int = Field(8, ge=1, le=256, description="Passes at a time in each worker")
    startup_seconds: int = Field(
        0, ge=0, description="How long a worker or watcher waits for Redis and the cluster before it exits"
    )

    bind: str = Field("127.0.0.1", description="Where every server listens")
    http_port: Port = Field(8080, description="For the API, the dashboard, health and metrics")
    tls_cert_dir: Path | None = Field(
        None, description="A folder with `tls.crt` and `tls.key`, to serve that port with TLS. Changes are picked up"
    )
    api_token: Annotated[SecretStr, AfterValidator(_fits_a_header)] | None = Field(
        None,
        description="A server's token, with [every right](reference/security.md). For `--server`, the token to send",
    )
    token_audience: str | None = Field(None, description="Accept only Kubernetes tokens made for this audience")
    rate_limit: int = Field(
        50,
        ge=0,
        description="[Requests a second](reference/http.md#rate-limit) for each caller of a server; 0 for no limit",
    )
    flower_port: Port = Field(5555, description="For Flower")
    flower_url: WebAddress | None = Field(None, description="Where the dashboard's link to Flower leads")
    dashboard_service: str | None = Field(
        None,
        pattern=r"^https?:[-a-z0-9]+:[0-9]+$",
        description="Tells `orchestrator dashboard` the server's Service in our namespace, as `http:NAME:PORT`",
    )
    probe_port: Port | None = Field(None, description="Where a worker or watcher answers `/healthz`")
    server: WebAddress | None = Field(None, description="Makes the command line use this HTTP API in place of Redis")
    server_ca: Path | None = Field(None, description="The authority that signed that server's certificate")

    webhook_port: Port = Field(9443, description="For the [webhook](controllers/spread.md#the-webhook)")
    webhook_url: str | None = Field(None, description="Where the API server reaches the webhook")
    webhook_service: str | None = Field(None, description="Or the Service, in our namespace, by which it does")
    webhook_cert_dir: Path | None = Field(
        None, description="`tls.crt`, `tls.key` and perhaps `ca.crt`, in place of the webhook's own certificate"
    )
    webhook_failure_policy: Literal["Ignore", "Fail"] = Field(
        "Ignore", description="Whether pods can be created while the webhook is down"
    )

    framework_config: Path | None = Field(
        None, description="The [framework controller's file](controllers/framework.md#configuration)"
    )
    max_requeue_num: int = Field(
        15, description="Failed passes after which [jobflow](controllers/jobflow.md#how-a-flow-runs) lets a key rest"
    )
    max_workflow_nodes: int = Field(
        1000, ge=1, description="A [workflow](controllers/workflow.md#templates) with more is aborted"
    )
    spread_recovery_seconds: int = Field(
        300,
        ge=6,
        le=86400,
        description="How long a [spread](controllers/spread.md) passes over an unschedulable subset",
    )

    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least that is logged")
    log_format: Literal["json", "text"] | None = Field(None, description="Unset, text on a terminal and otherwise JSON")

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Raises InvalidInput, naming the variable."""
        try:
            return cls(**given)
        except ValidationError as error:
            problem = error.errors()[0]
            is_address = (
                problem["loc"][0] in ("server", "flower_url", "provider_webhook_url")
                and problem["type"] != "value_error"
            )
            message = "write it as https://host:port" if is_address else problem["msg"].removeprefix("Value error, ")
            raise InvalidInput(f"{PREFIX}{str(problem['loc'][0]).upper()}, or its flag: {message}") from None

    @property
    def embedded_redis_url_file(self) -> Path:
        return self.home / "redis-url"

    @property
    def has_redis(self) -> bool:
        return bool(self.redis_url) or self.embedded_redis_url_file.exists()

    @property
    def server_url_file(self) -> Path:
        return self.home / "server-url"

    @property
    def api_token_file(self) -> Path:
        return self.home / "api-token"

    @property
    def local_host(self) -> str:
        """How a URL on this machine names the address that servers listen on."""
        host = "127.0.0.1" if self.bind in ("0.0.0.0", "::") else self.bind
        return f"[{host}]" if ":" in host else host

    def check_token_to_serve(self) -> None:
        """The same variable holds a caller's token for `--server`, and may be left over in the shell."""
        token = self.api_token.get_secret_value() if self.api_token else ""
        if token.startswith("eyJ") and token.count(".") == 2:
            raise InvalidInput(f"{PREFIX}API_TOKEN holds a Kubernetes token, which would get every right; unset it")

    def find_redis_url(self) -> str:
        """The configured Redis, or else the embedded one of a running `orchestrator up`."""
        if self.redis_url:
            url = self.redis_url.get_secret_value().strip()
            return _with_password(url, self.redis_password.get_secret_value()) if self.redis_password else url
        try:
            return self.embedded_redis_url_file.read_text().strip()
        except FileNotFoundError:
            raise Unavailable(NO_REDIS) from None


def _with_password(url: str, password: str) -> str:
    scheme, _, rest = url.partition("://")
    authority, slash, tail = rest.partition("/")
    login, _, hosts = authority.rpartition("@")
    return f"{scheme}://{login.partition(':')[0]}:{quote(password, safe='')}@{hosts}{slash}{tail}"
