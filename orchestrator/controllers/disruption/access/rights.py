"""Who may do what."""

from enum import StrEnum

from orchestrator.controllers.disruption.gates.record import APPROVAL, GATE
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.queries import QUERY
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.cluster_id import READS_CLUSTER_ID
from orchestrator.kube.objects.kinds import NAMESPACE, NODE
from orchestrator.kube.objects.permissions import Permission


class Right(StrEnum):
    """Each is a verb on `disruptions`. Kubernetes itself knows nothing of the last two."""

    READ = "get"
    LIST = "list"
    SUBMIT = "create"
    CANCEL = "delete"
    OVERRIDE = "override"
    # For our own processes, which act for a caller whose rights have been checked.
    DELEGATE = "delegate"


# Never `list`: an answer is for whoever knows the query's random name.
_ASKS = Permission(QUERY, "create get")
# The roles that the chart offers. Each works for kubectl as well as for the HTTP API.
GRANTS = {
    "read": (
        *(Permission(kind, "get list watch") for kind in (DISRUPTION, NODE_ROLLOUT, NODE_POLICY, FREEZE, GATE)),
        Permission(NODE, "list"),
        _ASKS,
        # By this a client makes sure that its kubeconfig and its Redis are for one cluster.
        Permission(NAMESPACE, "get", names=READS_CLUSTER_ID.names),
    ),
    "submit": (Permission(DISRUPTION, "create"), Permission(NODE_ROLLOUT, "create patch"), _ASKS),
    "cancel": (Permission(DISRUPTION, "patch delete"), Permission(NODE_ROLLOUT, "patch delete")),
    "override": (Permission(DISRUPTION, "override"),),
    "approve": (Permission(APPROVAL, "create"), Permission(DISRUPTION, "get"), Permission(NODE_ROLLOUT, "get")),
    "freeze": (Permission(FREEZE, "list create delete"), Permission(DISRUPTION, "get list"), Permission(NODE, "list")),
}
