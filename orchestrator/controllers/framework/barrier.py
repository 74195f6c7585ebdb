"""The barrier: run as an init container, it waits until every task has an address, and hands them to the job."""

import time
from collections.abc import Callable
from enum import IntEnum
from ipaddress import ip_address
from pathlib import Path
from typing import cast

import orjson
from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from orchestrator.api.errors import InvalidInput
from orchestrator.api.wording import and_more
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError, NotFound, NotServed
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.shapes import Unstructured

Addresses = dict[str, list[str | None]]


class Exit(IntEnum):
    """201 and 210 are the exit codes by which a container says transient conflict and permanent failure."""

    PASSED = 0
    UNKNOWN = 1
    TIMED_OUT = 201
    PERMANENT_FAILURE = 210


class BarrierSettings(BaseSettings):
    model_config = SettingsConfigDict(env_ignore_empty=True)

    fc_framework_namespace: str
    fc_framework_name: str
    barrier_check_interval_sec: int = Field(10, ge=5)
    barrier_check_timeout_sec: int = Field(600, ge=60, le=1200)
    kube_apiserver_address: str = ""


def addresses_of(framework: Unstructured) -> Addresses:
    """Each role's IPs by index, with None for a task that has none yet. Raises InvalidInput."""
    status = frameworks.status_of(framework)
    known = {
        (role.name, task.index): task.attempt_status.pod_ip or None
        for role, task in (status.tasks() if status else ())
        if not task.deletion_pending
    }
    return {
        role.name: [known.get((role.name, index)) for index in range(role.task_number)]
        for role in frameworks.spec_of(framework).task_roles
    }


def injector(addresses: Addresses) -> str:
    """Raises ValueError for anything but an IP, since the script is sourced and users can write a status."""
    lines = ["#!/bin/sh", "# Set FB_<ROLE>_PORT for each role, then source this file."]
    for role, texts in addresses.items():
        prefix = f"FB_{role.upper()}"
        # Going by way of bytes drops an IPv6 scope, which may be any text.
        ips = [ip_address(ip_address(text or "").packed) for text in texts]
        hosts = [f"[{ip}]" if ip.version == 6 else str(ip) for ip in ips]
        lines.append(f'export {prefix}_IPS="{",".join(map(str, ips))}"')
        lines.append(f'export {prefix}_ADDRESSES="{",".join(f"{host}:${{{prefix}_PORT}}" for host in hosts)}"')
    return "\n".join(lines) + "\n"


def run(
    folder: Path,
    report: Callable[[str], None],
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> Exit:
    try:
        settings = BarrierSettings()
        api = KubeApi(Credentials.discover(server=settings.kube_apiserver_address))
    except ValidationError as error:
        report("; ".join(f"{str(problem['loc'][0]).upper()}: {problem['msg']}" for problem in error.errors()))
        return Exit.PERMANENT_FAILURE
    except KubeError as error:
        report(str(error))
        return Exit.PERMANENT_FAILURE
    path = FRAMEWORK.path(settings.fc_framework_name, settings.fc_framework_namespace)
    deadline = clock() + settings.barrier_check_timeout_sec
    while True:
        try:
            framework = cast(Unstructured, api.request("GET", path))
            addresses = addresses_of(framework)
        except (NotFound, NotServed) as error:
            report(str(error))
            return Exit.PERMANENT_FAILURE
        except (KubeError, InvalidInput) as error:
            report(str(error))
            exit_code = Exit.UNKNOWN
        else:
            waiting = [f"{role}-{index}" for role, ips in addresses.items() for index, ip in enumerate(ips) if not ip]
            if not waiting:
                return _write_files(framework, addresses, folder, report)
            report(f"waiting for the address of task {waiting[0]}{and_more(len(waiting))}")
            exit_code = Exit.TIMED_OUT
        if clock() >= deadline:
            report(f"giving up after {settings.barrier_check_timeout_sec} s")
            return exit_code
        sleep(max(0, min(settings.barrier_check_interval_sec, deadline - clock())))


def _write_files(framework: Unstructured, addresses: Addresses, folder: Path, report: Callable[[str], None]) -> Exit:
    script, document = folder / "injector.sh", folder / "framework.json"
    try:
        whole = frameworks.unpacked(framework) if framework.get("status") else framework
        document.write_bytes(orjson.dumps(whole, option=orjson.OPT_INDENT_2))
        script.write_text(injector(addresses))
        script.chmod(0o755)
    except (OSError, ValueError) as error:
        report(f"cannot write the barrier's files: {error}")
        return Exit.UNKNOWN
    report(f"every task has an address; wrote {script} and {document}")
    return Exit.PASSED
