"""The objects that a reconciler makes."""

import pytest

from orchestrator.kube.objects.kinds import CONFIG_MAP, DEPLOYMENT, SECRET
from orchestrator.kube.objects.meta import controller_of as owner_of
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.sandbox import manifests
from orchestrator.sdk import Cached, Done, Watch
from orchestrator.sdk.children import LABEL, name_for
from tests.sdk.samples import DEPOT, WIDGET, add, controller_of, edit, note_size, status


def keep_config_map(widget, context):
    child = context.ensure_child(CONFIG_MAP, "settings", {"data": widget.spec.data})
    widget.status.notes = sorted(child.get("data", {}))
    return Done()


def children(harness, kind=CONFIG_MAP):
    return [each for each in harness.items(kind) if LABEL in each["metadata"].get("labels", {})]


@pytest.fixture
def harness(harness_for):
    return harness_for(controller_of(keep_config_map, owns=[CONFIG_MAP]))


def test_child_is_made_once_is_owned_and_does_not_wake_its_maker(harness):
    add(harness, data={"a": "1"})
    assert len(harness.ran) == 1

    harness.reconcile(WIDGET, "w")

    (child,) = children(harness)
    assert (owner_of(child)["uid"], child["data"]) == (uid_of(harness.get(WIDGET, "w")), {"a": "1"})
    assert harness.link.writes["PATCH configmaps"] == 1


def test_child_follows_its_manifest_and_keeps_what_others_have_added(harness):
    add(harness, data={"a": "1", "b": "2"})
    harness.patch(CONFIG_MAP, name_of(children(harness)[0]), {"data": {"a": "edited", "theirs": "3"}})
    harness.settle()
    assert children(harness)[0]["data"] == {"a": "1", "b": "2", "theirs": "3"}

    edit(harness, data={"b": None})

    assert status(harness)["notes"] == ["a", "theirs"]


@pytest.mark.parametrize("loss", ["deleted", "unlabelled"])
def test_child_that_is_lost_comes_back(harness, loss):
    add(harness)
    name = name_of(children(harness)[0])

    if loss == "deleted":
        harness.delete(CONFIG_MAP, name)
    else:
        harness.patch(CONFIG_MAP, name, {"metadata": {"labels": None}})
    harness.settle()

    assert list(map(name_of, children(harness))) == [name]


def test_child_that_a_pass_has_deleted_is_made_anew_though_the_cache_still_has_it(harness_for, monkeypatch):
    def reconcile(widget, context):
        child = context.ensure_child(CONFIG_MAP, "try", {})
        widget.status.notes.append(uid_of(child))
        if widget.spec.size > 1:
            context.delete_child(CONFIG_MAP, child)
        return Done()

    harness = harness_for(controller_of(reconcile, owns=[CONFIG_MAP]))
    add(harness)
    harness.patch(WIDGET, "w", {"spec": {"size": 2}})
    harness.sync()
    monkeypatch.setattr(harness, "sync", lambda: None)

    for _ in range(2):
        harness.reconcile(WIDGET, "w")

    first, deleted, next_try = status(harness)["notes"]
    assert first == deleted != next_try


def test_defaults_that_the_api_server_adds_cause_no_write(harness_for):
    def reconcile(_, context):
        context.ensure_child(DEPLOYMENT, "web", manifests.deployment("web", 0, {}) | {"metadata": {}})
        return Done()

    harness = harness_for(controller_of(reconcile, owns=[DEPLOYMENT]))
    add(harness)

    harness.until(lambda: children(harness, DEPLOYMENT)[0]["status"])
    harness.reconcile(WIDGET, "w")

    assert harness.link.writes["PATCH deployments"] == 1


def test_names_differ_by_owner_and_by_child_and_fit_any_kind():
    owners = [{"metadata": {"name": "a." * 126 + "a", "uid": uid}} for uid in "12"]

    names = {name_for(owner, child) for owner in owners for child in ("one", "two")}

    assert len(names) == 4 and all(len(name) <= 52 and "." not in name for name in names)


@pytest.mark.parametrize("watches", [[], [Watch(Cached(SECRET))]], ids=["owned", "watched too"])
def test_secrets_data_stays_out_of_redis(harness_for, watches):
    def reconcile(_, context):
        context.ensure_child(SECRET, "login", {"data": {"password": "aHVudGVyMg=="}})
        return Done()

    controller = controller_of(reconcile, owns=[SECRET])
    controller.watch(*watches)
    harness = harness_for(controller)
    add(harness)

    (secret,) = children(harness, SECRET)
    (key,) = harness.redis.keys("*:secrets")
    cached = "".join(harness.redis.hvals(key))
    assert secret["data"] == {"password": "aHVudGVyMg=="}
    assert name_of(secret) in cached and "aHVudGVyMg" not in cached


def test_kind_that_is_not_owned_or_another_namespace_is_refused_by_name(harness_for):
    def elsewhere(_, context):
        context.ensure_child(CONFIG_MAP, "settings", {"metadata": {"namespace": "default"}})

    harness = harness_for(controller_of(keep_config_map))
    with pytest.raises(LookupError, match="list it in `owns`"):
        add(harness)
    harness.close()
    with pytest.raises(ValueError, match="namespace of its owner"):
        add(harness_for(controller_of(elsewhere, owns=[CONFIG_MAP])))


def test_only_a_child_can_be_deleted(harness_for):
    def reconcile(widget, context):
        context.delete_child(CONFIG_MAP, harness.get(CONFIG_MAP, "theirs"))

    harness = harness_for(controller_of(reconcile, owns=[CONFIG_MAP]))
    harness.create(CONFIG_MAP, {"metadata": {"name": "theirs"}})

    with pytest.raises(ValueError, match="no child"):
        add(harness)
    assert harness.get(CONFIG_MAP, "theirs")


def test_cluster_scoped_resource_owns_another_of_the_same_controller_and_hears_of_its_status(harness_for):
    def stock(depot, context):
        manifest = {"metadata": {"namespace": harness.namespace}, "spec": {"size": depot.spec.size}}
        depot.status.seen_size = context.ensure_child(WIDGET, "only", manifest).get("status", {}).get("seenSize")
        return Done()

    controller = controller_of(stock, DEPOT, owns=[WIDGET])
    controller.reconciler(WIDGET)(note_size)
    harness = harness_for(controller)

    add(harness, DEPOT, size=5)

    assert status(harness, DEPOT)["seenSize"] == 5
    assert [key.partition("/")[0] for key in harness.ran] == ["depot", "widget", "depot"]
