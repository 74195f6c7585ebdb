"""The demo: one node replaced, and two bad replacements that do no harm, each checked against the cluster."""

import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import typer
import urllib3

from orchestrator import controllers, processes
from orchestrator.api.disruption.status import Reason, Status
from orchestrator.api.errors import OrchestratorError, Unavailable
from orchestrator.api.wording import counted
from orchestrator.cli.commands.status import follow
from orchestrator.cli.demo import availability, showcase
from orchestrator.cli.flags.common import Format
from orchestrator.cli.views.output import print_table
from orchestrator.client.identity import local_user
from orchestrator.client.kube import KubeTransport
from orchestrator.client.public import Client
from orchestrator.client.redis import RedisConnection
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, POD
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.pods import is_ready
from orchestrator.kube.objects.shapes import Patch, Pod
from orchestrator.sandbox import binaries, sandbox
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.sandbox.showcase import CRASHES, with_probe
from orchestrator.settings import PREFIX

_COMMAND_SECONDS = 300
# The first is three times what a machine takes to boot. On a busy computer it can run out before the fault shows.
_TIMEOUTS = ("9s", "30s", "90s")
_REPLICAS = 2
_MERGE = "application/merge-patch+json"


def run() -> None:
    processes.interrupt_on_stop()
    started = time.monotonic()
    _heading("Starting a sandbox: a real Kubernetes control plane, with simulated machines and Karpenter")
    with _sandbox("disruption") as plane:
        sandbox.populate(plane, nodes=1)
        _add_probe(plane)
        _heading("Starting Redis, a watcher and two workers")
        with _orchestrator(plane, "disruption") as (client, _):
            _show_nodes(plane)
            _heading("$ orchestrator replace node-1 --wait")
            with _staying_up(plane):
                _replace(client, [Reason.COMPLETED], id="replace-node-1", candidates=["node-1"])
            (survivor,) = _show_nodes(plane)

            _heading("Now someone gives the NodePool a taint that the pods do not tolerate")
            taint = {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}
            _change_template(plane, {"spec": {"taints": [taint]}})
            _fail_to_replace(plane, client, survivor, "no-place", "untolerated taint")

            _heading("The taint is gone, but the NodePool's new machines are Ready and crash every pod")
            _change_template(plane, {"metadata": {"annotations": {CRASHES: "*"}}, "spec": {"taints": None}})
            _fail_to_replace(plane, client, survivor, "pods-crash", "CrashLoopBackOff")
    _heading(
        "One node replaced and one command rolled back, and the workload stayed up when its new pod crashed. "
        f"All stopped after {time.monotonic() - started:.0f} s."
    )


def _add_probe(plane: ControlPlane) -> None:
    """Without one, each successor is watched for some seconds."""
    (deployment,) = plane.api.items(DEPLOYMENT, "default")
    containers = [with_probe(each) for each in deployment["spec"]["template"]["spec"]["containers"]]
    patch = {"spec": {"template": {"spec": {"containers": containers}}}}
    plane.api.request("PATCH", DEPLOYMENT.path_of(deployment), patch, content_type=_MERGE)


def _is_probed(pod: Pod) -> bool:
    return "readinessProbe" in pod["spec"]["containers"][0]


def _change_template(plane: ControlPlane, patch: Patch) -> None:
    plane.api.request("PATCH", NODE_POOL.path(sandbox.POOL), {"spec": {"template": patch}}, content_type=_MERGE)


def _fail_to_replace(plane: ControlPlane, client: Client, node: str, name: str, cause: str) -> None:
    for timeout in _TIMEOUTS:
        if cause in _roll_back(plane, client, node, f"{name}-{timeout}", timeout).message:
            return
    raise OrchestratorError(f"no command failed with {cause!r}")


def _roll_back(plane: ControlPlane, client: Client, node: str, command_id: str, timeout: str) -> Status:
    _heading(f"$ orchestrator replace {node} --timeout {timeout} --wait")
    failures = [Reason.NO_PLACE, Reason.SUCCESSOR_NOT_READY, Reason.TIMEOUT]
    with _staying_up(plane):
        status = _replace(client, failures, id=command_id, candidates=[node], timeout=timeout)
        plane.wait_until(lambda: len(plane.api.items(NODE_CLAIM)) == 1, "the unused NodeClaim to go")
    if _show_nodes(plane) != [node] or any(map(taints_of, plane.api.items(NODE))):
        raise OrchestratorError(f"command {command_id} did not leave {node} as it was")
    return status


@contextmanager
def _staying_up(plane: ControlPlane) -> Iterator[None]:
    with availability.measured(plane, f"app={sandbox.WORKLOAD}") as counts:
        yield
    changes = counted(len(counts) - 1, "change")
    finding = f"over {changes} to its pods, {sandbox.WORKLOAD} had at least {min(counts)} of {_REPLICAS} Ready"
    if min(counts) < _REPLICAS:
        raise OrchestratorError(f"the workload did not stay whole: {finding}")
    typer.echo(f"\nMeasured by a watch: {finding}.")


