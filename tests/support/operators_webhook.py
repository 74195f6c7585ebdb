"""The admission webhook by which an operator learns that someone wants to evict one of its pods."""

import base64
import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from orchestrator import pki
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.admission import VALIDATING
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import labels_of, name_of, namespace_of
from orchestrator.sdk.testing.waiting import eventually


class Denial(NamedTuple):
    code: int
    message: str


class EvictionWebhook(ThreadingHTTPServer):
    def __init__(self, api, operator, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._api, self._operator = api, operator
        self._authority = pki.issue("CN=operators")
        self._registration, self._was_called = None, False
        identity, path = pki.issue("CN=webhook", self._authority), folder / f"{operator.name}-webhook.pem"
        path.write_text(identity.certificate_pem + identity.key_pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def register(self, pod):
        """Returns once a dry run of that pod's eviction has come by."""
        hook = {
            "name": "evictions.operators.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "clientConfig": {
                "url": f"https://127.0.0.1:{self.server_port}/",
                "caBundle": base64.b64encode(self._authority.certificate_pem.encode()).decode(),
            },
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
            ],
        }
        self._registration = self._api.create(
            VALIDATING, VALIDATING.new({"name": self._operator.name}, webhooks=[hook])
        )
        metadata = {"name": name_of(pod), "namespace": namespace_of(pod)}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}

        def is_called():
            with suppress(KubeError):
                self._api.request("POST", POD.path_of(pod, "eviction") + "?dryRun=All", eviction)
            return self._was_called

        eventually(is_called)

    def review(self, request):
        self._was_called = True
        pod = self._api.get(POD, request["name"], request["namespace"])
        is_own = pod and labels_of(pod).get("app") == self._operator.name
        if is_own and (denial := self._operator.review_eviction(pod, request.get("dryRun", False))):
            return {"uid": request["uid"], "allowed": False, "status": denial._asdict()}
        return {"uid": request["uid"], "allowed": True}

    def close(self):
        if self._registration:
            self._api.delete(VALIDATING, self._registration)
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.review(review.pop("request"))
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
