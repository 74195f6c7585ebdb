"""Reading what every object has: its metadata and its conditions."""

from datetime import datetime

from orchestrator.kube.objects.shapes import Object


def name_of(obj: Object) -> str:
    return str(obj["metadata"]["name"])


def namespace_of(obj: Object) -> str:
    return str(obj["metadata"]["namespace"])


def uid_of(obj: Object) -> str:
    return str(obj["metadata"]["uid"])


def version_of(obj: Object) -> str:
    return str(obj["metadata"]["resourceVersion"])


def full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}/{name}" if namespace else name


def full_name_of(obj: Object) -> str:
    return full_name(name_of(obj), obj["metadata"].get("namespace"))


def labels_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def controller_of(obj: Object) -> Object | None:
    return next((each for each in obj["metadata"].get("ownerReferences", []) if each.get("controller")), None)


def is_controlled_by(obj: Object, owner_uid: str | None) -> bool:
    owner = controller_of(obj)
    return owner is not None and owner["uid"] == owner_uid


def is_deleting(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def created_at(obj: Object) -> datetime:
    return datetime.fromisoformat(obj["metadata"]["creationTimestamp"])


def condition(obj: Object, name: str) -> Object:
    """The named condition, or an empty one."""
    conditions = obj.get("status", {}).get("conditions") or []
    return next((each for each in conditions if each["type"] == name), {})


def is_true(obj: Object, name: str) -> bool:
    return condition(obj, name).get("status") == "True"


def pick(fields: Object, *names: str) -> Object:
    return {name: fields[name] for name in names if name in fields}


def timestamp(moment: datetime, microseconds: bool = False) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ" if microseconds else "%Y-%m-%dT%H:%M:%SZ")
