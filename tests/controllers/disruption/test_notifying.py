"""Notifications."""

import pytest
from apprise.plugins.slack import NotifySlack

from orchestrator.controllers.disruption.notify import reconcile
from orchestrator.controllers.disruption.storage.notifiers import NOTIFIER
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.cluster_id import cluster_id
from orchestrator.kube.objects.meta import created_at
from tests.support.examples import apply, example


@pytest.fixture
def told(fleet, stepper, receiver):
    """Gives the example's notifier a turn, and returns the type and subject of all that has been delivered."""
    fleet.secret("receiver", authorization="Bearer the-token")
    apply(fleet.api, example("notifier", url=("http://receiver.platform.svc", receiver.url)))

    def turn():
        stepper.rest("notify/events")
        return [(each["type"].removeprefix("dev.orchestrator."), each["subject"]) for each in receiver.accepted()]

    return turn


def status(fleet):
    return fleet.api.get(NOTIFIER, "events")["status"]


def retry_now(fleet):
    fleet.patch(NOTIFIER, "events", {"status": {"retryAt": None}}, None, "status")


def test_each_event_of_a_command_is_sent_once_as_a_cloud_event(fleet, stepper, receiver, told):
    fleet.plain("a")
    fleet.gate("person", "beforeCommit", approval={})
    stepper.start(candidates=["a"], gates=["person"])
    assert told() == [("command.started", "c"), ("command.needsApproval", "c")]

    fleet.patch(NOTIFIER, "events", {"spec": {"stuckAfter": "1s"}})
    stepper.advance(seconds=2)
    assert len(told()) == 3
    stepper.client.cancel("c", 0)
    stepper.finish()

    assert told()[2:] == [("command.stuck", "c"), ("command.ended", "c")] == told()[2:]
    _, approval, stuck, ended = receiver.accepted()
    assert approval["data"]["remedy"] == stuck["data"]["remedy"] == "orchestrator approve c person"
    assert (ended["specversion"], ended["data"]["phase"]) == ("1.0", "Cancelled")
    assert ended["data"]["cluster"] == f"127.0.0.1 {cluster_id(fleet.api)[:8]}"
    headers = receiver.requests[0].headers
    assert (headers["Authorization"], headers["Content-Type"][:28]) == (
        "Bearer the-token",
        "application/cloudevents+json",
    )


def test_rollout_speaks_for_its_commands_and_a_halted_policy_is_stuck(fleet, stepper, rollout, told):
    fleet.plain("a", "b", role="metal")
    rollout.start(selector="role=metal", action="reboot")
    rollout.finish()
    spec = {"selector": "role=metal", "when": {"nodeInfo": {"kernelVersion": "*"}}, "maxMatching": 1}
    fleet.api.create(NODE_POLICY, NODE_POLICY.new({"name": "p"}, spec=spec))
    stepper.rest("policy/p")

    assert told() == [("rollout.started", "r"), ("rollout.ended", "r"), ("policy.stuck", "p")]


def test_notification_outlasts_a_receiver_that_is_down_an_emptied_redis_and_its_record(fleet, stepper, receiver, told):
    fleet.plain("a")
    receiver.status, receiver.answer = 500, "Bearer the-token is odd"
    stepper.start(candidates=["a"])
    stepper.finish()
    assert told() == []
    assert status(fleet)["message"] == "2 notifications undelivered: the receiver answered 500: (secret) is odd"

    fleet.api.request("DELETE", "/apis/orchestrator.dev/v1alpha1/disruptions/c")
    stepper.redis.flushall()
    stepper.rebuild()
    receiver.status = 200
    retry_now(fleet)

    assert told() == [("command.started", "c"), ("command.ended", "c")]
    assert receiver.requests[0].body == receiver.requests[-2].body


def test_rollout_that_is_cancelled_by_deleting_it_stays_until_its_end_is_queued(fleet, stepper, rollout, told):
    fleet.plain("a")
    rollout.start(nodes=["a"], action="drain")
    fleet.api.request("DELETE", NODE_ROLLOUT.path("r"))
    stepper.rest("rollout/r")

    assert told()[-1] == ("rollout.ended", "r")
    stepper.rest("rollout/r")
    assert fleet.api.items(NODE_ROLLOUT) == []


