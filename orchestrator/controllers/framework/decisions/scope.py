"""All that the decisions about one framework depend on, besides its stored status."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from random import Random
from uuid import UUID

from orchestrator.api.framework.options import FrameworkOptions
from orchestrator.api.framework.spec import FrameworkSpec
from orchestrator.controllers.framework.config import Config
from orchestrator.controllers.framework.shapes import CachedChild, CachedPod


@dataclass(frozen=True)
class Scope:
    name: str
    spec: FrameworkSpec
    config: Config
    # In whole seconds, as the status stores it.
    now: datetime
    rng: Random
    # The Framework has a deletionTimestamp.
    deleting: bool
    # The ConfigMap that this Framework owns, which need not be the recorded one.
    config_map: CachedChild | None
    # The pods of the recorded ConfigMap, by name. A recorded pod that is not here is known to be gone.
    pods: Mapping[str, CachedPod]
    options: FrameworkOptions = field(default_factory=FrameworkOptions)
    # The UIDs of recorded pods that went, or are going, by an eviction.
    evicted: frozenset[str] = frozenset()

    def new_uid(self) -> str:
        return str(UUID(int=self.rng.getrandbits(128), version=4))

    def pod_name(self, role: str, index: int) -> str:
        options = self.options.roles.get(role)
        return f"{(options and options.pod_prefix) or f'{self.name}-{role}'}-{index}"
