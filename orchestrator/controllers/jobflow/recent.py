"""The flows that this process has parsed lately. The cache says whether each is still the current version."""

import threading
from collections import OrderedDict

from orchestrator.api.caching import cached_property
from orchestrator.controllers.jobflow.decisions.active_steps import ActiveSteps
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.kube.objects.meta import uid_of, version_of
from orchestrator.kube.objects.shapes import Named, Unstructured

_STEPS_KEPT = 5000


class Parsed:
    def __init__(self, obj: Unstructured) -> None:
        self.flow = Flow.parse(obj)
        self.weight = max(len(self.flow.spec.flows), len(self.flow.status.job_status_list), 10)

    @cached_property
    def active_steps(self) -> ActiveSteps:
        return ActiveSteps(self.flow)


_lock = threading.Lock()
_by_uid: OrderedDict[str, Parsed] = OrderedDict()


def find(current: Named) -> Parsed | None:
    parsed = _by_uid.get(uid_of(current))
    return parsed if parsed and version_of(parsed.flow.obj) == version_of(current) else None


def keep(obj: Unstructured) -> Parsed:
    parsed = Parsed(obj)
    with _lock:
        _by_uid[uid_of(obj)] = parsed
        _by_uid.move_to_end(uid_of(obj))
        excess = sum(each.weight for each in _by_uid.values()) - _STEPS_KEPT
        while excess > 0:
            excess -= _by_uid.popitem(last=False)[1].weight
    return parsed
