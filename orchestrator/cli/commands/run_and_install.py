"""Commands that become one of the long-running processes, and `install` and `uninstall`."""

import os
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from orchestrator.cli.flags.common import (
    Bind,
    Context,
    Controllers,
    FlowerPort,
    HttpPort,
    InstallationName,
    MaxRequeues,
    RedisUrl,
    TakeOver,
    TlsFolder,
    WebhookPort,
    export,
)


def up(
    controllers: Controllers = None,
    workers: Annotated[int | None, Option(metavar="N", help="Worker processes.  [default: 2]")] = None,
    context: Context = None,
    redis_url: RedisUrl = None,
    bind: Bind = None,
    http_port: HttpPort = None,
    tls_cert_dir: TlsFolder = None,
    flower_port: FlowerPort = None,
    webhook_port: WebhookPort = None,
    installation: InstallationName = None,
    take_over: TakeOver = False,
    max_requeue_num: MaxRequeues = None,
) -> None:
    """Run every process in the foreground, with an embedded Redis unless a URL is set."""
    from orchestrator.sandbox import binaries
    from orchestrator.settings import Settings

    export(controllers=controllers, workers=workers, context=context, redis_url=redis_url, bind=bind)
    export(http_port=http_port, flower_port=flower_port, installation=installation, take_over=take_over)
    export(max_requeue_num=max_requeue_num, webhook_port=webhook_port, tls_cert_dir=tls_cert_dir)
    settings = Settings.load()
    if not settings.redis_url and "redis_server" not in settings.model_fields_set:
        export(redis_server=binaries.locate(binaries.REDIS)["redis-server"])
    _exec_role("up")


def worker(
    controllers: Controllers = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="Passes at a time.  [default: 8]")] = None,
    context: Context = None,
    redis_url: RedisUrl = None,
    installation: InstallationName = None,
    max_requeue_num: MaxRequeues = None,
) -> None:
    """Run one Celery worker."""
    export(controllers=controllers, concurrency=concurrency, context=context)
    export(redis_url=redis_url, installation=installation, max_requeue_num=max_requeue_num)
    _exec_role("worker")


def watcher(
    controllers: Controllers = None,
    context: Context = None,
    redis_url: RedisUrl = None,
    installation: InstallationName = None,
) -> None:
    """Run a watcher. One is active and any others stand by."""
    export(controllers=controllers, context=context, redis_url=redis_url, installation=installation)
    _exec_role("watcher")


def serve(
    controllers: Controllers = None,
    context: Context = None,
    redis_url: RedisUrl = None,
    bind: Bind = None,
    http_port: HttpPort = None,
    tls_cert_dir: TlsFolder = None,
) -> None:
    """Serve the HTTP API, the dashboard, health and metrics."""
    export(controllers=controllers, context=context, redis_url=redis_url, bind=bind)
    export(http_port=http_port, tls_cert_dir=tls_cert_dir)
    _exec_role("serve")


def flower(redis_url: RedisUrl = None, bind: Bind = None, flower_port: FlowerPort = None) -> None:
    """Run Flower, read-only and behind the login in FLOWER_BASIC_AUTH."""
    export(redis_url=redis_url, bind=bind, flower_port=flower_port)
    _exec_role("flower")


def webhook(
    controllers: Annotated[str | None, Option(metavar="A,B", help="Whose hooks to serve.  [default: spread]")] = None,
    context: Context = None,
    redis_url: RedisUrl = None,
    bind: Bind = None,
    webhook_port: WebhookPort = None,
    installation: InstallationName = None,
) -> None:
    """Serve and register the admission webhook. Any number may run."""
    export(controllers=controllers or os.environ.get("ORCHESTRATOR_CONTROLLERS") or "spread", context=context)
    export(redis_url=redis_url, bind=bind, webhook_port=webhook_port, installation=installation)
    _exec_role("webhook")


def install(
    controllers: Controllers = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print them, without contacting the cluster.")] = False,
    context: Context = None,
    redis_url: RedisUrl = None,
    installation: InstallationName = None,
    take_over: TakeOver = False,
) -> None:
    """Apply the CRDs that the cluster lacks, and the admission policies."""
    from orchestrator.cli import installing
    from orchestrator.controllers import load
    from orchestrator.settings import Settings

    export(controllers=controllers, context=context, redis_url=redis_url, installation=installation)
    settings = Settings.load()
    enabled = load(settings.controllers)
    if dry_run:
        typer.echo(installing.printed(enabled), nl=False)
        return
    for line in installing.install(settings, enabled, take_over):
        typer.echo(line)


def uninstall(
    controllers: Controllers = None,
    force: Annotated[bool, Option("--force", help="Even if commands or rollouts are unfinished.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only check that nothing is unfinished.")] = False,
    context: Context = None,
    redis_url: RedisUrl = None,
    installation: InstallationName = None,
) -> None:
    """Once every process has stopped, release the cluster and unregister the webhook. CRDs stay."""
    from orchestrator.cli import installing
    from orchestrator.controllers import load
    from orchestrator.settings import Settings

    export(controllers=controllers, context=context, redis_url=redis_url, installation=installation)
    settings = Settings.load()
    for line in installing.uninstall(settings, load(settings.controllers), force, dry_run):
        typer.echo(line)


def prepare_chart(redis: str = "", redis_secret: str = "", flower_secret: str = "") -> None:
    """Run by the chart, with the names of its objects."""
    from orchestrator.cli import helm_hook
    from orchestrator.client.identity import own_api
    from orchestrator.settings import Settings

    api, namespace = own_api(), Settings.load().namespace
    if redis_secret:
        typer.echo(helm_hook.ensure_secret(api, namespace, redis_secret, "password"))
    if flower_secret:
        typer.echo(helm_hook.ensure_secret(api, namespace, flower_secret, "login", "orchestrator:"))
    if redis and helm_hook.keep_earlier_redis(api, namespace, redis):
        typer.echo(f"pod/{redis}-0 serves until the new Redis has its data")


def rbac(
    service_account: Annotated[str, Argument(metavar="NAMESPACE/NAME", help="The one that its processes run as.")],
    controllers: Controllers = None,
) -> None:
    """Print the roles and bindings that a controller's workers and watchers need."""
    from orchestrator.cli import installing
    from orchestrator.controllers import load
    from orchestrator.settings import Settings

    export(controllers=controllers)
    settings = Settings.load()
    typer.echo(installing.printed_roles(settings, load(settings.controllers), service_account), nl=False)


def _exec_role(role: str) -> NoReturn:
    from orchestrator import processes

    command = processes.role_command(role)
    os.execv(command[0], command)
