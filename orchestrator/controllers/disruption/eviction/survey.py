"""Reads the cluster into the values that the loop, the checks and a dry run all work from."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

from orchestrator.api.caching import cached_property
from orchestrator.api.disruption.moves import Workload
from orchestrator.controllers.disruption.eviction import surge
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.successors import debt
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.markers import TAINT
from orchestrator.controllers.disruption.placement import neighbours
from orchestrator.controllers.disruption.placement.residents import Profile, selects
from orchestrator.controllers.disruption.pods import local_volumes, losses, marks
from orchestrator.controllers.disruption.pods.marks import DrainRule
from orchestrator.controllers.disruption.pods.members import Members, deployment_of, owner_of
from orchestrator.controllers.disruption.pods.needs import Needs, needs_of, required_terms
from orchestrator.controllers.disruption.pods.pdbs import covering
from orchestrator.controllers.disruption.pods.workloads import Group, kind_of, release_of, workload_of
from orchestrator.controllers.disruption.providers import registry
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import (
    DAEMON_SET,
    JOB,
    POD,
    REPLICA_SET,
    RESOURCE_QUOTA,
    SERVICE,
    STATEFUL_SET,
    VOLUME_CLAIM,
)
from orchestrator.kube.objects.meta import (
    condition_says,
    controller_of,
    is_deleting,
    is_true,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Deployment, Job, ReplicaSet, StatefulSet, Volume


def can_return(pod: Pod, command_id: str) -> bool:
    """Whether its controller's next pod could land on the same node, cordoned and tainted though that is."""
    is_tolerant = pods.tolerates(pod, TAINT, command_id) and pods.tolerates(pod, pods.CORDON_TAINT)
    return (pods.was_born_bound(pod) or is_tolerant) and pods.is_workload(pod) and controller_of(pod) is not None


