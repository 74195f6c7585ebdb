"""The webhook's certificate: from an authority that all its replicas share in a Secret, or supplied in a folder."""

from base64 import b64decode, b64encode
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from orchestrator import pki
from orchestrator.api.errors import InvalidInput
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import SECRET
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.runtime.webhook.admission import SECRET_NAME

_FORMAT = {"orchestrator.dev/version": "1"}
_RENEW_BEFORE = timedelta(days=120)
# A new authority is trusted for this long before it is used, so that every API server has heard of it.
_TRUSTED_FIRST = timedelta(hours=3)


class Serving(NamedTuple):
    # The key, then its certificates.
    pem: str
    # What the API server should trust. None leaves that to somebody else.
    authorities: str | None


def supplied(folder: Path) -> Serving:
    try:
        pem = "\n".join((folder / name).read_text() for name in ("tls.key", "tls.crt"))
        return Serving(pem, (folder / "ca.crt").read_text() if (folder / "ca.crt").exists() else None)
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None


def own(api: KubeApi, namespace: str, host: str, now: datetime) -> Serving:
    """Makes or renews the authority if that is due. Raises Conflict if another replica just did."""
    secret = api.get(SECRET, SECRET_NAME, namespace)
    if secret and not _FORMAT.items() <= annotations_of(secret).items():
        raise InvalidInput(f"the Secret {namespace}/{SECRET_NAME} is not ours; to use it, see WEBHOOK_CERT_DIR")
    pems = (secret.get("data") or {}).values() if secret else ()
    stored = [pki.Identity.from_pem(b64decode(text)) for text in pems]
    authorities = sorted((each for each in stored if each.expires > now), key=lambda each: each.expires)
    if not authorities or authorities[-1].expires - now < _RENEW_BEFORE:
        # Named by the day, since a client looks an authority up by its name.
        authorities = [*authorities[-1:], pki.issue(f"CN=orchestrator-webhook-{now:%Y%m%d}", now=now)]
        encoded = [b64encode((each.key_pem + each.certificate_pem).encode()).decode() for each in authorities]
        data = {"current.pem": encoded[-1], "previous.pem": encoded[0] if len(encoded) > 1 else None}
        if secret:
            api.merge(SECRET, secret, {"data": data})
        else:
            metadata = {"name": SECRET_NAME, "namespace": namespace, "annotations": _FORMAT}
            api.create(SECRET, SECRET.new(metadata, data={"current.pem": encoded[-1]}))
    trusted = [each for each in authorities if now - each.certificate.not_valid_before_utc > _TRUSTED_FIRST]
    leaf = pki.issue("CN=orchestrator-webhook", trusted[-1] if trusted else authorities[0], [host], now)
    return Serving(leaf.key_pem + leaf.certificate_pem, "".join(each.certificate_pem for each in authorities))
