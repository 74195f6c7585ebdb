"""What the chart needs done before Helm applies it, and cannot say in a template."""

import secrets
import time
from contextlib import suppress

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects.kinds import POD, REPLICA_SET, SECRET, STATEFUL_SET
from orchestrator.kube.objects.meta import annotations_of, controller_of, is_deleting, labels_of

# Helm and Argo CD would remove what looks like the release's own, and is not in the chart.
_KEPT = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
}


def ensure_secret(api: KubeApi, namespace: str, name: str, key: str, prefix: str = "") -> str:
    """A tool that renders the chart without the cluster would make a template's random password anew each time."""
    found = api.get(SECRET, name, namespace)
    if found is None:
        metadata = {"name": name, "namespace": namespace, "annotations": _KEPT}
        api.create(SECRET, SECRET.new(metadata, stringData={key: prefix + secrets.token_hex(20)}))
    elif not _KEPT.items() <= annotations_of(found).items():
        api.merge(SECRET, found, {"metadata": {"annotations": _KEPT}})
    return f"secret/{name} {'is already there' if found else 'created'}"


def keep_earlier_redis(api: KubeApi, namespace: str, name: str) -> bool:
    """Helm would delete an earlier chart's StatefulSet before the new Redis had copied its data.

    Its pod is given to a ReplicaSet, which the new Deployment takes for an old revision and so ends in its own time.
    Returns whether there was such a pod.
    """
    if stateful_set := api.get(STATEFUL_SET, name, namespace):
        with suppress(NotFound):
            api.delete(STATEFUL_SET, stateful_set, propagationPolicy="Orphan")
    # Its pod has been released by the time that it is gone.
    while api.get(STATEFUL_SET, name, namespace):
        time.sleep(0.2)
    pod = api.get(POD, f"{name}-0", namespace)
    if pod is None or is_deleting(pod) or controller_of(pod):
        return False
    labels = labels_of(pod)
    template = {"metadata": {"labels": labels}, "spec": {**pod["spec"], "nodeName": None}}
    metadata = {"name": f"{name}-earlier", "namespace": namespace, "labels": labels, "annotations": _KEPT}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    with suppress(Conflict):
        api.create(REPLICA_SET, REPLICA_SET.new(metadata, spec=spec))
    return True
