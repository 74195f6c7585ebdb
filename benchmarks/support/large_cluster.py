"""A large cluster with a past: nodes, pods, and a finished rollout with a command for each node. Nothing in it runs."""

import uuid
from datetime import UTC, datetime, timedelta

from benchmarks.race.workloads import Fleet
from benchmarks.support import machines
from orchestrator.api.disruption.account import Entry, joined
from orchestrator.api.disruption.moves import Workload
from orchestrator.api.disruption.rollout import RolloutNode, RolloutSpec, RolloutStatus, Versions
from orchestrator.api.disruption.status import NodeResult, Phase, Requester, Status
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects.kinds import DEPLOYMENT, NAMESPACE, NODE, PDB, POD, REPLICA_SET
from orchestrator.kube.objects.meta import name_of, timestamp, uid_of
from orchestrator.kube.objects.nodes import HOSTNAME, INSTANCE_TYPE, ZONE
from orchestrator.sandbox import manifests
from tests.support.space import SERVICE_ACCOUNT

PAST = "past"
# A rollout with this window lists its nodes, and begins none.
CLOSED = {"schedule": "0 0 29 2 *", "duration": "1m"}
_MERGE = "application/merge-patch+json"
_NODE_INFO = {"kubeletVersion": "v1.34.1", "kernelVersion": "6.12.40", "osImage": "Linux", "bootID": "first"}


def fill(api, size):
    """The nodes are `node-0` and so on, in the NodePool `default`. The workloads are those of the race."""
    fleet, names = Fleet(size), [f"node-{number}" for number in range(size)]
    workloads, places = fleet.workloads(), fleet.places(names, seed=1)
    pool = machines.add_pool(api, "default", "10%")
    # For placeholder pods.
    api.create(SERVICE_ACCOUNT, SERVICE_ACCOUNT.new({"name": "default", "namespace": "kube-system"}))
    uids = in_parallel(lambda number: add_node(api, pool, names[number], number), range(size))
    in_parallel(lambda name: _add_namespace(api, name), sorted({each.namespace for each in workloads}))
    in_parallel(lambda each: _add_workload(api, fleet, each, places[each.key]), workloads)
    residents = {name: [] for name in names}
    for each in workloads:
        for node in places[each.key]:
            residents[node].append(each)
    commands = in_parallel(lambda name: _add_past_command(api, name, residents[name]), names)
    _add_past_rollout(api, commands, uids)


def add_node(api, pool, name, number=0):
    """Returns its UID."""
    claim = manifests.node_claim(pool, name)
    labels = claim["metadata"]["labels"]
    labels |= {INSTANCE_TYPE: "medium", ZONE: f"zone-{number % 3}"}
    api.create(NODE_CLAIM, claim)
    labels |= {HOSTNAME: name, "rack": f"r{number % 100}"}
    labels |= {f"example.com/label-{each}": f"value-{number % 7}" for each in range(20)}
    conditions = [{"type": each, "status": "False"} for each in ("MemoryPressure", "DiskPressure", "PIDPressure")]
    size = {"cpu": "4", "memory": "16Gi", "pods": "110"}
    status = {"conditions": [*conditions, {"type": "Ready", "status": "True"}], "nodeInfo": _NODE_INFO}
    status |= {"capacity": size, "allocatable": size}
    node = api.create(
        NODE, NODE.new({"name": name, "labels": labels}, spec={"providerID": f"bench:///{name}"}, status=status)
    )
    # Admission taints every new Node, and no controller is here to see that it is Ready.
    api.request("PATCH", NODE.path(name), {"spec": {"taints": None}}, content_type=_MERGE)
    machines.report(api, name_of(claim), name, "Initialized")
    return uid_of(node)


def _add_namespace(api, name):
    api.create(NAMESPACE, NAMESPACE.new({"name": name, "labels": {"team": name}}))
    api.create(SERVICE_ACCOUNT, SERVICE_ACCOUNT.new({"name": "default", "namespace": name}))


