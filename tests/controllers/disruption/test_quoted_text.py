"""What others have said reaches a status only through `clean`."""

import re

import pytest

from orchestrator.api.disruption.moves import Workload
from orchestrator.controllers.disruption.eviction import successors, survey
from orchestrator.controllers.disruption.eviction.successors import Shortfall
from orchestrator.controllers.disruption.pods.workloads import Group
from orchestrator.controllers.disruption.providers.karpenter.claims import as_instance
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError, error_for
from orchestrator.kube.objects.kinds import NODE
from tests.support import tools
from tests.support.servers.proxy import write_kubeconfig

SAID = "\x1b[2J<!channel> postgres://app:hunter2hunter2@db is down"


def assert_safe(text):
    assert "is down" in text
    assert not re.search("\x1b|<!channel>|hunter2", text)


def saying(condition, reason="Failed"):
    found = {"type": condition, "status": "False", "reason": reason, "message": SAID}
    return {"metadata": {"name": "a", "namespace": "default"}, "spec": {}, "status": {"conditions": [found]}}


def described(group, short):
    return successors.describe(Workload.model_construct(kind="Thing", namespace="default", name="web"), group, short)


def test_condition_of_a_node_claim_is_cleaned():
    assert_safe(as_instance(saying("Launched")).launch_progress)


@pytest.mark.parametrize("pod", [saying("Ready"), saying("PodScheduled", "Unschedulable")], ids=["ready", "scheduled"])
def test_condition_of_a_successor_is_cleaned(pod):
    assert_safe(described(Group([pod]), Shortfall(0, [pod])))


def test_complaint_of_an_owner_is_cleaned():
    owner = saying("ReplicaFailure") | {"spec": {"replicas": 1}}

    assert_safe(described(survey._replicated([], owner), Shortfall(1, [])))


def test_denial_of_an_eviction_is_cleaned(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.pod("work", "a")
    proxy.on("POST .*/eviction", status=429, message=f'admission webhook "guard" denied the request: {SAID}')

    stepper.start(candidates=["a"], action="drain", force=True)

    assert_safe(stepper.until(lambda status: "cannot evict" in status.message).message)


def test_credential_that_a_proxy_echoes_is_hidden_even_where_its_answer_is_cut(proxy, tmp_path):
    token = "opaque-0123456789abcdef"
    host = Credentials.discover(kubeconfig=proxy.kubeconfig).current().host
    kubeconfig = write_kubeconfig(tmp_path / "echoed", {"server": host}, {"token": token})
    proxy.on("GET .*/nodes/a", status=502, message=f"{SAID} {'.' * 430} {token}")

    with pytest.raises(KubeError) as raised:
        KubeApi(Credentials.discover(kubeconfig=kubeconfig)).get(NODE, "a")

    for text in (str(raised.value), raised.value.quoted):
        assert_safe(text)
        assert "opaque" not in text and text.endswith("(secret)")


def test_verbatim_answer_is_kept_for_decisions_and_other_controllers():
    assert error_for(403, "POST /pods", SAID).answer == SAID


def test_no_message_is_made_from_a_verbatim_answer():
    sources = (tools.ROOT / "orchestrator/controllers/disruption").rglob("*.py")

    assert not [each.name for each in sources if re.search(r"(?<! in )\berror\.(answer|cause)\b", each.read_text())]
