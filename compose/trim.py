"""Deletes from the image's virtual environment what no role uses, and fails if our code imports any of it.

Bytecode stays: on a read-only root, every process would compile its modules anew.
"""

import ast
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

# py-rattler fetches programs for the sandbox and for `up`. aiohttp serves only kubernetes.aio.
UNUSED = ("py-rattler", "aiohttp", "aiohttp-retry", "setuptools", "pip")
# These need py-rattler or the extra `dev`.
NOT_FOR_THE_IMAGE = ("orchestrator/sandbox", "orchestrator/sdk/testing")


def trim_kubernetes(site: Path) -> None:
    """We use its kubeconfig loader and a few helpers. It imports the generated classes only on demand."""
    shutil.rmtree(site / "kubernetes/aio")
    for folder in ("api", "models"):
        for path in (site / "kubernetes/client" / folder).rglob("*.py*"):
            if not path.name.startswith("__init__."):
                path.unlink()


def trim_botocore(site: Path) -> None:
    """Keeps each service whose name is quoted in the provider, or in botocore's own code for credentials."""
    callers = [
        site / "orchestrator/controllers/disruption/providers/aws/client.py",
        site / "botocore/credentials.py",
        site / "botocore/tokens.py",
    ]
    quoted = {word for path in callers for word in re.findall(r"""["']([a-z0-9-]+)["']""", path.read_text())}
    for service in (site / "botocore/data").iterdir():
        if service.is_dir() and service.name not in quoted:
            shutil.rmtree(service)


def check_imports(site: Path) -> None:
    """Runs each of our import statements, since one inside a function would otherwise fail only on first use."""
    for path in [*site.glob("orchestrator/**/*.py"), *site.glob("workers/**/*.py")]:
        if any(path.is_relative_to(site / folder) for folder in NOT_FOR_THE_IMAGE):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                exec(compile(ast.Module([node], []), path, "exec"), {})


def main() -> None:
    if sys.prefix != "/opt/orchestrator":
        sys.exit("This deletes installed packages, and is only for compose/Dockerfile")
    site = Path(sysconfig.get_path("purelib"))
    subprocess.run([sys.executable, "-m", "pip", "uninstall", "--quiet", "--yes", *UNUSED], check=True)
    trim_kubernetes(site)
    trim_botocore(site)
    check_imports(site)


if __name__ == "__main__":
    main()
