"""All that the decisions about one framework depend on, besides its stored status."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from random import Random
from uuid import UUID

from orchestrator.api.framework import FrameworkSpec
from orchestrator.controllers.framework.config import Config
from orchestrator.kube.objects import Object


@dataclass(frozen=True)
class Scene:
    name: str
    spec: FrameworkSpec
    config: Config
    # In whole seconds, as the status stores it.
    now: datetime
    dice: Random
    # The Framework has a deletionTimestamp.
    deleting: bool
    # The ConfigMap that this Framework owns, which need not be the recorded one.
    config_map: Object | None
    # The pods of the recorded ConfigMap, by name. A recorded pod that is not here is known to be gone.
    pods: Mapping[str, Object]

    def new_uid(self) -> str:
        return str(UUID(int=self.dice.getrandbits(128), version=4))
