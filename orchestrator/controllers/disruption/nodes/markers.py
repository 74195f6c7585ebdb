"""What commands and rollouts leave on Nodes and providers' objects, as pure functions from an object to a merge patch.

Markers only point to a record. A kubelet can write them, so they authorize nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Literal, cast

from pydantic import AwareDatetime, Field
from typing_extensions import ReadOnly

from orchestrator.api.model import Model
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT, NO_SCALE_DOWN
from orchestrator.kube.objects.meta import cached_annotations, cached_labels
from orchestrator.kube.objects.nodes import has_taint, taints_of
from orchestrator.kube.objects.shapes import HasNodeSpec, Labelled, NodeSpec, Patch, PodClass, Taint

# Karpenter strips its own taint from nodes that it is not disrupting, so we cannot borrow that one.
TAINT = "orchestrator.dev/disrupting"
# Cluster Autoscaler would expect any other taint on the group's next node too, and add none.
# A managed one takes no flag that would tell it otherwise.
STATUS_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/orchestrator-disrupting"
TAINTS = (TAINT, STATUS_TAINT)
# A machine that we launch is born with it, if gates are to test it. It gives way to a cordon, which lets DaemonSets in.
UNTESTED_TAINT = "orchestrator.dev/untested"
# On a node that has just joined, until a command that has such gates knows whether the node is its own.
JOINING_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/orchestrator-joining"
# Steers a pod away from a node on which it has failed, or from a candidate whose other taints it tolerates.
AVOID_TAINT = "orchestrator.dev/avoid"
MARKER = "orchestrator.dev/marker"
# On a node whose turn in a rollout is still to come.
QUEUED = "orchestrator.dev/queued"
# Steers moved pods away from such nodes, so that each pod moves once.
QUEUED_TAINT = "orchestrator.dev/queued"
# Comes and goes with that taint if the rollout launches machines, so that a placeholder or a guide can name them all.
QUEUED_LABEL = "orchestrator.dev/queued"
# On a candidate and its replacement, with the command's id, so that a guide on the one can point to the other.
PAIR_LABEL = "orchestrator.dev/pair"
# Outlives its command, until the node is released.
DRAINED = "orchestrator.dev/drained"
# Only for the order in which a policy takes nodes.
REBOOTED_AT = "orchestrator.dev/rebooted-at"
# Takes a node out of cloud load balancers. Its value tells ours from anyone else's.
NO_TRAFFIC = "node.kubernetes.io/exclude-from-external-load-balancers"
_OURS = "orchestrator"
# On a placeholder pod, with its command's id.
PLACEHOLDER = "orchestrator.dev/placeholder"
# A guide is a placeholder in all but its purpose, and has this label too.
GUIDE = "orchestrator.dev/guide"
# On the pod of a Job that tests or reboots the very node that it runs on.
PINNED = "orchestrator.dev/pinned"
PLACEHOLDER_CLASS = "orchestrator-capacity-request"
# An earlier release gave most placeholders this one. Its value is too low, and the value of a class cannot be changed.
_EARLIER_CLASS = "orchestrator-placeholder"
# All the annotations that these functions read, so a cache must keep them.
ANNOTATIONS = (MARKER, QUEUED, DRAINED, REBOOTED_AT, NO_SCALE_DOWN, DO_NOT_DISRUPT)


class MarkedNode(Labelled, HasNodeSpec):
    pass


class _HasPriorityClass(Labelled):
    spec: ReadOnly[PodClass]


class _Holder(Model):
    """Of the autoscalers' guards. A command and the rollouts in which its node is queued may hold the same ones."""

    version: Literal[1] = 1
    # The do-not-disrupt annotation is ours to remove, or to set back to the value it displaced.
    guard: bool = False
    displaced: str | None = None
    # Likewise Cluster Autoscaler's guard, which we set only on a node that is in no pool.
    no_scale_down: bool | None = None

    def text(self, **changes: object) -> str:
        return self.model_copy(update=changes).model_dump_json(exclude_none=True)

    def text_without_guards(self) -> str:
        return self.text(guard=False, displaced=None, no_scale_down=None)


class Marker(_Holder):
    command: str = Field(min_length=1, max_length=253)
    # The cordon is ours to lift.
    cordon: bool | None = None
    # On a replacement that we launched: its candidate, by which its share of the pool's limits is known.
    replaces: str | None = None
    # On a drained node: the boot in which it needs no test, and the gates that must test it in any other.
    boot_id: str | None = None
    gates: list[str] | None = None
    # A cache that has this has every earlier change to any Node.
    stamped_at: AwareDatetime | None = None


class Queued(_Holder):
    rollouts: list[Annotated[str, Field(min_length=1, max_length=63)]] = Field(max_length=1000)


