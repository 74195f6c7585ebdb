"""A checkout's public surface, as sections that each map the things it offers to facts about them.

A later release may add things and facts, and may drop none. With a fact that begins with `requires` it is the
other way round: it may be dropped, and may not be added to a thing that was there before.
"""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import yaml
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis

from orchestrator.kube.objects.meta import uid_of

_UNLISTED_ROUTES = ("/", "/healthz", "/readyz", "/metrics", "/openapi.json")
_KEY = re.compile(r"(orchestrator:v1:\w+)(:[^\s'\"]+)?")
_VARIABLE_PART = re.compile(r"(?<=:command:).*|(?<=:notes:).*|(?<=:places:).*|(?<=:changed:).*|(?<=:)[0-9a-f-]{24,}.*")
# Used only if a pass happens to lose a race.
_KEYS_BY_CHANCE = (":retry-budget",)
# Those that Kubernetes, the sandbox and the workloads' authors put there.
_FOREIGN_MARKER = re.compile(
    r"sandbox\.|karpenter\.sh/(?!do-not-disrupt)|.*kubernetes\.io/(?!pod-deletion-cost)|(pod-template-hash|app|reserved)$"
)


def broken(promised, offered):
    """What a program written for `promised` could miss in `offered`, which are the same section of two surfaces."""
    found = [f"{thing} is gone" for thing in promised if thing not in offered]
    for thing in promised.keys() & offered.keys():
        old, new = set(promised[thing]), set(offered[thing])
        found += [f"{thing}: no longer '{fact}'" for fact in old - new if not fact.startswith("requires ")]
        found += [f"{thing}: now '{fact}'" for fact in new - old if fact.startswith("requires ")]
    return sorted(found)


def at_rest(checkout):
    """The sections that need no work to be done. The checkout's `serve` must have been started."""
    printed = yaml.safe_load_all(checkout.cli("install", "--dry-run"))
    crds = [each["spec"] for each in printed if each["kind"] == "CustomResourceDefinition"]
    return checkout.describe() | {"crds": _crds(crds), "http": _routes(checkout.http.awaited())}


def _crds(specs):
    found = {}
    for spec in specs:
        names = spec["names"]
        for version in spec["versions"]:
            path = f"{spec['group']}/{version['name']} {names['kind']}"
            found |= _schema(path, version["schema"]["openAPIV3Schema"])
            found[path] += [
                f"is {spec['scope']}",
                *(f"goes by {each}" for each in (names["plural"], *names["shortNames"])),
            ]
            found[path] += [f"has the subresource {each}" for each in version["subresources"]]
    return found


def _routes(http):
    document = http.get("/openapi.json").json()
    found = {f"GET {path}": [] for path in _UNLISTED_ROUTES if http.get(path).status != 404}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            # A caller never sees what a part of the path is called.
            facts = found[f"{method.upper()} {re.sub('{.*?}', '*', path)}"] = []
            for each in operation.get("parameters", []):
                name = "its path" if each["in"] == "path" else f"{each['in']} {each['name']}"
                facts += _value(name, each["schema"]) + ([f"requires {name}"] if each.get("required") else [])
            messages = {f"answer {code}": each for code, each in operation["responses"].items()}
            for name, message in (messages | {"body": operation.get("requestBody", {})}).items():
                facts += [fact for each in message.get("content", {}).values() for fact in _value(name, each["schema"])]
    for name, schema in document["components"]["schemas"].items():
        found |= _schema(name, schema)
        # In an answer, a field that is required is one that the caller can count on.
        if name not in ("Command", "RolloutRequest"):
            found[name] = [fact.replace("requires ", "always has ") for fact in found[name]]
    return found


def _schema(path, schema):
    found = {path: [f"requires {name}" for name in schema.get("required", [])]}
    found[path] += [f"can be {each}" for each in schema.get("enum", [])]
    found[path] += ["keeps unknown fields"] if schema.get("x-kubernetes-preserve-unknown-fields") else []
    for name, field in schema.get("properties", {}).items():
        found[path] += _value(name, field)
        if (inner := field.get("items", field)).get("type") == "object":
            found |= _schema(f"{path}.{name}", inner)
    return found


def _value(name, schema):
    if "anyOf" in schema:
        return [fact for each in schema["anyOf"] if each.get("type") != "null" for fact in _value(name, each)]
    if "items" in schema:
        return _value(f"{name}[]", schema["items"])
    if "enum" in schema:
        return [f"{name} can be {each}" for each in schema["enum"]]
    return [f"{name}: {schema.get('type') or schema.get('$ref', 'any').rpartition('/')[2]}"]


def samples(http):
    """Each metric's type, and the value of each of its series."""
    return {
        family.name: (family.type, {(each.name, *sorted(each.labels.items())): each.value for each in family.samples})
        for family in text_string_to_metric_families(http.get("/metrics").data.decode())
    }


def metrics(before, after):
    """Labels count only on a series that has risen, since the stored series are shown whoever wrote them."""
    found = {}
    for name, (kind, values) in after.items():
        earlier = before.get(name, (kind, {}))[1]
        fresh = [series for series, value in values.items() if kind == "gauge" or value != earlier.get(series)]
        found[name] = [f"is a {kind}", *(f"has the label {label}" for _, *labels in fresh for label, _ in labels)]
    return found


def markers(stored, revisions):
    """Those that were put on an object since it was stored, by the kind of object."""
    had = {uid_of(each): _markers_on(each) for each in stored["objects"]}
    found = defaultdict(list)
    for kind, obj in revisions:
        found[kind] += _markers_on(obj) - had.get(uid_of(obj), set())
    return found


def _markers_on(obj):
    metadata = obj["metadata"]
    found = [
        (place[:-1], name) for place in ("labels", "annotations", "finalizers") for name in metadata.get(place, ())
    ]
    found += [(f"{each['effect']} taint", each["key"]) for each in obj.get("spec", {}).get("taints", [])]
    return {f"{place} {name}" for place, name in found if not _FOREIGN_MARKER.match(name)}


@contextmanager
def keys_in_use(redis_url):
    """Yields a section that fills with the keys which any client reads or writes meanwhile."""
    found, last_word = defaultdict(set), "no more keys"

    def listen(monitor):
        while last_word not in (command := monitor.next_command()["command"]):
            for stem, rest in _KEY.findall(command):
                if rest not in _KEYS_BY_CHANCE:
                    found[stem].add(_VARIABLE_PART.sub("*", rest) or "is a key")

    # Without a timeout, since nothing is heard for as long as the processes take to start.
    redis = Redis.from_url(redis_url, socket_timeout=None)
    with redis, redis.monitor() as monitor, ThreadPoolExecutor(1) as pool:
        listening = pool.submit(listen, monitor)
        try:
            yield found
        finally:
            redis.echo(last_word)
            listening.result()
