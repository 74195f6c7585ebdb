"""Reading a manifest, which has yet to be created and so lacks the metadata of an object in the cluster."""

from orchestrator.kube.objects.shapes import JsonObject


def manifest_name(manifest: JsonObject) -> str:
    name: str = manifest["metadata"]["name"]
    return name
