"""Copies a cluster's objects and a Redis to JSON, and back into new ones."""

import json
import re
import socket
from base64 import b64encode
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import urllib3

from orchestrator.kube.objects.kinds import CRD, NAMESPACE, Kind
from orchestrator.sandbox import sandbox
from orchestrator.sandbox.control_plane import ControlPlane
from tests.support.fleet import Fleet

_SERVED = {
    "v1": "Node Pod ConfigMap",
    "apps/v1": "Deployment ReplicaSet",
    "batch/v1": "Job",
    "policy/v1": "PodDisruptionBudget",
    "coordination.k8s.io/v1": "Lease",
    "karpenter.sh/v1": "NodeClaim NodePool",
    "orchestrator.dev/v1alpha1": "Disruption NodeRollout NodePolicy Gate Approval Notifier",
    "frameworkcontroller.microsoft.com/v1": "Framework",
    "flow.volcano.sh/v1alpha1": "JobFlow JobTemplate",
    "chaos-mesh.org/v1alpha1": "Workflow WorkflowNode",
    "apps.kruise.io/v1alpha1": "WorkloadSpread",
}
KINDS = {
    name: Kind(version, name, re.sub("ys$", "ies", f"{name.lower()}s"))
    for version, names in _SERVED.items()
    for name in names.split()
}
_POLICIES = [f"{stem}AdmissionPolicy{binding}" for stem in ("Validating", "Mutating") for binding in ("", "Binding")]
# Long enough for every lock and reservation to have run out, and for no command's deadline to have.
_DOWNTIME = timedelta(minutes=1)
_READERS = {
    "string": lambda redis, key: redis.get(key),
    "hash": lambda redis, key: redis.hgetall(key),
    "list": lambda redis, key: redis.lrange(key, 0, -1),
    "set": lambda redis, key: sorted(redis.smembers(key)),
    "zset": lambda redis, key: dict(redis.zrange(key, 0, -1, withscores=True)),
    "stream": lambda redis, key: dict(redis.xrange(key)),
}
_WRITERS = {
    "string": lambda redis, key, value: redis.set(key, value),
    "hash": lambda redis, key, value: redis.hset(key, mapping=value),
    "list": lambda redis, key, value: redis.rpush(key, *value),
    "set": lambda redis, key, value: redis.sadd(key, *value),
    "zset": lambda redis, key, value: redis.zadd(key, value),
    "stream": lambda redis, key, value: [redis.xadd(key, fields, at) for at, fields in value.items()],
}


def kind_named(api, name):
    """Of a CRD or a policy. The version of mutating policies, and whether there are any, depends on the cluster."""
    if name == CRD.name:
        return CRD
    served = (api.discover(f"admissionregistration.k8s.io/{version}", name) for version in ("v1", "v1beta1"))
    return next(filter(None, served), None)


def installed(api):
    """Every CRD and admission policy, by its kind and name."""
    kinds = filter(None, (kind_named(api, name) for name in (*_POLICIES, CRD.name)))
    return {
        f"{kind.name}/{each['metadata']['name']}": kind.new({}) | each for kind in kinds for each in api.items(kind)
    }


def as_written(obj):
    """With who wrote it, since that is how a CRD is known to be ours."""
    (manager,) = {each["manager"] for each in obj["metadata"]["managedFields"] if not each.get("subresource")}
    metadata = {name: value for name, value in obj["metadata"].items() if name in ("name", "labels", "annotations")}
    return {"manager": manager, "kind": obj["kind"], "metadata": metadata, "spec": obj["spec"]}


def install(api, written):
    for each in written:
        if kind := kind_named(api, each["kind"]):
            obj = kind.new(each["metadata"], spec=each["spec"])
            api.request("POST", kind.path(), obj, {"fieldManager": each["manager"]})


def take(api, redis):
    """Nothing may be writing. The webhook's Secret is left out, since it holds private keys."""
    objects = [kind.new({}) | each for kind in KINDS.values() for each in api.items(kind)]
    objects = [each for each in objects if not belongs_to_the_cluster(each)]
    for each in objects:
        each["metadata"].pop("managedFields", None)
    keys = [(key, redis.type(key), redis.ttl(key)) for key in sorted(redis.keys()) if not key.startswith("_kombu")]
    stored = {
        "capturedAt": datetime.now(UTC).isoformat(),
        "cluster": _cluster_id(api),
        "objects": objects,
        "redis": [[key, kind, ttl, _READERS[kind](redis, key)] for key, kind, ttl in keys if kind != "none"],
    }
    return json.loads(re.sub(rf"@{re.escape(socket.gethostname())}\b", "@host", json.dumps(stored)))


