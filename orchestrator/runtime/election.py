"""Electing the one active watcher of a controller, by its Lease."""

import socket
import time
import uuid
from datetime import UTC, datetime

from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects.kinds import LEASE
from orchestrator.kube.objects.meta import timestamp, version_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.runtime.installation import Installation

LEASE_SECONDS = 12


class Election:
    """One watcher's bid for a controller's Lease."""

    def __init__(self, installation: Installation, controller: str) -> None:
        self._installation = installation
        self._controller = controller
        self._identity = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        self._held: Unstructured | None = None
        self._observed = ("", 0.0)

    def is_open(self) -> bool:
        """Whether no other watcher holds the Lease. Raises Refused once another installation owns it."""
        return self._is_free(self._installation.own(self._controller))

    def hold(self) -> bool:
        """Acquires or renews the Lease. Raises Refused once another installation owns it."""
        held, self._held = self._held, None
        lease = held or self._installation.own(self._controller)
        if not self._is_free(lease):
            return False
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": timestamp(datetime.now(UTC), microseconds=True),
        }
        try:
            self._held = self._installation.api.merge(LEASE, lease, {"spec": spec})
        except Conflict:
            return held is not None and self.hold()
        return True

    def resign(self) -> None:
        if self._held:
            self._installation.api.merge(LEASE, self._held, {"spec": {"holderIdentity": None}})
            self._held = None

    def _is_free(self, lease: Unstructured) -> bool:
        return lease["spec"].get("holderIdentity") in (None, "", self._identity) or self._has_lapsed(lease)

    def _has_lapsed(self, lease: Unstructured) -> bool:
        """Judged by how long we have seen it unchanged, since the holder's clock is not ours."""
        if self._observed[0] != version_of(lease):
            self._observed = (version_of(lease), time.monotonic())
        return time.monotonic() - self._observed[1] > LEASE_SECONDS
