"""Starts the simulated source of machines that a provider's name stands for."""

from contextlib import AbstractContextManager
from pathlib import Path

from orchestrator.api.errors import InvalidInput
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.providers import aws, webhook
from orchestrator.sandbox.providers.autoscaler import site as autoscaler
from orchestrator.sandbox.providers.base import Site
from orchestrator.sandbox.providers.cluster_api import site as cluster_api

NAMES = ("cluster-api", "aws-asg", "autoscaler", "webhook")


def check(provider: str, program: Path | None, plain_nodes: int) -> None:
    """Raises InvalidInput, before anything has been started."""
    if provider not in ("karpenter", *NAMES):
        raise InvalidInput(f"the sandbox has no provider {provider!r:.70}; choose from karpenter, {', '.join(NAMES)}")
    if program and provider not in ("cluster-api", "autoscaler"):
        raise InvalidInput("--provider-program goes with --provider cluster-api or autoscaler")
    if plain_nodes and provider != "karpenter":
        raise InvalidInput("--plain-nodes goes with --provider karpenter")


def running(
    plane: ControlPlane, provider: str, program: Path | None = None, crds: Path | None = None
) -> AbstractContextManager[Site]:
    """`program` is the real Cluster API or Cluster Autoscaler, and `crds` a folder with the former's CRDs."""
    match provider:
        case "cluster-api":
            return cluster_api.running(plane, program, crds)
        case "autoscaler":
            # Like a managed one, it has been told nothing of our taint.
            return autoscaler.running(plane, program, status_taints=())
        case "aws-asg":
            return aws.running(plane)
    return webhook.running(plane)
