"""Every verb that evicts takes the same options, and sends only those that were given."""

from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT

FLAGS = [
    *("--force", "--delete-emptydir-data", "--ignore-daemonsets", "--grace-period=0"),
    *("--skip-wait-for-delete-timeout=30", "--surge", "--placement", "--override=pdb"),
    *("--wait-for-pods=kind=batch", "--wait-for-pods-timeout=2h", "--drain-timeout=3h"),
]
FIELDS = {
    "force": True,
    "deleteEmptydirData": True,
    "gracePeriod": 0,
    "skipWaitForDeleteTimeout": "30s",
    "surge": True,
    "placement": True,
    "override": ["pdb"],
    "waitForPods": "kind=batch",
    "waitForPodsTimeout": "2h",
    "drainTimeout": "3h",
}


def test_every_verb_stores_the_eviction_options_that_it_is_given_and_no_others(fleet, stack):
    def of_command(verb, name, flags):
        result = stack.cli(verb, "nowhere", f"--id={name}", *flags)
        assert "unknown node nowhere" in result.stderr
        return stack.client.get(name).request()

    def of_rollout(verb, name, flags):
        result = stack.cli(verb, "start", "--node=a", f"--name={name}", *flags)
        assert result.returncode == 0, result.stderr
        return fleet.api.get(NODE_ROLLOUT, name)["spec"].get("command", {})

    fleet.pool(launch="hold")
    fleet.nodes("a")
    stack.start(workers=1)

    for verb, stored in {
        "replace": of_command,
        "drain": of_command,
        "reboot": of_command,
        "rollout": of_rollout,
    }.items():
        off = stored(verb, f"{verb}-off", ["--no-surge", "--no-placement"])
        assert FIELDS.items() <= stored(verb, f"{verb}-all", FLAGS).items(), verb
        assert (off["surge"], off["placement"]) == (False, False), verb
        assert not {"surge", "placement"} & stored(verb, f"{verb}-unset", []).keys(), verb
    # The API server fills in the action.
    assert fleet.api.get(NODE_ROLLOUT, "rollout-unset")["spec"] == {"nodes": ["a"], "action": "replace"}
