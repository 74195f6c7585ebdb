"""Karpenter's objects on a bare cluster. They change only when a benchmark says so, and so cost no CPU of their own."""

import re
from datetime import UTC, datetime

from benchmarks.support.rig import bare_cluster
from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.engine import metrics
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of, timestamp
from orchestrator.kube.objects.nodes import INSTANCE_TYPE
from orchestrator.sandbox import manifests

_STAGES = ("Launched", "Registered", "Initialized")


def cluster():
    return bare_cluster([*manifests.karpenter_crds(), *CONTROLLER.crds()])


def add_pool(api, name, budget):
    pool = api.create(NODE_POOL, manifests.node_pool(name, budget=budget))
    return api.set_status(NODE_POOL, pool, {"conditions": [{"type": "Ready", "status": "True"}]})


def add_node(api, name, labels=None):
    node = NODE.new({"name": name, "labels": labels}, spec={"providerID": f"bench:///{name}"})
    api.create(NODE, node | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    # Admission taints every new Node, and no controller is here to see that it is Ready.
    # Without a version, since a worker may be marking the Node already.
    api.request("PATCH", NODE.path(name), {"spec": {"taints": None}}, content_type="application/merge-patch+json")


def add_machine(api, pool, name):
    claim = manifests.node_claim(pool, name)
    claim["metadata"]["labels"][INSTANCE_TYPE] = "medium"
    register(api, api.create(NODE_CLAIM, claim), name)
    report(api, name_of(claim), name, "Initialized")


def register(api, claim, node):
    add_node(api, node, claim["metadata"]["labels"])
    report(api, name_of(claim), node, "Registered")


def report(api, claim, node, stage):
    now = timestamp(datetime.now(UTC))
    reached = _STAGES[: _STAGES.index(stage) + 1]
    conditions = [{"type": each, "status": "True", "lastTransitionTime": now} for each in reached]
    status = {"providerID": f"bench:///{node}", "nodeName": node, "conditions": conditions}
    path = NODE_CLAIM.path(claim, subresource="status")
    api.request("PATCH", path, {"status": status}, content_type="application/merge-patch+json")


def await_waiting(stack, command_id):
    def is_waiting(status):
        assert not status.phase.is_final, status.message
        return status.message.startswith("replacement")

    stack.until(command_id, is_waiting, timeout=1200)


def requests_served(api):
    """By the API server's own count, for all the kinds that the controller may touch. Watches are left out."""
    plurals = {each.kind.plural for each in CONTROLLER.permissions}
    lines = re.findall(
        r'^apiserver_request_total{.*resource="(\w+)",scope.*verb="(\w+)".*} (\S+)',
        api.open("GET", "/metrics").read().decode(),
        re.M,
    )
    return round(sum(float(count) for plural, verb, count in lines if plural in plurals and verb != "WATCH"))


def passes(redis):
    counters = redis.hgetall(metrics.KEY).items()
    return round(sum(float(count) for field, count in counters if metrics.parse_field(field)[0] == metrics.PASSES.name))
