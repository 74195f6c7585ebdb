"""A snapshot answers as the API server would, from one listing."""

import pytest

from orchestrator.kube.client import api as api_module
from orchestrator.kube.client import snapshot
from orchestrator.kube.client.snapshot import Snapshot
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.pods import was_born_bound

QUERIES = [
    (None, {}),
    ("default", {"limit": "2"}),
    ("kube-system", {}),
    (None, {"fieldSelector": "spec.nodeName=a"}),
    (None, {"fieldSelector": "spec.nodeName=none"}),
    ("default", {"labelSelector": "app in (web,db),tier in (front)"}),
]


@pytest.fixture
def pods(fleet):
    fleet.plain("a", "b")
    for name, node, tier in (("web", "a", "front"), ("db", "a", "back"), ("api", "b", "front")):
        fleet.pod(name, node, labels={"app": name, "tier": tier})


def ask(api, queries=QUERIES):
    found = [sorted(map(name_of, api.items(POD, namespace, **selectors))) for namespace, selectors in queries]
    return found, api.get(POD, "web", "default")["spec"], api.get(POD, "web", "kube-system")


def test_many_questions_cost_one_listing(fleet, proxy, pods):
    api = Snapshot(proxy.api())
    ask(api), ask(api)
    proxy.requests.clear()

    assert ask(api) == ask(fleet.api)
    assert proxy.seen("") == []

    other = [(None, {"labelSelector": "app!=web", "fieldSelector": "spec.nodeName=a"})]
    assert ask(api, other) == ask(fleet.api, other)


@pytest.mark.parametrize("cause", ["too many", "forbidden"])
def test_kind_that_cannot_be_held_is_asked_about_piece_by_piece(fleet, proxy, pods, monkeypatch, cause):
    if cause == "too many":
        monkeypatch.setattr(api_module, "PAGE_SIZE", 1)
        monkeypatch.setattr(snapshot, "_MOST_OBJECTS", 1)
    else:
        proxy.on("GET /api/v1/pods.limit=500$", status=403, times=1)
    api = Snapshot(proxy.api())
    api.read_ahead([POD])
    proxy.requests.clear()

    assert [ask(api) for _ in range(3)] == [ask(fleet.api)] * 3
    assert proxy.seen("fieldSelector")


def test_listed_pod_still_shows_whether_its_creator_chose_its_node(fleet):
    fleet.plain("a")
    spec = {"containers": [{"name": "main", "image": "simulated"}]}
    for name, chosen in (("tied", {"nodeName": "a"}), ("free", {})):
        fleet.api.create(POD, POD.new({"name": name, "namespace": "default"}, spec=spec | chosen))
    held = Snapshot(fleet.api)
    held.read_ahead([POD])

    for api in (fleet.api, held):
        assert {name_of(pod): was_born_bound(pod) for pod in api.items(POD, "default")} == {"tied": True, "free": False}


def test_it_writes_nothing(fleet, pods):
    with pytest.raises(TypeError):
        Snapshot(fleet.api).delete(POD, fleet.pods("web")[0])
