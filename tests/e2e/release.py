"""The chart on real nodes, and the command line with nothing but a kubeconfig."""

import json
import os
import subprocess

from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.e2e.images import REPOSITORY
from tests.support import tools
from tests.support.stack import BIN

NAMESPACE = "orchestrator"
REDIS = "app.kubernetes.io/component=redis"


class Release:
    def __init__(self, cluster):
        self._cluster = cluster

    def install(self, *flags, chart=tools.ROOT / "chart"):
        """With the chart's defaults, but for the image and the provider."""
        cluster, webhook = self._cluster, self._cluster.provider.server
        cluster.kubectl("create", "namespace", NAMESPACE)
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "provider", "namespace": NAMESPACE}}
        cluster.apply(secret | {"stringData": {"token": webhook.token, "ca.crt": cluster.authority_pem}})
        self._apply("install", chart, *flags)

    def upgrade(self, *flags):
        self._apply("upgrade", tools.ROOT / "chart", *flags)

    def uninstall(self):
        tools.run("helm", "uninstall", "orchestrator", f"--namespace={NAMESPACE}", env=self.environment())

    def _apply(self, verb, chart, *flags):
        provider = {"url": self._cluster.provider.server.url, "tokenSecret": "provider", "caSecret": "provider"}
        values = (f"--set=image.repository={REPOSITORY}", f"--set-json=providers.webhook={json.dumps(provider)}")
        arguments = (verb, "orchestrator", chart, f"--namespace={NAMESPACE}", "--wait", *values, *flags)
        tools.run("helm", *arguments, env=self.environment())

    def environment(self, kubeconfig=None):
        home = str(self._cluster.folder / "home")
        return {"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": str(kubeconfig or self._cluster.kubeconfig)}

    def cli(self, *arguments, kubeconfig=None, expect=0):
        command, env = [BIN / "orchestrator", *arguments], self.environment(kubeconfig)
        result = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
        assert expect in (None, result.returncode), f"{arguments}: {result.stdout}{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--output=json", **options).stdout)

    def await_healthy(self):
        eventually(lambda: self.cli("doctor", expect=None).returncode == 0, timeout=180, interval=1)

    def redis_pod(self):
        def only_one():
            found = self._cluster.pods(NAMESPACE, REDIS)
            return found[0] if len(found) == 1 else None

        return eventually(only_one, timeout=180)

    def redis(self, *arguments):
        return self._cluster.kubectl("exec", f"-n{NAMESPACE}", name_of(self.redis_pod()), "--", "redis-cli", *arguments)
