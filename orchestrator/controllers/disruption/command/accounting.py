"""Keeps a command's account of what each workload has lost."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from orchestrator.api.disruption.account import Entry, Outage
from orchestrator.api.disruption.moves import Workload
from orchestrator.api.disruption.status import Status
from orchestrator.controllers.disruption.eviction.departures import Departure
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.pods.members import owner_of
from orchestrator.controllers.disruption.pods.workloads import MOST_WORKLOADS, Group, is_shared_label, kind_of
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import JOB
from orchestrator.kube.objects.meta import condition, labels_of

# A status must fit in one object.
_LABELS_EACH, _LABELS_IN_ALL = 20, 3000


def open_account(status: Status, survey: Survey) -> None:
    samples = {each.title: each.pod for each in survey.departures}
    status.account, room = [], _LABELS_IN_ALL
    for workload in status.workloads or []:
        owner, entry = owner_of(survey.lookups, workload), _entry(status, workload, survey.group(workload))
        namespace = survey.lookups.namespace_labels(workload.namespace)
        labels = {**namespace, **(labels_of(owner) if owner else {}), **labels_of(samples[workload.title])}
        # A label that people chose, such as `team`, is shorter than those that tools add.
        keys = sorted(
            filter(is_shared_label, labels.keys() - {"kubernetes.io/metadata.name"}), key=lambda e: (len(e), e)
        )
        entry.labels = {key: labels[key] for key in keys[: min(room, _LABELS_EACH)]} or None
        room -= len(entry.labels or ())


def note_groups(status: Status, groups: Mapping[str, Group], now: datetime) -> None:
    if status.account is None:
        # A release that kept none has committed the command.
        status.is_account_partial = True
    for entry in status.account or []:
        if (group := groups.get(entry.title)) is not None:
            entry.note_ready(group.ready, _due(entry, group))
            if entry.down_since and group.ready:
                # This pass may be late, and a pod's own time is in whole seconds.
                ended_at = min(now, _first_ready_at(group, now) + timedelta(seconds=1))
                entry.add_outage(Outage(began_at=entry.down_since, ended_at=max(entry.down_since, ended_at)))
                entry.down_since = None


def note_down(status: Status, titles: Iterable[str], now: datetime) -> None:
    down = list(titles)
    status.note_outages(down)
    for entry in (each for each in status.account or [] if each.title in down):
        entry.fewest_ready, entry.down_since = 0, entry.down_since or now


def note_evicted(status: Status, workload: Workload, group: Group, evicted: list[Departure], now: datetime) -> None:
    """`group` is as it was before."""
    entry, lost = _entry(status, workload, group), sum(pods.is_ready(each.pod) for each in evicted)
    entry.moves += len(evicted)
    uids = {each.uid for each in evicted}
    for move in (move for each in status.workloads or [] for move in each.moving or [] if move.uid in uids):
        move.is_counted = True
    entry.note_ready(max(0, group.ready - lost), _due(entry, group))
    if lost and lost >= group.ready and kind_of(workload) is not JOB:
        note_down(status, [workload.title], now)


def note_unanswered(status: Status, departures: Iterable[Departure]) -> None:
    """Counts the pods that left with no answer to show for it. That was lost, or an operator moved them itself."""
    staying = {each.uid for each in departures if pods.is_active(each.pod)}
    for workload in status.workloads or []:
        for move in (each for each in workload.moving or [] if not each.is_counted and each.uid not in staying):
            move.is_counted = True
            note_move(status, workload.title)


def note_move(status: Status, title: str) -> None:
    for entry in (each for each in status.account or [] if each.title == title):
        entry.moves += 1


def note_batches(status: Status, seconds: Mapping[str, float]) -> None:
    for entry in (each for each in status.account or [] if each.title in seconds):
        entry.batches = (entry.batches or 0) + 1
        entry.batch_seconds = round((entry.batch_seconds or 0) + seconds[entry.title], 1)


def close(status: Status, now: datetime) -> None:
    """A workload that is still down is charged for the time so far."""
    for entry in status.account or []:
        if entry.down_since:
            entry.add_outage(Outage(began_at=entry.down_since, ended_at=now))


def _entry(status: Status, workload: Workload, group: Group) -> Entry:
    account = status.account or []
    if found := next((each for each in account if each.title == workload.title), None):
        return found
    entry = Entry(
        kind="Deployment" if workload.deployment else workload.kind,
        namespace=workload.namespace,
        name=workload.deployment or workload.name,
        replicas=len(group.active) if group.wanted is None else group.wanted,
        fewest_ready=min(group.ready, group.wanted or group.ready),
    )
    status.account = [*account, entry][:MOST_WORKLOADS]
    return entry


def _due(entry: Entry, group: Group) -> int:
    """Neither the pods that its owner has given up meanwhile, nor those that it has added, are lost to us."""
    return entry.replicas if group.wanted is None else min(entry.replicas, group.wanted)


def _first_ready_at(group: Group, now: datetime) -> datetime:
    times = (condition(pod, "Ready").get("lastTransitionTime") for pod in group.all_pods if pods.is_ready(pod))
    return min((datetime.fromisoformat(each) for each in times if each), default=now)
