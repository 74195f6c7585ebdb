"""What the framework controller caches. Of pods and ConfigMaps, only those with a framework's label."""

from orchestrator.controllers.framework import backup, snapshots
from orchestrator.kube.objects.frameworks import FRAMEWORK, NAME_LABEL
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD
from orchestrator.kube.objects.meta import full_name, full_name_of, labels_of, namespace_of, pick
from orchestrator.kube.objects.pods import is_finished
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cache import each_to, legacy_watch
from orchestrator.runtime.trimming import whole

BY_FRAMEWORK = "framework"


def _framework_of(child: Object) -> list[str]:
    name = labels_of(child).get(NAME_LABEL)
    return [full_name(name, namespace_of(child))] if name else []


def _labelled(child: Object) -> Object:
    metadata = pick(child["metadata"], "deletionGracePeriodSeconds", "finalizers")
    return {"metadata": {**metadata, "labels": pick(labels_of(child), NAME_LABEL)}}


def _trim_pod(pod: Object) -> Object:
    status = pick(pod["status"], "phase", "podIP", "hostIP")
    if is_finished(pod):
        status |= pick(pod["status"], "reason", "message")
        for field in ("initContainerStatuses", "containerStatuses"):
            status[field] = [pick(container, "name", "state") for container in pod["status"].get(field, [])]
    return {**_labelled(pod), "spec": pick(pod["spec"], "nodeName"), "status": status}


WATCHES = (
    legacy_watch(
        FRAMEWORK,
        whole,
        each_to(lambda obj: [full_name_of(obj)]),
        on_delete=backup.forget,
        witness=snapshots.framework_deleted,
    ),
    legacy_watch(CONFIG_MAP, _labelled, each_to(_framework_of), selector=NAME_LABEL),
    legacy_watch(
        POD,
        _trim_pod,
        each_to(_framework_of),
        {BY_FRAMEWORK: _framework_of},
        selector=NAME_LABEL,
        witness=snapshots.pod_deleted,
    ),
)
