"""What the API server refuses before any worker sees it."""

import pytest
import yaml

from orchestrator import InvalidInput
from orchestrator.api.disruption.policy import PolicySpec
from orchestrator.api.disruption.schedule import Window
from orchestrator.controllers.disruption.checks.node_budgets import NODE_BUDGET
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.client.errors import KubeError
from tests.support.kubectl import kubectl

NIGHTLY = {"selector": "role=none", "schedule": "0 2 * * *"}
SOUND_SCHEDULES = [
    *("@daily", " 0  2 * * * ", "*/15 0-23/2 1,15 * ?", "05 02 L * *", "0 0 LW jan-Jun,12 *", "0 0 * * MON-FRI"),
    *("0 0 * * 5L", "0 0 * * sat#2,7", "5/10 * * * SUN-3", "0 0 29 2 *", "0 0 31 2 1", "0 0 31 2,3 *"),
]
FAULTY_SCHEDULES = [
    *("", "nightly", "@every 1h", "0 2 * *", "0 0 2 * * *", "60 * * * *", "0 24 * * *", "0 0 0 * *", "0 0 * 13 *"),
    *("0 0 * * 8", "*/0 * * * *", "0 22-2 * * *", "0 0 * * SAT-SUN", "0 0 30 2 *", "0 0 31 apr *", "0, 2 * * *"),
]
SOUND_ZONES = ["UTC", "Europe/Berlin", "America/Argentina/Buenos_Aires", "Etc/GMT+5"]
FAULTY_ZONES = ["", "Berlin", "Europe/Berlim", "Local", "+02:00", "../../etc/passwd"]


def refusal(api, kind, **spec):
    try:
        api.request("POST", kind.path(), kind.new({"name": "tried"}, spec=spec), {"dryRun": "All"})
    except KubeError as error:
        return error.answer
    return None


def is_readable(window):
    try:
        return bool(Window.parse(window))
    except InvalidInput:
        return False


def test_every_kind_refuses_the_schedules_and_time_zones_that_no_worker_could_read(plane):
    cases = [
        *(({"schedule": each}, each in SOUND_SCHEDULES) for each in SOUND_SCHEDULES + FAULTY_SCHEDULES),
        *(({"schedule": "@daily", "timeZone": each}, each in SOUND_ZONES) for each in SOUND_ZONES + FAULTY_ZONES),
    ]
    for fields, is_sound in cases:
        window = {**fields, "duration": "1h"}
        refusals = [
            refusal(plane.api, NODE_POLICY, **NIGHTLY | fields),
            refusal(plane.api, NODE_POLICY, **NIGHTLY, rollout={"window": window}),
            refusal(plane.api, NODE_ROLLOUT, selector="role=none", window=window),
        ]
        if "timeZone" not in fields:
            refusals.append(refusal(plane.api, NODE_BUDGET, nodes=0, **window))

        assert is_readable(window) == is_sound, fields
        assert all(each is None if is_sound else list(fields)[-1] in (each or "") for each in refusals), (
            fields,
            refusals,
        )
    assert "not a duration" in refusal(plane.api, NODE_BUDGET, nodes=0, schedule="@daily", duration="1d")


def test_empty_rule_is_refused_however_it_is_applied_and_is_never_taken_for_no_rule(plane, fleet):
    def apply(*flags, **spec):
        manifest = NODE_POLICY.new({"name": "p"}, spec=NIGHTLY | spec)
        kubectl(plane, "apply", *flags, "-f", "-", stdin=yaml.safe_dump(manifest))

    assert "`when` is empty" in refusal(plane.api, NODE_POLICY, **NIGHTLY, when=None)
    assert "spec.when" in refusal(plane.api, NODE_POLICY, **NIGHTLY, when={})
    assert "spec.when" in refusal(plane.api, NODE_POLICY, **NIGHTLY, when={"olderThan": None})
    with pytest.raises(InvalidInput, match="`when` is empty"):
        PolicySpec.parse(NIGHTLY | {"when": None})
    for flags in [], ["--server-side"]:
        with pytest.raises(AssertionError, match="`when` is empty"):
            apply(*flags, when=None)

    apply(when={"olderThan": "14d"})

    with pytest.raises(AssertionError, match="every selected node would match"):
        apply(when=None)
