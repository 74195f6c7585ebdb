"""`doctor` finds an original that is deployed, before it has written anything."""

import pytest

from orchestrator import controllers
from orchestrator.kube.objects.admission import VALIDATING
from orchestrator.kube.objects.kinds import DEPLOYMENT
from orchestrator.sandbox import manifests


@pytest.mark.parametrize(
    ("name", "image", "off", "advice"),
    [
        ("framework", "frameworkcontroller/frameworkcontroller", None, "0 replicas"),
        ("jobflow", "volcanosh/vc-controller-manager:v1", {"args": ["--controllers=*,-jobflow-controller"]}, "--con"),
        ("jobflow", "vc-controller-manager", {"args": ["--controllers", "job-controller"]}, "--con"),
        (
            "workflow",
            "a:5000/chaos-mesh:v2",
            {"env": [{"name": "ENABLED_CONTROLLERS", "value": "statuscheck"}]},
            "enab",
        ),
        ("spread", "kruise-manager@sha256:0", {"args": ["--feature-gates=A=true,WorkloadSpread=false"]}, "--feature"),
    ],
)
def test_original_is_named_with_what_turns_it_off_until_that_is_done(space, name, image, off, advice):
    def warnings():
        (controller,) = controllers.load(name)
        return [each for each in controller.findings(space.api) if space.name in each]

    deployment = manifests.deployment("theirs", 1)
    deployment["spec"]["paused"] = True
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    container["image"] = image
    space.create(DEPLOYMENT, deployment)

    (warning,) = warnings()
    changed = {"template": {"spec": {"containers": [container | off]}}} if off else {"replicas": 0}
    space.patch(DEPLOYMENT, "theirs", {"spec": changed})

    assert f"Deployment {space.name}/theirs runs the original" in warning and advice in warning
    assert warnings() == []


def test_kruises_webhook_is_named_because_it_refuses_spreads_once_its_gate_is_off(space):
    (controller,) = controllers.load("spread")
    hook = {"name": "vworkloadspread.kb.io", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    hook["clientConfig"] = {"url": "https://127.0.0.1:1"}
    manifest = VALIDATING.new({"name": "kruise-validating-webhook-configuration"}, webhooks=[hook])
    configuration = space.api.create(VALIDATING, manifest)
    with_it = controller.findings(space.api)
    space.api.delete(VALIDATING, configuration)

    (warning,) = set(with_it) - set(controller.findings(space.api))
    assert "vworkloadspread.kb.io refuses every WorkloadSpread" in warning
