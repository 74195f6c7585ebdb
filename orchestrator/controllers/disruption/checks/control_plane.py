"""No command deletes a control-plane node, and only one at a time is rebooted, by whoever's tool. Pure decisions."""

from collections.abc import Iterable, Iterator, Sequence

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.objects.meta import cached_labels, is_true, name_of
from orchestrator.kube.objects.shapes import Labelled

_LABELS = (
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    # RKE and k3s, which can also keep etcd on nodes of its own.
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/etcd",
    "node.kubernetes.io/microk8s-controlplane",
)


def is_control_plane(node: Labelled) -> bool:
    return not cached_labels(node).keys().isdisjoint(_LABELS)


def leads_to_reboot(command: CommandFields) -> bool:
    """A rollout drains a node so that somebody's own tool can reboot it."""
    return command.does.comes_back or (command.does.leaves_drained and command.rollout is not None)


def refusal(name: str, command: CommandFields) -> Iterator[Blocker]:
    """Of the command, on a node of the control plane."""
    if command.does.ends_machine:
        message = (
            f"{name} is a control-plane machine, and removing one takes care of etcd that we do not give; "
            "use the tool that manages your control plane"
        )
        yield Blocker(reason=Reason.CANNOT_TERMINATE, message=message)
    elif command.does.comes_back:
        message = f"{name} is a control-plane machine, and the cluster's API may be down while it reboots"
        yield Blocker(check="control-plane", reason=Reason.BLOCKED, message=message)


def unready_peers(name: str, nodes: Iterable[CachedNode]) -> Iterator[Blocker]:
    """A second member that is down may cost etcd its quorum, so nothing overrides this."""
    peers = [each for each in nodes if is_control_plane(each) and name_of(each) != name]
    if down := sorted(name_of(each) for each in peers if not is_true(each, "Ready")):
        message = (
            f"{name} is rebooted only while the rest of the control plane is Ready; "
            f"wait for {down[0]}{and_more(len(down))}"
        )
        yield Blocker(reason=Reason.BLOCKED, message=message)
    elif drained := sorted(name_of(each) for each in peers if markers.is_drained(each)):
        # Its drain has ended and holds no share any more, but it may go down at any moment.
        yield Blocker(reason=Reason.BLOCKED, message=awaiting(drained[0]), remedy=f"orchestrator release {drained[0]}")


def awaiting(peer: str) -> str:
    return f"control-plane machines are rebooted one at a time; wait until {peer}, which was drained, is back"


def quota(names: Sequence[str]) -> Quota:
    """Its blocker has no check, so that overriding `budget` does not lift it."""
    advice = "name only one, or use a rollout" if len(names) > 1 else "wait, or use a rollout"
    message = f"control-plane machines are rebooted one at a time; {advice}"
    return Quota("control-plane", dict.fromkeys(names, 1.0), Blocker(reason=Reason.BUDGET_EXCEEDED, message=message), 1)
