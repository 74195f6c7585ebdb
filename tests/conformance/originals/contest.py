"""An original and our controller, which take turns on one sandbox."""

import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator import processes
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.admission import MUTATING, VALIDATING
from orchestrator.kube.objects.kinds import LEASE
from orchestrator.runtime.webhook import admission
from orchestrator.sdk.testing.redis_server import RedisServer
from tests.conformance.originals import programs
from tests.conformance.originals.differential import Arena
from tests.conformance.originals.frameworks import Frameworks
from tests.conformance.originals.jobflows import JobFlows
from tests.conformance.originals.spreads import Spreads
from tests.conformance.originals.workflows import Workflows
from tests.support.fleet import Fleet
from tests.support.stack import MeasuredStack

CONTESTS = {
    "framework": (programs.FrameworkController, Frameworks),
    "jobflow": (programs.Volcano, JobFlows),
    "workflow": (programs.ChaosMesh, Workflows),
    "spread": (programs.Kruise, Spreads),
}


class Contest:
    def __init__(self, original, game):
        self.original, self.name = original, game.CONTROLLER
        self.arena = Arena(Fleet(original.plane), game)

    def theirs(self):
        return self.original.running()

    def ours(self):
        return ours_instead_of(self.original, self.name)


@contextmanager
def ours_instead_of(original, controller, kubeconfig=None, **env):
    """A new installation, beside the parts of the original that it does not replace."""
    with tempfile.TemporaryDirectory() as folder, original.running(replaced=True):
        redis_server = RedisServer(Path(folder, "redis"))
        stack = MeasuredStack(kubeconfig or original.plane.kubeconfig, redis_server, Path(folder))
        try:
            stack.serve(controller, **env)
            if controller == "spread":
                stack.hook()
            yield stack
            processes.stop(stack.workers)
            assert "Traceback" not in stack.log()
        finally:
            stack.close()
            redis_server.kill()
            original.api.request("DELETE", LEASE.path(namespace="kube-system"))
            for kind in (MUTATING, VALIDATING):
                with suppress(NotFound):
                    original.api.request("DELETE", kind.path(admission.configuration_name(controller)))
