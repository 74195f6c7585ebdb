"""The spread controller one pass at a time, and its reservations against a cache that the test moves."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from orchestrator import Unavailable, pki
from orchestrator.controllers.spread import places as reservations
from orchestrator.controllers.spread.controller import CONTROLLER
from orchestrator.controllers.spread.places import Places
from orchestrator.controllers.spread.pods import COST, NO_VERSION, is_unschedulable
from orchestrator.engine.epoch import Epoch
from orchestrator.engine.outcomes import Retry, Wait
from orchestrator.kube.client.watch import Change
from orchestrator.kube.objects.kinds import DEPLOYMENT, POD
from orchestrator.kube.objects.meta import annotations_of, name_of
from orchestrator.kube.objects.spreads import MARK, SPREAD, Mark
from orchestrator.runtime.cache_writer import CacheWriter
from orchestrator.runtime.webhook import certificates
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.spread.site import CONTAINERS, OF_JOB, Site
from tests.support.manifests.spreads import adaptive, spread, subset
from tests.support.stepper import Passes

CAPS = [("a", 1), ("b", None)]


@pytest.fixture
def passes(fleet, proxy, redis_server, long_leases):
    return Passes(CONTROLLER, proxy, redis_server)


@pytest.fixture
def site(space):
    site = Site(space)
    site.job()
    return site


@pytest.fixture
def places(space, passes):
    passes.freeze_cache()
    return Places(passes.store, space.name, "ws")


def marked(site, name, subset="a", reservation=""):
    metadata = site.owner[0].child_metadata(site.owner[1], name) | {
        "annotations": {MARK: Mark("ws", subset, reservation).text()}
    }
    return site.space.create(POD, POD.new(metadata, spec={"containers": CONTAINERS}))


def test_place_passes_from_its_reservation_to_its_pod_without_a_gap_or_an_overlap(site, places, passes):
    two = [("a", 2), ("b", None)]
    assert [places.reserve("t1", NO_VERSION, two) for _ in range(2)] == ["a", "a"]
    marked(site, "p", reservation="t1")
    passes.freeze_cache()

    assert [places.reserve(reservation, NO_VERSION, two) for reservation in ("t2", "t3")] == ["a", "b"]
    assert [entry.name for entry in places.pending()] == ["t2"]
    assert places.reserve("t4", "another version", two) == "a"


def test_pod_that_is_deleted_before_the_cache_has_seen_it_frees_its_place_once(site, places, passes):
    places.reserve("t1", NO_VERSION, CAPS)
    pod = marked(site, "p", reservation="t1")
    places.vacate(pod, "a")
    assert [places.reserve(reservation, NO_VERSION, CAPS) for reservation in ("t2", "t3")] == ["a", "b"]

    passes.sees_deleted(POD, pod)

    assert [entry.name for entry in places.pending()] == ["t2"] and places.reserve("t4", NO_VERSION, CAPS) == "b"


def test_reused_name_gets_a_reservation_that_its_predecessor_neither_ends_nor_doubles(site, places, passes):
    old = marked(site, "p")
    passes.freeze_cache()
    places.vacate(old, "a")
    assert [places.reserve(reservation, NO_VERSION, CAPS) for reservation in ("p", "q")] == ["a", "b"]

    site.space.delete(POD, "p")
    passes.freeze_cache()

    assert places.reserve("q", NO_VERSION, CAPS) == "b" and [entry.is_create for entry in places.pending()] == [True]


def test_name_that_is_created_deleted_and_created_again_unseen_holds_one_place(site, places, passes):
    assert places.reserve("p", NO_VERSION, CAPS) == "a"
    first = marked(site, "p")
    places.vacate(first, "a")

    assert [places.reserve(name, NO_VERSION, CAPS) for name in "pq"] == ["a", "b"]
    passes.sees_deleted(POD, first)
    assert places.reserve("q", NO_VERSION, CAPS) == "b"


def test_creates_are_awaited_for_thirty_seconds_and_deletes_for_fifteen(site, places, passes):
    pod = marked(site, "p")
    passes.freeze_cache()

    places.vacate(pod, "a")
    places.reserve("t", NO_VERSION, CAPS)

    assert [(entry.deadline - entry.at).total_seconds() for entry in places.pending()] == [30, 15]


def test_counts_stay_usable_while_a_new_watcher_lists_everything_again(places, passes):
    places.reserve("t1", NO_VERSION, CAPS)

    Epoch(passes.work_queue)

    assert places.reserve("t2", NO_VERSION, CAPS) == "b"


def test_pod_that_turns_unschedulable_wakes_its_spread(site, passes):
    fresh = marked(site, "p")
    writer = CacheWriter(passes.epoch, CONTROLLER.watches[1], lambda _: None)
    writer.apply([Change(fresh)], "1")
    passes.redis.delete(passes.work_queue.entries_key)

    writer.apply([Change(eventually(lambda: is_unschedulable(pod := site.pods()[0]) and pod))], "2")

    assert passes.redis.hkeys(passes.work_queue.entries_key) == [site.space.key("ws")]


def test_wrong_replica_path_stops_nothing_that_does_not_need_it(site, passes):
    site.spread(1, None, targetFilter={"replicasPathList": ["spec.replica"]}, **OF_JOB)
    marked(site, "p")

    passes.step(site.space.key("ws"))

    assert site.counted("a")["replicas"] == 1 and site.space.reasons(site.made) == ["InvalidSpread"]


def test_trial_of_patches_that_meets_a_passing_error_is_repeated(site, passes, proxy):
    site.spread(subset("a", 1, patch={"spec": {"hostname": "No Good"}}), None, **OF_JOB)
    proxy.on("^POST .*/podtemplates", status=503, times=1)

    for _ in range(2):
        passes.step(site.space.key("ws"))

    (warning,) = site.space.events(site.made, "InvalidSpread")
    assert "it makes an invalid pod" in warning["message"]


def test_deleting_from_a_subset_that_is_over_its_cap_frees_nothing(site, places, passes):
    pods = [marked(site, name) for name in "pq"]
    passes.freeze_cache()

    places.vacate(pods[0], "a")

    assert places.reserve("t", NO_VERSION, CAPS) == "b"


def test_old_reservation_holds_while_the_cache_lags_and_none_is_made_while_it_is_rebuilt(places, passes, monkeypatch):
    monkeypatch.setattr(reservations, "CREATE_TIMEOUT", timedelta(seconds=-1))
    places.reserve("t1", NO_VERSION, CAPS)
    passes.thaw_cache()
    assert places.reserve("t2", NO_VERSION, CAPS) == "b"
    passes.freeze_cache()
    assert places.reserve("t2", NO_VERSION, CAPS) == "a"

    passes.redis.flushall()

    with pytest.raises(Unavailable):
        places.reserve("t3", NO_VERSION, CAPS)


def test_overdue_reservation_is_kept_if_its_pod_exists_after_all(site, places, passes, monkeypatch):
    site.spread(1, None, **OF_JOB)
    passes.freeze_cache()
    places.reserve("t1", NO_VERSION, CAPS)
    marked(site, "p", reservation="t1")
    monkeypatch.setattr(reservations, "CREATE_TIMEOUT", timedelta(seconds=-1))

    passes.step(site.space.key("ws"))

    assert (len(places.pending()), site.counted("a")["replicas"], site.space.reasons(site.made)) == (1, 1, [])


@pytest.fixture
def stuck(site):
    site.spread(5, None, scheduleStrategy=adaptive(1), **OF_JOB)
    for name in "pq":
        made = marked(site, name)
    overdue = datetime.fromisoformat(made["metadata"]["creationTimestamp"]) + timedelta(seconds=1)
    eventually(lambda: all(map(is_unschedulable, site.pods())) and datetime.now(UTC) > overdue)


def test_no_stuck_pod_is_deleted_until_the_status_is_stored(site, stuck, passes, proxy):
    proxy.on("^PATCH .*/status", status=500, times=1)
    assert isinstance(passes.step(site.space.key("ws")).outcome, Retry) and site.space.names(POD) == ["p", "q"]

    passes.step(site.space.key("ws"))

    assert (site.space.names(POD), site.condition("a")["status"]) == ([], "False")


def test_stuck_pod_that_changes_at_the_last_moment_is_spared_and_the_others_are_not(site, stuck, passes, proxy):
    proxy.on("^DELETE .*/pods/p$", before=lambda _: site.space.patch(POD, "p", {"metadata": {"labels": {"a": "b"}}}))

    assert isinstance(passes.step(site.space.key("ws")).outcome, Wait)
    assert site.space.names(POD) == ["p"]


def test_paused_and_edited_deployment_keeps_its_costs_and_gets_a_status_and_then_idles(site, passes, proxy):
    site.spread(5, None)
    site.deploy(1)
    eventually(lambda: site.pods() and is_unschedulable(site.pods()[0]))
    site.space.patch(DEPLOYMENT, "web", {"spec": {"paused": True, "template": {"metadata": {"labels": {"v": "2"}}}}})

    passes.rest(site.space.key("ws"))

    assert site.counted("a")["missingReplicas"] == 5 and COST not in annotations_of(site.pods()[0])
    passes.freeze_cache()
    before = list(proxy.requests)
    passes.rest(site.space.key("ws"))
    assert proxy.requests == before


def test_spread_that_came_while_the_webhook_was_down_says_what_is_wrong_with_it(site, passes):
    site.spread(1, None)
    others = {
        "already has this target": spread(2, None, name="ws2"),
        "without quotes": spread("50", name="quoted", target="x"),
        "it is in force, but": spread("60%", "60%", name="excess", target="y"),
    }
    for cause, manifest in others.items():
        made = site.space.create(SPREAD, manifest)

        passes.rest(site.space.key(name_of(made)))

        assert cause in site.space.events(made, "InvalidSpread")[0]["message"]


def test_new_authority_is_trusted_before_it_is_used_and_the_old_one_until_after(space):
    def on(day, hours=0):
        serving = certificates.own(
            space.api, space.name, "hook.example.svc", datetime(2030, 1, 1, tzinfo=UTC) + timedelta(day, hours=hours)
        )
        trusted = [each.subject for each in x509.load_pem_x509_certificates(serving.authorities.encode())]
        return len(trusted), trusted.index(pki.Identity.from_pem(serving.pem.encode()).certificate.issuer)

    assert [on(0), on(200), on(250), on(250, 1), on(250, 4), on(400)] == [
        (1, 0),
        (1, 0),
        (2, 0),
        (2, 0),
        (2, 1),
        (1, 0),
    ]
