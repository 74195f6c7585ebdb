"""Everything that can hold a command back. It is asked at admission, before the commit, and for a dry run."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property

from orchestrator.api.plan import Blocker
from orchestrator.api.status import NodeResult, Reason, Status
from orchestrator.controllers.disruption import blockers, budgets, decisions, markers, static_pools, surge
from orchestrator.controllers.disruption.halt import Halt
from orchestrator.controllers.disruption.machines import BY_POOL, Machine, read_machine, resolve, select
from orchestrator.controllers.disruption.placement import estimate
from orchestrator.controllers.disruption.placement.needs import Needs, needs_of
from orchestrator.controllers.disruption.replacement import Launch, plan_launch, shape_of
from orchestrator.controllers.disruption.store import CommandStore, Quota, identities, lookup_claims
from orchestrator.controllers.disruption.survey import Subject, Survey
from orchestrator.engine.ledger import Turn
from orchestrator.kube.cluster import Cluster
from orchestrator.kube.karpenter import DO_NOT_DISRUPT, NODE_CLAIM, NODE_POOL, POOL_LABEL, provider_id_of
from orchestrator.kube.objects import NODE, Object, full_name_of, is_true, name_of, uid_of
from orchestrator.kube.pods import is_workload


class Review:
    """Writes nothing. `blockers` holds all that was found, including what the command overrides."""

    def __init__(self, turn: Turn, cluster: Cluster, status: Status) -> None:
        self.survey = Survey(cluster, status)
        self.subjects: list[Subject] = []
        self.replacements: list[NodeResult] = []
        # By candidate.
        self.launches: dict[str, Launch] = {}
        self.moves: list[surge.Move] = []
        self.quotas: list[Quota] = []
        self.blockers: list[Blocker] = []
        self._ledger = turn.ledger
        self._cluster = cluster
        self.status = status
        self._awaited: list[Machine] = []
        self._now: datetime = turn.now()

    @classmethod
    def for_admission(cls, turn: Turn, cluster: Cluster, status: Status) -> "Review":
        review = cls(turn, cluster, status)
        review._resolve()
        for subject in review.subjects:
            with review._noting_halts():
                review._check_eligible(subject)
        if status.checks_placement and not review.blockers:
            found = estimate.impossible(review.survey, review.subjects, review.needs, review.arrivals)
            review.blockers += [Blocker(reason=Reason.NO_PLACE, message=message) for message in found]
        return review._checked(at_commit=False)

    @classmethod
    def for_commit(cls, turn: Turn, cluster: Cluster, status: Status) -> "Review":
        review = cls(turn, cluster, status)
        for candidate in status.with_role("candidate"):
            machine = read_machine(candidate, cluster.live)
            if machine.parts and not machine.is_deleting:
                review.subjects.append(subject := review.survey.subject(candidate, machine))
                if subject.awaited:
                    message = (
                        f"a pod matching {status.wait_for_pods} has come to {candidate.name}, and is still running"
                    )
                    review.blockers.append(Blocker(reason=Reason.BLOCKED, message=message))
        return review._checked(at_commit=True)

    @property
    def standing(self) -> list[Blocker]:
        return [blocker for blocker in self.blockers if not blocker.overridden]

    @cached_property
    def needs(self) -> list[Needs]:
        return needs_of(self.survey, self.subjects)

    @property
    def arrivals(self) -> list[estimate.Destination]:
        """Only at admission."""
        if not self.needs:
            return []
        return estimate.arrivals(self.survey, self.status, self._awaited, self.launches, self.subjects)

    def drains_itself(self, subject: Subject) -> bool:
        """Otherwise Karpenter does the draining."""
        return self.status.action == "drain" or subject.machine.claim is None

    @contextmanager
    def _noting_halts(self) -> Iterator[None]:
        try:
            yield
        except Halt as halt:
            self.blockers.append(Blocker(reason=halt.reason, message=str(halt)))

    def _resolve(self) -> None:
        status, found = self.status, {}
        for reference in status.candidates:
            with self._noting_halts():
                machine = resolve(self._cluster, reference)
                _, best_known = machine.parts[-1]
                candidate = machine.identify(NodeResult(role="candidate", name=name_of(best_known)))
                # A machine that is named twice, say as a Node and as a NodeClaim, is one candidate.
                found[uid_of(best_known)] = self.survey.subject(candidate, machine)
        self.subjects = list(found.values())
        self.replacements = [
            *(NodeResult(role="replacement", name=name, node_claim=name) for name in status.replacements),
            *(NodeResult(role="replacement", name=name, node=name) for name in status.wait_for_nodes or []),
        ]
        for replacement in self.replacements:
            self._awaited.append(machine := read_machine(replacement, self._cluster.live))
            machine.identify(replacement)
        if status.wait_for_new_nodes:
            with self._noting_halts():
                select(self._cluster, NODE, status.wait_for_new_nodes.selector, fieldSelector="metadata.name=-")
        for node in (*(subject.result for subject in self.subjects), *self.replacements):
            holders = [
                each for each in lookup_claims(self._ledger.redis, identities(node)) if each.command != status.id
            ]
            if holders:
                with self._noting_halts():
                    raise decisions.conflict_over(status.id, node, holders[0])

    def _check_eligible(self, subject: Subject) -> None:
        status, machine, name = self.status, subject.machine, subject.result.name
        if machine.is_deleting:
            raise Halt(Reason.CANDIDATE_BUSY, f"{name} is already being deleted")
        decisions.check_candidate(subject.result, machine)
        if status.action != "delete" and machine.node is None:
            raise Halt(Reason.UNKNOWN_NODE, f"NodeClaim {name} has no Node to {status.action}")
        if status.action == "release" and machine.node and not markers.marker_of(machine.node, markers.DRAINED):
            raise Halt(
                Reason.NOT_DRAINED, f"no command has drained {name}; for any other cordon use `kubectl uncordon`"
            )
        if status.launch:
            self._plan_launch(subject)

    def _plan_launch(self, subject: Subject) -> None:
        status, name = self.status, subject.result.name
        source, pool = self.survey.pool_of(subject), self._target_pool(subject)
        if pool is None and status.to_node_pool:
            raise Halt(Reason.CANNOT_LAUNCH, f"there is no NodePool {status.to_node_pool}")
        if pool is None:
            raise Halt(
                Reason.CANNOT_LAUNCH,
                f"{name} has no Karpenter NodePool to build a replacement from; "
                "use --to-nodepool, or `drain --delete --wait-for-new-nodes` and have its autoscaler add one",
            )
        shape = shape_of(subject.machine, subject.affected, needs_of(self.survey, [subject]), source)
        self.launches[name] = plan_launch(pool, shape, status)
        static = next((each for each in (source, pool) if each and static_pools.is_static(each)), None)
        if static and (status.terminate_first or source is not pool):
            advice = f"delete {name} and it refills" if source is pool else "change its replicas yourself"
            message = f"NodePool {name_of(static)} is static, and would undo this to keep its size; {advice}"
            self.blockers.append(Blocker(check="static-pool", reason=Reason.CANNOT_LAUNCH, message=message))

    def _checked(self, at_commit: bool) -> "Review":
        if self.status.action != "release":
            by_pool: dict[str | None, list[Subject]] = defaultdict(list)
            for subject in self.subjects:
                self._check_node(subject)
                pool = self.survey.pool_of(subject)
                by_pool[name_of(pool) if pool else None].append(subject)
            for subjects in by_pool.values():
                self._check_pool(self.survey.pool_of(subjects[0]), subjects, at_commit)
            if not at_commit and not self.status.terminate_first:
                self._check_limits()
            if at_commit and self.status.rollout:
                self._share_pdbs()
            self.blockers += CommandStore(self._ledger).exceeded(self.status.id, self.quotas)
        for blocker in self.blockers:
            blocker.overridden = self.status.overrides(blocker.check)
        return self

    def _check_node(self, subject: Subject) -> None:
        status, machine, name = self.status, subject.machine, subject.result.name
        found: list[Blocker | None] = []
        if not machine.is_initialized:
            message = f"{name} has not initialized, and may still be starting; wait for it"
            found.append(Blocker(check="uninitialized", reason=Reason.BLOCKED, message=message))
        if machine.node and markers.has_foreign_guard(machine.node):
            message = f"node {name} has {DO_NOT_DISRUPT}; remove that annotation"
            found.append(Blocker(check="do-not-disrupt", reason=Reason.BLOCKED, message=message))
        found += [blockers.guard_blocker(pod, self._now) for pod in subject.affected]
        # A dead node's pod is not serving, and may never stop; there is nothing for a surge to save.
        if status.surge and machine.is_ready:
            moves, obstacles = surge.find_moves(self.survey, subject.affected)
            self.moves += moves
            found += obstacles
        # A plain drain retries a denied eviction, as kubectl does. A rollout has other nodes to go on with.
        judge = blockers.pdb_blocker if machine.claim or status.rollout else blockers.overlap_blocker
        found += [judge(pod, self.survey.pdbs_beside(pod)) for pod in self.evicted(subject) if is_workload(pod)]
        if machine.node and machine.claim is None and status.action == "delete":
            found.append(blockers.unreachable_blocker(machine.node))
        if self.drains_itself(subject):
            found += self.survey.to_evict(subject.affected)[1]
        self.blockers += filter(None, found)

    def evicted(self, subject: Subject) -> list[Object]:
        moved = {uid_of(move.pod) for move in self.moves}
        return [pod for pod in subject.affected if uid_of(pod) not in moved]

    def _check_pool(self, pool: Object | None, subjects: list[Subject], at_commit: bool) -> None:
        status, candidates = self.status, [subject.machine for subject in subjects]
        repairs = not all(machine.is_ready and machine.is_initialized for machine in candidates)
        binding = budgets.binding_budgets(pool, status, self._now) if pool else []
        members = self._members(pool, live=at_commit or repairs) if repairs or binding else []
        if repairs:
            where = f"NodePool {name_of(pool)}" if pool else "the cluster"
            uninitialized = sum(not machine.is_initialized for machine in candidates)
            self.blockers += filter(None, [budgets.too_many_unhealthy(where, members, uninitialized)])
        if pool:
            # Commands that are only waiting have disrupted nothing, and must not keep one another from committing.
            scope = f"{'committed' if at_commit else 'budget'}/{name_of(pool)}"
            self.quotas.append(budgets.budget_quota(scope, pool, binding, members, candidates))

    def _check_limits(self) -> None:
        sizes: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
        for name, launch in self.launches.items():
            sizes[name_of(launch.constraints.pool)][name] = launch.shape.size
        for name, wanted in sizes.items():
            pool = self.survey.get(NODE_POOL, name)
            if pool and (pool := static_pools.as_configured(pool))["spec"].get("limits"):
                self.quotas += budgets.limit_quotas(pool, self._cluster.find(NODE_CLAIM, BY_POOL, name), wanted)

    def _share_pdbs(self) -> None:
        """A PDB's status does not yet show the evictions that another committed command is about to cause."""
        quotas: dict[str, Quota] = {}
        for subject in self.subjects:
            for pod in self.evicted(subject):
                for pdb in blockers.covering(pod, self.survey.pdbs_beside(pod)) if is_true(pod, "Ready") else []:
                    name, allowed = full_name_of(pdb), blockers.disruptions_allowed(pdb)
                    message = f"PodDisruptionBudget {name} has no disruption to spare for {subject.result.name}"
                    blocker = Blocker(check="pdb", reason=Reason.BLOCKED, message=message)
                    quota = quotas.setdefault(name, Quota(f"pdb/{name}", {}, blocker, allowed, only_shared=True))
                    quota.wanted[uid_of(pod)] = 1
        self.quotas += quotas.values()

    def _target_pool(self, subject: Subject) -> Object | None:
        name = self.status.to_node_pool
        return self.survey.get(NODE_POOL, name) if name else self.survey.pool_of(subject)

    def _members(self, pool: Object | None, live: bool) -> list[Machine]:
        if pool is None:
            return [Machine(node=node) for node in self._cluster.live_items(NODE)]
        nodes, claims = (
            select(self._cluster, kind, f"{POOL_LABEL}={name_of(pool)}")
            if live
            else self._cluster.find(kind, BY_POOL, name_of(pool))
            for kind in (NODE, NODE_CLAIM)
        )
        by_provider_id = {provider_id_of(node): node for node in nodes if provider_id_of(node)}
        return [Machine(by_provider_id.get(provider_id_of(claim)), claim) for claim in claims]


def summary(found: list[Blocker]) -> str:
    return str(found[0]) + (f"; and {len(found) - 1} more, as a dry run lists" if len(found) > 1 else "")
