"""`orchestrator nodes`."""

from typing import Annotated

from typer import Option

from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.cli.flags.common import Context, Format, Output, RedisUrl, Search, Server
from orchestrator.cli.views.output import age, note, print_json, print_table
from orchestrator.client.public import connect

_HEADINGS = ("NAME", "POOL", "ZONE", "PROVIDER", "AGE", "KUBELET", "KERNEL", "DRIFTED", "HEALTH", "HELD BY", "BLOCKERS")


def nodes(
    selector: Annotated[str | None, Option("--selector", "-l", metavar="SELECTOR", help="With these labels.")] = None,
    pool: Annotated[str | None, Option("--nodepool", metavar="NAME", help="In this pool.")] = None,
    zone: Annotated[str | None, Option(metavar="NAME", help="In this zone.")] = None,
    provider: Annotated[str | None, Option(metavar="NAME", help="From this provider.")] = None,
    older_than: Annotated[str | None, Option(metavar="DURATION", help="At least this old, as in 30d.")] = None,
    only: Annotated[str | None, Option(metavar="drifted|unhealthy|blocked|held", help="Only such nodes.")] = None,
    search: Search = None,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """List nodes, oldest first, with what holds each and what would block its replacement."""
    filters = {"selector": selector, "pool": pool, "zone": zone, "provider": provider, "only": only, "q": search}
    found = connect(server, redis_url, context).nodes(older_than=older_than, **filters)
    if output is Format.JSON:
        print_json([each.document() for each in found])
    elif found:
        print_table([_HEADINGS, *map(_row, found)])
    else:
        note("no node matches" if older_than or any(filters.values()) else "no nodes")


def _row(node: FleetNode) -> list[str]:
    holder = f"command {node.command}" if node.command else node.rollout and f"rollout {node.rollout}"
    place = (node.name, node.pool, node.zone, node.provider, age(node.created_at))
    state = ("yes" if node.drifted else "no", node.condition, holder, "; ".join(node.blockers))
    return [each or "-" for each in (*place, node.versions.kubelet, node.versions.kernel, *state)]