class _Versioned(Model):
    version: int


def annotate(obj: Labelled, wanted: Mapping[str, str | None]) -> Patch | None:
    """None removes an annotation. There is no patch if all are as wanted already."""
    is_done = all(cached_annotations(obj).get(name) == value for name, value in wanted.items())
    return None if is_done else {"metadata": {"annotations": wanted}}


def marker_of(obj: Labelled, annotation: str = MARKER) -> Marker | None:
    return Marker.parse_or_none(cached_annotations(obj).get(annotation))


def _queued_of(obj: Labelled) -> Queued | None:
    return Queued.parse_or_none(cached_annotations(obj).get(QUEUED))


def newer_marker(obj: Labelled) -> str | None:
    """The name of an annotation of ours that a later release wrote."""
    for annotation in (MARKER, QUEUED, DRAINED):
        if (note := _Versioned.parse_or_none(cached_annotations(obj).get(annotation))) and note.version > 1:
            return annotation
    return None


def command_of_placeholder(pod: _HasPriorityClass) -> str | None:
    """None for any other pod."""
    is_placeholder = pod["spec"].get("priorityClassName") in (PLACEHOLDER_CLASS, _EARLIER_CLASS)
    return cached_labels(pod).get(PLACEHOLDER) or None if is_placeholder else None


def has_foreign_guard(node: Labelled) -> bool:
    return cached_annotations(node).get(DO_NOT_DISRUPT) == "true" and not any(each.guard for each in _holders(node))


def has_foreign_scale_down_guard(node: Labelled) -> bool:
    is_ours = any(each.no_scale_down for each in _holders(node))
    return cached_annotations(node).get(NO_SCALE_DOWN) == "true" and not is_ours


def _holders(node: Labelled) -> list[_Holder]:
    return [each for each in (marker_of(node), _queued_of(node)) if each]


def is_drained(node: Labelled) -> bool:
    return bool(_spec_of(node).get("unschedulable") and marker_of(node, DRAINED))


def _spec_of(obj: Labelled) -> NodeSpec:
    """Only a Node has a cordon or a taint of ours, and the cached copy of a provider's object has no spec at all."""
    return cast(NodeSpec, obj.get("spec", {}))


def _undrained(obj: Labelled) -> Marker | None:
    """The note on a node that someone has since uncordoned. Left there, it would claim the next cordon as ours."""
    return None if _spec_of(obj).get("unschedulable") else marker_of(obj, DRAINED)


def _command_of(taint: Taint) -> str | None:
    return taint.get("value") if taint["key"] in (*TAINTS, UNTESTED_TAINT, JOINING_TAINT, AVOID_TAINT) else None


def commands_marking(obj: Labelled) -> set[str]:
    commands = set(filter(None, map(_command_of, _spec_of(obj).get("taints") or [])))
    commands.update(filter(None, [cached_labels(obj).get(PAIR_LABEL)]))
    return commands | {marker.command for marker in (marker_of(obj), _undrained(obj)) if marker}


def guard_annotations(
    present: Mapping[str, str], command: str, replaces: str | None = None, is_plain: bool = False
) -> dict[str, str]:
    """The guard and its owner. The caller holds the node lock, so another command's marker is a leftover.

    A Node that `is_plain` is in no provider's pool, and may be Cluster Autoscaler's.
    """
    marker = Marker.parse_or_none(present.get(MARKER)) or Marker(command=command, replaces=replaces)
    marker.command = command
    _share_guards(marker, queued := Queued.parse_or_none(present.get(QUEUED)))
    wanted = {**_take_guards(marker, present, is_plain), MARKER: marker.text()}
    if queued:
        _share_guards(queued, marker)
        wanted[QUEUED] = queued.text()
    return wanted


def _share_guards(holder: _Holder, other: _Holder | None) -> None:
    """Whichever of the two lets go last removes them."""
    if other and other.guard:
        holder.guard, holder.displaced = True, other.displaced
    if other and other.no_scale_down:
        holder.no_scale_down = True


def _take_guards(holder: _Holder, present: Mapping[str, str], is_plain: bool) -> dict[str, str]:
    if (value := present.get(DO_NOT_DISRUPT)) != "true":
        holder.guard, holder.displaced = True, value
    if is_plain and NO_SCALE_DOWN not in present:
        holder.no_scale_down = True
    autoscalers = {NO_SCALE_DOWN: "true"} if holder.no_scale_down else {}
    return {DO_NOT_DISRUPT: "true", **autoscalers}


def queued_by(node: MarkedNode) -> list[str]:
    tainting = [taint["value"] for taint in taints_of(node) if taint["key"] == QUEUED_TAINT and taint.get("value")]
    queued = _queued_of(node)
    return list(dict.fromkeys([*tainting, *(queued.rollouts if queued else [])]))


