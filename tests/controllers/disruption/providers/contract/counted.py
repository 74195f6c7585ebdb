"""A group whose machines are counted, and the moments at which a test can hold a command that replaces one."""

import json
import time
from contextlib import suppress

import pytest

from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.api.errors import InvalidInput
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.kinds import DEPLOYMENT, PDB, POD
from orchestrator.kube.objects.meta import is_deleting, name_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.groups import NAME, Group
from tests.support.clients import kube_transport
from tests.support.fleet import STOP_DELAY

_SOON_MILLISECONDS = 3_600_000


class CountedGroup(Group):
    def __init__(self, provider, site, fleet, stepper, census):
        super().__init__(provider, site, fleet, stepper)
        self.census, self._moment = census, None

    def start(self, size=2, **more):
        super().start(size, **more)
        self.owner = self.census.follow(self.provider, self.site, NAME)
        return self

    def assert_counts_right(self):
        found = []

        def is_right():
            self._run_what_is_due()
            found[:] = self.census.violations()
            # A provider may still be at work on the count, but cannot take back an end.
            assert all(each.startswith(("leak", "unfinished")) for each in found), "\n".join(found)
            return not found

        try:
            eventually(is_right)
        except AssertionError:
            assert not found, "\n".join([*found, *(each.message for each in self.stepper.client.list())])
            raise

    def _run_what_is_due(self):
        """Only what a worker would come to by itself."""
        queue = self.stepper.work_queue
        for key, entry in self.stepper.redis.hgetall(queue.entries_key).items():
            if json.loads(entry).get("due", float("inf")) < time.time() * 1000 + _SOON_MILLISECONDS:
                self.stepper.rest(key)

    def machine_of(self, node):
        return provider_id_of(self.fleet.node(node))

    def new_machines(self):
        return set(self.site.machines(NAME)) - self.first_machines

    def until_asked(self):
        """Until the provider has taken the order for a machine, or has said that it has none."""
        return self.until(lambda status: self.site.size(NAME) > len(self.nodes) or "capacity" in status.message)

    def hold_launch(self, mode="stall"):
        self.site.set_launch_mode(NAME, mode)
        self.submit()
        if mode == "stall":
            self.until(lambda _: self.new_machines())
        else:
            self.until_asked()

    def let_launch(self):
        self.site.set_launch_mode(NAME, "join")

    def hold(self, moment):
        """Starts the command, and returns its replacement's Node once it has come that far.

        Before the commit the replacement is "launching" or "ready". After it the command is "committed" and no pod
        can leave, or the pod has "moved" and its old copy is slow to stop.
        """
        self._moment = moment
        if moment == "launching":
            self.hold_launch()
            return None
        if moment == "ready":
            self.fleet.gate("hold", "beforeCommit", approval={})
            self.submit(gates=["hold"])
            status = self.until(lambda status: status.remedy and status.gates)
        elif moment == "committed":
            self.fleet.pdb("web", maxUnavailable=0)
            self.submit(surge=False)
            status = self.until(lambda status: status.committed_at and "disruption budget" in status.message)
        else:
            (self._slow,) = (name_of(each) for each in self.fleet.pods("web") if each["spec"]["nodeName"] == self.old)
            self.fleet.annotate(POD, self._slow, {STOP_DELAY: "1h"}, "default")
            self.submit()
            status = self.until(lambda _: is_deleting(self.fleet.api.get(POD, self._slow, "default")))
        assert not status.phase.is_final and self.new_machines(), status.message
        return status.with_role("replacement")[0].node

    def let_go(self):
        with suppress(NotFound):
            if self._moment == "launching":
                self.let_launch()
            elif self._moment == "ready":
                kube_transport(self.fleet.api).decide(ApprovalSpec(subject="c", gate="hold", approved=True))
            elif self._moment == "committed":
                self.fleet.api.request("DELETE", PDB.path("web", "default"))
            else:
                self.fleet.annotate(POD, self._slow, {STOP_DELAY: None}, "default")

    def submit_unless_refused(self, **fields):
        """Returns whether it did. An autoscaler would make no machine for one that goes first."""
        if self.provider == "autoscaler" and fields.get("terminateFirst"):
            with pytest.raises(InvalidInput, match="adds nodes by placement, before the old ones go"):
                self.submit(**fields)
            return False
        self.submit(**fields)
        return True

    def cancel(self, command_id="c"):
        self.stepper.client.cancel(command_id, timeout=0)

    def outlast(self):
        """Returns how the command ends, if each wait that gets nowhere for a few seconds takes an hour."""
        last, since = None, 0

        def has_ended(status):
            nonlocal last, since
            if status.message != last:
                last, since = status.message, time.monotonic()
            elif time.monotonic() > since + 4 and not status.phase.is_final:
                self.stepper.advance(minutes=61)
                last = None
            return status.phase.is_final

        return self.until(has_ended)

    def rescale(self, by):
        """As its owner would, along with the workload."""
        for _ in range(abs(by)):
            self.owner.grow() if by > 0 else self.owner.shrink()
        replicas = self.fleet.api.get(DEPLOYMENT, "web", "default")["spec"]["replicas"] + by
        self.fleet.patch(DEPLOYMENT, "web", {"spec": {"replicas": replicas}}, "default")
        eventually(lambda: len(homes := self.fleet.homes("web")) == replicas and None not in homes)
        self.assert_counts_right()
        eventually(lambda: not self.census.carry_over(self.owner))
