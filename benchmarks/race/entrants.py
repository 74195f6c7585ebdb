"""Who races, and how each is tuned."""

import json
import os
import random
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.race.clusters import POOL, cluster_api_cluster, karpenter_cluster, path_in
from benchmarks.race.observer import watching
from benchmarks.support.rig import installation
from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.kube.install import policies, priority_classes
from orchestrator.kube.objects.kinds import NODE, Kind
from orchestrator.kube.objects.meta import is_true, name_of
from orchestrator.sandbox import binaries, manifests
from orchestrator.sandbox.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.sandbox.providers.cluster_api.api import MACHINE_DEPLOYMENT, NAMESPACE

_ROLLOUT = Kind("orchestrator.dev/v1alpha1", "NodeRollout", "noderollouts")
_KARPENTER_POLL_SECONDS = 10
_MERGE = "application/merge-patch+json"


class Entrant:
    # The variables that must name a peer's program and its CRDs.
    needs = ()

    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        # Those that it runs besides the cluster's, by name.
        self.processes = {}

    @classmethod
    def why_absent(cls):
        missing = [each for each in cls.needs if not os.environ.get(each)]
        return f"{' and '.join(missing)} must name the real program; see docs/reference/sandbox.md" if missing else None

    @staticmethod
    def new_cluster(fleet, extra):
        return karpenter_cluster(fleet, extra, path_in("KARPENTER"))

    @contextmanager
    def installed(self):
        """What happens before the clock starts."""
        yield

    def forecasts(self):
        """How many seconds it expects to take, if it can say."""
        return {}

    def start(self):
        raise NotImplementedError

    def failure(self):
        """Why it will never finish, once that is known."""
        return

    def log(self):
        return ""


class Orchestrator(Entrant):
    """Redis with an AOF, a watcher and two workers, and a rollout with default options."""

    title = "Orchestrator"

    @contextmanager
    def installed(self):
        policies.install(self.api, CONTROLLER.policies())
        priority_classes.install(self.api, CONTROLLER.priority_classes())
        CONTROLLER.await_installed(self.api)
        with installation(self.cluster.plane) as (_, redis_server, self._stack):
            self._stack.start()
            workers = {f"worker {number}": each for number, each in enumerate(self._stack.workers, 1)}
            self.processes = {"watcher": self._stack.watcher, **workers, "redis": redis_server.process}
            yield

    def forecasts(self):
        """On a cluster that has seen no command, and again once one node has been replaced.

        That node's pods have only moved to its replacement, which is then an old node like any other.
        """
        first, old_nodes = self._forecast(), self.cluster.old_nodes
        command = self._stack.client.submit(candidates=old_nodes[:1], launch=True)
        status = self._stack.until(command.id, lambda status: status.phase.is_final, timeout=600)
        assert status.phase == "Succeeded", status.message
        old_nodes[0] = status.nodes[1].node
        return {"first_forecast_seconds": first, "forecast_seconds": self._forecast()}

    def _forecast(self):
        return json.loads(self._rollout_start("--dry-run", "-o", "json"))["plan"]["forecast"]["seconds"]

    def start(self):
        self._rollout_start("--name", "race", "--yes")

    def failure(self):
        status = self.api.get(_ROLLOUT, "race").get("status", {})
        return status.get("message") or status["phase"] if status.get("phase") in ("Failed", "Cancelled") else None

    def log(self):
        return self._stack.log()

    def _rollout_start(self, *options):
        """Returns what it printed."""
        arguments = ("rollout", "start", "--nodepool", POOL, "--max-parallel", str(self.cluster.extra), *options)
        process = self._stack.spawn(*arguments)
        if process.wait(timeout=600):
            raise RuntimeError(f"`{' '.join(arguments)}` failed: {self._stack.log(process)}")
        return self._stack.log(process)


