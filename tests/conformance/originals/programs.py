"""The original programs, each in a network of its own and with no limit on its rate of requests."""

import os
import re
import shlex
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from orchestrator import processes
from orchestrator.controllers.workflow.kinds import MADE, WORKFLOW
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects.admission import MUTATING, VALIDATING
from orchestrator.kube.objects.kinds import NAMESPACE, POD, Kind
from orchestrator.sandbox import sandbox
from tests.conftest import our_crds
from tests.support.kubectl import kubectl
from tests.support.manifests.spreads import SPREAD, spread
from tests.support.manifests.workflows import pause, workflow
from tests.support.tools import ROOT
from tests.support.upstream import upstream_documents

UNLIMITED = 10_000
QUEUE = Kind("scheduling.volcano.sh/v1beta1", "Queue", "queues")


class Original:
    """`VARIABLE` names the program, and `VARIABLE_CRDS` the folder of its CRDs."""

    VARIABLE = ""
    HAS_CRDS = True
    # By path, where the name matters.
    HOOK_NAMES = {}

    def __init__(self, plane, program):
        self.plane, self.api, self._program = plane, plane.api, program
        self._log = plane.folder / f"{self.VARIABLE}.log"
        (self._port,) = processes.free_ports(1)

    @classmethod
    @contextmanager
    def sandbox(cls):
        """Skips the test without the program."""
        needed = [cls.VARIABLE, *[f"{cls.VARIABLE}_CRDS"] * cls.HAS_CRDS]
        if not all(map(os.environ.get, needed)):
            pytest.skip(f"{' and '.join(needed)} must name the original; see docs/reference/originals.md")
        program, *folders = (Path(os.environ[each]).absolute() for each in needed)
        files = [file for folder in folders for file in sorted(folder.rglob("bases/*.yaml")) or folder.glob("*.yaml")]
        assert files or not folders, f"{folders[0]} has no CRD"
        definitions = [yaml.load(file.read_bytes(), yaml.CSafeLoader) for file in files]
        with sandbox.running(other_crds=[*definitions, *our_crds()]) as plane:
            yield cls(plane, program)

    @contextmanager
    def running(self, replaced=False):
        """If `replaced`, only those parts of it run that stay beside our controller."""
        self._log.unlink(missing_ok=True)
        try:
            self._start(replaced)
            yield
            self.plane.check_alive()
        finally:
            if self.plane.is_running(self.VARIABLE):
                self.plane.stop_confined(self.VARIABLE)
            for kind in (MUTATING, VALIDATING):
                with suppress(NotFound):
                    self.api.request("DELETE", kind.path(self._registration_name(kind)))

    def _start(self, replaced):
        raise NotImplementedError

    def _run(self, *arguments, port=None, **env):
        env = {"KUBECONFIG": self.plane.kubeconfig, **env}
        self.plane.run_confined(self.VARIABLE, self._program, {k: str(v) for k, v in env.items()}, arguments, port)

    def _registration_name(self, kind):
        return "original"

    def _register(self, kind, hooks, authority=None):
        """`hooks` has the kinds and operations that each path is called for."""
        entries = [
            {
                "name": self.HOOK_NAMES.get(path, f"hook{number}.original.example"),
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {
                    "url": f"https://127.0.0.1:{self._port}/{path}",
                    "caBundle": authority and b64encode(authority.encode()).decode(),
                },
                "rules": [
                    {
                        "apiGroups": [target.group],
                        "apiVersions": ["*"],
                        "resources": [target.plural + suffix],
                        "operations": operations.split(),
                    }
                    for target, suffix, operations in rules
                ],
            }
            for number, (path, rules) in enumerate(hooks.items())
        ]
        self.api.create(kind, kind.new({"name": self._registration_name(kind)}, webhooks=entries))

    def _await_refusal(self, kind, invalid, words):
        def is_refused():
            try:
                self.api.request("POST", kind.path(namespace="default"), invalid, {"dryRun": "All"})
            except Exception as error:
                return words in str(error)

        self.plane.wait_until(is_refused, f"the webhook of {self.VARIABLE}")

    def _await_log(self, words):
        self.plane.wait_until(lambda: words in self._log.read_text(), f"{self.VARIABLE} to start")


class FrameworkController(Original):
    VARIABLE, HAS_CRDS = "FRAMEWORKCONTROLLER", False

    def _start(self, replaced):
        if not replaced:
            (defaults,) = upstream_documents("frameworkcontroller/example/config/default/*.yaml")
            settings = defaults | {"kubeClientQps": UNLIMITED, "kubeClientBurst": UNLIMITED}
            (self.plane.folder / "frameworkcontroller.yaml").write_text(yaml.safe_dump(settings))
            self._run()
            self._await_log("Running frameworkcontroller")


