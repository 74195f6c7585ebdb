"""A machine takes pods only once its daemons run, and stops only once its storage has left."""

import pytest

from orchestrator.kube.objects.kinds import DAEMON_SET, JOB, POD, VOLUME_ATTACHMENT
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.eviction.conftest import START_DELAY, assert_succeeded
from tests.controllers.disruption.providers.groups import NAME


@pytest.mark.quick_on("karpenter", "webhook")
def test_no_pod_moves_to_a_replacement_until_its_daemons_are_ready(fleet, machines, apps, stepper):
    (old,) = machines.start()
    apps.run_held("network", kind=DAEMON_SET)
    (web,) = apps.run("web")

    machines.begin("replace", old)
    machines.until(lambda status: "network" in status.message and len(fleet.pods("network")) == 2)
    assert stepper.settle("c").committed_at is None and fleet.homes("web") == [old]
    apps.assert_untouched(web)

    apps.let_start("network")
    assert_succeeded(stepper.finish())
    assert apps.least_ready("web", of=1) == 1


def test_replacement_whose_daemon_never_starts_is_given_up(fleet, machines, apps):
    (old,) = machines.start()
    apps.run_held("network", kind=DAEMON_SET)
    (web,) = apps.run("web")
    machines.begin("replace", old)
    machines.until(lambda status: "network" in status.message)

    status = machines.outwait(minutes=11)

    assert status.phase == "Failed" and "network" in status.message
    apps.assert_untouched(web)
    machines.assert_in_service(old)


def test_daemon_that_was_not_ready_on_the_old_node_is_not_waited_for(fleet, machines, apps):
    (old,) = machines.start()
    apps.run("broken", kind=DAEMON_SET, annotations={START_DELAY: "1h"}, wait=False)
    eventually(lambda: fleet.homes("broken") == [old])

    assert_succeeded(machines.run("replace", old))


def test_rebooted_node_stays_closed_until_its_daemons_are_ready_again(fleet, machines, apps, stepper):
    (node,) = machines.start()
    (daemon,) = apps.run("network", kind=DAEMON_SET)
    fleet.annotate(POD, name_of(daemon), {START_DELAY: "1h"}, "default")
    first_boot = boot_id_of(fleet.node(node))

    machines.begin("reboot", node)
    machines.until(lambda status: boot_id_of(fleet.node(node)) != first_boot and "network" in status.message)
    assert not stepper.settle("c").phase.is_final and fleet.cordoned() == [node]

    apps.let_start("network")
    assert_succeeded(stepper.finish())
    machines.assert_in_service(node)


def assert_waits_for_storage(fleet, machines, stepper, verb, **fields):
    (node,) = machines.start()
    (machine,) = machines.site.machines(NAME)
    first_boot = boot_id_of(fleet.node(node))
    spec = {"attacher": "disks.example.com", "nodeName": node, "source": {"persistentVolumeName": "ledger"}}
    attachment = fleet.api.create(VOLUME_ATTACHMENT, VOLUME_ATTACHMENT.new({"name": "ledger"}, spec=spec))

    machines.begin(verb, node, **fields)
    machines.until(lambda status: "ledger" in status.message)
    assert "detach" in stepper.settle("c").message
    assert machine in machines.site.machines(NAME) and boot_id_of(fleet.node(node)) == first_boot
    assert all(job["spec"]["suspend"] for job in fleet.api.items(JOB))

    fleet.api.delete(VOLUME_ATTACHMENT, attachment)
    assert_succeeded(stepper.finish())


@pytest.mark.quick_on("karpenter", "webhook")
@pytest.mark.parametrize("verb", ["reboot", "delete"])
def test_machine_is_stopped_only_once_its_volumes_have_detached(fleet, machines, stepper, verb):
    assert_waits_for_storage(fleet, machines, stepper, verb)


@pytest.mark.providers("webhook")
def test_provider_is_asked_for_a_reboot_only_once_the_volumes_have_detached(fleet, machines, stepper):
    assert_waits_for_storage(fleet, machines, stepper, "reboot", reboot_with="provider")
