"""How a rollout is played out, and which order is chosen."""

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.controllers.disruption.forecast.schedule import Job, Lanes, Terms, best, play

LANES = {"web": Lanes(2, 2, 3), "db": Lanes(1, 1, 20), "api": Lanes(1, 1, 20)}


def job(name, group=None, is_last=False, age=None, **pods):
    return Job(name, 10, 2, pods, group, is_last, age)


def test_nodes_go_in_waves():
    jobs = [job(name) for name in "abcde"]

    schedule = play(jobs, LANES, Terms(parallel=2))

    assert (schedule.seconds, schedule.node_seconds) == (3 * 12, 5 * 12)


def test_workload_moves_no_faster_than_its_lanes_allow_on_all_nodes_together():
    jobs = [job(name, web=2) for name in "abcd"]

    assert play(jobs, LANES, Terms(parallel=4)).seconds == 10 + 4 * 3 + 2


def test_workloads_of_one_node_move_side_by_side():
    assert play([job("a", web=3, db=1)], LANES, Terms(parallel=1)).seconds == 10 + 20 + 2


def test_canaries_soak_settling_and_groups_each_add_their_time():
    jobs = [job("a", "east"), job("b", "east"), job("c", "west"), job("d", "west")]

    assert play(jobs, LANES, Terms(parallel=4, canaries=1, soak=100, settle=5)).seconds == 3 * (12 + 5) + 100


def test_node_that_is_under_way_has_only_the_rest_to_go():
    assert play([job("a", age=8), job("b")], LANES, Terms(parallel=1)).seconds == 4 + 12
    assert play([job("a", age=500), job("b")], LANES, Terms(parallel=1)).seconds == 12


def test_nodes_that_compete_for_a_workload_are_taken_apart():
    jobs = [job("a", db=1), job("b", db=1), job("c", api=1), job("d", api=1)]

    chosen = best(jobs, LANES, Terms(parallel=2))

    assert (chosen.order, chosen.seconds) == (["a", "c", "b", "d"], 2 * 32)
    assert play(jobs, LANES, Terms(parallel=2)).seconds > chosen.seconds


def test_oldest_go_first_where_the_order_gains_nothing():
    jobs = [job("a"), job("b", web=1), job("c", db=1)]

    assert best(jobs, LANES, Terms(parallel=1)).order == ["a", "b", "c"]


PODS = st.dictionaries(st.sampled_from(sorted(LANES)), st.integers(1, 4))


@given(
    st.lists(st.tuples(st.sampled_from("xy"), st.booleans(), PODS), max_size=12), st.integers(1, 5), st.integers(0, 2)
)
def test_best_order_is_no_slower_and_keeps_groups_canaries_and_those_that_go_last(nodes, parallel, canaries):
    nodes.sort(key=lambda each: (each[1], each[0]))
    jobs = {f"n{n}": job(f"n{n}", group, is_last, **pods) for n, (group, is_last, pods) in enumerate(nodes)}
    terms = Terms(parallel, canaries)

    chosen = best([*jobs.values()], LANES, terms)

    ordered = [jobs[name] for name in chosen.order]
    assert sorted(chosen.order) == sorted(jobs) and chosen.order[:canaries] == [*jobs][:canaries]
    assert [(each.is_last, each.group) for each in ordered] == [(each[1], each[0]) for each in nodes]
    assert play(ordered, LANES, terms).seconds == chosen.seconds <= play([*jobs.values()], LANES, terms).seconds
    for title, lanes in LANES.items():
        assert chosen.seconds >= sum(each.pods.get(title, 0) for each in ordered) * lanes.seconds / lanes.count
