from orchestrator.controllers.workflow.controller import CONTROLLER

# As Chaos Mesh 2.8 has it.
UNCHECKED = ("WorkflowNode", "StatusCheck")


def test_controller_has_the_right_that_chaos_meshs_security_webhook_asks_for_at_each_of_its_writes():
    ours = [each for each in CONTROLLER.permissions if each.kind.group == "chaos-mesh.org" and not each.subresource]
    written = {each.kind.name for each in ours if {"create", "patch"} & set(each.verbs.split())} - set(UNCHECKED)

    assert "Workflow" in written
    assert {name.lower() for name in written} <= {each.kind.plural for each in ours if "create" in each.verbs}