def moved_to_the_present(stored):
    captured = datetime.fromisoformat(stored["capturedAt"])
    seconds = int((datetime.now(UTC) - _DOWNTIME - captured).total_seconds())

    def text(found):
        return f"{datetime.fromisoformat(found[0]) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}"

    def number(found):
        is_a_time = abs(int(found[0]) - captured.timestamp()) < timedelta(days=60).total_seconds()
        return str(int(found[0]) + seconds * is_a_time)

    # The year 9999 stands for never, and no later time can be written.
    moved = re.sub(r"(?!9999)\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", text, json.dumps(stored))
    # Redis holds seconds and milliseconds since 1970.
    return json.loads(re.sub(r"(?<![\w.-])\d{10}(?=(\d{3})?\b)", number, moved))


@contextmanager
def restored(written, stored, redis):
    """A new sandbox that holds the objects, with the keys in `redis`.

    The objects go straight into etcd, as from a backup. The API server would give them other UIDs, from which
    names are derived, and would drop their times of deletion.
    """
    start = ControlPlane.start_api_server

    def start_and_fill(plane):
        """Before any controller runs, which would take an object that is yet to come for one that is gone."""
        start(plane)
        install(plane.api, written)
        _fill_etcd(plane.etcd_url, stored["objects"])

    with patch.object(ControlPlane, "start_api_server", start_and_fill), sandbox.running() as plane:
        write_keys(redis, json.loads(json.dumps(stored["redis"]).replace(stored["cluster"], _cluster_id(plane.api))))
        _reconnect_kubelets(Fleet(plane))
        yield plane


def write_keys(redis, keys):
    for key, kind, ttl, value in keys:
        _WRITERS[kind](redis, key, value)
        if ttl > 0:
            redis.expire(key, ttl)


def _reconnect_kubelets(fleet):
    """The API server asks a Node's port for its pods' logs, and the stored one belonged to another sandbox."""
    fleet.plain("new")
    endpoints = {"status": {"daemonEndpoints": fleet.node("new")["status"]["daemonEndpoints"]}}
    fleet.api.delete(KINDS["Node"], fleet.node("new"))
    for node in fleet.api.items(KINDS["Node"]):
        fleet.patch(KINDS["Node"], node["metadata"]["name"], endpoints, subresource="status")


def _fill_etcd(url, objects):
    with urllib3.PoolManager(retries=False, timeout=60) as pool:

        def put(key, value):
            fields = {"key": b64encode(key.encode()).decode(), "value": b64encode(value.encode()).decode()}
            response = pool.request("POST", f"{url}/v3/kv/put", json=fields)
            assert response.status == 200, response.data
            return int(response.json()["header"]["revision"])

        # Redis notes the versions that it has seen, and a cluster's versions never go back.
        newest = max(int(each["metadata"]["resourceVersion"]) for each in objects)
        while put("/padding", "") < newest:
            pass
        for each in objects:
            metadata = {name: value for name, value in each["metadata"].items() if name != "resourceVersion"}
            put(_etcd_key(each), json.dumps(each | {"metadata": metadata}))


def _etcd_key(obj):
    kind, metadata = KINDS[obj["kind"]], obj["metadata"]
    is_custom = "." in kind.group and not kind.group.endswith(".k8s.io")
    resource = f"{kind.group}/{kind.plural}" if is_custom else {"nodes": "minions"}.get(kind.plural, kind.plural)
    return "/".join(filter(None, ("/registry", resource, metadata.get("namespace"), metadata["name"])))


def belongs_to_the_cluster(obj):
    name = obj["metadata"]["name"]
    is_in_system = obj["metadata"].get("namespace", "").startswith("kube-")
    labels = obj["metadata"].get("labels", {})
    is_ours = name.startswith("orchestrator-") or any(each.startswith("orchestrator.dev/") for each in labels)
    return name == "kube-root-ca.crt" or (is_in_system and not is_ours)


def _cluster_id(api):
    return api.get(NAMESPACE, "kube-system")["metadata"]["uid"]
