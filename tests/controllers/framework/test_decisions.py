"""The two state machines, driven through a cluster that is only a few dictionaries."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.api.framework.spec import FrameworkSpec
from orchestrator.api.framework.status import State
from orchestrator.controllers.framework.config import Config
from orchestrator.controllers.framework.decisions import attempts, tasks
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.decisions.work import plan_work
from orchestrator.kube.objects.meta import timestamp
from tests.controllers.framework.player.invariants import check_invariants
from tests.support.manifests.frameworks import framework, role

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class World:
    def __init__(self, *roles, **spec):
        self.spec = framework(*roles, **spec)["spec"]
        self.now, self.rng, self.config = NOON, Random(0), Config()
        self.config_map, self.pods, self.made = None, {}, []
        self.stuck = set()
        self.status = attempts.first_status(self.scope())
        self.run()

    def scope(self):
        spec = FrameworkSpec.parse(self.spec)
        return Scope("job", spec, self.config, self.now, self.rng, False, self.config_map, dict(self.pods))

    def store(self, status):
        check_invariants(*({"status": each.model_dump(mode="json")} for each in (self.status, status)))
        self.status = status

    def run(self, seconds=0):
        self.now += timedelta(seconds=seconds)
        for _ in range(200):
            move = attempts.advance(self.status, self.scope())
            if move.status != self.status:
                self.store(move.status)
            elif work := plan_work(self.status, self.scope()):
                self.perform(work)
            else:
                self.wake_at = min(filter(None, [move.wake_at, work.wake_at]), default=None)
                return self
        raise AssertionError("never came to rest")

    def perform(self, work):
        if work.create_config_map:
            self.config_map = self.new_object("job-attempt")
            self.store(attempts.created(self.status, self.config_map, self.now))
        if work.delete_config_map:
            self.config_map = None
        for pod in work.delete_pods:
            self.delete(pod["metadata"]["name"])
        for pod in work.force_pods:
            del self.pods[pod["metadata"]["name"]]
        created = {}
        for _, task in work.create_pods:
            name = task.attempt_status.pod_name
            assert name not in self.pods
            self.pods[name] = self.new_object(name)
            created[task.instance_uid] = tasks.created(task, self.pods[name], self.now)
        self.store(attempts.with_tasks(self.status, lambda _, task: created.get(task.instance_uid, task)))

    def new_object(self, name):
        self.made.append(name)
        return {"metadata": {"name": name, "uid": f"uid{len(self.made)}"}, "spec": {}, "status": {"phase": "Pending"}}

    def delete(self, name):
        if name not in self.stuck:
            del self.pods[name]
            return
        ending = {"deletionTimestamp": timestamp(self.now + timedelta(seconds=30)), "deletionGracePeriodSeconds": 30}
        self.pods[name]["metadata"] |= ending

    def exit(self, task, code, seconds=0):
        container = {"name": "main", "state": {"terminated": {"exitCode": code}}}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
        self.pods[f"job-{task}"]["status"] = status
        return self.run(seconds)

    def scale(self, number, index=0):
        self.spec["taskRoles"][index]["taskNumber"] = number
        return self.run()

    def stop(self):
        self.spec["executionType"] = "Stop"
        return self.run()

    @property
    def tasks(self):
        return {f"{role.name}-{task.index}": task for role, task in self.status.tasks()}

    @property
    def result(self):
        trigger = self.status.outcome.trigger
        return self.status.state, self.status.outcome.code, trigger and f"{trigger.task_role_name}-{trigger.task_index}"


def test_attempt_succeeds_when_all_tasks_are_completed_even_if_every_one_failed():
    world = World(role(tasks=2, min_failed=-1)).exit("a-1", 1).exit("a-0", 2)

    assert world.result == ("Completed", 0, "a-0")


def test_lowered_threshold_is_met_by_the_nth_task_in_time_and_the_earliest_rule_wins():
    world = World(role(tasks=4, min_failed=4), role("b", tasks=2, min_succeeded=2))
    world.exit("a-2", 12, 1).exit("a-0", 10, 1).exit("b-0", 0, 1).exit("a-1", 11, 1)

    world.spec["taskRoles"][0]["frameworkAttemptCompletionPolicy"]["minFailedTaskCount"] = 2
    world.spec["taskRoles"][1]["frameworkAttemptCompletionPolicy"]["minSucceededTaskCount"] = 1

    assert world.run().result == ("Completed", 10, "a-0")


def test_conflict_delay_is_drawn_once_and_runs_from_the_transition():
    world = World(fancy=True).exit("a-0", 201)
    delay = world.status.retry_policy_status.retry_delay_sec

    assert 60 <= delay <= 900 and world.wake_at == NOON + timedelta(seconds=delay)
    assert world.run(delay - 1).status.retry_policy_status.retry_delay_sec == delay
    assert world.run(1).status.retry_policy_status.model_dump(by_alias=False) == {
        "total_retried_count": 1,
        "accountable_retried_count": 0,
        "retry_delay_sec": None,
    }


def test_stop_skips_a_waiting_retry_and_ends_the_next_attempt_without_creating_anything():
    world = World(fancy=True).exit("a-0", 201).stop()

    assert world.result == ("Completed", -210, None)
    assert (world.status.attempt_status.id, world.tasks["a-0"].outcome.code) == (1, -220)
    assert world.made == ["job-attempt", "job-a-0"]


def test_outcome_that_is_recorded_stands_against_stop():
    world = World(role(tasks=2))
    world.stuck = {"job-a-1"}
    world.exit("a-0", 3).stop()
    assert world.result == ("AttemptDeleting", 3, "a-0")

    del world.pods["job-a-1"]
    assert world.run().result == ("Completed", 3, "a-0")


def test_going_back_to_create_only_holds_the_next_attempt():
    world = World(role(retries=1), retries=1)
    world.spec["executionType"] = "Create"

    world.exit("a-0", 1).exit("a-0", 1)

    assert (world.status.state, world.status.attempt_status.id, world.config_map) == ("AttemptCreationPending", 1, None)


def test_quick_failures_are_spaced_ever_further_apart_and_a_long_attempt_is_retried_at_once():
    world, delays = World(role(retries=-1)), []
    for _ in range(6):
        delays.append(world.exit("a-0", 1).tasks["a-0"].retry_policy_status.retry_delay_sec)
        world.run(delays[-1] or 0)

    assert delays == [None, None, 1, 2, 3, 4]
    assert world.exit("a-0", 1, seconds=60).tasks["a-0"].state == "AttemptPreparing"


def test_policy_that_is_lowered_during_the_backoff_calls_the_retry_off():
    world = World(role(retries=-1)).exit("a-0", 1).exit("a-0", 1).exit("a-0", 1)

    world.spec["taskRoles"][0]["task"]["retryPolicy"]["maxRetryCount"] = 0

    assert world.run().result == ("Completed", 1, "a-0")


def test_scaled_down_task_is_replaced_only_after_its_pod_is_gone_and_entries_are_dropped_from_the_end():
    world = World(role(tasks=4))
    world.stuck, before = {"job-a-2"}, world.tasks

    world.scale(1)
    assert {name: task.state for name, task in world.tasks.items()} == {
        "a-0": "AttemptPreparing",
        "a-1": "Completed",
        "a-2": "AttemptDeleting",
    }
    world.scale(3)
    assert [world.tasks[name].instance_uid == before[name].instance_uid for name in world.tasks] == [True, False, True]
    del world.pods["job-a-2"]
    assert not world.run().tasks["a-2"].deletion_pending and world.made.count("job-a-2") == 2


def test_removed_role_keeps_its_deletion_timeout_and_goes_with_its_last_task():
    world = World(role(), role("b", force_after=5))
    world.stuck = {"job-b-0"}
    del world.spec["taskRoles"][1]

    assert world.run().wake_at == NOON + timedelta(seconds=5)
    assert [each.name for each in world.run(4).status.roles] == ["a", "b"]
    assert [each.name for each in world.run(1).status.roles] == ["a"]


def test_scaling_down_can_complete_the_attempt_and_rescaling_waits_once_it_is_ending():
    world = World(role(tasks=2)).exit("a-0", 0)
    world.stuck = {"job-a-1"}

    assert world.scale(1).result == ("AttemptDeleting", 0, "a-0")
    assert list(world.scale(5).tasks) == ["a-0", "a-1"]


def test_enormous_timeout_means_never():
    world = World(role(force_after=2**63 - 1))
    world.stuck = {"job-a-0"}

    assert world.stop().wake_at.year > 2100


def test_node_alone_is_written_only_once_it_has_lasted_and_addresses_outlive_the_pod():
    world = World()
    world.pods["job-a-0"]["spec"]["nodeName"] = "n"
    assert world.run().tasks["a-0"].attempt_status.pod_node_name == ""
    assert world.run(5).tasks["a-0"].attempt_status.pod_node_name == "n"

    world.pods["job-a-0"]["status"] = {"phase": "Unknown", "podIP": "192.0.2.1"}
    assert world.run().tasks["a-0"].state == "AttemptPreparing"
    assert world.exit("a-0", 0).tasks["a-0"].attempt_status.pod_ip == "192.0.2.1"


@pytest.mark.parametrize(("level", "code"), [("framework", -110), ("task", -111)])
def test_creation_that_the_original_requested_and_nobody_saw_times_out(level, code):
    world = World()
    requested = {"state": State.CREATION_REQUESTED}
    if level == "framework":
        world.status, world.config_map = world.status.but(**requested), None
    else:
        world.status = attempts.with_tasks(world.status, lambda _, task: task.but(**requested))
    world.pods = {}

    assert world.run(299).status.outcome is None
    assert world.run(1).result[:2] == ("Completed", code)


POLICIES = st.fixed_dictionaries({"retries": st.integers(-2, 2), "fancy": st.booleans()})
ACTIONS = st.tuples(
    st.sampled_from(["exit", "exit", "exit", "delete", "stick", "release", "scale", "wait", "delete_config_map"]),
    st.integers(0, 3),
    st.sampled_from([0, 1, 137, 201, 210]),
)


@settings(max_examples=200)
@given(POLICIES, POLICIES, st.integers(-1, 2), st.lists(ACTIONS, max_size=25))
def test_whatever_happens_status_only_moves_forward_and_stop_leaves_nothing(outer, inner, min_failed, actions):
    world = World(role(tasks=2, min_failed=min_failed, **inner), role("b", force_after=10), **outer)
    for what, number, code in actions:
        name = sorted(world.pods)[number % len(world.pods)] if world.pods else None
        if what == "exit" and name:
            world.exit(name.removeprefix("job-"), code)
        elif what == "delete" and name:
            world.delete(name)
        elif what == "stick":
            world.stuck.add(name)
        elif what == "release" and name:
            del world.pods[name]
        elif what == "scale":
            world.scale(number)
        elif what == "delete_config_map":
            world.config_map = None
        world.run(1000 if what == "wait" else 0)
        resting = (State.ATTEMPT_COMPLETED, State.COMPLETED)
        assert not (world.status.state in resting and (world.pods or world.config_map))
        assert not any(task.state in resting and f"job-{name}" in world.pods for name, task in world.tasks.items())

    world.stop().pods.clear()
    assert world.run().status.state == "Completed" and world.config_map is None
    assert all(task.state == "Completed" and task.outcome for task in world.tasks.values())
