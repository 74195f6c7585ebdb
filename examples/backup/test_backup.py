from backup import BACKUP, JOB, controller

pytest_plugins = ["orchestrator.sdk.testing"]


def backup(duration):
    """The sandbox runs no container. This annotation tells it how long the pod takes."""
    metadata = {"annotations": {"sandbox.orchestrator.dev/duration": duration}}
    pod = {"restartPolicy": "Never", "containers": [{"name": "dump", "image": "postgres"}]}
    return {"metadata": {"name": "nightly"}, "spec": {"template": {"metadata": metadata, "spec": pod}}}


def result(harness):
    return harness.get(BACKUP, "nightly").get("status", {}).get("result")


def test_backup_succeeds_when_its_job_does(harness_for):
    harness = harness_for(controller)
    harness.add_node()
    harness.create(BACKUP, backup("1ms"))

    assert harness.until(lambda: result(harness)) == "Succeeded"


def test_backup_that_takes_too_long_fails_whichever_write_goes_wrong(check_crash_points):
    def scenario(harness):
        harness.create(BACKUP, backup("2h"))
        harness.settle()
        assert (result(harness), len(harness.items(JOB))) == (None, 1)

        harness.advance(hours=1)
        harness.settle()
        assert (result(harness), harness.items(JOB)) == ("Failed", [])

    check_crash_points(controller, scenario)
