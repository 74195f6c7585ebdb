"""The soak's mixed load, and what each of its callers is entitled to expect."""

import json
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from orchestrator import Unavailable, UnknownCommand
from orchestrator.engine import broker
from orchestrator.kube.client.errors import Conflict
from tests.faults import checker, scenarios
from tests.faults.reading import holds, is_going, label, name, phase

OPEN_AT_ONCE = 28
_POOL = "karpenter.sh/nodepool"
_STOCK = {"quick": 24, "held": 8, "failing": 6, "rolling": 6, "repaired": 2}
_DONE = {("Succeeded", "Completed")}
# For each kind of order: how common it is, whose node it takes, its fields, and how it may end once admitted.
_KINDS = {
    "replace": (30, "quick", {"launch": True}, _DONE),
    "gated": (10, "quick", scenarios.Gated.fields, _DONE),
    "reboot": (8, "plain", scenarios.Reboot.fields, _DONE),
    "delete": (5, "quick", {}, _DONE),
    "terminate first": (5, "quick", {"launch": True, "terminateFirst": True}, _DONE),
    "drain and delete": (20, "plain", scenarios.Drain.fields, _DONE),
    "drain": (5, "plain", {"force": True, "action": "drain"}, _DONE),
    "time out": (8, "held", {"launch": True, "timeout": "3s"}, {("Failed", "Timeout")}),
    "cancel": (10, "held", {"launch": True, "timeout": "1h"}, {("Cancelled", "Cancelled")}),
    "no capacity": (7, "failing", {"launch": True}, {("Failed", "ReplacementLost")}),
}
# What losing a race for a node, or for a share of the budget, looks like.
_FAIR_REFUSALS = ("Conflict", "BudgetExceeded", "CandidateBusy", "UnknownNode")
_DROP_INS = (scenarios.Framework, scenarios.JobFlow, scenarios.Workflow, scenarios.Placement)


@dataclass
class Order:
    kind: str
    document: dict
    way: str
    sent_at: float = 0
    # The last time that Redis was seen to hold it.
    acknowledged_at: float | None = None


