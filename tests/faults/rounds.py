"""One group's part in the soak of machines: a command at a time, each with its own trouble, and a count after it."""

import time
from collections import Counter
from contextlib import suppress
from itertools import count

from orchestrator import Refused
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, PDB
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually
from tests.faults.crashes import settled
from tests.faults.reading import holds, home, name

# Two apart, so that a size from an earlier command is too small as well as too large.
SIZES = (2, 4)
PATIENCE_SECONDS = 150
_TROUBLES = ("none", "cancel", "unmet expectation", "exhausted budget", "lost candidate", "lost replacement")


class Rounds:
    """Each machine has one pod, of a Deployment that is named after the group and runs nowhere else."""

    def __init__(self, provider, site, fleet, census, random):
        self.provider, self._site, self._fleet, self._census, self._random = provider, site, fleet, census, random
        self.tally, self._numbers, self._troubles = Counter(), count(), []
        site.add_group(provider, SIZES[0])
        fleet.workload(provider, SIZES[0], needs={"cpu": "3"}, pod={"nodeSelector": {GROUP_LABEL: provider}})
        self._owner = census.follow(provider, site, provider)

    def play(self, stack, until):
        """Returns the violations of the first round that has any."""
        while time.monotonic() < until:
            self._troubles = self._troubles or self._random.sample(_TROUBLES, len(_TROUBLES))
            trouble = self._troubles.pop()
            status = self._command(stack, trouble)
            self.tally[status.phase] += 1
            if found := self.count():
                return [f"{each} [{status.id}, {trouble}: {status.message}]" for each in found]
            # Calls of that command may still be on their way.
            if found := self._rescale():
                return [f"{each} [after {status.id}]" for each in found]
        return []

    def count(self):
        return settled(lambda: self._census.carry_over(self._owner), PATIENCE_SECONDS / 2)

    def launched(self):
        return self._site.launched(self.provider)

    def _command(self, stack, trouble):
        group, random = self.provider, self._random
        command_id = f"{group}-{next(self._numbers)}"
        candidate = self._fleet.node(random.choice(self._fleet.homes(group)))
        fields = {"candidates": [name(candidate)], "launch": True, "timeout": "60s", "drainTimeout": "90s"}
        if group in ("autoscaler", "webhook"):
            fields["provider"] = group
        if trouble == "unmet expectation":
            fields["expect"] = {"kernelVersion": "7.*"}
        elif trouble == "exhausted budget":
            self._fleet.pdb(group, maxUnavailable=0)
            fields |= {"surge": False, "timeout": "15s", "drainTimeout": "5s"}
        before = set(self._site.machines(group))
        stack.client.submit(id=command_id, **fields)

        def new_machines():
            return set(self._site.machines(group)) - before

        if trouble.startswith(("cancel", "lost")):
            stack.until(command_id, lambda status: new_machines() or status.phase.is_final, PATIENCE_SECONDS)
            # Some then strike before the commit, and some after it.
            time.sleep(random.uniform(0, 2))
            self._strike(stack, command_id, trouble, candidate["spec"]["providerID"], new_machines())
        status = stack.finished(command_id, PATIENCE_SECONDS)
        if trouble == "exhausted budget":
            self._fleet.api.request("DELETE", PDB.path(group, "default"))
        return status

    def _strike(self, stack, command_id, trouble, old, new):
        if trouble == "cancel":
            with suppress(Refused):
                stack.client.cancel(command_id, timeout=0)
            return
        present = set(self._site.machines(self.provider))
        # Once the candidate has gone, its replacement is the group's own.
        for machine in list({old} if trouble == "lost candidate" else new)[:1] if old in present else []:
            self._owner.end(machine)
            self.tally["lost"] += 1

    def _rescale(self):
        group, size = self.provider, self._owner.wanted
        by = (SIZES[1] if size <= SIZES[0] else SIZES[0]) - size
        for _ in range(abs(by)):
            self._owner.grow() if by > 0 else self._owner.shrink()
        self._fleet.patch(DEPLOYMENT, group, {"spec": {"replicas": size + by}}, "default")
        self.tally["scaled"] += 1

        def is_filled():
            pods, nodes = self._fleet.pods(group), set(map(name, self._fleet.api.items(NODE)))
            return len(pods) == size + by and all(holds(each, "Ready") and home(each) in nodes for each in pods)

        with suppress(AssertionError):
            eventually(is_filled, PATIENCE_SECONDS / 2, interval=0.25)
        return self.count() or ([] if is_filled() else [f"unfinished: {group} has pods that do not run"])
