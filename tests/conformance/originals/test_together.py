"""Our controllers beside the parts of an original that stay, with only the rights that the chart gives them.

That our JobFlows drive Volcano's own Jobs is shown by each of their differential scenarios.
"""

import re

import pytest
import yaml

from orchestrator.controllers.spread.workloads import CLONE_SET
from orchestrator.controllers.workflow.kinds import MADE, WORKFLOW
from orchestrator.kube.objects.meta import is_true
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.originals.contest import ours_instead_of
from tests.conformance.originals.programs import ChaosMesh, Kruise
from tests.controllers.spread.site import Site, cost, node
from tests.support.accounts import RULES, Account, grant
from tests.support.fleet import Fleet
from tests.support.manifests.workflows import chaos, parallel, status_check, template, workflow
from tests.support.space import Space
from tests.support.tools import ROOT

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(600)]


def test_chaos_mesh_with_the_documented_list_works_on_our_objects_and_runs_no_workflow(tmp_path):
    """The selectors match no pod, so no fault is injected, even into a simulated one."""
    listed = re.search(
        r"```yaml\n(controllerManager:.*?)```", (ROOT / "docs/controllers/workflow.md").read_text(), re.S
    )
    nobody = {"labelSelectors": {"app": "nobody"}}
    fault = chaos("fault", selector=nobody)
    every_second = {
        "schedule": "@every 1s",
        "concurrencyPolicy": "Forbid",
        "type": "PodChaos",
        "podChaos": fault["podChaos"] | {"duration": "1s"},
    }
    check = status_check("check")
    check["statusCheck"] |= {"intervalSeconds": 1, "failureThreshold": 15}
    steps = [
        parallel("fault", "cron", "check"),
        fault,
        template("cron", "Schedule", "1h", schedule=every_second),
        check,
    ]
    with ChaosMesh.sandbox() as original:
        original.beside_ours = yaml.safe_load(listed[1])["controllerManager"]["enabledControllers"]
        space, account = Space(Fleet(original.plane)), Account(original.plane)
        grant(original.api, account.user, RULES["controllers"]["workflow"])
        with ours_instead_of(original, "workflow", account.kubeconfig(tmp_path)):
            space.create(WORKFLOW, workflow(*steps))

            def worked_on():
                return [each for each in space.items(MADE["PodChaos"]) if each["metadata"].get("finalizers")]

            eventually(
                lambda: (
                    {each["metadata"]["ownerReferences"][0]["kind"] for each in worked_on()}
                    == {"WorkflowNode", "Schedule"}
                )
            )
            assert worked_on()[0]["spec"]["selector"]["namespaces"] == [space.name]
            # Chaos Mesh's own prober finds nothing listening in its network, and that aborts the workflow.
            eventually(lambda: is_true(space.get(WORKFLOW, "wf"), "Accomplished"))
            eventually(
                lambda: not any(space.items(MADE[each]) for each in ("PodChaos", "Schedule", "StatusCheck")), 120
            )

        stored = original.api.get(WORKFLOW, "wf", space.name)
        assert "Aborted" in str(stored["status"]["conditions"])
        assert {each["manager"] for each in stored["metadata"]["managedFields"]} == {"orchestrator"}


def test_pods_of_kruises_own_clone_set_are_spread_and_leave_in_order():
    with Kruise.sandbox() as original:
        fleet = Fleet(original.plane)
        for zone in "ab":
            fleet.plain(zone, zone=zone)
        with ours_instead_of(original, "spread"):
            site = Site(Space(fleet))
            site.spread(2, None, kind=CLONE_SET.name, api_version=CLONE_SET.api_version)
            defaults = {"updateStrategy": {"type": "ReCreate", "maxUnavailable": 1}, "revisionHistoryLimit": 10}
            site.deploy(5, CLONE_SET, **defaults)
            site.holds({("a", "a"): 2, ("b", "b"): 3}, node)
            site.holds({("a", 200): 2, ("b", 100): 3}, cost)

            site.scale(2, CLONE_SET)

            site.holds({("a", "a"): 2}, node)
