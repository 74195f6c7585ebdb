"""Somebody's HTTP service, as a Gate or a Notifier names it. Credentials are in Secrets, and never in the URL."""

from typing import Annotated

from pydantic import Field

from orchestrator.api.model import SUBDOMAIN, Spec

ObjectName = Annotated[str, Field(pattern=f"^{SUBDOMAIN}$", max_length=253)]
_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z][-A-Za-z0-9_]{0,99}$")]


class SecretKey(Spec):
    name: ObjectName
    key: str = Field(min_length=1, max_length=253)
    namespace: ObjectName | None = Field(default=None, description="Unset, the orchestrator's own.")


class Endpoint(Spec):
    url: str = Field(pattern=r"^https?://[^\s/@?#]+([/?]\S*)?$", max_length=2048)
    secret_headers: dict[_HeaderName, SecretKey] = Field(
        default={}, max_length=10, description="Headers, such as Authorization, whose values are in Secrets."
    )
    ca: str | None = Field(default=None, description="The authority that signed its certificate, in PEM.")