def test_delivery_that_was_not_noted_is_repeated_under_the_same_id(fleet, proxy, stepper, receiver, told):
    fleet.plain("a")
    fleet.gate(
        "never", "beforeLaunch", http={"url": "http://127.0.0.1", "secretHeaders": {"A": {"name": "no", "key": "k"}}}
    )
    stepper.start(candidates=["a"], gates=["never"])

    def fail_once_sent(_):
        rule.status = 500 if len(receiver.requests) == 1 else None

    rule = proxy.on("PATCH .*/notifiers", before=fail_once_sent)
    told()

    assert told() == [("command.started", "c")] * 2
    assert len({each["id"] for each in receiver.accepted()}) == 1


def test_new_notifier_tells_nothing_of_the_past_and_a_bad_url_is_named_and_costs_the_others_nothing(
    fleet, stepper, receiver
):
    fleet.plain("a", "b")
    # A Notifier's creation is stamped in whole seconds.
    stepper.advance(seconds=-2)
    stepper.start("old", candidates=["a"])
    ended = stepper.finish("old").finished_at
    stepper.advance(seconds=2)
    fleet.secret("chat", urls=f"json://127.0.0.1:{receiver.server_port}\nnonsense://top-secret")
    spec = {"apprise": {"name": "chat", "key": "urls"}, "events": ["ended"], "clusterName": "prod-eu"}
    assert created_at(fleet.api.create(NOTIFIER, NOTIFIER.new({"name": "events"}, spec=spec))) > ended
    stepper.start(candidates=["b"])
    stepper.finish()

    stepper.rest("notify/events")
    assert status(fleet)["message"].endswith("line 2 of Secret chat is not a URL that Apprise knows")

    assert len(receiver.accepted()) == 1

    fleet.secret("chat", urls=f"json://127.0.0.1:{receiver.server_port}")
    retry_now(fleet)
    stepper.rest("notify/events")
    assert [(each["title"], each["message"]) for each in receiver.accepted()] == [
        ("[prod-eu] Command c has ended: Succeeded", "retired b")
    ]


def chat(fleet, urls, *events):
    fleet.secret("chat", urls=urls)
    spec = {"apprise": {"name": "chat", "key": "urls"}, "events": events, "clusterName": "prod"}
    fleet.api.create(NOTIFIER, NOTIFIER.new({"name": "events"}, spec=spec))


@pytest.mark.parametrize("sending_seconds", [5, 0], ids=["quick", "slow"])
def test_broken_url_does_not_silence_a_working_one_when_the_queue_is_full(
    fleet, stepper, receiver, monkeypatch, sending_seconds
):
    monkeypatch.setattr(reconcile, "MOST_QUEUED", 2)
    monkeypatch.setattr(reconcile, "_SENDING_SECONDS", sending_seconds)
    chat(fleet, f"nonsense://x\njson://127.0.0.1:{receiver.server_port}", "started", "needsApproval")
    fleet.gate("person", "beforeCommit", approval={})
    for name in "ab":
        fleet.plain(name, rack=name)
        stepper.start(name, candidates=[name], action="drain", gates=["person"], override=["budget"])

    stepper.rest("notify/events")

    assert sorted(each["title"] for each in receiver.accepted()) == [
        f"[prod] Command {name} {what}" for name in "ab" for what in ("has started", "needs approval")
    ]
    assert ([each["name"] for each in status(fleet)["queue"]], status(fleet)["dropped"]) == (["b", "b"], 2)


def test_gates_output_reaches_chat_as_plain_text(fleet, stepper, receiver):
    chat(fleet, f"json://127.0.0.1:{receiver.server_port}", "ended")
    fleet.plain("a", "spare")
    fleet.job_gate("check", "beforeCommit", "echo '\x1b[31m<!channel> <@U1> @everyone down'; exit 1")
    stepper.start(candidates=["a"], action="drain", gates=["check"])
    stepper.finish()

    stepper.rest("notify/events")

    (message,) = (each["message"] for each in receiver.accepted())
    assert "channel" in message and "@ everyone down" in message and message.isprintable()
    assert not NotifySlack._re_channel_support.search(message) and not NotifySlack._re_user_id_support.search(message)