class Volcano(Original):
    """Its controller manager. Its scheduler and webhooks do not run."""

    VARIABLE = "VOLCANO"
    runs_jobs = True

    def _start(self, replaced):
        for name in ("root", "default"):
            with suppress(Conflict):
                self.api.create(QUEUE, QUEUE.new({"name": name}, spec={"weight": 1}))
        off = ["sharding", *["jobflow", "jobtemplate"] * replaced, *["job"] * (not self.runs_jobs)]
        self._run(
            f"--kubeconfig={self.plane.kubeconfig}",
            "--controllers=*," + ",".join(f"-{each}-controller" for each in off),
            "--leader-elect=false",
            f"--kube-api-qps={UNLIMITED}",
            f"--kube-api-burst={UNLIMITED}",
        )
        self._await_log("JobController is running" if self.runs_jobs else "Starting queue controller")


class VolcanoWithoutJobs(Volcano):
    """For a caller that ends the Jobs itself."""

    runs_jobs = False


class ChaosMesh(Original):
    """Its workflow controllers and its webhooks. No daemon runs, and no controller that would inject a fault."""

    VARIABLE = "CHAOS_MESH"
    beside_ours = ("none",)

    def _start(self, replaced):
        folder = self.plane.folder
        for ours, theirs in (("server.crt", "tls.crt"), ("server.key", "tls.key")):
            (folder / theirs).write_text((folder / ours).read_text())
        self._run(
            port=self._port,
            ENABLED_CONTROLLERS=",".join(self.beside_ours) if replaced else "workflow",
            ENABLE_LEADER_ELECTION="false",
            QPS=UNLIMITED,
            BURST=UNLIMITED,
            CERTS_DIR=folder,
            WEBHOOK_PORT=self._port,
            WEBHOOK_HOST="127.0.0.1",
            METRICS_HOST="127.0.0.1",
        )
        kinds = [WORKFLOW, *(each for each in MADE.values() if each.group == WORKFLOW.group)]
        for kind, verb in ((MUTATING, "mutate"), (VALIDATING, "validate")):
            hooks = {
                f"{verb}-chaos-mesh-org-v1alpha1-{each.name.lower()}": [(each, "", "CREATE UPDATE")] for each in kinds
            }
            if kind is VALIDATING:
                hooks["validate-auth"] = [(each, "", "CREATE UPDATE") for each in kinds]
            self._register(kind, hooks, (folder / "ca.crt").read_text())
        self._await_refusal(WORKFLOW, workflow(pause("twin"), pause("twin")), "denied the request")
        if not replaced:
            self._await_log("Starting workers")


class Kruise(Original):
    VARIABLE = "KRUISE"
    _SPREADS = "validate-apps-kruise-io-v1alpha1-workloadspread"
    HOOK_NAMES = {_SPREADS: "vworkloadspread.kb.io"}

    def _registration_name(self, kind):
        return f"kruise-{'mutating' if kind is MUTATING else 'validating'}-webhook-configuration"

    def _start(self, replaced):
        with suppress(Conflict):
            self.api.create(NAMESPACE, NAMESPACE.new({"name": "kruise-system"}))
        self._register(MUTATING, {"mutate-pod": [(POD, "", "CREATE")]})
        spreads = {self._SPREADS: [(SPREAD, "", "CREATE UPDATE")]}
        self._register(VALIDATING, {"validate-pod": [(POD, "", "DELETE"), (POD, "/eviction", "CREATE")], **spreads})
        self._run(
            "--enable-leader-election=false",
            "--enable-pprof=false",
            "--metrics-addr=0",
            f"--protection-log-path={self.plane.folder}",
            "--health-probe-addr=0",
            "--feature-gates=KruiseDaemon=false" + ",WorkloadSpread=false" * replaced,
            f"--rest-config-qps={UNLIMITED}",
            f"--rest-config-burst={UNLIMITED}",
            port=self._port,
            WEBHOOK_PORT=self._port,
            WEBHOOK_HOST="127.0.0.1",
            WEBHOOK_CERT_DIR=self.plane.folder / "kruise-certificates",
        )
        self._await_refusal(SPREAD, spread("60%", "60%"), "is not enabled" if replaced else "denied the request")
        self._await_log(f'"Starting workers" "controller"="{"cloneset" if replaced else "workloadspread"}-controller"')
        if replaced:
            (command,) = re.findall(r"kubectl (patch .*)", (ROOT / "docs/controllers/spread.md").read_text())
            kubectl(self.plane, *shlex.split(command))
