"""The verdict on replacing each node, from the facts that Redis has.

It lacks those that take a request: a provider's drain rules, which DaemonSets exist, and who mounts a hostPath volume.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, cast

from orchestrator.api.disruption.command import CommandFields
from orchestrator.controllers.disruption.checks import unmanaged
from orchestrator.controllers.disruption.checks.verdict import Facts, verdict
from orchestrator.controllers.disruption.fleet import pdbs
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.nodes.readiness import is_dead
from orchestrator.controllers.disruption.pods import cached_pods, jobs, local_volumes, losses, marks
from orchestrator.kube.objects.meta import full_name_of, name_of, namespace_of, pick
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Job, Pdb, Volume
from orchestrator.sdk import Store

REPLACE = CommandFields(launch=True)


class Subject(NamedTuple):
    """What follows from a Node alone, and so is worked out only when that changes."""

    node: CachedNode
    hosts: set[str]
    # The verdict for as long as nothing on it could block.
    if_empty: list[str]

    @classmethod
    def of(cls, node: CachedNode) -> "Subject":
        if_empty = _messages(Facts(node, is_left_running=unmanaged.is_unmanaged(node)), marks.NEVER)
        return cls(node, local_volumes.names_of(node), if_empty)


class _Resident(NamedTuple):
    pod: Pod
    node: str
    job: str | None

    @classmethod
    def of(cls, pod: Pod | None) -> "_Resident | None":
        return cls(pod, pod["spec"]["nodeName"], losses.job_name_of(pod)) if pod else None


class _Grounds(NamedTuple):
    """A view gives the very same object until that changes, which makes these quick to compare."""

    subject: Subject
    is_dead: bool
    residents: Sequence[_Resident]
    jobs: Mapping[str, Job]
    volumes: Sequence[Volume]
    pdbs: Mapping[str, Sequence[Pdb]]


class _Judgement(NamedTuple):
    grounds: _Grounds
    messages: list[str]
    # When the first of its pods' guards lapses.
    lasts_until: datetime


class Verdicts:
    """Judges a node again only when its facts have changed."""

    def __init__(self, store: Store) -> None:
        self._redis = store.redis
        self._pods = store.cache(cached_pods.WATCH.cached).view(lambda pod: _Resident.of(pod.get("evidence")))
        self._jobs = store.cache(jobs.WATCH.cached).view(lambda job: job["retries"])
        self._volumes = store.cache(local_volumes.WATCH.cached).view(_with_hosts)
        self._pdbs = store.cache(pdbs.WATCH.cached).view(_selector_only)
        self._judged: dict[str, _Judgement] = {}
        self._lock = threading.Lock()

    def on(self, subjects: Mapping[str, Subject], now: datetime) -> dict[str, list[str]]:
        """The messages of each node's blockers. Both are by the node's name."""
        with self._lock:
            self._judged = {name: self._judge(name, each, now) for name, each in self._grounds(subjects, now).items()}
            judged = self._judged
        return {name: judged[name].messages if name in judged else each.if_empty for name, each in subjects.items()}

    def _judge(self, name: str, grounds: _Grounds, now: datetime) -> _Judgement:
        known = self._judged.get(name)
        if known and known.grounds == grounds and now < known.lasts_until:
            return known
        # In the order of a listing, since that decides which of a Job's pods is one too many.
        node, pods = grounds.subject.node, sorted((each.pod for each in grounds.residents), key=full_name_of)
        facts = Facts(
            node,
            pods,
            is_dead=grounds.is_dead,
            is_left_running=unmanaged.is_unmanaged(node),
            jobs=grounds.jobs,
            volumes=local_volumes.among(grounds.volumes, node, pods),
            pdbs=grounds.pdbs,
        )
        ends = (end for pod in pods if (end := marks.guard_ends_at(pod)) and end > now)
        return _Judgement(grounds, _messages(facts, now), min(ends, default=marks.NEVER))

    def _grounds(self, subjects: Mapping[str, Subject], now: datetime) -> dict[str, _Grounds]:
        """Of the nodes that have anything on them that could block."""
        overlapped = {full_name_of(pod): _Resident.of(pod) for pod in pdbs.overlapped_pods(self._redis)}
        by_node, by_host = defaultdict(list), defaultdict(list)
        for resident in filter(None, (overlapped | self._pods.current()).values()):
            by_node[resident.node].append(resident)
        for volume, hosts in self._volumes.current().values():
            for host in hosts:
                by_host[host].append(volume)
        all_jobs = self._jobs.current()
        all_pdbs = self._pdbs_in({namespace_of(each.pod) for each in overlapped.values() if each})
        found = {}
        for name, subject in subjects.items():
            residents = by_node.get(name, [])
            volumes = [volume for host in subject.hosts for volume in by_host.get(host, [])]
            if residents or volumes:
                own_jobs = {each.job: job for each in residents if each.job and (job := all_jobs.get(each.job))}
                dead = is_dead(subject.node, now, now)
                found[name] = _Grounds(subject, dead, residents, own_jobs, volumes, all_pdbs)
        return found

    def _pdbs_in(self, namespaces: set[str]) -> dict[str, list[Pdb]]:
        found: dict[str, list[Pdb]] = defaultdict(list)
        if namespaces:
            for pdb in sorted(self._pdbs.current().values(), key=name_of):
                found[namespace_of(pdb)].append(pdb)
        return {name: found[name] for name in namespaces}


def _selector_only(pdb: Pdb) -> Pdb:
    """It stays the same while its pods come and go."""
    return cast(Pdb, {"metadata": pick(pdb["metadata"], "name", "namespace"), "spec": pdb["spec"]})


def _with_hosts(volume: Volume) -> tuple[Volume, Iterable[str]]:
    return volume, local_volumes.WATCH.index_values(local_volumes.BY_HOST, volume)


def _messages(facts: Facts, now: datetime) -> list[str]:
    return [each.message for each in verdict(facts, REPLACE, now)]