class Survey:
    """Reads only what it is asked about, and each object once."""

    def __init__(self, lookups: Lookups, candidates: Sequence[Candidate] = ()) -> None:
        self.lookups = lookups
        self.candidates = candidates
        # The names of the Nodes that are dead.
        self.dead = {each.result.node for each in candidates if each.is_dead}
        self.command = lookups.command
        self._pods = [pod for each in candidates for pod in each.affected]
        self._members = Members(lookups, self._pods, self.dead)

    def short_of_pods(self) -> list[Workload]:
        """Its workloads that are not whole again. A Job's pods may finish, and what an operator wants is not known."""
        replicated = (each for each in self.command.workloads or [] if kind_of(each) in (REPLICA_SET, STATEFUL_SET))
        return [each for each in replicated if debt(each, self.group(each))]

    @cached_property
    def departures(self) -> list[Departure]:
        found = [self._departure(pod, each) for each in self.candidates for pod in each.affected]
        if not self.command.does.comes_back:
            return found
        tied = neighbours.tied(self.lookups, self.candidates, self._needs_among(found))
        return [_parked(each) if each.uid in tied and each.way in (Way.SURGE, Way.EVICT) else each for each in found]

    @cached_property
    def needs(self) -> list[Needs]:
        """Of the pods whose successors must have a place elsewhere."""
        return self._needs_among(self.departures)

    @cached_property
    def leaving(self) -> set[str]:
        """The UIDs of the pods that are to leave."""
        return {each.uid for each in self.departures if each.holds_node}

    @cached_property
    def jobs(self) -> dict[str, Job]:
        names = {name for pod in self._pods if pods.is_active(pod) and (name := losses.job_name_of(pod))}
        return {name: job for name in names if (job := self.lookups.get(JOB, *reversed(name.split("/"))))}

    @cached_property
    def orphans(self) -> set[str]:
        daemons = (pod for pod in self._pods if DAEMON_SET.is_kind_of(controller_of(pod)))
        return {uid_of(pod) for pod in daemons if not self.lookups.owner(pod, DAEMON_SET)}

    @cached_property
    def rules(self) -> dict[str, DrainRule]:
        """By the UID of each pod that its provider has a rule for."""
        found: dict[str, DrainRule] = {}
        labels = self.lookups.namespace_labels
        for each in self.candidates:
            if each.affected and each.machine.node:
                rules = registry.drain_rules(self.lookups.cluster.api, each.machine.node)
                found |= {uid_of(pod): rule for pod in each.affected if (rule := marks.rule_for(pod, rules, labels))}
        return found

    def doomed_volumes(self, candidate: Candidate) -> list[Volume]:
        """The local volumes that would be lost with its machine."""
        return self._doomed.get(candidate.result.name, []) if self.command.does.ends_machine else []

    def group(self, workload: Workload) -> Group:
        present, kind = self._members.of(workload), kind_of(workload)
        if kind is None:
            return Group(present)
        owner = owner_of(self.lookups, workload)
        if kind is JOB:
            return Group(present, _wanted_by(cast("Job | None", owner)))
        group = _replicated(present, cast("ReplicaSet | None", owner))
        if kind is not STATEFUL_SET:
            return group
        first = cast(StatefulSet, owner)["spec"].get("ordinals", {}).get("start", 0) if owner else 0
        return replace(group, names={f"{workload.name}-{first + offset}" for offset in range(group.wanted or 0)})

    def groups(self, workloads: Iterable[Workload | None]) -> dict[str, Group]:
        return {title: self.group(each) for title, each in {w.title: w for w in workloads if w}.items()}

    def ready(self, workload: Workload) -> int:
        return Group(self._members.of(workload)).ready

    def size(self, workload: Workload) -> int | None:
        """Only of an operator's."""
        return None if kind_of(workload) else len(Group(self._members.of(workload)).active)

    def as_committed(self, workload: Workload) -> Workload:
        """With what later passes must know of it as it is now."""
        selector = self._members.selector(workload) or None
        return workload.model_copy(
            update={"ready": self.ready(workload), "size": self.size(workload), "selector": selector}
        )

    @cached_property
    def _doomed(self) -> dict[str, list[Volume]]:
        found = {}
        for candidate in self.candidates:
            if node := candidate.machine.node:
                # The cache may lack one that was bound a moment ago, but then a pod has it mounted.
                claims = [(name, namespace_of(pod)) for pod in candidate.pods for name in pods.claim_names_of(pod)]
                mounted = filter(None, (self.lookups.volume(*each) for each in claims))
                volumes = [*local_volumes.cached_on(self.lookups.cluster, node), *mounted]
                found[candidate.result.name] = local_volumes.among(volumes, node, candidate.pods)
        return found

    @cached_property
    def _losses(self) -> dict[str, list[losses.Loss]]:
        owned = [pod for pod in self._pods if not pods.belongs_to_node(pod) or uid_of(pod) in self.orphans]
        return losses.of_pods(owned, self.command, self.jobs, self.orphans, self.command.does.ends_machine)

    def _needs_among(self, departures: Sequence[Departure]) -> list[Needs]:
        ways = {Way.SURGE, Way.EVICT, Way.DOWN}
        if self.command.does.ends_machine:
            # A pod that came back ends with its node, and needs its room then.
            ways.add(Way.RETURNED)
        placed = {each.uid for each in departures if each.way in ways and each.node not in self.dead}
        return [each for each in self._all_needs if each.uid in placed]

    @cached_property
    def _all_needs(self) -> list[Needs]:
        return needs_of(self.lookups, self.candidates)

    def _departure(self, pod: Pod, candidate: Candidate) -> Departure:
        rule = marks.ruling(pod, self.rules.get(uid_of(pod)))
        way = Way.STAY if rule.behavior == marks.SKIP else self._way(pod, candidate)
        found = Departure(pod, way, losses=self._losses.get(uid_of(pod), ()), order=rule.order)
        if way is Way.STAY or pods.is_finished(pod):
            return found
        workload = None if way is Way.DROP or pods.is_agent(pod) else workload_of(pod)
        deployment, obstacle = None, None
        if workload and way in (Way.EVICT, Way.RETURNED) and self.command.surges:
            deployment, obstacle = self._surging(pod, workload)
        ends_machine = self.command.does.ends_machine
        return replace(
            found,
            way=Way.SURGE if deployment and way is Way.EVICT else way,
            workload=workload,
            pdbs=covering(pod, self.lookups.pdbs_beside(pod)),
            deployment=deployment,
            obstacle=obstacle,
            allowance=self._allowance(pod, deployment) if deployment else 0,
            leaders=self._leaders(pod),
            is_moot=candidate.is_dead and ends_machine and not registry.deletes_only_the_node(candidate),
        )

    def _way(self, pod: Pod, candidate: Candidate) -> Way:
        tolerating = candidate.result.tolerating
        if pods.belongs_to_node(pod):
            return Way.DROP if uid_of(pod) in self.orphans and not pods.is_mirror(pod) else Way.STAY
        is_new = tolerating is not None and uid_of(pod) not in tolerating
        if is_new and pods.is_active(pod) and can_return(pod, self.command.id):
            return Way.RETURNED
        if candidate.is_dead:
            return Way.DOWN
        if pods.is_finished(pod) or pods.is_agent(pod) or workload_of(pod) is None:
            return Way.DROP
        if local_volumes.claims_of(pod) & set(map(local_volumes.claim_of, self.doomed_volumes(candidate))):
            return Way.ABANDON
        # One that has turned unready since the commit may only miss another pod that we are moving.
        was_ready = candidate.result.unready is not None and uid_of(pod) not in candidate.result.unready
        return Way.EVICT if is_true(pod, "Ready") or was_ready or release_of(pod) or is_deleting(pod) else Way.DOWN

    def _surging(self, pod: Pod, workload: Workload) -> tuple[Deployment | None, str | None]:
        """Its Deployment, if it has one and can be doubled. Otherwise, why not."""
        deployment, namespace = deployment_of(self.lookups, workload), workload.namespace
        if deployment is None or is_deleting(deployment) or is_deleting(pod):
            return None, None
        if release_of(pod):
            return deployment, None
        claims = (self.lookups.get(VOLUME_CLAIM, name, namespace) for name in pods.claim_names_of(pod))
        quotas = self.lookups.items(RESOURCE_QUOTA, namespace)
        around = surge.Surroundings(
            claims=[each for each in claims if each],
            services=self.lookups.items(SERVICE, namespace),
            pdbs=self.lookups.pdbs_beside(pod),
            quotas=quotas,
            pods=self.lookups.items(POD, namespace) if quotas else [],
        )
        obstacle = surge.obstacle(pod, deployment, around)
        return None if obstacle else deployment, obstacle

    def _allowance(self, pod: Pod, deployment: Deployment) -> int:
        """A batch ends only when all its successors are Ready, so one that a quota has too little for never would."""
        quotas = self.lookups.items(RESOURCE_QUOTA, namespace_of(pod))
        return 1 if any(surge.is_in_scope(pod, each) for each in quotas) else surge.allowance(deployment)

    def _leaders(self, pod: Pod) -> frozenset[str]:
        labels, own = self.lookups.namespace_labels, workload_of(pod)
        near = (
            workload_of(other)
            for term in required_terms(pod, "podAffinity")
            for other in self._pods
            if selects(term, namespace_of(pod), Profile.of(other), labels)
        )
        return frozenset(each.title for each in near if each and not (own and own.title == each.title))


def _parked(departure: Departure) -> Departure:
    obstacle = "it cannot run on any other node" if departure.deployment else departure.obstacle
    return replace(departure, way=Way.PARK, deployment=None, obstacle=obstacle)


def _replicated(present: Sequence[Pod], owner: ReplicaSet | None) -> Group:
    if owner is None or is_deleting(owner):
        return Group(present, wanted=0)
    complaint = condition_says(owner, "ReplicaFailure") or None
    return Group(present, owner["spec"]["replicas"], None, owner["spec"].get("minReadySeconds", 0), complaint)


def _wanted_by(job: Job | None) -> int:
    if job is None or is_deleting(job):
        return 0
    spec, succeeded = job["spec"], job.get("status", {}).get("succeeded", 0)
    if spec.get("suspend") or any(is_true(job, each) for each in ("Complete", "Failed", "FailureTarget")):
        return 0
    if "completions" not in spec:
        return 0 if succeeded else int(spec["parallelism"])
    return int(min(spec["parallelism"], spec["completions"] - succeeded))
