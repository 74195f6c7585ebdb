"""What Redis alone tells of nodes and commands."""

from datetime import UTC, datetime, timedelta

from orchestrator.api.disruption.filters import CommandFilter
from orchestrator.api.disruption.status import Phase
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_POOL
from orchestrator.controllers.disruption.storage.search import CommandIndex
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.engine import feed
from orchestrator.kube.objects.kinds import NODE, PDB
from tests.support.stack import cli
from tests.support.waiting import eventually

GUARD = "karpenter.sh/do-not-disrupt"


def test_each_node_shows_what_holds_it_and_what_would_block_it(fleet, stepper, redis_server):
    def nodes(**filters):
        return {each.name: each for each in stepper.client.nodes(**filters)}

    def blockers():
        stepper.freeze_cache()
        stepper.rest("pdb/default/db")
        return {name: node.blockers for name, node in nodes(only="blocked").items()}

    fleet.nodes("db")
    fleet.workload("db")
    fleet.pdb("db", minAvailable=1)
    fleet.nodes("guarded", "lapsed", "free", "sick")
    fleet.nodes("old", pool="other")
    fleet.plain("plain", rack="r1")
    fleet.pod("batch", "guarded", {GUARD: "true"})
    fleet.pod("brief", "lapsed", {GUARD: "1ms"})
    fleet.annotate(NODE, "guarded", {GUARD: "true"})
    fleet.set_condition("sick", "KernelDeadlock")
    fleet.set_condition("free", "KernelDeadlock", "False")
    fleet.patch(NODE_POOL, "other", {"spec": {"template": {"metadata": {"labels": {"new": "label"}}}}})
    stepper.start("c", candidates=["free"], wait_for_nodes=["never"])
    expected = {
        "db": ["PodDisruptionBudget default/db allows no disruption"],
        "guarded": [f"the node has {GUARD}", f"pod default/batch has {GUARD}"],
        "plain": ["its provider is not known, so name one"],
    }

    eventually(lambda: blockers() == expected and list(nodes(only="drifted")) == ["old"])
    assert {name: node.command for name, node in nodes(only="held").items()} == {"free": "c"}
    assert {name: node.condition for name, node in nodes(only="unhealthy").items()} == {"sick": "Ready, KernelDeadlock"}
    assert (list(nodes(selector="rack in (r1, r2)")), list(nodes(provider="none")), list(nodes(q="SIC"))) == (
        ["plain"],
        ["plain"],
        ["sick"],
    )
    assert (list(nodes(pool="other", older_than="1ms")), nodes(older_than="1d")) == (["old"], {})
    heading, row = cli("nodes", "--only=held", "--redis-url", redis_server.url).stdout.splitlines()
    assert "HELD BY" in heading and row.split()[:2] == ["free", "default"] and "command c" in row
    env = {"ORCHESTRATOR_REDIS_URL": redis_server.url, "_ORCHESTRATOR_COMPLETE": "complete_bash", "COMP_CWORD": "2"}
    assert cli(env=env | {"COMP_WORDS": "orchestrator replace gu"}).stdout.split() == ["guarded"]

    fleet.patch(PDB, "db", {"spec": {"minAvailable": 0}}, "default")
    eventually(lambda: "db" not in blockers())


def test_search_follows_changes_and_its_pages_lead_both_ways(stepper):
    def found(limit=100, after=None, before=None, **filters):
        page = index.find(CommandFilter.parse(filters), limit, after, before)
        return [each.id for each in page.items], page

    redis, commands = stepper.work_queue.redis, CommandStore(stepper.work_queue)
    index, template = CommandIndex(redis), stepper.client.submit(id="c-0", candidates=["gone"])
    for number in range(1, 7):
        submitted_at = datetime.now(UTC) + timedelta(seconds=number // 2)
        commands.submit(
            template.model_copy(update={"id": f"c-{number}", "submitted_at": submitted_at, "candidates": ["a"]})
        )
    first, page = found(3)
    second, page = found(3, after=page.older)
    last, end = found(3, after=page.older)

    assert (first + second + last, end.older, end.total) == ([f"c-{n}" for n in reversed(range(7))], None, 7)
    assert (found(3, before=end.newer)[0], found(3, before=page.newer)[0], found(3)[1].newer) == (second, first, None)
    assert found(phase=Phase.REFUSED)[0] == []
    stepper.settle("c-0")
    assert found(phase=Phase.REFUSED)[0] == found(node="node/gone")[0] == found(q=" UNKNOWN  c-0 ")[0] == ["c-0"]
    stepper.settle("c-1")
    redis.delete(feed.KEY)
    assert (found(phase=Phase.REFUSED)[0], found(open=True)[1].total) == (["c-1", "c-0"], 5)
    redis.flushall()
    assert found()[1].total == 0
