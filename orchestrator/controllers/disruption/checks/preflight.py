"""Everything that can hold a command back. It is asked at admission, before the commit, and for a dry run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from orchestrator.api.caching import cached_property
from orchestrator.api.disruption.gate import GateResult, Point, at_point
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, Reason, Status
from orchestrator.controllers.disruption.checks import (
    awaited_pods,
    control_plane,
    default_budgets,
    machines,
    node_budgets,
    pods,
    reboots,
)
from orchestrator.controllers.disruption.errors import TerminalError, lock_conflict
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.gates import record as gates
from orchestrator.controllers.disruption.gates import release
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.nodes import budgets, markers
from orchestrator.controllers.disruption.nodes.budgets import Tally
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import with_provider_id
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups, Shared
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine, select
from orchestrator.controllers.disruption.nodes.readiness import check_candidate
from orchestrator.controllers.disruption.placement.estimate import Estimate
from orchestrator.controllers.disruption.pods.needs import Needs
from orchestrator.controllers.disruption.providers import limits, registry
from orchestrator.controllers.disruption.providers.base import Description, LaunchPlan, Pool
from orchestrator.controllers.disruption.providers.machine_lookup import (
    cached_tally,
    identify,
    members,
    read_live,
    rejoined,
    resolve,
)
from orchestrator.controllers.disruption.providers.registry import POOLED
from orchestrator.controllers.disruption.storage import freeze
from orchestrator.controllers.disruption.storage.store import CommandStore, Quota, identities, lookup_locks
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.sdk import Cluster, Context


class Preflight:
    """Writes nothing. `blockers` holds all that was found, including what the command overrides."""

    def __init__(self, context: Context, cluster: Cluster, status: Status, shared: Shared | None = None) -> None:
        self.lookups = Lookups(cluster, status, shared)
        self.candidates: list[Candidate] = []
        self.replacements: list[NodeResult] = []
        # By candidate.
        self.launches: dict[str, LaunchPlan] = {}
        # What the command cannot do with a machine, though that does not hold it back.
        self.warnings: list[str] = []
        self.quotas: list[Quota] = []
        self.blockers: list[Blocker] = []
        self.gates: list[GateResult] = []
        # Those that its nodes take along when it leaves them drained.
        self.release_gates: list[str] = []
        self._redis, self._commands = context.store.redis, CommandStore(context.store)
        self._cluster = cluster
        self.status = status
        self._awaited: list[Machine] = []
        self._groups = machines.Groups(cluster.api)

    @classmethod
    def for_admission(
        cls, context: Context, cluster: Cluster, status: Status, shared: Shared | None = None
    ) -> "Preflight":
        preflight = cls(context, cluster, status, shared)
        if status.does.empties and (frozen := preflight.lookups.shared.once("freeze", lambda: freeze.live(cluster))):
            preflight.blockers.append(Blocker(reason=Reason.FROZEN, message=str(frozen), remedy=freeze.REMEDY))
        preflight._resolve()
        preflight._check_control_plane()
        for candidate in preflight.candidates:
            with preflight._noting_errors():
                preflight._check_eligible(candidate)
        with preflight._noting_errors():
            preflight._find_gates()
        preflight._check_awaited_pods()
        is_eligible = all(status.overrides(each.check) for each in preflight.blockers)
        preflight._check_candidates()
        if status.does.empties:
            preflight.quotas += preflight._budget_quotas("budget", False, preflight.lookups.shared)
            # Only commands use these up, and each holds its share from admission, so the commit has nothing to add.
            plain = [each for each in preflight.candidates if not preflight._pool_of(each)]
            if plain:
                preflight.quotas += default_budgets.quotas(
                    preflight.lookups, plain, preflight._groups, preflight._commands
                )
            preflight.quotas += preflight._limit_quotas()
        preflight._note_exceeded()
        if status.checks_placement and is_eligible:
            found = preflight.estimate.impossible()
            preflight.blockers += [Blocker(reason=Reason.NO_PLACE, message=message) for message in found]
        return preflight

    @classmethod
    def for_survey(cls, context: Context, cluster: Cluster, status: Status, shared: Shared) -> "Preflight":
        """It finds the candidates, and checks nothing."""
        preflight = cls(context, cluster, status, shared)
        preflight._find_candidates()
        return preflight

    @classmethod
    def for_commit(cls, context: Context, cluster: Cluster, status: Status) -> "Preflight":
        preflight = cls(context, cluster, status)
        for result in status.with_role("candidate"):
            machine = read_live(cluster, result)
            if not machine.node and rejoined(cluster, result):
                raise TerminalError(Reason.CANDIDATE_BUSY, f"{result.name} has registered anew since it was admitted")
            if machine.parts and not machine.is_deleting:
                preflight.candidates.append(candidate := preflight.lookups.candidate(result, machine))
                if machine.node and registry.provider_of(result).is_external and status.does.ends_machine:
                    preflight._note_blockers(result, machines.describe_again(cluster.api, status, result, machine.node))
                if candidate.awaited:
                    message = f"a pod matching {status.wait_for_pods} has come to {result.name}, and is still running"
                    preflight.blockers.append(Blocker(reason=Reason.BLOCKED, message=message))
        preflight._check_control_plane()
        preflight._check_candidates()
        preflight._note_exceeded()
        return preflight

    def budgets_at_commit(self, live: bool) -> list[Quota]:
        """Unless `live`, the other nodes are as the cache has them at this moment."""
        # Commands that are only waiting have disrupted nothing, and must not keep one another from committing.
        return self._budget_quotas("committed", live, Shared())

    def exceeded(self, quotas: Sequence[Quota]) -> list[Blocker]:
        """With those that the command overrides."""
        found = self._commands.exceeded(self.status.id, quotas)
        return [each.model_copy(update={"overridden": self.status.overrides(each.check)}) for each in found]

    @property
    def enforced(self) -> list[Blocker]:
        return [blocker for blocker in self.blockers if not blocker.overridden]

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.lookups, self.candidates if self.status.does.empties else [])

    @property
    def needs(self) -> list[Needs]:
        return self.survey.needs

    @cached_property
    def questions(self) -> list[pods.Question]:
        return pods.questions(self.survey)

    @property
    def estimate(self) -> Estimate:
        """Only at admission."""
        return Estimate(self.lookups, self.candidates, self.needs, self.launches, self._awaited)

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except TerminalError as error:
            self.blockers.append(Blocker(reason=error.reason, message=str(error)))

    def _find_candidates(self) -> None:
        found = {}
        for reference in self.status.candidates:
            with self._noting_errors():
                machine = resolve(self._cluster, reference)
                _, best_known = machine.parts[-1]
                result = identify(machine, NodeResult(role="candidate", name=name_of(best_known)))
                # A machine that is named twice, say as a Node and as a NodeClaim, is one candidate.
                found[uid_of(best_known)] = self.lookups.candidate(result, machine)
        self.candidates = list(found.values())

    def _resolve(self) -> None:
        status = self.status
        self._find_candidates()
        self.replacements = [
            *(NodeResult(role="replacement", name=name, node_claim=name) for name in status.replacements),
            *(NodeResult(role="replacement", name=name, node=name) for name in status.wait_for_nodes or []),
        ]
        for replacement in self.replacements:
            self._awaited.append(machine := read_live(self._cluster, replacement))
            identify(machine, replacement)
        if status.wait_for_new_nodes:
            with self._noting_errors():
                select(self._cluster, NODE, status.wait_for_new_nodes.selector, fieldSelector="metadata.name=-")
        for node in (*(candidate.result for candidate in self.candidates), *self.replacements):
            with self._noting_errors():
                for holder in lookup_locks(self._redis, identities(node)):
                    if holder.command != status.id:
                        raise lock_conflict(status.id, node, holder)

    def _check_control_plane(self) -> None:
        nodes = filter(None, (candidate.machine.node for candidate in self.candidates))
        names = [name_of(node) for node in nodes if control_plane.is_control_plane(node)]
        for name in names:
            self.blockers += control_plane.refusal(name, self.status)
        if names and control_plane.leads_to_reboot(self.status):
            self.blockers += control_plane.unready_peers(names[0], self.lookups.items(NODE))
            self.quotas.append(control_plane.quota(names))

    def _check_eligible(self, candidate: Candidate) -> None:
        status, machine, name = self.status, candidate.machine, candidate.result.name
        if machine.is_deleting:
            raise TerminalError(Reason.CANDIDATE_BUSY, f"{name} is already being deleted")
        check_candidate(candidate.result, machine)
        if not status.does.ends_machine and machine.node is None:
            raise TerminalError(Reason.UNKNOWN_NODE, f"NodeClaim {name} has no Node to {status.action}")
        if not status.does.empties and machine.node and not markers.marker_of(machine.node, markers.DRAINED):
            raise TerminalError(
                Reason.NOT_DRAINED, f"no command has drained {name}; for any other cordon use `kubectl uncordon`"
            )
        if status.does.ends_machine and machine.node and control_plane.is_control_plane(machine.node):
            return  # it is refused already, and advice about its provider would lead nowhere
        if status.does.ends_machine or status.launch:
            self._check_provider(candidate)
        if status.launch and not status.summons_capacity:
            self._plan_launch(candidate)
        if status.does.comes_back and machine.node:
            reboots.check(self._cluster, status, candidate.result, machine.node)

    def _check_awaited_pods(self) -> None:
        selector = self.status.wait_for_pods
        if selector and not any(candidate.awaited for candidate in self.candidates):
            self.warnings.append(f"no running pod on its nodes matches --wait-for-pods {selector}")
            self.blockers += filter(None, [awaited_pods.mistake(self._cluster.api, selector, self.candidates)])

    def _find_gates(self) -> None:
        status, labels = self.status, [candidate.machine.labels for candidate in self.candidates]
        if not status.does.empties:
            nodes = filter(None, (candidate.machine.node for candidate in self.candidates))
            self.gates = [entry for node in nodes for entry in release.entries(self.lookups.items(GATE), node)]
            return
        known = [
            *(each.labels for each in self.launches.values()),
            *(each.labels for each in self._awaited if each.parts),
        ]
        is_all_known = not status.wait_for_new_nodes and all(each.parts for each in self._awaited)
        applying = gates.applying(self.lookups.items(GATE), status, labels, known if is_all_known else known + labels)
        self.gates = gates.entries(applying, gates.points_of(status))
        if status.drains_in_place:
            self.release_gates = [name for name, spec in applying.items() if spec.at is Point.ON_NEW_NODE]
        if status.refills and at_point(self.gates, Point.ON_NEW_NODE):
            self.warnings.append(
                "pods are pending while the new node is tested, and an autoscaler may add an untested one"
            )

    def _check_provider(self, candidate: Candidate) -> None:
        result = candidate.result
        description = machines.assign_provider(self._cluster.api, self.status, result, candidate.machine)
        self._groups.note(result, description)
        if result.machine_id and result.provider_id:
            # Another Node could claim the same provider ID, and so have us end a machine that is not its own.
            with_provider_id(self._cluster, NODES, result.provider_id)
        if not self.status.does.ends_machine and registry.provider_of(result).is_external:
            message = f"{result.provider} adds a machine only in place of one that it ends, so use `action: delete`"
            raise TerminalError(Reason.CANNOT_LAUNCH, message)
        self._note_blockers(result, description)
        self.warnings += [f"{result.name} {each}" for each in description.warnings]

    def _plan_launch(self, candidate: Candidate) -> None:
        name = candidate.result.name
        for provider in registry.by_name().values():
            if plan := provider.plan(self.lookups, candidate):
                self.launches[name] = plan
                self.blockers += plan.blockers
                return
        raise TerminalError(
            Reason.CANNOT_LAUNCH,
            f"{name} has no Karpenter NodePool, and no other provider was found for it; "
            "use --provider autoscaler, --provider webhook, --to-nodepool, "
            "or `drain --delete --provider none --wait-for-new-nodes`",
        )

    def _check_candidates(self) -> None:
        if self.status.does.empties:
            for candidate in self.candidates:
                self._check_initialized(candidate)
            self.blockers += pods.blockers(self.survey)
            for pool, chosen in self._by_pool():
                self._check_health(pool, chosen)

    def _note_exceeded(self) -> None:
        self.blockers += self.exceeded(self.quotas)
        for blocker in self.blockers:
            blocker.overridden = self.status.overrides(blocker.check)

    def _limit_quotas(self) -> Iterator[Quota]:
        launches = self.launches if self.status.grows else {}
        for pool in sorted({plan.pool for plan in launches.values() if plan.provider == POOLED.name}):
            sizes = {candidate: plan.shape.size for candidate, plan in launches.items() if plan.pool == pool}
            yield from limits.quotas(self.lookups, pool, sizes, live=False)

    def _note_blockers(self, result: NodeResult, description: Description) -> None:
        self.blockers += description.blockers
        if description.protection and result.machine_id not in self._commands.holds(result):
            self.blockers.append(description.protection)

    def _check_initialized(self, candidate: Candidate) -> None:
        if not candidate.machine.is_initialized:
            message = f"{candidate.result.name} has not initialized, and may still be starting; wait for it"
            self.blockers.append(Blocker(check="uninitialized", reason=Reason.BLOCKED, message=message))

    def _pool_of(self, candidate: Candidate) -> Pool | None:
        name = candidate.result.node_pool
        return POOLED.pool(self.lookups, name) if name and candidate.machine.instance else None

    def _by_pool(self) -> list[tuple[Pool | None, list[Machine]]]:
        found: dict[str | None, tuple[Pool | None, list[Machine]]] = {}
        for candidate in self.candidates:
            pool = self._pool_of(candidate)
            found.setdefault(uid_of(pool.obj) if pool else None, (pool, []))[1].append(candidate.machine)
        return list(found.values())

    def _check_health(self, pool: Pool | None, chosen: list[Machine]) -> None:
        """Only a repair asks how many others are unhealthy."""
        if _are_healthy(chosen):
            return
        fellows: Sequence[Machine[CachedNode]]
        if pool:
            where, fellows = f"NodePool {name_of(pool.obj)}", self._members(name_of(pool.obj))
        else:
            where, fellows = "the cluster", [Machine(node) for node in self.lookups.items(NODE)]
        uninitialized = sum(not machine.is_initialized for machine in chosen)
        self.blockers += filter(None, [budgets.too_many_unhealthy(where, fellows, uninitialized)])

    def _members(self, pool: str) -> list[Machine[CachedNode]]:
        return self.lookups.shared.once(("members", pool), lambda: members(self._cluster, pool))

    def _budget_quotas(self, stage: str, live: bool, tallies: Shared) -> list[Quota]:
        found = []
        for pool, chosen in self._by_pool():
            # The cache may not show yet that a node has failed, and its repair would be charged twice.
            is_live = live or not _are_healthy(chosen)
            if pool is None:
                found += node_budgets.quotas(self.lookups, chosen, stage, is_live, tallies)
                continue
            name, tally = name_of(pool.obj), Tally()
            if pool.budgets:
                cached = None if is_live else tallies.once(("tally", name), partial(cached_tally, self._cluster, name))
                tally = cached or Tally.of(self._members(name))
            found.append(budgets.budget_quota(f"{stage}/{name}", pool.obj, pool.budgets, tally, chosen))
        return found


def _are_healthy(machines: Sequence[Machine]) -> bool:
    return all(machine.is_ready and machine.is_initialized for machine in machines)


def refusal(found: list[Blocker]) -> str:
    """Whatever else is wrong with a node that is taken or unknown, that alone explains it."""
    return summary(found[:1] if found[0].reason in (Reason.CONFLICT, Reason.UNKNOWN_NODE, Reason.FROZEN) else found)


def summary(found: list[Blocker]) -> str:
    return str(found[0]) + (f"; and {len(found) - 1} more, as a dry run lists" if len(found) > 1 else "")