class Load:
    def __init__(self, site, breakage, random):
        self._site, self._breakage, self._random = site, breakage, random
        self._celery = broker.celery_app(breakage.stack.env["ORCHESTRATOR_REDIS_URL"])
        self._numbers, self._orders, self._drop_ins, self._rollout = count(), {}, [], None
        self._refused, self._broken = {}, None
        self._add_policy()
        self.tally, self.wrong = Counter(), []

    def is_idle(self):
        return not (self._orders or self._drop_ins or self._rollout or self._broken)

    def unfinished(self):
        return [*self._orders, *(each.name for each in self._drop_ins), *filter(None, [self._rollout, self._broken])]

    def follow(self):
        for command_id, order in list(self._orders.items()):
            with suppress(Unavailable):
                self._follow(command_id, order)
        for command_id in list(self._refused):
            if phase(self._site.witness.get("Disruption", command_id)) not in (None, "Refused"):
                self._revived(command_id, self._refused.pop(command_id))
        for scenario in list(self._drop_ins):
            if (outcome := scenario.outcome()) is not None:
                self._drop_ins.remove(scenario)
                self._ended(scenario.name, type(scenario).__name__, outcome, [scenario.expected])
        rollout = self._rollout and self._site.witness.get("NodeRollout", self._rollout)
        if rollout and "finishedAt" in rollout.get("status", {}):
            self._ended(self._rollout, "rollout", phase(rollout), ["Succeeded"])
            self._rollout = None
        policy = self._site.witness.get("NodePolicy", "repair") or {}
        if self._broken and not self._site.witness.get("Node", self._broken) and phase(policy) == "Idle":
            failures = {run.get("failure") for run in policy["status"]["runs"]}
            self._ended(self._broken, "repairs", failures, [{None}])
            self._broken = None

    def add(self):
        """Paced by the commands, so that every controller has work throughout."""
        site, admitted = self._site, self.tally["admitted"]
        self._restock()
        if len(self._orders) < OPEN_AT_ONCE:
            self._order()
        if self.tally["drop-ins"] <= admitted / 6:
            scenario = _DROP_INS[self.tally["drop-ins"] % len(_DROP_INS)](site, f"x{next(self._numbers):04}")
            scenario.start()
            self._drop_ins.append(scenario)
            self.tally["drop-ins"] += 1
        if (
            not self._rollout
            and self.tally["rollout"] <= admitted / 100
            and len(self._free("rolling")) == _STOCK["rolling"]
        ):
            self._rollout = f"rollout-{next(self._numbers)}"
            spec = {"nodePool": "rolling", "maxParallel": 3}
            site.create("NodeRollout", site.witness.kinds["NodeRollout"].new({"name": self._rollout}, spec=spec))
        if (
            not self._broken
            and self.tally["repairs"] <= admitted / 50
            and (free := [each for each in self._free("repaired") if each.startswith("repaired-")])
        ):
            self._broken = free[0]
            patch = {"metadata": {"annotations": {"example.com/broken": "true"}}}
            path = site.witness.kinds["Node"].path(self._broken)
            site.api.request("PATCH", path, patch, content_type="application/merge-patch+json")
        if self.tally["forged markers"] < admitted / 20:
            self._forge()

    def _add_policy(self):
        spec = {"selector": f"{_POOL}=repaired", "when": {"annotation": "example.com/broken"}, "maxPerDay": 1000}
        self._site.create("NodePolicy", self._site.witness.kinds["NodePolicy"].new({"name": "repair"}, spec=spec))

    def _restock(self):
        site = self._site
        pools = Counter(
            label(each, _POOL)
            for each in site.witness.all("NodeClaim")
            if name(each).endswith("-claim") or holds(each, "Initialized")
        )
        # A replacement that broke at once would halt the policy, so only our own machines are broken.
        pools["repaired"] = sum(name(each).startswith("repaired-") for each in site.witness.all("NodeClaim"))
        for pool in (pool for pool, wanted in _STOCK.items() if pools[pool] < wanted):
            site.add_machine(f"{pool}-{next(self._numbers)}", pool)
        if sum(bool(label(each, "plain")) for each in site.witness.all("Node")) < 12:
            site.add_plain(f"plain-{next(self._numbers)}")

    def _free(self, source):
        taken = {order.document["candidates"][0] for order in self._orders.values()}

        def is_free(node):
            claim = self._site.witness.get("NodeClaim", checker.owner(node).get("name"))
            is_up = (
                label(node, "plain")
                if source == "plain"
                else label(node, _POOL) == source and holds(claim, "Initialized") and not is_going(claim)
            )
            return (
                is_up
                and holds(node, "Ready")
                and name(node) not in taken
                and not checker.annotation(node, checker.MARKER)
            )

        return sorted(name(node) for node in self._site.witness.all("Node") if is_free(node))

    def _order(self):
        random = self._random
        (kind,) = random.choices(list(_KINDS), [each[0] for each in _KINDS.values()])
        _, source, fields, _ = _KINDS[kind]
        busy = sum(_KINDS[each.kind][1] == source for each in self._orders.values())
        # A little past the budget, so that commands do compete for it.
        if not (free := self._free(source)) or busy > scenarios.SOAK_BUDGET:
            return
        node, has_rival = random.choice(free), random.random() < 0.1
        for _ in range(1 + has_rival):
            document = {"id": f"c{next(self._numbers)}", "candidates": [node], **fields}
            order = self._orders[document["id"]] = Order(
                kind, document, random.choice(["client"] * 4 + ["celery", "object"])
            )
            self._send(order)

    def _send(self, order):
        order.sent_at, order.acknowledged_at, site = time.monotonic(), None, self._site
        if order.way == "object":
            with suppress(Conflict):
                site.create(
                    "Disruption",
                    site.witness.kinds["Disruption"].new({"name": order.document["id"]}, spec=order.document),
                )
        elif order.way == "celery":
            with suppress(Exception):
                self._celery.send_task("orchestrator.submit", [order.document], queue="disruption")
        else:
            with suppress(Unavailable):
                site.client.submit(order.document)
                order.acknowledged_at = order.sent_at

    def _follow(self, command_id, order):
        site, asked_at = self._site, time.monotonic()
        try:
            status = site.client.get(command_id)
        except UnknownCommand:
            if order.acknowledged_at and order.acknowledged_at > self._breakage.lost_writes_at:
                self.wrong.append(f"lost: {command_id} was acknowledged, and Redis has lost nothing since")
                order.acknowledged_at = None
            # Also one that has a record by now, as a caller who cannot tell would.
            if order.way != "object" and asked_at - order.sent_at > 5:
                self.tally["sent again"] += 1
                self._send(order)
            return
        order.acknowledged_at = asked_at
        if status.phase.is_final:
            del self._orders[command_id]
            if not status.admitted_at:
                self._refused[command_id] = order
            fair = _FAIR_REFUSALS + ("Interrupted",) * (order.sent_at < self._breakage.failed_over_at)
            allowed = _KINDS[order.kind][3] if status.admitted_at else {("Refused", each) for each in fair}
            self._ended(
                command_id,
                "admitted" if status.admitted_at else "refused",
                (status.phase, status.reason),
                allowed,
                status.message,
            )
        elif order.kind == "cancel" and status.phase == "Waiting" and self._random.random() < 0.2:
            with suppress(UnknownCommand):
                site.client.cancel(command_id, timeout=0)

    def _revived(self, command_id, order):
        """A Redis that has lost a refusal takes the same message, delivered again, for a new submission."""
        if order.way == "celery" and order.sent_at < self._breakage.lost_writes_at:
            self.tally["delivered again"] += 1
            self._orders[command_id], order.acknowledged_at = order, None
        else:
            self.wrong.append(f"revived: {command_id} was admitted after its caller had seen it refused")

    def _ended(self, what, category, outcome, allowed, message=""):
        self.tally[category] += 1
        if outcome not in allowed:
            self.wrong.append(f"outcome: {what} ended as {outcome}: {message}")

    def _forge(self):
        """As a kubelet could: on a node of no command, it names one that is open, finished or unknown."""
        site = self._site
        command = self._random.choice([*self._orders, *(f"c{self._random.randrange(2000)}" for _ in range(20))])
        node = site.witness.get("Node", f"host-{self._random.randrange(8)}")
        marker = json.dumps({"version": 1, "command": command, "guard": True, "cordon": True, "replaces": name(node)})
        taints = [{"key": "orchestrator.dev/disrupting", "value": command, "effect": "NoSchedule"}]
        with suppress(Conflict):
            site.api.merge(
                site.witness.kinds["Node"],
                node,
                {"metadata": {"annotations": {checker.MARKER: marker}}, "spec": {"taints": taints}},
            )
            self.tally["forged markers"] += 1
