"""Where Redis is. One URL serves both our own connections and Celery's."""

import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.backoff import NoBackoff
from redis.retry import Retry

from orchestrator.api.errors import InvalidInput

_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
# Since 3.13, Python refuses an authority that lacks certain extensions. redis-cli accepts it.
_TRUST = {"ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT]}
_FORMS = "redis://[:password@]host:port/db or redis+sentinel://[:password@]host:port,.../master/db, with rediss for TLS"


@dataclass(frozen=True)
class Address:
    # With a master's name, these are its Sentinels.
    hosts: tuple[tuple[str, int], ...]
    master: str | None
    db: int
    username: str | None
    password: str | None = field(repr=False)
    sentinel_password: str | None = field(repr=False)
    # Keywords for redis-py, if it speaks TLS.
    tls: dict[str, object] | None

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Raises InvalidInput, which never quotes the URL: any part of a faulty one may be the password."""
        try:
            return cls._parse(url)
        except ValueError:
            options = ", ".join((*_TLS_OPTIONS, "sentinel_password"))
            raise InvalidInput(f"the Redis URL must look like {_FORMS}; its options are {options}") from None

    @classmethod
    def _parse(cls, url: str) -> "Address":
        scheme, _, rest = url.partition("://")
        if scheme not in ("redis", "rediss", "redis+sentinel", "rediss+sentinel") or "#" in rest:
            raise ValueError
        has_sentinels, has_tls = scheme.endswith("sentinel"), scheme.startswith("rediss")
        rest, _, query = rest.partition("?")
        authority, *path = rest.rstrip("/").split("/")
        login, _, listed = authority.rpartition("@")
        username, _, password = map(unquote, login.partition(":"))
        places = [urlsplit(f"//{each}") for each in listed.split(",")]
        hosts = tuple((each.hostname or "", each.port or (26379 if has_sentinels else 6379)) for each in places)
        master = unquote(path.pop(0)) if has_sentinels and path else None
        (db,) = path or ["0"]
        options = dict(parse_qsl(query, strict_parsing=True))
        sentinel_password = options.pop("sentinel_password", None) if has_sentinels else None
        is_complete = all(host for host, _ in hosts) and db.isdecimal() and (master if has_sentinels else not hosts[1:])
        if not is_complete or options.keys() - (_TLS_OPTIONS if has_tls else ()):
            raise ValueError
        # Said outright, because Celery by itself would check neither.
        tls = {"ssl_cert_reqs": "required", "ssl_check_hostname": True, **_TRUST, **options} if has_tls else None
        return cls(hosts, master, int(db), username or None, password or None, sentinel_password, tls)

    @property
    def endpoints(self) -> list[str]:
        return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.hosts]

    @property
    def location(self) -> str:
        """Without the password."""
        return "/".join(filter(None, [",".join(self.endpoints), self.master, str(self.db)]))

    def socket_options(self, timeout: float) -> dict[str, Any]:
        secure = {"ssl": True, **self.tls} if self.tls else {}
        return {"socket_timeout": timeout, "socket_connect_timeout": min(timeout, 2), **secure}

    @property
    def sentinel_options(self) -> dict[str, Any]:
        # A dead Sentinel is passed over for the next, and not tried ten times.
        return {**self.socket_options(1), "password": self.sentinel_password, "retry": Retry(NoBackoff(), 1)}
