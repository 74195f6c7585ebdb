"""What cannot come back blocks until the caller accepts its loss, and the record then names it."""

import pytest

from orchestrator.kube.objects.kinds import JOB, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import is_true, name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.eviction.conftest import SCRATCH, assert_succeeded, names_in

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def assert_destroyed(status, *names):
    assert_succeeded(status)
    for name in names:
        assert names_in(status.destroyed, name), status.destroyed
    assert any(name in status.message for name in names), status.message


def test_bare_pod_with_scratch_data_needs_both_flags_and_is_named_afterwards(fleet, machines, apps):
    (old,) = machines.start()
    fleet.pod("build-1", old, labels={"app": "build"}, restartPolicy="Never", **SCRATCH)

    for flag, other in {"force": "--delete-emptydir-data", "delete_emptydir_data": "--force"}.items():
        reason, message = machines.refusal("replace", old, command_id=flag.replace("_", "-"), **{flag: True})
        assert reason == "Blocked" and "default/build-1" in message and other in message
    apps.assert_untouched(*apps.await_ready("build", 1))

    assert_destroyed(machines.run("replace", old, force=True, delete_emptydir_data=True), "default/build-1")


@pytest.mark.providers("karpenter", "webhook", "aws-asg")
def test_data_in_an_empty_dir_blocks_until_its_loss_is_accepted(machines, apps):
    (old,) = machines.start()
    (pod,) = apps.run("mesh", pod=SCRATCH)

    reason, message = machines.refusal("replace", old)
    assert reason == "Blocked" and name_of(pod) in message and "--delete-emptydir-data" in message

    assert_destroyed(machines.run("replace", old, delete_emptydir_data=True), name_of(pod))
    assert apps.least_ready("mesh", of=1) == 1


def test_machine_with_a_local_volume_is_ended_only_once_that_loss_is_accepted(fleet, machines, apps):
    (old,) = machines.start()
    (pod,) = apps.run("db", kind=STATEFUL_SET, pod=apps.local_disk("ledger", old))
    machines.add()

    for verb in ("delete", "replace"):
        reason, message = machines.refusal(verb, old, command_id=verb, force=True, delete_emptydir_data=True)
        assert reason == "Blocked" and "ledger" in message and "local-data" in message
    apps.assert_untouched(pod)

    assert_destroyed(machines.run("delete", old, override=["local-data"]), "ledger")
    assert fleet.node(old) is None


def test_data_that_a_pod_keeps_in_a_host_path_blocks_a_delete_and_no_drain(machines, apps):
    (old,) = machines.start()
    (pod,) = apps.run("db", pod={"volumes": [{"name": "ledger", "hostPath": {"path": "/srv/ledger"}}]})
    machines.add()

    reason, message = machines.refusal("replace", old)
    assert reason == "Blocked" and name_of(pod) in message and "local-data" in message
    assert machines.plan("drain", old).blockers == []

    assert_destroyed(machines.run("delete", old, override=["local-data"]), "hostPath ledger")


def test_local_volume_blocks_though_no_pod_has_it_mounted(machines, apps):
    (old,) = machines.start()
    apps.local_disk("ledger", old)

    reason, message = machines.refusal("delete", old)

    assert reason == "Blocked" and "ledger" in message


def test_job_that_an_eviction_would_fail_blocks_until_it_has_finished(fleet, machines, apps):
    (old,) = machines.start()
    pod = apps.job("training", backoffLimit=0)

    reason, message = machines.refusal("replace", old)
    assert reason == "Blocked" and name_of(pod) in message and "`job`" in message
    assert [(each.reason, each.check) for each in machines.plan("replace", old).blockers] == [("Blocked", "job")]

    apps.complete(pod)
    status = machines.run("replace", old)
    assert_succeeded(status)
    assert not status.destroyed
    eventually(lambda: is_true(fleet.api.get(JOB, "training", "default"), "Complete"))


def test_job_that_the_caller_gives_up_is_named_and_no_successor_is_awaited(machines, apps):
    (old,) = machines.start()
    apps.job("training", backoffLimit=0)

    assert_destroyed(machines.run("replace", old, override=["job"]), "training")


@pytest.mark.quick_on("karpenter", "webhook")
@pytest.mark.providers("karpenter", "webhook", "aws-asg")
def test_finished_pod_that_a_finalizer_keeps_is_not_waited_for(fleet, machines, apps):
    (old,) = machines.start()
    fleet.pod("old-build", old, labels={"app": "build"}, restartPolicy="Never")
    fleet.patch(POD, "old-build", {"metadata": {"finalizers": ["example.com/report"]}}, "default")
    apps.complete(*fleet.pods("build"))

    status = machines.run("replace", old)

    assert_succeeded(status)
    assert not status.destroyed
    machines.assert_in_service(status.nodes[1].node)
