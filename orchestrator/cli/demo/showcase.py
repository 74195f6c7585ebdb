"""`demo --keep`: gives every controller new work whenever it has finished the last."""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from orchestrator.api.errors import Refused
from orchestrator.client.public import Client
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE
from orchestrator.controllers.workflow.kinds import WORKFLOW
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.install.manifests import manifest_name
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import DEPLOYMENT, Kind
from orchestrator.kube.objects.meta import is_true
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.kube.objects.spreads import SPREAD
from orchestrator.sandbox import sandbox, showcase
from orchestrator.sandbox.control_plane import ControlPlane

NODES = 12
_ROUND_SECONDS = 5
_SHOP_SIZES = (7, 7, 7, 11, 11, 11, 4, 4, 4)
_ROLLOUTS_KEPT = 3
_REPEATED: list[tuple[Kind[Unstructured], JsonObject, Callable[[Unstructured], bool]]] = [
    (FRAMEWORK, showcase.framework(), lambda obj: (obj.get("status") or {}).get("state") == "Completed"),
    (
        JOB_FLOW,
        showcase.job_flow(),
        lambda obj: (obj.get("status") or {}).get("state", {}).get("phase") in ("Succeed", "Failed"),
    ),
    (WORKFLOW, showcase.workflow(), lambda obj: is_true(obj, "Accomplished")),
]


def keep_busy(plane: ControlPlane, client: Client) -> None:
    """Until interrupted. What the user has paused stays paused."""
    api, rollouts = plane.api, client.rollouts
    for template in showcase.job_templates():
        api.create(JOB_TEMPLATE, template)
    api.create(SPREAD, showcase.spread())
    shop = api.create(DEPLOYMENT, showcase.shop(0))
    for round_number in count():
        plane.check_alive()
        # The user may edit or delete any of these.
        with suppress(KubeError, Refused):
            for kind, manifest, has_ended in _REPEATED:
                if not (current := api.get(kind, manifest_name(manifest), "default")):
                    api.create(kind, manifest)
                elif has_ended(current):
                    api.delete(kind, current, propagationPolicy="Foreground")
            earlier = rollouts.list()
            if all(each.phase.is_final for each in earlier):
                pace = {"maxParallel": 3, "maxFailures": NODES, "settle": "2s"}
                rollouts.start(pace, name=f"rotate-{round_number}", node_pool=sandbox.POOL)
                for old in earlier[_ROLLOUTS_KEPT:]:
                    api.request("DELETE", NODE_ROLLOUT.path(old.name))
            size = {"spec": {"replicas": _SHOP_SIZES[round_number % len(_SHOP_SIZES)]}}
            api.request("PATCH", DEPLOYMENT.path_of(shop), size, content_type="application/merge-patch+json")
        time.sleep(_ROUND_SECONDS)
