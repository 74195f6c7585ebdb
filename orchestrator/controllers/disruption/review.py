"""Everything that can hold a command back. It is asked at admission, before the commit, and for a dry run."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from orchestrator.api.plan import Blocker
from orchestrator.api.status import NodeResult, Reason, Status
from orchestrator.controllers.disruption import blockers, budgets, decisions, markers, surge
from orchestrator.controllers.disruption.halt import Halt
from orchestrator.controllers.disruption.machines import BY_POOL, Machine, read_machine, resolve, select
from orchestrator.controllers.disruption.replacement import shape_of, usable_types
from orchestrator.controllers.disruption.store import CommandStore, Quota, identities, lookup_claims
from orchestrator.controllers.disruption.survey import Subject, Survey
from orchestrator.engine.ledger import Turn
from orchestrator.kube.cluster import Cluster
from orchestrator.kube.karpenter import DO_NOT_DISRUPT, NODE_CLAIM, NODE_POOL, POOL_LABEL, provider_id_of
from orchestrator.kube.objects import NODE, PDB, Object, full_name_of, is_true, name_of, uid_of


class Review:
    """Writes nothing. `blockers` holds all that was found, including what the command overrides."""

    def __init__(self, turn: Turn, cluster: Cluster, status: Status) -> None:
        self.survey = Survey(cluster, status)
        self.subjects: list[Subject] = []
        self.replacements: list[NodeResult] = []
        self.instance_types: dict[str, list[str]] = {}
        self.moves: list[surge.Move] = []
        self.quotas: list[Quota] = []
        self.blockers: list[Blocker] = []
        self._ledger = turn.ledger
        self._cluster = cluster
        self._status = status
        self._now: datetime = turn.now()

    @classmethod
    def for_admission(cls, turn: Turn, cluster: Cluster, status: Status) -> "Review":
        review = cls(turn, cluster, status)
        review._resolve()
        for subject in review.subjects:
            with review._noting_halts():
                review._check_eligible(subject)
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

    def drains_itself(self, subject: Subject) -> bool:
        """Otherwise Karpenter does the draining."""
        return self._status.action == "drain" or subject.machine.claim is None

    @contextmanager
    def _noting_halts(self) -> Iterator[None]:
        try:
            yield
        except Halt as halt:
            self.blockers.append(Blocker(reason=halt.reason, message=str(halt)))

    def _resolve(self) -> None:
        status, found = self._status, {}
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
            read_machine(replacement, self._cluster.live).identify(replacement)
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
        status, machine, name = self._status, subject.machine, subject.result.name
        if machine.is_deleting:
            raise Halt(Reason.CANDIDATE_BUSY, f"{name} is already being deleted")
        decisions.check_candidate(subject.result, machine)
        if status.action != "delete" and machine.node is None:
            raise Halt(Reason.UNKNOWN_NODE, f"NodeClaim {name} has no Node to {status.action}")
        if status.action == "release" and machine.node and not markers.marker_of(machine.node, markers.DRAINED):
            raise Halt(
                Reason.NOT_DRAINED, f"no command has drained {name}; for any other cordon use `kubectl uncordon`"
            )
        if not status.launch:
            return
        pool = self._pool_of(subject)
        if pool is None:
            raise Halt(
                Reason.CANNOT_LAUNCH,
                f"{name} has no Karpenter NodePool to build a replacement from; "
                "use `drain --delete --wait-for-new-nodes`, and have its autoscaler add one",
            )
        shape = shape_of(machine.labels, [])
        self.instance_types[name] = usable_types(pool, shape, status.fallback_instance_types or [])
        if "replicas" in pool["spec"]:
            message = (
                f"NodePool {name_of(pool)} is static, and would delete a replacement; delete {name} and it refills"
            )
            self.blockers.append(Blocker(check="static-pool", reason=Reason.CANNOT_LAUNCH, message=message))

    def _checked(self, at_commit: bool) -> "Review":
        if self._status.action != "release":
            by_pool: dict[str | None, list[Subject]] = defaultdict(list)
            for subject in self.subjects:
                self._check_node(subject)
                pool = self._pool_of(subject)
                by_pool[name_of(pool) if pool else None].append(subject)
            for subjects in by_pool.values():
                self._check_pool(self._pool_of(subjects[0]), subjects, at_commit)
            if at_commit and self._status.rollout:
                self._share_pdbs()
            self.blockers += CommandStore(self._ledger).exceeded(self._status.id, self.quotas)
        for blocker in self.blockers:
            blocker.overridden = self._status.overrides(blocker.check)
        return self

    def _check_node(self, subject: Subject) -> None:
        status, machine, name = self._status, subject.machine, subject.result.name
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
        if machine.claim or status.rollout:
            found += [blockers.pdb_blocker(pod, self.pdbs_beside(pod)) for pod in self.evicted(subject)]
        if self.drains_itself(subject):
            found += self.survey.to_evict(subject.affected)[1]
        self.blockers += filter(None, found)

    def evicted(self, subject: Subject) -> list[Object]:
        moved = {uid_of(move.pod) for move in self.moves}
        return [pod for pod in subject.affected if uid_of(pod) not in moved]

    def _check_pool(self, pool: Object | None, subjects: list[Subject], at_commit: bool) -> None:
        status, candidates = self._status, [subject.machine for subject in subjects]
        repairs = not all(machine.is_ready and machine.is_initialized for machine in candidates)
        binding = budgets.binding_budgets(pool, status, self._now) if pool else []
        launches = (
            bool(pool and pool["spec"].get("limits")) and status.launch and not status.terminate_first and not at_commit
        )
        members = self._members(pool, live=at_commit or repairs) if repairs or binding or launches else []
        if repairs:
            where = f"NodePool {name_of(pool)}" if pool else "the cluster"
            uninitialized = sum(not machine.is_initialized for machine in candidates)
            self.blockers += filter(None, [budgets.too_many_unhealthy(where, members, uninitialized)])
        if pool:
            # Commands that are only waiting have disrupted nothing, and must not keep one another from committing.
            scope = f"{'committed' if at_commit else 'budget'}/{name_of(pool)}"
            self.quotas.append(budgets.budget_quota(scope, pool, binding, members, candidates))
        if pool and launches:
            claims = [machine.claim for machine in members if machine.claim]
            self.quotas += budgets.limit_quotas(
                pool, claims, {each.result.name: each.machine.size for each in subjects}
            )

    def _share_pdbs(self) -> None:
        """A PDB's status does not yet show the evictions that another committed command is about to cause."""
        quotas: dict[str, Quota] = {}
        for subject in self.subjects:
            for pod in self.evicted(subject):
                for pdb in blockers.covering(pod, self.pdbs_beside(pod)) if is_true(pod, "Ready") else []:
                    name, allowed = full_name_of(pdb), blockers.disruptions_allowed(pdb)
                    message = f"PodDisruptionBudget {name} has no disruption to spare for {subject.result.name}"
                    blocker = Blocker(check="pdb", reason=Reason.BLOCKED, message=message)
                    quota = quotas.setdefault(name, Quota(f"pdb/{name}", {}, blocker, allowed, only_shared=True))
                    quota.wanted[uid_of(pod)] = 1
        self.quotas += quotas.values()

    def pdbs_beside(self, pod: Object) -> list[Object]:
        return self.survey.items(PDB, pod["metadata"]["namespace"])

    def _pool_of(self, subject: Subject) -> Object | None:
        name = subject.result.node_pool
        return self.survey.get(NODE_POOL, name) if name and subject.machine.claim else None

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
