from orchestrator.kube.objects.kinds import DAEMON_SET, NODE, PDB, POD, VOLUME, VOLUME_ATTACHMENT
from orchestrator.kube.objects.meta import is_deleting
from orchestrator.sandbox.providers.cluster_api.api import NAMESPACE, SKIP_DRAIN, SKIP_VOLUMES
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import BEFORE_DRAIN, BEFORE_END, GROUP

NODE_NAME = "workers-1"


def test_deletion_goes_from_one_hook_through_the_drain_to_the_other_and_ends_with_the_node(site, fleet, owner):
    (name,) = owner.add_group(1)
    (provider_id,) = site.machines(GROUP)
    fleet.pod("app", NODE_NAME)

    owner.delete(name, BEFORE_DRAIN, BEFORE_END)
    owner.await_deletion_at(name, "WaitingForPreDrainHook")
    assert not fleet.cordoned()
    assert not is_deleting(fleet.api.get(POD, "app", NAMESPACE))

    owner.annotate(name, {BEFORE_DRAIN: None})
    owner.await_deletion_at(name, "WaitingForPreTerminateHook")
    assert fleet.cordoned() == [NODE_NAME]
    assert not fleet.api.get(POD, "app", NAMESPACE)
    assert site.machines(GROUP) == [provider_id]

    owner.annotate(name, {BEFORE_END: None})
    owner.await_end(name)
    assert not fleet.node(NODE_NAME)
    assert provider_id not in site.machines(GROUP)


def test_only_the_pre_terminate_hook_holds_a_machine_that_never_had_a_node(site, owner):
    owner.add_group(0)
    site.set_launch_mode(GROUP, "stall")
    name = owner.grow()
    owner.await_phase(name, "Provisioned")

    owner.delete(name, BEFORE_DRAIN, BEFORE_END)

    owner.await_deletion_at(name, "WaitingForPreTerminateHook")
    owner.annotate(name, {BEFORE_END: None})
    owner.await_end(name)


def test_machine_outlives_its_node_and_still_heeds_the_pre_drain_hook(site, fleet, owner):
    (name,) = owner.add_group(1)

    fleet.api.delete(NODE, fleet.node(NODE_NAME))

    owner.await_condition(name, "NodeHealthy", status="False")
    status = owner.get(name)["status"]
    assert (status["phase"], status["nodeRef"], site.launched(GROUP)) == ("Running", {"name": NODE_NAME}, 1)
    owner.delete(name, BEFORE_DRAIN)
    owner.await_deletion_at(name, "WaitingForPreDrainHook")


def test_drain_waits_for_a_disruption_budget(fleet, owner):
    (name,) = owner.add_group(1)
    fleet.pod("guarded", NODE_NAME, labels={"app": "guarded"})
    fleet.pod("other", NODE_NAME)
    fleet.pdb("guarded", minAvailable=1)

    owner.delete(name)

    eventually(lambda: not fleet.api.get(POD, "other", NAMESPACE))
    owner.await_deletion_at(name, "DrainingNode")
    assert fleet.pods("guarded")
    fleet.api.delete(PDB, fleet.api.get(PDB, "guarded", NAMESPACE))
    owner.await_end(name)


def test_drain_leaves_daemons_and_pods_labelled_skip(fleet, owner):
    (name,) = owner.add_group(1)
    fleet.workload("daemon", kind=DAEMON_SET)
    fleet.pod("skipped", NODE_NAME, labels={"app": "skipped", "cluster.x-k8s.io/drain": "skip"})

    owner.delete(name, BEFORE_END)

    owner.await_deletion_at(name, "WaitingForPreTerminateHook")
    assert fleet.homes("daemon") == fleet.homes("skipped") == [NODE_NAME]


def test_drain_gives_up_on_the_pods_of_an_unreachable_node(fleet, owner):
    (name,) = owner.add_group(1)
    fleet.pod("app", NODE_NAME)
    fleet.set_ready(NODE_NAME, "Unknown")

    owner.delete(name)

    owner.await_end(name)


def test_annotation_skips_the_drain(fleet, owner):
    (name,) = owner.add_group(1)
    fleet.pod("app", NODE_NAME, labels={"app": "app"})

    owner.delete(name, SKIP_DRAIN, BEFORE_END)

    owner.await_deletion_at(name, "WaitingForPreTerminateHook")
    assert (fleet.homes("app"), fleet.cordoned()) == ([NODE_NAME], [])


def test_deletion_waits_for_volumes_to_detach_unless_annotated(fleet, owner):
    (name,) = owner.add_group(1)
    source = {"csi": {"driver": "example.com", "volumeHandle": "disk"}, "capacity": {"storage": "1Gi"}}
    claim = {"kind": "PersistentVolumeClaim", "namespace": NAMESPACE, "name": "disk"}
    fleet.api.create(
        VOLUME, VOLUME.new({"name": "disk"}, spec=source | {"accessModes": ["ReadWriteOnce"], "claimRef": claim})
    )
    spec = {"attacher": "example.com", "nodeName": NODE_NAME, "source": {"persistentVolumeName": "disk"}}
    attachment = fleet.api.create(VOLUME_ATTACHMENT, VOLUME_ATTACHMENT.new({"name": "disk"}, spec=spec))
    fleet.api.set_status(VOLUME_ATTACHMENT, attachment, {"attached": True})

    owner.delete(name)

    owner.await_deletion_at(name, "WaitingForVolumeDetach")
    owner.annotate(name, {SKIP_VOLUMES: ""})
    owner.await_end(name)
