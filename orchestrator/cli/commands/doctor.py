"""`orchestrator doctor`."""

import typer

from orchestrator.cli.flags.common import Context, Controllers, Format, InstallationName, Output, RedisUrl, export
from orchestrator.cli.views.output import print_json, print_table


def doctor(
    controllers: Controllers = None,
    context: Context = None,
    redis_url: RedisUrl = None,
    installation: InstallationName = None,
    output: Output = Format.TEXT,
) -> None:
    """Check Redis, cluster access, RBAC, CRDs, live workers and rival controllers. Changes nothing."""
    from orchestrator.cli.diagnostics import run_checks
    from orchestrator.settings import Settings

    export(controllers=controllers, context=context, redis_url=redis_url, installation=installation)
    settings = Settings.load()
    findings = run_checks(settings, asks_workers=not redis_url and (bool(context) or not settings.has_redis))
    if output is Format.JSON:
        print_json([each._asdict() for each in findings])
    else:
        print_table([(each.result, each.check, each.detail) for each in findings])
    results = {each.result for each in findings}
    raise typer.Exit(4 if "unreachable" in results else 1 if "fail" in results else 0)
