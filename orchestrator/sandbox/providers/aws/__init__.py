"""Auto Scaling groups in moto, on loopback, whose instances join the sandbox."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from orchestrator.api.errors import Unavailable
from orchestrator.sandbox.control_plane import ControlPlane

if TYPE_CHECKING:
    from orchestrator.sandbox.providers.aws.site import AwsSite


@contextmanager
def running(plane: ControlPlane) -> Iterator["AwsSite"]:
    """One at a time in a process, because moto keeps its state in globals."""
    if not all(find_spec(module) for module in ("boto3", "moto", "flask", "flask_cors")):
        raise Unavailable("the simulated AWS needs moto's server: pip install boto3 'moto>=5.2,<5.3' flask flask-cors")
    # Optional, and seconds to import.
    from orchestrator.sandbox.providers.aws.server import Server
    from orchestrator.sandbox.providers.aws.site import AwsSite

    with closing(Server()) as server, closing(AwsSite(plane, server)) as site:
        yield site