def stay_up() -> None:
    processes.interrupt_on_stop()
    _heading("Starting a sandbox: a real Kubernetes control plane, with simulated machines and Karpenter")
    names = ",".join(controllers.NAMES)
    with suppress(KeyboardInterrupt), _sandbox(names) as plane:
        sandbox.populate(plane, showcase.NODES)
        _heading("Starting all five controllers")
        with _orchestrator(plane, names) as (client, env):
            _print_access(env)
            showcase.keep_busy(plane, client)
    _heading("All stopped.")


def _sandbox(names: str) -> AbstractContextManager[ControlPlane]:
    return sandbox.running(other_crds=[crd for each in controllers.load(names) for crd in each.crds()])


def _print_access(env: dict[str, str]) -> None:
    home = Path(env[f"{PREFIX}HOME"])
    token = home / "api-token"
    # A link that signs in is for a person's eyes, and not for a log.
    way_in = f"#token={token.read_text().strip()}" if sys.stdout.isatty() else f" (token in {token})"
    typer.echo(
        f"\n  Dashboard  http://127.0.0.1:{env[f'{PREFIX}HTTP_PORT']}/{way_in}\n"
        f"  Flower     http://127.0.0.1:{env[f'{PREFIX}FLOWER_PORT']}/ (login in {home / 'flower-login'})\n\n"
        "To give orders from another terminal:\n\n"
        f"  export KUBECONFIG={shlex.quote(env['KUBECONFIG'])} {PREFIX}HOME={shlex.quote(str(home))}\n\n"
        "Ctrl-C ends it and removes everything in it."
    )


@contextmanager
def _orchestrator(plane: ControlPlane, names: str) -> Iterator[tuple[Client, dict[str, str]]]:
    """Runs `orchestrator up`, and yields a client and the variables that it runs under."""
    home, log = plane.folder / "home", plane.folder / "up.log"
    http_port, flower_port, webhook_port = processes.free_ports(3)
    # None of the user's settings: one of them could name the Redis of a real cluster.
    env = {name: value for name, value in os.environ.items() if not name.startswith((PREFIX, "CELERY_", "FLOWER_"))}
    env |= {
        "KUBECONFIG": str(plane.kubeconfig),
        f"{PREFIX}HOME": str(home),
        f"{PREFIX}HTTP_PORT": str(http_port),
        f"{PREFIX}FLOWER_PORT": str(flower_port),
        f"{PREFIX}WEBHOOK_PORT": str(webhook_port),
        f"{PREFIX}CONTROLLERS": names,
        f"{PREFIX}REDIS_SERVER": str(binaries.locate(binaries.REDIS)["redis-server"]),
    }
    up = processes.spawn(processes.role_command("up"), env, log)

    def is_serving() -> bool:
        if up.poll() is not None:
            raise Unavailable(f"`orchestrator up` exited: {log.read_text()[-500:]}")
        try:
            return (
                urllib3.request("GET", f"http://127.0.0.1:{http_port}/readyz", retries=False, timeout=5).status == 200
            )
        except urllib3.exceptions.HTTPError:
            return False

    try:
        plane.wait_until(is_serving, "the workers")
        connection = RedisConnection((home / "redis-url").read_text().strip())
        # With the sandbox's credentials, and never the user's kubeconfig.
        with Client(transport=KubeTransport(local_user("python"), lambda: connection, lambda: plane.api)) as client:
            yield client, env
    finally:
        processes.stop([up], grace=30)


def _replace(client: Client, expected: list[Reason], **fields: object) -> Status:
    status = follow(client, client.submit(launch=True, **fields).id, Format.TEXT, _COMMAND_SECONDS)
    if status.reason not in expected:
        raise OrchestratorError(f"command {status.id} ended as {status.reason}, not {expected[0]}")
    return status


def _show_nodes(plane: ControlPlane) -> list[str]:
    def pods_have_settled() -> bool:
        pods = plane.api.items(POD, "default")
        return len(pods) == _REPLICAS and all(is_ready(pod) and _is_probed(pod) for pod in pods)

    plane.wait_until(pods_have_settled, "the Deployment's pods")
    nodes, pods = plane.api.items(NODE), plane.api.items(POD, "default")
    rows = [("NODE", "TAINTS", "READY PODS")]
    for node in nodes:
        carried = [name_of(pod) for pod in pods if pod["spec"]["nodeName"] == name_of(node)]
        rows.append((name_of(node), ",".join(each["key"] for each in taints_of(node)) or "none", ", ".join(carried)))
    typer.echo()
    print_table(rows, indent="  ")
    return [name_of(node) for node in nodes]


def _heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)
