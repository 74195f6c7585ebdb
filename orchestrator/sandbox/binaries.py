"""Finds programs on PATH, or else fetches them from conda-forge into the user's cache."""

import asyncio
import fcntl
import os
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.api.errors import Unavailable


@dataclass(frozen=True)
class Bundle:
    folder: str
    programs: tuple[str, ...]
    packages: tuple[str, ...]
    advice: str


REDIS = Bundle(
    "redis-8",
    ("redis-server",),
    ("redis-server 8.*",),
    "put redis-server on PATH, or set ORCHESTRATOR_REDIS_URL",
)
KUBERNETES = Bundle(
    "kubernetes-1.34",
    ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd >=3.4.16"),
    "put those programs on PATH, or use a Linux x86-64 machine or virtual machine",
)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "orchestrator"


def locate(bundle: Bundle) -> dict[str, Path]:
    """Raises Unavailable, saying what to do, if a program can be neither found nor fetched."""
    found = {name: Path(path) for name in bundle.programs if (path := shutil.which(name))}
    missing = [name for name in bundle.programs if name not in found]
    if not missing:
        return found
    prefix = cache_folder() / bundle.folder
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / f"{bundle.folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            print(f"First run: fetching {', '.join(missing)} from conda-forge into {prefix}", file=sys.stderr)
            try:
                asyncio.run(_fetch(bundle, prefix))
            except Exception as error:
                cause = " ".join(str(error).split())[:300]
                machine = f"{platform.system()} {platform.machine()}"
                raise Unavailable(
                    f"could not fetch {', '.join(missing)} for {machine} ({cause}); "
                    f"check the network, or {bundle.advice}"
                ) from error
            (prefix / ".complete").touch()
    return {name: prefix / "bin" / name for name in missing} | found


async def _fetch(bundle: Bundle, prefix: Path) -> None:
    import rattler  # slow to import, and needed only on the first run

    gateway = rattler.Gateway(cache_dir=cache_folder() / "index")
    records = await rattler.solve(
        ["conda-forge"], bundle.packages, gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Downloading {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr)
    # The library's bars need a terminal; a log gets a line per package instead.
    reporter: Any = None if sys.stderr.isatty() else _LineProgress(len(records))
    await rattler.install(records, prefix, cache_folder() / "packages", reporter=reporter)


class _LineProgress:
    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0

    def on_link_start(self, operation: int, package_name: str) -> int:
        self._done += 1
        print(f"  [{self._done}/{self._total}] {package_name}", file=sys.stderr)
        return operation


if __name__ == "__main__":
    try:
        for each in (KUBERNETES, REDIS):
            locate(each)
    except Unavailable as error:
        sys.exit(f"error: {error}")
