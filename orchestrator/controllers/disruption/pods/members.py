"""Live reads of a workload's owner, and of its pods on all nodes."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from orchestrator.api.caching import cached_property
from orchestrator.api.disruption.moves import Workload
from orchestrator.api.disruption.status import NodeState
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.pods.workloads import TEMPLATE_HASH, kind_of, title_of, workload_of
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import DEPLOYMENT, JOB, POD, REPLICA_SET, STATEFUL_SET
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Deployment, Job, ReplicaSet, StatefulSet

# A request's address has a limit.
_MOST_IN_A_LISTING = 30


def deployment_of(lookups: Lookups, workload: Workload) -> Deployment | None:
    return lookups.get(DEPLOYMENT, workload.deployment, workload.namespace) if workload.deployment else None


def owner_of(lookups: Lookups, workload: Workload) -> Deployment | ReplicaSet | StatefulSet | Job | None:
    """None for an operator, and if it is gone."""
    kind, name, namespace = kind_of(workload), workload.name, workload.namespace
    if kind is REPLICA_SET:
        return deployment_of(lookups, workload) or lookups.get(REPLICA_SET, name, namespace)
    if kind is STATEFUL_SET:
        return lookups.get(STATEFUL_SET, name, namespace)
    return lookups.get(JOB, name, namespace) if kind is JOB else None


class Members:
    """One listing serves all the workloads of a namespace that select by the same labels."""

    def __init__(self, lookups: Lookups, leaving: Sequence[Pod], dead: Collection[str | None]) -> None:
        self._lookups, self._leaving = lookups, leaving
        self._committed = {each.title: each for each in lookups.command.workloads or []}
        # A pod can stay bound to a node that is dead or gone for minutes, and even pass for Ready.
        gone = {each.node for each in lookups.command.with_role("candidate") if each.state == NodeState.GONE}
        self._lost = {*gone, *dead}
        self._found: dict[str, list[Pod]] = {}

    def of(self, workload: Workload) -> list[Pod]:
        if workload.title not in self._found:
            self._read(workload)
        return self._found[workload.title]

    def selector(self, workload: Workload) -> dict[str, str]:
        """Empty if nothing is known of its pods' labels."""
        if (committed := self._committed.get(workload.title)) and committed.selector:
            return committed.selector
        owner = owner_of(self._lookups, workload)
        labels = owner["spec"].get("selector", {}).get("matchLabels") if owner else None
        # A released pod has no hash, and an empty value cannot be written in a list of values.
        return {key: value for key, value in (labels or {}).items() if key != TEMPLATE_HASH and value}

    @cached_property
    def _known(self) -> dict[str, Workload]:
        owners = filter(None, (workload_of(pod) for pod in self._leaving if pods.is_tenant(pod)))
        return {each.title: each for each in owners} | self._committed

    def _read(self, workload: Workload) -> None:
        keys, namespace = self.selector(workload).keys(), workload.namespace
        unread = (
            each for title, each in self._known.items() if title not in self._found and each.namespace == namespace
        )
        alike = [workload, *(each for each in unread if not keys or self.selector(each).keys() == keys)]
        if keys:
            del alike[_MOST_IN_A_LISTING:]
            terms = (f"{key} in ({','.join(sorted({self.selector(each)[key] for each in alike}))})" for key in keys)
            listed = self._lookups.cluster.live_items(POD, namespace, labelSelector=",".join(terms))
        else:
            listed = self._lookups.items(POD, namespace)
        by_title = defaultdict(list)
        for pod in listed:
            if not pods.is_finished(pod) and pod["spec"].get("nodeName", "") not in self._lost:
                by_title[title_of(pod)].append(pod)
        self._found |= {each.title: by_title[each.title] for each in alike}
