from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import condition
from orchestrator.kube.objects.pods import is_finished
from orchestrator.sandbox.providers.cluster_api.api import DRAIN_RULE, NAMESPACE
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import BEFORE_END

NODE_NAME = "workers-1"


def test_drain_skips_or_awaits_a_pod_as_the_first_rule_for_its_machine_says(fleet, owner):
    def rule(name, behaviour, app, **more):
        spec = {"drain": {"behavior": behaviour}, "pods": [{"selector": {"matchLabels": {"app": app}}}], **more}
        fleet.api.create(DRAIN_RULE, DRAIN_RULE.new({"name": name, "namespace": NAMESPACE}, spec=spec))

    rule("a", "Skip", "proxy")
    rule("b", "Drain", "proxy")
    rule("c", "WaitCompleted", "batch")
    rule("d", "Skip", "web", machines=[{"selector": {"matchLabels": {"pool": "another"}}}])
    (name,) = owner.add_group(1)
    for app in ("proxy", "batch", "web"):
        fleet.pod(app, NODE_NAME, labels={"app": app})

    owner.delete(name, BEFORE_END)

    eventually(lambda: not fleet.api.get(POD, "web", NAMESPACE))
    owner.await_deletion_at(name, "DrainingNode")
    fleet.annotate(POD, "batch", {PREFIX + "exit-code": "0"}, NAMESPACE)
    eventually(lambda: is_finished(fleet.api.get(POD, "batch", NAMESPACE)))
    owner.let_controllers_work()
    assert condition(owner.get(name), "Deleting")["reason"] == "DrainingNode"
    fleet.api.delete(POD, fleet.api.get(POD, "batch", NAMESPACE))
    owner.await_deletion_at(name, "WaitingForPreTerminateHook")
    assert fleet.homes("proxy") == [NODE_NAME]
