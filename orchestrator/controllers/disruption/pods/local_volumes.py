"""The volumes whose data is on one node alone. They are cached, since one that no pod uses now is lost all the same."""

from collections.abc import Iterable, Sequence

from orchestrator.controllers.disruption.pods.losses import Loss
from orchestrator.kube.objects.kinds import VOLUME
from orchestrator.kube.objects.meta import cached_labels, name_of, namespace_of, pick
from orchestrator.kube.objects.nodes import HOSTNAME
from orchestrator.kube.objects.pods import claim_names_of, ephemeral_claims_of
from orchestrator.kube.objects.shapes import IdentityMeta, Labelled, Pod
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata
from orchestrator.kube.objects.workload_shapes import Volume, VolumeSpec
from orchestrator.sdk import Cluster, Watch

BY_HOST = "host"


def _trim(volume: Volume) -> Volume:
    fields = {"spec": subset(volume["spec"], VolumeSpec), "status": pick(volume.get("status", {}), "phase")}
    return subset({**fields, "metadata": trimmed_metadata(volume, IdentityMeta)}, Volume)


def _hosts_of(volume: Volume) -> set[str]:
    """The values by which its affinity could name one node. Each CSI driver has a key of its own for that."""
    required = volume["spec"].get("nodeAffinity", {}).get("required")
    if not required or volume.get("status", {}).get("phase") != "Bound":
        return set()
    named = [
        {
            each["values"][0]
            for each in (*term.get("matchExpressions", []), *term.get("matchFields", []))
            if each["operator"] == "In" and len(each["values"]) == 1 and not each["key"].endswith(("zone", "region"))
        }
        for term in required["nodeSelectorTerms"]
    ]
    return set.intersection(*named)


def _is_unpinned(volume: Volume) -> bool:
    """Its data is wherever its pod happens to run."""
    return "hostPath" in volume["spec"] and "nodeAffinity" not in volume["spec"]


VOLUMES = Cached(VOLUME, _trim)
WATCH = Watch(
    VOLUMES,
    indexes={BY_HOST: _hosts_of},
    keep=lambda each: bool(_hosts_of(each)) or _is_unpinned(each),
)


def names_of(node: Labelled) -> set[str]:
    return {name_of(node), cached_labels(node).get(HOSTNAME, name_of(node))}


def cached_on(cluster: Cluster, node: Labelled) -> list[Volume]:
    return [volume for name in names_of(node) for volume in cluster.find(VOLUMES, BY_HOST, name)]


def claim_of(volume: Volume) -> str:
    reference = volume["spec"].get("claimRef", {})
    return f"{reference.get('namespace')}/{reference.get('name')}"


def claims_of(pod: Pod) -> set[str]:
    return {f"{namespace_of(pod)}/{name}" for name in claim_names_of(pod)}


def among(volumes: Iterable[Volume], node: Labelled, pods: Sequence[Pod]) -> list[Volume]:
    """Those that are local to the node, which has these pods."""
    mounted = {claim for pod in pods for claim in claims_of(pod)}
    # Such a volume is deleted with its pod in any case.
    ephemeral = {f"{namespace_of(pod)}/{name}" for pod in pods for name in ephemeral_claims_of(pod)}

    def is_local(volume: Volume) -> bool:
        return bool(_hosts_of(volume) & names_of(node)) or (_is_unpinned(volume) and claim_of(volume) in mounted)

    found = {name_of(each): each for each in volumes if is_local(each) and claim_of(each) not in ephemeral}
    return [found[name] for name in sorted(found)]


def loss_of(volume: Volume, node: Labelled) -> Loss:
    what = f"local volume {name_of(volume)} of claim {claim_of(volume)}"
    objection = f"the data in {what} would be lost with {name_of(node)}; move it, and delete the claim"
    return Loss(what, objection, check="local-data")
