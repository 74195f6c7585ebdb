"""The kinds whose objects hold work back."""

from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import Unstructured


def guard_kind(name: str, plural: str) -> Kind[Unstructured]:
    """Never optional: a gateway's 404 looks like a missing CRD, and must not pass for there being no guard."""
    return Kind("orchestrator.dev/v1alpha1", name, plural, installed_by="orchestrator install")