class Script(Entrant):
    """Cordons every node. Then, `extra` at a time, buys a machine, drains an old one and deletes that.

    It waits on watches, as `kubectl wait` does, and buys the next machine the moment that an old Node is gone.
    """

    title = "kubectl script"

    @contextmanager
    def installed(self):
        self._seen, self._changed, self._is_over, self._tasks, self._kubectls = (
            set(),
            threading.Condition(),
            False,
            [],
            [],
        )
        self._pool = self.api.get(NODE_POOL, POOL)
        self._claims = {each["status"]["nodeName"]: each for each in self.api.items(NODE_CLAIM)}
        notes = {NODE_CLAIM: self._note_claim, NODE: self._note_node}
        with watching(self.api, notes), ThreadPoolExecutor(self.cluster.extra + 1) as self._threads:
            try:
                yield
            finally:
                with self._changed:
                    self._is_over = True
                    self._changed.notify_all()
                    for each in self._kubectls:
                        each.kill()

    def start(self):
        self._slots = threading.Semaphore(self.cluster.extra)
        # The first machines boot meanwhile.
        self._cordon = self._threads.submit(self._kubectl, "cordon", *self.cluster.old_nodes)
        self._tasks = [self._threads.submit(self._replace, node) for node in self.cluster.old_nodes]

    def failure(self):
        return next((str(each.exception()) for each in self._tasks if each.done() and each.exception()), None)

    def _replace(self, node):
        with self._slots:
            if self._is_over:
                return
            claim = self.api.create(NODE_CLAIM, manifests.claim_from_template(self._pool))
            self._await(("initialized", name_of(claim)))
            self._cordon.result()
            self._kubectl("drain", node, "--ignore-daemonsets", "--delete-emptydir-data")
            self.api.delete(NODE_CLAIM, self._claims[node])
            self._await(("gone", node))

    def _kubectl(self, *arguments):
        plane = self.cluster.plane
        command = [_kubectl_program(), f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.folder}/kubectl"]
        with self._changed:
            if self._is_over:
                raise RuntimeError("the run is over")
            process = subprocess.Popen(
                [*command, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )
            self._kubectls.append(process)
        _, errors = process.communicate()
        if process.returncode:
            raise RuntimeError(f"kubectl {arguments[0]} failed: {errors[-300:]}")

    def _note_claim(self, claim, _is_gone, _now):
        if is_true(claim, "Initialized"):
            self._note(("initialized", name_of(claim)))

    def _note_node(self, node, is_gone, _now):
        if is_gone:
            self._note(("gone", name_of(node)))

    def _note(self, event):
        with self._changed:
            self._seen.add(event)
            self._changed.notify_all()

    def _await(self, event):
        with self._changed:
            self._changed.wait_for(lambda: event in self._seen or self._is_over)


def _kubectl_program():
    """The one of the API server's release, where there is one."""
    beside = binaries.locate(binaries.KUBERNETES)["kube-apiserver"].with_name("kubectl")
    return beside if beside.exists() else shutil.which("kubectl")


class Karpenter(Entrant):
    """Drift, under a budget of `extra` in place of the default 10%, and with no consolidation to compete for it."""

    title = "Karpenter"
    needs = ("KARPENTER",)

    @contextmanager
    def installed(self):
        # Setting up takes about as long each time, and could always end just after it has looked for drifted nodes.
        time.sleep(random.uniform(0, _KARPENTER_POLL_SECONDS))
        yield

    def start(self):
        change = {"spec": {"template": {"metadata": {"labels": {"image": "new"}}}}}
        self.api.request("PATCH", NODE_POOL.path(POOL), change, content_type=_MERGE)


class StaticKarpenter(Karpenter):
    """The same on a pool with `replicas`, an alpha feature, where it fills the whole budget at once."""

    title = "Karpenter, static pool"

    @staticmethod
    def new_cluster(fleet, extra):
        return karpenter_cluster(fleet, extra, path_in("KARPENTER"), is_static=True)


class ClusterApi(Entrant):
    """A rolling update with `maxSurge` at `extra` in place of the default 1, and `maxUnavailable` at 0."""

    title = "Cluster API"
    needs = ("CLUSTER_API", "CLUSTER_API_CRDS")
    new_cluster = staticmethod(cluster_api_cluster)

    def start(self):
        strategy = {"rollingUpdate": {"maxSurge": self.cluster.extra, "maxUnavailable": 0}}
        change = {"spec": {"rollout": {"strategy": strategy}, "template": {"spec": {"version": "v1.34.1"}}}}
        self.api.request("PATCH", MACHINE_DEPLOYMENT.path(POOL, NAMESPACE), change, content_type=_MERGE)


OURS = "ours"
ENTRANTS = {
    OURS: Orchestrator,
    "script": Script,
    "karpenter": Karpenter,
    "karpenter-static": StaticKarpenter,
    "cluster-api": ClusterApi,
}
