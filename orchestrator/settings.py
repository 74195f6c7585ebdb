"""Settings, read from `ORCHESTRATOR_*` variables. Flags reach the processes they start the same way."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from orchestrator.api.errors import InvalidInput, Unavailable

PREFIX = "ORCHESTRATOR_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    redis_url: SecretStr | None = None
    home: Path = Field(default_factory=lambda: Path.home() / ".local/state/orchestrator")
    controllers: str = "disruption"
    context: str | None = None
    installation: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]{0,99}$")
    take_over: bool = False
    redis_server: str = "redis-server"
    bind: str = "127.0.0.1"
    http_port: int = Field(default=8080, ge=1, le=65535)
    flower_port: int = Field(default=5555, ge=1, le=65535)
    namespace: str = Field(default="kube-system", pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    webhook_port: int = Field(default=9443, ge=1, le=65535)
    webhook_url: str | None = None
    webhook_service: str | None = None
    webhook_cert_dir: Path | None = None
    webhook_failure_policy: Literal["Ignore", "Fail"] = "Ignore"
    workers: int = Field(default=2, ge=1, le=64)
    concurrency: int = Field(default=8, ge=1, le=256)
    framework_config: Path | None = None
    max_requeue_num: int = 15
    max_workflow_nodes: int = Field(default=1000, ge=1)
    spread_recovery_seconds: int = Field(default=300, ge=6, le=86400)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def load(cls) -> Self:
        """Raises InvalidInput, naming the variable."""
        try:
            return cls()
        except ValidationError as error:
            problem = error.errors()[0]
            raise InvalidInput(f"{PREFIX}{str(problem['loc'][0]).upper()}, or its flag: {problem['msg']}") from None

    @property
    def embedded_redis_url_file(self) -> Path:
        return self.home / "redis-url"

    def find_redis_url(self) -> str:
        """The configured Redis, or else the embedded one of a running `orchestrator up`."""
        if self.redis_url:
            return self.redis_url.get_secret_value()
        try:
            return self.embedded_redis_url_file.read_text().strip()
        except FileNotFoundError:
            raise Unavailable(f"no Redis to talk to: start `orchestrator up`, or set {PREFIX}REDIS_URL") from None
