"""A service for the webhook provider. Its machines are the sandbox's plain Nodes; replace the marked parts with yours.

export ORCHESTRATOR_PROVIDER_WEBHOOK_URL=http://127.0.0.1:9100 ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN=choose-one
python examples/provider_webhook.py --port 9100 --state launches.db
"""

import argparse
import hashlib
import hmac
import json
import os
import sqlite3
from http.server import BaseHTTPRequestHandler, HTTPServer

from kubernetes import client, config


def is_ours(labels, provider_id):
    """REPLACE THIS with your test for a Node of yours. Here a machine's id is its Node's name."""
    return "sandbox.orchestrator.dev/machine" in labels and (provider_id or "example://").startswith("example://")


def start_machine(name, like):
    """REPLACE THIS. After a crash it is called again with the same name, and must not start a second machine."""
    metadata = {"name": name, "labels": {**like["labels"], "kubernetes.io/hostname": name}}
    try:
        cluster.create_node({"metadata": metadata, "spec": {"providerID": f"example://{name}"}}, _request_timeout=5)
    except client.ApiException as error:
        if error.status != 409:
            raise


def end_machine(name):
    """REPLACE THIS. It is called again for as long as the machine exists."""
    cluster.delete_node(name, _request_timeout=5)


def exists(name):
    """REPLACE THIS. True from the moment that `start_machine` returns until the machine is gone."""
    nodes = [node for node in cluster.list_node(_request_timeout=5).items if node.metadata.name == name]
    return any(is_ours(node.metadata.labels or {}, node.spec.provider_id) for node in nodes)


def name_for(key):
    """The name follows from the key, so a launch that was cut short can be repeated or cancelled."""
    return "example-" + hashlib.sha256(key.encode()).hexdigest()[:16]


def state_of(name):
    (state,) = db.execute("SELECT state FROM launches WHERE name = ?", [name]).fetchone() or [None]
    return state


def launch(name, like):
    if state_of(name) is None:
        if not is_ours(like["labels"], like.get("providerID")):
            return 422, {"message": f"{like['name']} is not one of our machines"}
        db.execute("INSERT INTO launches VALUES (?, 'starting')", [name])
    if state_of(name) == "starting":
        start_machine(name, like)
        db.execute("UPDATE launches SET state = 'started' WHERE name = ?", [name])
    if state_of(name) == "cancelled":
        return 200, {"machine": None, "message": "the launch was cancelled"}
    return 200, {"machine": {"id": name, "node": name, **({} if exists(name) else {"failed": True})}}


def answer(path, body):
    match path, body:
        case "/describe", {"node": {"name": str(name), "labels": dict(labels)} as node}:
            return 200, {"machine": {"id": name, "node": name} if is_ours(labels, node.get("providerID")) else None}
        case "/launch", {"key": str(key), "replaces": {"id": str(), "node": {"name": str(), "labels": dict()} as like}}:
            return launch(name_for(key), like)
        case "/cancel", {"key": str(key)}:
            # Stored even for a new key, because its launch may still be on the way.
            name = name_for(key)
            db.execute("REPLACE INTO launches VALUES (?, 'cancelled')", [name])
        case "/terminate", {"id": str(name)}:
            # Or a launch that a crash cut short would start this machine again.
            db.execute("UPDATE launches SET state = 'started' WHERE name = ? AND state = 'starting'", [name])
        case _:
            return 400, {"message": f"not a valid request for {path}"}
    if not exists(name):
        return 200, {"machine": None}
    end_machine(name)
    return 200, {"machine": {"id": name}}


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), f"Bearer {token}".encode()):
            return self.reply(401, {"message": "wrong token"})
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        except ValueError:
            return self.reply(400, {"message": "the body is not JSON"})
        # An exception drops the connection, and the orchestrator asks again.
        return self.reply(*answer(self.path, body))

    def reply(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9100)
    parser.add_argument("--state", default="launches.db")
    options = parser.parse_args()
    token = os.environ.get("ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN")
    if not token:
        parser.error("set ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN")
    # The context is named so that this example never deletes a Node of a real cluster.
    cluster = client.CoreV1Api(config.new_client_from_config(context="orchestrator-sandbox"))
    db = sqlite3.connect(options.state, isolation_level=None)
    db.execute("CREATE TABLE IF NOT EXISTS launches (name TEXT PRIMARY KEY, state TEXT NOT NULL)")
    # One request at a time, so that a cancel cannot run in the middle of its launch.
    server = HTTPServer((options.host, options.port), Handler)
    print(f"Listening on http://{options.host}:{server.server_port}", flush=True)
    server.serve_forever()