def dequeue(node: MarkedNode, rollout: str) -> Patch | None:
    patch = _untainted(node, {}, lambda taint: (taint["key"], taint.get("value")) == (QUEUED_TAINT, rollout))
    if QUEUED_LABEL in cached_labels(node) and (patch or not has_taint(node, QUEUED_TAINT)):
        return {**(patch or {}), "metadata": {"labels": {QUEUED_LABEL: None}}}
    return patch


def guard_queued(node: Labelled, rollout: str, is_plain: bool) -> Patch | None:
    if newer_marker(node):
        return None
    present, queued = cached_annotations(node), _queued_of(node) or Queued(rollouts=[])
    queued.rollouts = sorted({*queued.rollouts, rollout})
    _share_guards(queued, marker := marker_of(node))
    # A command that has the node guards it too, and must be able to leave it to its autoscaler.
    guards = {} if marker else _take_guards(queued, present, is_plain)
    return annotate(node, {**guards, QUEUED: queued.text()})


def unguard_queued(node: Labelled, rollout: str) -> Patch | None:
    queued = _queued_of(node)
    if not queued or rollout not in queued.rollouts:
        return None
    queued.rollouts = [each for each in queued.rollouts if each != rollout]
    if queued.rollouts:
        return annotate(node, {QUEUED: queued.text()})
    return annotate(node, {**_guards_lifted(node, queued, marker_of(node)), QUEUED: None})


def guard(obj: Labelled, command: str, is_plain: bool = False) -> Patch | None:
    if newer_marker(obj):
        return None
    return annotate(obj, guard_annotations(cached_annotations(obj), command, is_plain=is_plain))


def taint_and_guard(node: MarkedNode, command: str, is_plain: bool = False, key: str = TAINT) -> Patch | None:
    patch = guard(node, command, is_plain) or {}
    ours = Taint(key=key, value=command, effect="NoSchedule")
    if ours not in taints_of(node):
        patch["spec"] = {"taints": [*(taint for taint in taints_of(node) if taint["key"] not in TAINTS), ours]}
    return patch or None


def stamp(node: Labelled, command: str, at: datetime) -> Patch | None:
    marker = marker_of(node)
    return annotate(node, {MARKER: marker.text(stamped_at=at)}) if marker and marker.command == command else None


def pair(node: Labelled, command: str) -> Patch | None:
    return None if cached_labels(node).get(PAIR_LABEL) == command else {"metadata": {"labels": {PAIR_LABEL: command}}}


def label_queued(node: Labelled) -> Patch | None:
    return None if QUEUED_LABEL in cached_labels(node) else {"metadata": {"labels": {QUEUED_LABEL: "true"}}}


def avoid(node: HasNodeSpec, command: str, key: str = AVOID_TAINT) -> Patch | None:
    """Another's taint with this key does the same job, and stays."""
    if has_taint(node, key):
        return None
    return {"spec": {"taints": [*taints_of(node), Taint(key=key, value=command, effect="PreferNoSchedule")]}}


def unguard(node: Labelled, command: str) -> Patch | None:
    """Lets an autoscaler remove the node. The taint and the cordon stay."""
    marker = marker_of(node)
    if not marker or marker.command != command or not (marker.guard or marker.no_scale_down):
        return None
    annotations = {**_guards_lifted(node, marker, None), MARKER: marker.text_without_guards()}
    if queued := _queued_of(node):
        annotations[QUEUED] = queued.text_without_guards()
    return annotate(node, annotations)


def _guards_lifted(obj: Labelled, leaving: _Holder, staying: _Holder | None) -> dict[str, str | None]:
    annotations: dict[str, str | None] = {}
    if leaving.no_scale_down and not (staying and staying.no_scale_down):
        annotations[NO_SCALE_DOWN] = None
    if leaving.guard and not (staying and staying.guard) and cached_annotations(obj).get(DO_NOT_DISRUPT) == "true":
        annotations[DO_NOT_DISRUPT] = leaving.displaced
    return annotations


def unmark(obj: Labelled, command: str) -> Patch | None:
    """Removes what this command added, and nothing else."""
    patch: Patch = {}
    marker = marker_of(obj)
    if marker and marker.command == command:
        patch["metadata"] = {"annotations": {**_guards_lifted(obj, marker, _queued_of(obj)), MARKER: None}}
        if marker.cordon:
            patch["spec"] = {"unschedulable": None}
    if (stale := _undrained(obj)) and stale.command == command:
        patch.setdefault("metadata", {"annotations": {}})["annotations"][DRAINED] = None
    if patch and (labels := _resume_traffic(obj)) and not is_drained(obj):
        patch["metadata"] |= labels
    if cached_labels(obj).get(PAIR_LABEL) == command:
        patch.setdefault("metadata", {}).setdefault("labels", {})[PAIR_LABEL] = None
    return _untainted(obj, patch, lambda taint: _command_of(taint) == command)


