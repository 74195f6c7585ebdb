"""What `status` shows of the things that only Redis knows."""

from orchestrator.engine import presence, store
from tests.support.clients import kube_transport


def test_command_that_no_worker_has_admitted_is_in_flight(stack):
    stack.client.submit(id="queued", candidates=["a"])

    row = stack.cli("status").stdout.splitlines()[1]

    assert row.split()[:3] == ["command", "queued", "Pending"] and row.endswith("no worker is running")


def test_status_does_not_claim_that_nothing_is_in_flight_without_this_clusters_redis(stack, redis_server):
    stack.client.submit(id="elsewhere", candidates=["a"])
    stack.redis.hset(store.BINDING, mapping={"cluster": "another", "address": "https://another.invalid"})
    foreign = stack.cli("status")
    redis_server.kill()

    for result in (foreign, stack.cli("status")):
        assert (result.returncode, result.stdout) == (0, "Nothing that has been admitted is in flight.\n")
        assert "commands that no worker has admitted yet are not shown" in result.stderr


def test_command_whose_passes_fail_shows_the_error_in_place_of_its_last_message(fleet, proxy, stepper, redis_server):
    fleet.nodes("a")
    fleet.nodes("b", launch="hold")
    stepper.start(candidates=["a"], replacements=["b-claim"])
    stepper.lose_cache()
    proxy.on("GET .*/nodeclaims", status=500)
    stepper.settle("c")
    presence.announce(stepper.redis, "disruption", "stepper")

    (work,) = kube_transport(fleet.api, redis_url=redis_server.url).in_flight().items

    assert "answered 500" in work.waits_for
