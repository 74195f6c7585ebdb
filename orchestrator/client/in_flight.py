"""What is in flight, and what a freeze cannot stop, going by the objects in the cluster."""

from collections.abc import Iterable, Iterator, Mapping

from orchestrator.api.disruption.freeze import Freeze, FreezeReport
from orchestrator.api.disruption.policy import PolicyPhase
from orchestrator.api.disruption.status import NodeState, Phase, Status
from orchestrator.api.disruption.work import Work
from orchestrator.api.errors import Unreadable
from orchestrator.client.rollouts import rollout_from
from orchestrator.controllers.disruption.nodes.autoscalers import has_disrupted_taint
from orchestrator.controllers.disruption.storage.record import status_of
from orchestrator.kube.objects.meta import created_at, is_deleting, name_of
from orchestrator.kube.objects.shapes import Node, Unstructured


def despite(freeze: Freeze, records: list[Unstructured], nodes: Iterable[Node]) -> FreezeReport:
    statuses = [each for each in _unfinished(records) if isinstance(each, Status)]
    candidates = [node for each in statuses for node in each.with_role("candidate")]
    ending = {node.node or node.name for node in candidates if node.state == NodeState.DELETING}
    ending |= {name_of(node) for node in nodes if is_deleting(node) or has_disrupted_taint(node)}
    rebooting = sorted(node.name for node in candidates if node.state == NodeState.REBOOTING)
    held = [each for each in statuses if each.phase is not Phase.ROLLING_BACK and each.action != "release"]
    unconfirmed = sorted(each.id for each in held if not each.frozen_at)
    return FreezeReport(freeze=freeze, draining=sorted(ending), rebooting=rebooting, unconfirmed=unconfirmed)


def commands(
    records: list[Unstructured], pending: list[Status], errors: Mapping[str, str], has_workers: bool
) -> Iterable[Work]:
    work = {each.id: _work_of(each, errors.get(each.id), has_workers) for each in pending}
    for each in _unfinished(records):
        if isinstance(each, Status):
            work[each.id] = _work_of(each, errors.get(each.id), has_workers)
        else:
            work[each.name] = each
    return work.values()


def rollouts(records: list[Unstructured]) -> Iterator[Work]:
    # A large one takes long to read.
    for each in map(rollout_from, filter(is_open, records)):
        if not each.phase.is_final:
            phase, since = f"{each.phase} {each.progress}", each.since or each.started_at
            yield Work(
                kind="rollout", name=each.name, phase=phase, waits_for=each.message, since=since, remedy=each.remedy
            )


def policies(records: list[Unstructured]) -> Iterator[Work]:
    for policy in records:
        name, status = name_of(policy), policy.get("status") or {}
        if (phase := status.get("phase")) in (PolicyPhase.HALTED, PolicyPhase.WAITING):
            yield Work(
                kind="policy",
                name=name,
                phase=phase,
                waits_for=status.get("message", ""),
                since=status.get("since") or created_at(policy),
                remedy=f"kubectl edit nodepolicy {name}" if phase == PolicyPhase.HALTED else None,
            )


def is_open(record: Unstructured) -> bool:
    return "finishedAt" not in (record.get("status") or {})


def _unfinished(records: list[Unstructured]) -> Iterator[Status | Work]:
    """One that cannot be read is described."""
    for record in records:
        try:
            if is_open(record):
                yield status_of(record)
        except Unreadable as error:
            name, since = name_of(record), created_at(record)
            yield Work(kind="command", name=name, phase="Unknown", waits_for=str(error), since=since)


def _work_of(command: Status, error: str | None, has_workers: bool) -> Work:
    """A command's own message is from the last pass that got anywhere."""
    obstacle = error if has_workers else "no worker is running"
    return Work(
        kind="command",
        name=command.id,
        part_of=command.rollout,
        phase=command.phase,
        waits_for=obstacle or command.message,
        since=command.frozen_at or command.waiting_since,
        remedy="orchestrator doctor" if obstacle else command.remedy,
    )