def _untainted(obj: Labelled, patch: Patch, is_removed: Callable[[Taint], bool]) -> Patch | None:
    taints = _spec_of(obj).get("taints") or []
    if any(map(is_removed, taints)):
        patch.setdefault("spec", {})["taints"] = [taint for taint in taints if not is_removed(taint)]
    return patch or None


def _resume_traffic(node: Labelled) -> Patch:
    return {"labels": {NO_TRAFFIC: None}} if cached_labels(node).get(NO_TRAFFIC) == _OURS else {}


def cordon(node: MarkedNode, command: str, stop_traffic: bool = False) -> Patch | None:
    is_open = not node["spec"].get("unschedulable")
    if newer_marker(node):
        return {"spec": {"unschedulable": True}} if is_open else None
    labels = {"labels": {NO_TRAFFIC: _OURS}} if stop_traffic and NO_TRAFFIC not in cached_labels(node) else {}
    if not is_open and not labels:
        return None
    marker = marker_of(node) or Marker(command=command)
    marker.command, marker.cordon = command, is_open or marker.cordon
    return {"metadata": {"annotations": {MARKER: marker.text()}, **labels}, "spec": {"unschedulable": True}}


def flip_cordon(node: MarkedNode, command: str, is_cordoned: bool) -> Patch | None:
    """Only of a node that this command has cordoned, and that its taint keeps closed meanwhile."""
    marker = marker_of(node)
    is_ours = marker and marker.command == command and marker.cordon and has_taint(node, *TAINTS)
    return {"spec": {"unschedulable": is_cordoned or None}} if is_ours else None


def quarantine(node: MarkedNode, command: str) -> Patch | None:
    """In one write, so that the node is never open."""
    return _untainted(node, cordon(node, command) or {}, lambda taint: taint["key"] in (UNTESTED_TAINT, JOINING_TAINT))


def admit_daemons(node: MarkedNode, command: str) -> Patch | None:
    """A DaemonSet makes a pod for a cordoned node, but not for one with our taint. The node is never open."""

    def is_ours(taint: Taint) -> bool:
        return taint["key"] in TAINTS and taint.get("value") == command

    return _untainted(node, cordon(node, command) or {}, is_ours) if any(map(is_ours, taints_of(node))) else None


def uncordon(node: MarkedNode, command: str) -> Patch | None:
    """For a node that has passed its gates. The cordon is this command's, or was left by one that ended first."""
    marker = marker_of(node)
    if not marker or marker.command != command or not marker.cordon:
        return release(node)
    return {"metadata": {"annotations": {MARKER: marker.text(cordon=None)}}, "spec": {"unschedulable": None}}


def leave_drained(
    node: MarkedNode, command: str, boot_id: str | None = None, gates: Sequence[str] = ()
) -> Patch | None:
    """Hands the cordon from the command's marker, which is about to go, to one that lasts."""
    if newer_marker(node):
        return None
    marker, earlier = marker_of(node), marker_of(node, DRAINED)
    ours = any(each and each.cordon for each in (marker, earlier))
    if earlier:
        # A second drain must not make a boot that is still untested pass for the old one.
        boot_id, gates = earlier.boot_id, list(dict.fromkeys([*(earlier.gates or []), *gates]))
    wanted = {DRAINED: Marker(command=command, cordon=ours, boot_id=boot_id, gates=list(gates) or None).text()}
    if marker:
        wanted[MARKER] = marker.text(cordon=None)
    return annotate(node, wanted)


def close_untested(node: MarkedNode, command: str, gates: Sequence[str]) -> Patch | None:
    """For a node that a finished command had drained, and that has lost its cordon in a reboot."""
    if is_drained(node) or newer_marker(node):
        return None
    note = Marker(command=command, cordon=not node["spec"].get("unschedulable"), gates=list(gates) or None)
    return {"metadata": {"annotations": {DRAINED: note.text()}}, "spec": {"unschedulable": True}}


def waive_gates(node: MarkedNode, boot_id: str | None) -> Patch | None:
    """Whoever releases the drained node in this boot has been told that it did not pass, and overrules that."""
    drained = marker_of(node, DRAINED)
    if drained is None or drained.boot_id == boot_id:
        return None
    return annotate(node, {DRAINED: drained.text(boot_id=boot_id)})


def release(node: MarkedNode) -> Patch | None:
    drained = marker_of(node, DRAINED)
    if drained is None:
        return None
    metadata = {"annotations": {DRAINED: None}, **_resume_traffic(node)}
    return {"metadata": metadata, "spec": {"unschedulable": None} if drained.cordon else {}}
