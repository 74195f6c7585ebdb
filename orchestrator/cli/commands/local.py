"""Commands that run a cluster on this machine."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option


def sandbox(
    nodes: Annotated[int, Option(metavar="N", min=0, max=500, help="The provider's nodes to start with.")] = 3,
    plain_nodes: Annotated[int, Option(metavar="N", min=0, max=500, help="Nodes without a NodeClaim.")] = 0,
    karpenter: Annotated[
        Path | None,
        Option(metavar="PROGRAM", help="Run this Karpenter, built with its KWOK provider, in place of the stand-in."),
    ] = None,
    karpenter_crds: Annotated[
        Path | None,
        Option(metavar="FOLDER", exists=True, file_okay=False, help="Use Karpenter's own CRDs, from YAML files."),
    ] = None,
    provider: Annotated[
        str,
        Option(
            metavar="NAME", help="Where machines come from: karpenter, cluster-api, aws-asg, autoscaler or webhook."
        ),
    ] = "karpenter",
    provider_program: Annotated[
        Path | None,
        Option(metavar="PROGRAM", help="Run this Cluster API manager or Cluster Autoscaler in place of the stand-in."),
    ] = None,
    provider_crds: Annotated[
        Path | None,
        Option(metavar="FOLDER", exists=True, file_okay=False, help="The CRDs that go with Cluster API's program."),
    ] = None,
) -> None:
    """Run a throwaway cluster with simulated machines until interrupted."""
    import shlex
    import shutil
    import time
    from contextlib import ExitStack

    import yaml

    from orchestrator import processes
    from orchestrator.sandbox import binaries
    from orchestrator.sandbox import sandbox as local_cluster
    from orchestrator.sandbox.providers import sites
    from orchestrator.sandbox.providers.base import GROUP_LABEL
    from orchestrator.settings import Settings

    processes.interrupt_on_stop()
    folder = Settings.load().home / "sandbox"
    own_crds = (
        [yaml.safe_load(path.read_bytes()) for path in sorted(karpenter_crds.glob("*.yaml"))] if karpenter_crds else []
    )
    sites.check(provider, provider_program, plain_nodes)
    with ExitStack() as stack:
        stack.enter_context(processes.exclusive(folder, "a sandbox"))
        plane, env = stack.enter_context(local_cluster.running(own_crds, karpenter=karpenter)), {}
        if provider == "karpenter":
            local_cluster.populate(plane, nodes, plain_nodes)
        else:
            site = stack.enter_context(sites.running(plane, provider, provider_program, provider_crds))
            local_cluster.populate_site(plane, site, nodes)
            env = dict(site.env)
        kubeconfig = processes.write_private(folder / "kubeconfig", plane.kubeconfig.read_text())
        try:
            typer.echo(
                f"The sandbox is ready at {plane.api.host}, with {nodes + plain_nodes} nodes. In another terminal:\n"
            )
            typer.echo(f"  export KUBECONFIG={shlex.quote(str(kubeconfig.absolute()))}")
            if env:
                # In a file, since there is a token among them.
                lines = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
                path = processes.write_private(folder / "env", "unset AWS_PROFILE\n" * (provider == "aws-asg") + lines)
                stack.callback(path.unlink, missing_ok=True)
                typer.echo(f"  . {shlex.quote(str(path.absolute()))}")
            fetched = binaries.cache_folder() / binaries.KUBERNETES.folder / "bin/kubectl"
            if not shutil.which("kubectl") and fetched.exists():
                typer.echo(f"  alias kubectl={shlex.quote(str(fetched))}")
            typer.echo("  orchestrator up")
            if provider != "karpenter":
                naming = f" --provider {provider}" * (provider in ("autoscaler", "webhook"))
                typer.echo(f"\nThen try: orchestrator rollout start --selector {GROUP_LABEL}{naming} --wait")
            typer.echo("\nCtrl-C ends it and removes everything in it.")
            while True:
                plane.check_alive()
                time.sleep(1)
        except KeyboardInterrupt:
            typer.echo("Stopping the sandbox.")
        finally:
            kubeconfig.unlink(missing_ok=True)


def demo(
    keep: Annotated[
        bool, Option("--keep", help="Instead, stay up with all five controllers busy, and a dashboard.")
    ] = False,
) -> None:
    """Replace a node on a sandbox, then watch its workload outlast two bad replacements."""
    from orchestrator.cli.demo import scenario

    if keep:
        scenario.stay_up()
    else:
        scenario.run()
