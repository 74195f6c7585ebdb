"""The alert rules and the Grafana dashboard, against Prometheus's own tool and our own exporter."""

import json
import re
import shutil

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest

from orchestrator import controllers
from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.engine.epoch import Epoch
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.sdk.testing.waiting import eventually
from orchestrator.web.exporter import Exporter
from tests.support import tools

ALERTS = tools.ROOT / "chart/files/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
PANELS = json.loads((tools.ROOT / "chart/files/grafana-dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
FAILED = 'disruption_commands_total{phase="Failed",reason="Timeout",method="manual"}'
# For each alert: a series, values that must fire it after half an hour, and values that must not.
CASES = [
    ("OrchestratorDown", 'workers{controller="c"}', "1x10", "1x30"),
    ("OrchestratorNoWorkers", 'workers{controller="c"}', "0x30", "1x28 0 0"),
    ("OrchestratorNoWatcher", 'watcher_synced{controller="c"}', "0x30", "1x30"),
    ("OrchestratorFallingBehind", 'lag_seconds{controller="c"}', "31x30", "29x30"),
    ("OrchestratorPassesFailing", 'passes_total{controller="c",outcome="retry"}', "0+1x30", "5x30"),
    ("OrchestratorCommandFailed", FAILED, "1x25 2x5", "1x30"),
    ("OrchestratorCommandFailed", FAILED, "_x25 1x5", "1x5 _x18 1x7"),
    ("OrchestratorCommandOld", "disruption_oldest_command_seconds", "7201x30", "7199x30"),
    ("OrchestratorWorkSetAside", 'set_aside{controller="c"}', "1x30", "0x30"),
    ("OrchestratorRolloutFailed", 'rollouts_finished_total{phase="Failed",reason="NodeFailed"}', "1x25 2x5", "1x30"),
    (
        "OrchestratorRolloutFailed",
        'rollouts_finished_total{phase="Failed",reason="NodeFailed"}',
        "_x25 1x5",
        "1x5 _x18 1x7",
    ),
    ("OrchestratorRolloutStuck", 'rollout_seconds_without_progress{rollout="r"}', "7201x30", "7199x30"),
    ("OrchestratorRolloutStuck", 'rollout_seconds_without_progress{rollout="r",hold="Paused"}', None, "7201x30"),
    ("OrchestratorGateFailed", 'gates_total{gate="g",at="afterNode",state="Failed"}', "1x25 2x5", "1x30"),
    ("OrchestratorGateFailed", 'gates_total{gate="g",at="afterNode",state="Failed"}', "_x25 1x5", "1x5 _x18 1x7"),
    ("OrchestratorGateFailed", 'gates_total{gate="g",at="afterNode",state="Passed"}', None, "0+1x30"),
    ("OrchestratorApprovalWaiting", "oldest_approval_seconds", "1801x30", "1799x30"),
    ("OrchestratorPolicyHalted", 'policy_matching_nodes{policy="p",phase="Halted"}', "0x30", "_x28 5x2"),
    ("OrchestratorPolicyHalted", 'policy_matching_nodes{policy="p",phase="Rolling"}', None, "5x30"),
    ("OrchestratorStillFrozen", "frozen", "1x780", "0x100 1x680"),
]
EVALUATED_AT = {"OrchestratorStillFrozen": "13h"}


def exposed(redis):
    registry = CollectorRegistry()
    registry.register(Exporter(redis, controllers.load_all()))
    return generate_latest(registry).decode()


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")
def test_each_alert_fires_when_it_should_and_not_otherwise(tmp_path):
    def case(alert, series, values, fires):
        count = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)'
        expected = {
            "expr": count,
            "eval_time": EVALUATED_AT.get(alert, "30m"),
            "exp_samples": [{"labels": "{}", "value": fires}],
        }
        given = [{"series": f"orchestrator_{series}", "values": values}]
        return {"name": f"{alert} {values}", "interval": "1m", "input_series": given, "promql_expr_test": [expected]}

    tests = [
        case(alert, series, values, fires)
        for alert, series, *both in CASES
        for fires, values in zip((1, 0), both, strict=True)
        if values
    ]
    (tmp_path / "panels").write_text(
        json.dumps(
            {
                "groups": [
                    {
                        "name": "panels",
                        "rules": [
                            {"record": "panel", "expr": each.replace("$__rate_interval", "5m")} for each in QUERIES
                        ],
                    }
                ]
            }
        )
    )
    (tmp_path / "tests").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))

    tools.run("promtool", "test", "rules", tmp_path / "tests")
    tools.run("promtool", "check", "rules", tmp_path / "panels")
    assert {each[0] for each in CASES} == RULES.keys()


def test_alerts_and_panels_name_only_metrics_that_exist(redis_server):
    known = set(re.findall(r"# TYPE (\w+)", exposed(redis_server.redis)))
    used = re.findall(r"orchestrator_\w+", " ".join([*QUERIES, *(rule["expr"] for rule in RULES.values())]))

    assert {name.removesuffix("_bucket") for name in used} <= known


def test_key_is_overdue_from_a_second_past_its_time_until_a_pass_takes_it(redis_server):
    work_queue = WorkQueue(redis_server.redis, CONTROLLER.queue)
    Epoch(work_queue).resume()
    late, _, planned = work_queue.wake(["late", "later", "planned"])[1]
    context = work_queue.begin(planned.name, planned.generation)
    work_queue.finish(context, context.position, 3600)
    eventually(lambda: work_queue.load().overdue == 2)
    work_queue.sweep()

    work_queue.begin(late.name, late.generation)

    assert 'orchestrator_overdue_keys{controller="disruption"} 1.0' in exposed(redis_server.redis)
    assert (work_queue.load().keys, work_queue.load().running, work_queue.load().lag_seconds >= 1) == (3, 1, True)