def _add_workload(api, fleet, workload, nodes):
    made = {kind: api.create(kind, manifest) for kind, manifest in fleet.manifests(workload)}
    count, deployment, digest = len(nodes), made[DEPLOYMENT], uuid.uuid4().hex[:10]
    counts = {"observedGeneration": 1, "replicas": count, "readyReplicas": count, "availableReplicas": count}
    api.set_status(DEPLOYMENT, deployment, counts | {"updatedReplicas": count})
    if PDB in made:
        healthy = {"expectedPods": count, "currentHealthy": count, "desiredHealthy": count - 1}
        api.set_status(PDB, made[PDB], healthy | {"observedGeneration": 1, "disruptionsAllowed": 1})

    def child_of(kind, owner, name):
        owners = [{**kind.reference(owner), "controller": True}]
        return {**template["metadata"], "name": name, "namespace": workload.namespace, "ownerReferences": owners}

    template = deployment["spec"]["template"]
    labels = template["metadata"]["labels"] = {**template["metadata"]["labels"], "pod-template-hash": digest}
    spec = {"replicas": count, "selector": {"matchLabels": labels}, "template": template}
    metadata = child_of(DEPLOYMENT, deployment, f"{workload.name}-{digest}")
    replica_set = api.create(REPLICA_SET, REPLICA_SET.new(metadata, spec=spec))
    api.set_status(REPLICA_SET, replica_set, counts)
    for node in nodes:
        metadata = child_of(REPLICA_SET, replica_set, f"{name_of(replica_set)}-{uuid.uuid4().hex[:7]}")
        pod = api.create(POD, POD.new(metadata, spec=template["spec"]))
        # As the scheduler does. A pod that is created with its node counts as tied to it.
        binding = {"metadata": {"name": name_of(pod)}, "target": {"name": node}}
        api.request("POST", POD.path_of(pod, "binding"), binding)
        api.request("PATCH", POD.path_of(pod, "status"), {"status": _running(pod)}, content_type=_MERGE)


def _running(pod):
    scheduled, started, ready = (timestamp(datetime.now(UTC) - timedelta(seconds=each)) for each in (68, 63, 60))
    times = {"PodScheduled": scheduled, "Initialized": scheduled, "ContainersReady": ready, "Ready": ready}
    (container,) = pod["spec"]["containers"]
    state = {"ready": True, "restartCount": 0, "imageID": "", "state": {"running": {"startedAt": started}}}
    return {
        "phase": "Running",
        "conditions": [{"type": name, "status": "True", "lastTransitionTime": at} for name, at in times.items()],
        "containerStatuses": [{"name": container["name"], "image": container["image"], **state}],
    }


def _add_past_command(api, node, workloads):
    old, began = f"old-{node}", datetime.now(UTC) - timedelta(days=1)
    command = RolloutSpec(node_pool="default").command_for(PAST, old)
    status = Status.submitted(f"{PAST}-{node}", command, began, Requester("someone", "rollout"))
    status.nodes = [
        NodeResult(role=role, name=name, node=name, node_claim=f"{name}-claim", node_pool="default", state=state)
        for role, name, state in (("candidate", old, "Gone"), ("replacement", node, "Ready"))
    ]
    status.workloads, status.account = [], []
    for each in dict.fromkeys(workloads):
        named = {"kind": "Deployment", "namespace": each.namespace, "name": each.name}
        counts = {"replicas": each.replicas, "fewest_ready": each.replicas, "moves": workloads.count(each)}
        status.workloads.append(Workload(**named, ready=each.replicas, ready_now=each.replicas))
        status.account.append(Entry(**named, **counts, labels={"app": each.name, "team": each.namespace}))
    for phase, seconds in ((Phase.WAITING, 0), (Phase.TERMINATING, 15), (Phase.SUCCEEDED, 25)):
        status.enter(phase, phase, f"{old} is replaced by {node}", began + timedelta(seconds=seconds))
    status.committed_at = began + timedelta(seconds=15)
    record = records.new_record(status)
    del record["metadata"]["finalizers"]
    record = api.create(records.DISRUPTION, record)
    api.set_status(records.DISRUPTION, record, records.progress_of(status) | records.conditions_for(status, record))
    return status


def _add_past_rollout(api, commands, uids):
    """Its first node has failed and is still there, so that it can be retried."""
    versions = Versions(kubelet="v1.34.1", kernel="6.12.40", os_image="Linux")
    nodes = [
        RolloutNode(
            name=each.candidates[0],
            uid=str(uuid.uuid4()),
            stage="Done",
            command=each.id,
            new_nodes=[each.nodes[1].name],
            before=versions,
            after=versions,
            started_at=each.submitted_at,
            committed_at=each.committed_at,
            finished_at=each.finished_at,
        )
        for each in commands
    ]
    nodes[0] = RolloutNode(name="node-0", uid=uids[0], stage="Failed")
    status = RolloutStatus(
        phase="Failed",
        progress=f"{len(nodes) - 1}/{len(nodes)}",
        nodes=nodes,
        account=joined([], (entry for each in commands for entry in each.account)),
        started_at=commands[0].submitted_at,
        finished_at=commands[-1].finished_at,
        observed_generation=1,
    )
    record = api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": PAST}, spec={"nodePool": "default", "window": CLOSED}))
    api.set_status(NODE_ROLLOUT, record, status.stored())
