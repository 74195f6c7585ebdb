"""The loop's decisions, pass by pass, on pods that are only values. The candidate is `old` throughout."""

from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Command
from orchestrator.api.disruption.moves import Drain
from orchestrator.controllers.disruption.eviction import retreat
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.loop import advance
from orchestrator.controllers.disruption.eviction.surge import allowance
from orchestrator.controllers.disruption.eviction.turn import Cause, Scene, Turn
from orchestrator.controllers.disruption.pods.workloads import (
    RELEASED,
    TEMPLATE_HASH,
    Group,
    Release,
    release_of,
    workload_of,
)
from orchestrator.controllers.disruption.storage.topics import of_shares
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.kube.objects.pods import is_ready

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
UIDS = count()


class App:
    """A workload's pods, its controller and its budget. With `max_surge` it is a Deployment, and else a StatefulSet."""

    def __init__(self, name, here=1, elsewhere=0, max_surge=None, budget=None, critical=False, **departure):
        self.name, self.max_surge, self.budget, self.critical = name, max_surge, budget, critical
        self.wanted, self.departure = here + elsewhere, departure
        homes = ["old"] * here + ["other"] * elsewhere
        self.pods = [self._pod(f"{name}-{index}", node, ready=True) for index, node in enumerate(homes)]
        self.title = workload_of(self.pods[0]).title

    def _pod(self, name, node, ready):
        kind, owner = ("ReplicaSet", f"{self.name}-abc") if self.max_surge else ("StatefulSet", self.name)
        metadata = {
            "name": name,
            "namespace": "default",
            "uid": str(next(UIDS)),
            "creationTimestamp": (NOON - timedelta(days=node != "new")).isoformat(),
            "labels": {TEMPLATE_HASH: "abc"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": owner, "controller": True}],
        }
        spec = {"nodeName": node, "containers": [{"readinessProbe": {}}]}
        if self.critical:
            spec["priorityClassName"] = "system-cluster-critical"
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        return {"metadata": metadata, "spec": spec, "status": status}

    @property
    def ready(self):
        return sum(map(is_ready, self.pods))

    @property
    def allowed(self):
        return max(0, self.ready - (self.wanted - self.budget))

    def group(self):
        names = None if self.max_surge else {f"{self.name}-{index}" for index in range(self.wanted)}
        return Group(list(self.pods), self.wanted, names)

    def departures(self):
        fields = {"way": Way.EVICT}
        if self.max_surge:
            spec = {"replicas": self.wanted, "strategy": {"rollingUpdate": {"maxSurge": self.max_surge}}}
            fields = {"way": Way.SURGE, "deployment": {"spec": spec}, "allowance": allowance({"spec": spec})}
        if self.budget is not None:
            status = {"observedGeneration": 1, "disruptionsAllowed": self.allowed}
            fields["pdbs"] = [{"metadata": {"generation": 1}, "spec": {}, "status": status}]
        here = (pod for pod in self.pods if pod["spec"]["nodeName"] == "old")
        return [Departure(pod, workload=workload_of(pod), **fields | self.departure) for pod in here]

    def release(self, pod):
        note = Release(
            uid=pod["metadata"]["uid"], command="c", hash="abc", replica_set=f"{self.name}-abc", replica_set_uid="set"
        )
        pod["metadata"] |= {"labels": {}, "ownerReferences": [], "annotations": {RELEASED: note.model_dump_json()}}
        self.pods.append(self._pod(f"{name_of(pod)}-next", "new", ready=False))

    def evict(self, pod):
        """Returns whether that was allowed."""
        if self.budget is not None and not self.allowed:
            return False
        self.pods.remove(pod)
        if not release_of(pod):
            self.pods.append(self._pod(name_of(pod), "new", ready=False))
        return True

    def start(self):
        """Its successors become Ready."""
        for pod in self.pods:
            if pod["spec"]["nodeName"] == "new":
                pod["status"]["conditions"][0]["status"] = "True"

    def sicken(self, index):
        self.pods[index]["status"]["conditions"][0]["status"] = "False"


class Run:
    """One command, whose requests are carried out at once."""

    def __init__(self, *apps, **command):
        self.apps = {app.title: app for app in apps}
        self.command = Command(**{"candidates": ["old"], "wait_for_nodes": ["new"]} | command)
        self.workloads, self.drain, self.now, self.turn = [], Drain(began_at=NOON, moved_at=NOON), NOON, None

    def scene(self, **fields):
        departures = [each for app in self.apps.values() for each in app.departures()]
        return Scene(departures, {title: app.group() for title, app in self.apps.items()}, **fields)

    def step(self, minutes=0, **scene):
        """Returns the requests of one pass, which comes so much later than the last."""
        self.now += timedelta(minutes=minutes)
        turn = Turn(self.scene(**scene), self.command, ["old"], self.workloads, self.drain, self.now)
        self.turn = advance(turn)
        self.workloads, self.drain = turn.workloads, turn.drain
        for each in turn.releases:
            self.apps[each.title].release(each.pod)
        denied = {each.uid for each in turn.evictions if not self.apps[each.title].evict(each.pod)}
        self.drain.denied = sorted({*(self.drain.denied or ())} - {each.uid for each in turn.evictions} | denied)
        return [
            *(f"release {name_of(each.pod)}" for each in turn.releases),
            *(f"evict {name_of(each.pod)}" for each in turn.evictions),
        ]

    def to_the_end(self, **scene):
        """Returns the requests of each pass that made any. Every successor is Ready by the next."""
        passes = []
        for _ in range(100):
            passes.append(self.step(**scene))
            assert not self.turn.failure
            if not self.turn.occupied:
                return list(filter(None, passes))
            for app in self.apps.values():
                app.start()
        raise AssertionError(f"the node was never emptied: {self.turn.waits}")


def test_old_pod_of_a_deployment_is_evicted_only_once_its_successor_is_ready():
    run = Run(web := App("web", max_surge=1))

    assert [run.step(), run.step(minutes=9)] == [["release web-0"], []]
    web.start()
    assert (run.step(), run.turn.occupied) == (["evict web-0"], {"old"})
    assert (run.step(), run.turn.occupied, run.turn.outages) == ([], set(), [])


@pytest.mark.parametrize(("max_surge", "sizes"), [(1, [1] * 5), (2, [2, 2, 1]), ("50%", [3, 2]), (9, [5])])
def test_batches_of_a_deployment_are_as_large_as_its_max_surge(max_surge, sizes):
    passes = Run(App("web", 5, max_surge=max_surge)).to_the_end()

    assert [len(each) for each in passes if each[0].startswith("release")] == sizes


def test_pod_that_another_command_has_released_counts_against_max_surge():
    web = App("web", 2, elsewhere=1, max_surge=2)
    web.release(web.pods[2])

    assert Run(web).step() == ["release web-0"]


def test_workload_without_a_budget_loses_one_pod_at_a_time_and_its_node_stays_for_the_last_successor():
    run = Run(db := App("db", 2))

    assert [run.step(), run.step()] == [["evict db-0"], []]
    db.start()
    assert [run.step(), run.step(), run.turn.occupied] == [["evict db-1"], [], {"old"}]
    db.start()
    assert (run.step(), run.turn.occupied) == ([], set())


@pytest.mark.parametrize(("budget", "sizes"), [(1, [1] * 4), (2, [2, 2]), (4, [3, 1])])
def test_budget_sets_the_size_of_a_batch_but_one_pod_always_stays_up(budget, sizes):
    assert list(map(len, Run(App("db", 4, budget=budget)).to_the_end())) == sizes


@pytest.mark.parametrize(("override", "requests"), [(None, []), (["pdb"], ["evict db-0"])])
def test_workload_without_a_budget_that_has_a_pod_down_loses_no_other_unless_overridden(override, requests):
    db = App("db", elsewhere=1)
    db.sicken(1)

    assert Run(db, override=override).step() == requests


def test_lone_pod_that_cannot_be_doubled_is_named_as_an_outage():
    run = Run(db := App("db"), App("pair", elsewhere=1))

    assert [run.step(), run.step()] == [["evict db-0", "evict pair-0"], []]
    assert run.turn.outages == [db.title]


@pytest.mark.parametrize("max_surge", [None, 1])
def test_successor_that_is_not_ready_by_the_timeout_stops_every_workload(max_surge):
    run = Run(App("bad", 2, max_surge=max_surge), good := App("good", 2))
    run.step()
    run.step()
    assert (run.step(minutes=9), run.turn.failure) == ([], None)

    good.start()

    assert run.step(minutes=1) == []
    assert run.turn.failure.reason == "SuccessorNotReady" and "is not Ready on new" in str(run.turn.failure)


def test_different_workloads_move_at_once_and_a_slow_one_holds_up_no_other():
    run = Run(App("slow", 2), quick := App("quick", 2), App("web", max_surge=1))

    assert run.step() == ["release web-0", "evict slow-0", "evict quick-0"]
    quick.start()
    assert run.step() == ["evict quick-1"]


def test_pods_with_places_on_different_nodes_do_not_compete_for_them_and_the_hardest_goes_first():
    run = Run(easy := App("easy"), picky := App("picky"), fellow := App("fellow"))
    places = {uid_of(picky.pods[0]): "new", uid_of(easy.pods[0]): "other", uid_of(fellow.pods[0]): "new"}

    assert run.step(places=places) == ["evict picky-0", "evict fellow-0"]
    assert run.step(places=places) == ["evict easy-0"]


def test_what_cannot_be_undone_goes_after_what_can_and_critical_pods_go_last():
    run = Run(App("dns", critical=True), App("bare", way=Way.DROP), App("tied", way=Way.PARK), App("db"))

    assert run.to_the_end() == [["evict db-0"], ["evict tied-0"], ["evict bare-0"], ["evict dns-0"]]


def test_providers_order_goes_before_ours():
    run = Run(App("late", order=1), App("dns", critical=True), App("early", order=-1))

    assert run.to_the_end() == [["evict early-0"], ["evict dns-0"], ["evict late-0"]]


def test_pod_that_must_be_near_another_waits_until_that_has_moved():
    db = App("db")
    run = Run(App("cache", leaders=frozenset([db.title])), db)

    assert [run.step(), run.step()] == [["evict db-0"], []]
    db.start()
    assert run.step() == ["evict cache-0"]


def test_denied_pod_keeps_no_later_one_from_leaving():
    run = Run(App("primary", budget=0), App("dns", critical=True))

    assert [run.step(), run.step()] == [["evict primary-0"], ["evict primary-0", "evict dns-0"]]


@pytest.mark.parametrize("field", ["obstacle", "no_room"])
def test_nothing_begins_while_something_blocks_or_a_pod_has_no_place(field):
    run = Run(App("web", max_surge=1), App("db"), App("bare", way=Way.DROP))

    assert (run.step(**{field: "why"}), run.turn.waits) == ([], [(Cause.QUEUED, "why")])


def test_denied_eviction_is_not_asked_for_again_while_a_pod_has_no_place():
    run = Run(App("db", budget=0))

    assert [run.step(), run.step(no_room="why"), run.step()] == [["evict db-0"], [], ["evict db-0"]]


def test_workload_that_another_command_is_moving_waits_and_the_others_do_not():
    run = Run(db := App("db"), web := App("web", max_surge=1), App("free"))

    assert run.step(shares={db.title: 0, web.title: 0}) == ["evict free-0"]
    assert run.step() == ["release web-0", "evict db-0"]


def test_command_with_one_pod_lets_those_with_several_go_first_only_for_a_while():
    run = Run(one := App("one"), several := App("several", 2))
    shares = {one.title: 0, several.title: 0}

    run.step(shares=shares)
    assert run.turn.awaiting == {one.title: of_shares(one.title, False), several.title: of_shares(several.title, True)}

    run.step(minutes=1, shares=shares)
    assert run.turn.awaiting[one.title] == of_shares(one.title, True)


def test_wait_for_one_workload_does_not_begin_anew_when_another_moves():
    run = Run(one := App("one"), other := App("other", 3))

    for _ in range(3):
        assert len(run.step(minutes=0.5, shares={one.title: 0})) == 1
        other.start()

    assert run.turn.awaiting[one.title] == of_shares(one.title, True)


def test_operator_has_until_the_timeout_from_when_all_else_has_moved():
    run = Run(App("primary", budget=0), other := App("other"))
    run.step()
    run.step(minutes=5)
    assert run.drain.held_at is None

    other.start()
    run.step()
    assert (run.step(minutes=9), run.turn.failure) == (["evict primary-0"], None)

    assert run.step(minutes=1) == []
    assert run.turn.failure.reason == "Blocked" and "cannot evict pod default/primary-0" in str(run.turn.failure)


def test_operators_time_begins_anew_when_its_workload_changes():
    run = Run(db := App("db", elsewhere=1, budget=0))
    run.step()
    run.step()

    db.sicken(1)
    run.step(minutes=9)

    assert (run.step(minutes=9), run.turn.failure) == (["evict db-0"], None)
    assert run.step(minutes=1) == [] and run.turn.failure


@pytest.mark.parametrize("command", [{"action": "drain", "wait_for_nodes": None}, {"override": ["pdb"]}])
def test_bare_drain_and_an_override_go_on_asking_past_the_timeout(command):
    run = Run(App("primary", budget=0), **command)

    assert [run.step(), run.step(), run.step(minutes=50)] == [["evict primary-0"]] * 3
    assert run.turn.failure is None


def test_state_that_the_loop_is_given_is_left_as_it_was():
    run = Run(db := App("db", 2))
    run.step()
    db.start()
    workloads, drain = run.workloads, run.drain
    before = [each.model_dump() for each in (*workloads, drain)]

    run.step(minutes=1)

    assert [each.model_dump() for each in (*workloads, drain)] == before


SHAPES = st.fixed_dictionaries(
    {
        "here": st.integers(1, 4),
        "elsewhere": st.integers(0, 2),
        "max_surge": st.none() | st.integers(1, 3),
        "budget": st.none() | st.integers(1, 3),
        "critical": st.booleans(),
        "order": st.integers(0, 1),
    }
)


@given(st.lists(SHAPES, min_size=1, max_size=4), st.lists(st.sets(st.integers(0, 3)), max_size=20))
def test_whenever_successors_start_no_workload_loses_more_than_it_can_spare_and_the_node_is_emptied(shapes, starts):
    apps = [App(f"w{index}", **shape) for index, shape in enumerate(shapes)]
    run = Run(*apps)

    # Each pod takes two passes at most, once its successor starts at once.
    for starting in [*starts, *[range(len(apps))] * (2 * sum(shape["here"] for shape in shapes) + 1)]:
        run.step()
        assert not run.turn.failure
        for index, app in enumerate(apps):
            spare = 0 if app.max_surge else min(app.budget or 1, max(1, app.wanted - 1))
            assert app.ready >= app.wanted - spare
            assert len(app.pods) <= app.wanted + (app.max_surge or 0)
            assert run.turn.occupied or (app.ready == app.wanted and not app.departures())
            if index in starting:
                app.start()

    assert not run.turn.occupied


@pytest.mark.parametrize("max_surge", [None, 1])
def test_successor_that_fails_after_its_move_still_keeps_the_old_node(max_surge):
    run = Run(app := App("app", max_surge=max_surge))
    run.to_the_end()

    app.sicken(0)

    assert (run.step(), run.turn.occupied, run.turn.failure) == ([], {"old"}, None)
    run.step(minutes=11)
    assert run.turn.failure.reason == "SuccessorNotReady"
    back = retreat.plan(run.workloads, {app.title: app.group()}, ["old"], ["new"], run.command.timeout, run.now)
    assert back.evictions == app.pods


def test_sibling_that_falls_ill_by_itself_is_not_taken_for_a_failed_successor():
    run = Run(db := App("db", elsewhere=1))
    run.to_the_end()

    db.sicken(0)

    assert (run.step(minutes=11), run.turn.occupied, run.turn.failure) == ([], set(), None)


class Operated(App):
    """Its owner does not say how many pods it wants."""

    def _pod(self, name, node, ready):
        pod = super()._pod(name, node, ready)
        pod["metadata"]["ownerReferences"][0] |= {"apiVersion": "example.com/v1", "kind": "Cluster"}
        return pod

    def group(self):
        return Group(list(self.pods))


def test_operators_workload_spares_no_pod_while_another_is_stopping_or_has_yet_to_be_made_again():
    run = Run(db := Operated("db", elsewhere=2))
    run.workloads = [workload_of(db.pods[0]).model_copy(update={"ready": 3, "size": 3})]

    db.pods[1]["metadata"]["deletionTimestamp"] = NOON.isoformat()
    assert run.step() == []
    del db.pods[1]
    assert run.step() == []
    assert run.step(minutes=1) == ["evict db-0"]


def test_retreat_waits_for_a_successor_to_stop_that_the_loop_never_saw():
    run = Run(web := App("web", max_surge=1))
    run.step()
    web.pods[1]["metadata"]["deletionTimestamp"] = (NOON + timedelta(seconds=30)).isoformat()

    back = retreat.plan(run.workloads, {web.title: web.group()}, ["old"], ["new"], run.command.timeout, run.now)

    assert (back.waits, back.is_stopping) == (["waiting for pod default/web-0-next to stop"], True)
