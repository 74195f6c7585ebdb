"""A web application that takes 5 s to start and stops in good order, and a client that counts its failures."""

import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from orchestrator.kube.objects.kinds import SERVICE
from orchestrator.sdk.testing.waiting import eventually
from tests.e2e.images import PYTHON

# It crashes on a node whose name begins so.
FAULTY = "faulty"
_PROGRAM = f"""
import http.server, os, signal, sys, time
if os.environ["NODE"].startswith("{FAULTY}"):
    sys.exit("this node lacks a driver")
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
time.sleep(5)
http.server.ThreadingHTTPServer(("", 8000), http.server.SimpleHTTPRequestHandler).serve_forever()
"""
_REQUESTS_A_SECOND = 10


def deploy(cluster, name, replicas):
    """It has no PodDisruptionBudget. Returns its Service's URL, once that answers."""
    metadata, labels = {"name": name, "namespace": "default"}, {"app": name}
    container = {
        "name": "web",
        "image": PYTHON,
        "command": ["python", "-c", _PROGRAM],
        "workingDir": "/srv",
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "readinessProbe": {"httpGet": {"port": 8000}, "periodSeconds": 1, "timeoutSeconds": 3},
        # Until its Service has stopped sending it requests.
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
        "resources": {"requests": {"cpu": "50m", "memory": "16Mi"}},
    }
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    cluster.apply(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec},
        SERVICE.new(metadata, spec={"selector": labels, "ports": [{"port": 8000}]}),
    )
    url = f"http://{cluster.api.get(SERVICE, name, 'default')['spec']['clusterIP']}:8000/"
    eventually(lambda: len(cluster.pods("default", f"app={name}")) == replicas and _answers(url), timeout=180)
    return url


def _answers(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=2) as response:
            return response.status == 200
    except OSError:
        return False


class Caller:
    """Within `with`, it calls each URL ten times a second, on a new connection and without a retry."""

    def __init__(self, **urls):
        self._urls, self._stopping = urls, threading.Event()
        self._calls = {name: [] for name in urls}
        self._pool = ThreadPoolExecutor(64)

    def __enter__(self):
        self._began = time.monotonic()
        self._loop = self._pool.submit(self._call)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._loop.result()
        self._seconds = time.monotonic() - self._began
        self._pool.shutdown()

    @property
    def failures(self):
        return {name: sum(not each.result() for each in calls) for name, calls in self._calls.items()}

    def __str__(self):
        counts = (f"{name} {failed} of {len(self._calls[name])}" for name, failed in self.failures.items())
        return f"{self._seconds:.0f} s; failed requests: {', '.join(counts)}"

    def _call(self):
        due = self._began
        while not self._stopping.wait(max(0, due - time.monotonic())):
            due += 1 / _REQUESTS_A_SECOND
            for name, url in self._urls.items():
                self._calls[name].append(self._pool.submit(_answers, url))
