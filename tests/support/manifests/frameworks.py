"""Framework manifests."""

from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.sandbox.simulation import PREFIX


def role(name="a", tasks=1, retries=0, fancy=False, min_failed=1, min_succeeded=-1, force_after=None, sim=None, **pod):
    """`sim` holds the sandbox's annotations, and `pod` fields of the pod's spec."""
    spec = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "simulated"}], **pod}
    annotations = {PREFIX + knob: str(value) for knob, value in (sim or {}).items()}
    return {
        "name": name,
        "taskNumber": tasks,
        "frameworkAttemptCompletionPolicy": {"minFailedTaskCount": min_failed, "minSucceededTaskCount": min_succeeded},
        "task": {
            "retryPolicy": {"fancyRetryPolicy": fancy, "maxRetryCount": retries},
            "podGracefulDeletionTimeoutSec": force_after,
            "pod": {"metadata": {"annotations": annotations}, "spec": spec},
        },
    }


def framework(*roles, name="job", retries=0, fancy=False, **spec):
    policy = {"fancyRetryPolicy": fancy, "maxRetryCount": retries}
    return FRAMEWORK.new({"name": name}, spec={"retryPolicy": policy, "taskRoles": list(roles or [role()]), **spec})
