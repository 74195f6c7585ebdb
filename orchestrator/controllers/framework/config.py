"""FrameworkController's configuration file."""

import os
from functools import cache
from pathlib import Path
from typing import Self

import structlog
import yaml
from pydantic import ConfigDict, Field, field_validator, model_validator

from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Manifest
from orchestrator.controllers.framework.failures.builtin_patterns import DEFAULTS
from orchestrator.controllers.framework.failures.patterns import FailureRule
from orchestrator.kube.client.credentials import Address
from orchestrator.settings import Settings

DEFAULT_FILE = Path("frameworkcontroller.yaml")

log = structlog.get_logger()


class _FrameworkSnapshots(Manifest):
    on_framework_retry: bool = True
    on_framework_deletion: bool = True


class _TaskSnapshots(Manifest):
    on_task_retry: bool = True
    on_task_deletion: bool = True


class _PodSnapshots(Manifest):
    on_pod_deletion: bool = True


class Snapshots(Manifest):
    framework: _FrameworkSnapshots = _FrameworkSnapshots()
    task: _TaskSnapshots = _TaskSnapshots()
    pod: _PodSnapshots = _PodSnapshots()


class Config(Manifest):
    model_config = ConfigDict(extra="allow")

    kube_api_server_address: str = ""
    kube_config_file_path: str = ""
    large_framework_compression: bool = False
    object_local_cache_creation_timeout_sec: int = Field(300, ge=60)
    framework_completed_retain_sec: int = 30 * 86400
    min_conflict_delay: int = Field(60, ge=0, alias="frameworkMinRetryDelaySecForTransientConflictFailed")
    max_conflict_delay: int = Field(900, ge=0, alias="frameworkMaxRetryDelaySecForTransientConflictFailed")
    log_object_snapshot: Snapshots = Snapshots()
    pod_failure_spec: list[FailureRule] = DEFAULTS
    # These tune the original's one process, and mean nothing here.
    kube_client_qps: float = Field(80, le=10_000)
    kube_client_burst: int = Field(120, le=10_000)
    worker_number: int = Field(200, ge=1)
    crd_established_check_interval_sec: int = Field(1, ge=1)
    crd_established_check_timeout_sec: int = Field(60, ge=10)

    @field_validator("pod_failure_spec")
    @classmethod
    def _codes_are_free(cls, rules: list[FailureRule]) -> list[FailureRule]:
        seen = set()
        for rule in rules:
            if -999 <= rule.code <= 0 or 200 <= rule.code <= 219:
                raise ValueError(f"the code {rule.code} is reserved, like all of -999..0 and 200..219")
            if rule.code in seen:
                raise ValueError(f"the code {rule.code} appears twice")
            seen.add(rule.code)
        return rules

    @model_validator(mode="after")
    def _delays_are_in_order(self) -> Self:
        if self.min_conflict_delay > self.max_conflict_delay:
            raise ValueError("frameworkMinRetryDelaySecForTransientConflictFailed is above the maximum")
        return self

    @property
    def address(self) -> Address:
        server = self.kube_api_server_address or os.environ.get("KUBE_APISERVER_ADDRESS", "")
        return Address(self.kube_config_file_path, server)


def read(path: Path) -> Config:
    """Raises InvalidInput, naming the file and the field."""
    try:
        config = Config.parse(yaml.safe_load(path.read_bytes()) or {})
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, InvalidInput) as error:
        raise InvalidInput(f"{path}: {' '.join(str(error).split())}") from None
    for key in config.model_extra or {}:
        log.warning("ignoring an unknown key", file=str(path), key=key)
    return config


@cache
def current() -> Config:
    """Read once in each process."""
    named = Settings.load().framework_config
    return read(named or DEFAULT_FILE) if named or DEFAULT_FILE.exists() else Config()
