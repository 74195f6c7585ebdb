"""Our strategic merge against kubectl's, on generated pods and patches."""

import json
from random import Random

import pytest

from orchestrator.kube.objects.strategic_merge import patch_pod
from tests.support.kubectl import kubectl

PATCHES = 40
PODS_PER_PATCH = 8


class Generator:
    def __init__(self, seed, is_patch):
        self.dice, self.is_patch = Random(f"{seed} {is_patch}"), is_patch

    def chance(self, probability):
        return self.is_patch and self.dice.random() < probability

    def some(self, **makers):
        """Most of these fields. In a patch fewer, and now and then null."""
        kept = [field for field in makers if self.dice.random() < (0.45 if self.is_patch else 0.8)]
        fields = {field: None if self.chance(0.08) else makers[field]() for field in kept}
        for field, value in list(fields.items()):
            if isinstance(value, Keyed) and value.is_plain and self.chance(0.25):
                order = [{value.key: each[value.key]} for each in value]
                for name in set(value.names) - {each[value.key] for each in value}:
                    order.insert(self.dice.randint(0, len(order)), {value.key: name})
                fields[f"$setElementOrder/{field}"] = order
        return fields

    def word(self):
        return self.dice.choice(["x", "y", "z"])

    def words(self):
        return self.dice.sample(["a.b/p", "a.b/q", "a.b/r", "a.b/s"], self.dice.randint(1, 3))

    def strings(self):
        return self.some(a=self.word, b=self.word, c=self.word)

    def keyed(self, key, names=("a", "b", "c", "d"), **makers):
        def make():
            items = Keyed(
                {key: name, **self.some(**makers)} for name in self.dice.sample(names, self.dice.randint(1, 3))
            )
            items.key, items.names, items.is_plain = key, sorted(names), True
            if self.chance(0.15):
                items[0], items.is_plain = {key: items[0][key], "$patch": "delete"}, False
            return items

        return make

    def pod(self):
        word = self.word
        container = {
            "image": word,
            "args": self.words,
            "env": self.keyed("name", value=word),
            "ports": self.keyed("containerPort", (1, 2, 3, 4), name=word),
            "volumeMounts": self.keyed("mountPath", name=word),
            "volumeDevices": self.keyed("devicePath", name=word),
            "resources": lambda: self.some(limits=self.strings, claims=lambda: [{"name": word()}]),
        }
        spec = self.some(
            containers=self.keyed("name", **container),
            initContainers=self.keyed("name", **container),
            volumes=self.keyed("name", hostPath=lambda: self.some(path=word), emptyDir=lambda: self.some(medium=word)),
            imagePullSecrets=self.keyed("name"),
            schedulingGates=self.keyed("name"),
            resourceClaims=self.keyed("name", resourceClaimName=word),
            hostAliases=self.keyed("ip", hostnames=self.words),
            topologySpreadConstraints=self.keyed("topologyKey", whenUnsatisfiable=word),
            tolerations=lambda: [{"key": each} for each in self.words()],
            nodeSelector=self.strings,
        )
        metadata = self.some(labels=self.strings, finalizers=self.words, ownerReferences=self.keyed("uid", name=word))
        return {"metadata": metadata, "spec": spec}


class Keyed(list):
    pass


def decoded(part):
    """kubectl copies a new list item as it is, with nulls and directives, which mean nothing to the API server."""
    if isinstance(part, list):
        return [decoded(each) for each in part if not (isinstance(each, dict) and each.get("$patch") == "delete")]
    if isinstance(part, dict):
        return {field: decoded(value) for field, value in part.items() if value is not None and field[0] != "$"}
    return part


def compare(plane, pods, patch):
    documents = [
        {"apiVersion": "v1", "kind": "Pod", **pod, "metadata": {**pod["metadata"], "name": "p"}} for pod in pods
    ]
    printed = kubectl(
        plane,
        "patch",
        "--local",
        "-f",
        "-",
        "-o",
        "json",
        "-p",
        json.dumps(patch),
        stdin="\n".join(map(json.dumps, documents)),
    )
    theirs = json.loads("[" + printed.replace("\n}\n{", "\n},{") + "]")
    assert len(theirs) == len(documents)
    for document, expected in zip(documents, theirs, strict=True):
        assert patch_pod(document, patch) == decoded(expected)


def test_generated_patches_give_what_kubectl_gives(plane):
    for seed in range(PATCHES):
        pods = [Generator(f"{seed} {n}", False).pod() for n in range(PODS_PER_PATCH)]

        compare(plane, pods, Generator(seed, True).pod())


@pytest.mark.parametrize(
    "patch",
    [
        {"spec": {"volumes": [{"name": "v", "emptyDir": {}, "$retainKeys": ["name", "emptyDir"]}]}},
        {"spec": {"containers": [{"$patch": "replace"}, {"name": "z"}, {"name": "b"}]}},
        {"spec": {"nodeSelector": {"$patch": "delete"}}},
        {"spec": {"nodeSelector": {"$patch": "replace", "c": "d"}}},
        {"metadata": {"$deleteFromPrimitiveList/finalizers": ["a.b/p"]}},
        {"metadata": {"$setElementOrder/finalizers": ["a.b/q", "a.b/p"]}},
        {"spec": {"$setElementOrder/containers": [{"name": "b"}, {"name": "a"}]}},
    ],
)
def test_directives_do_what_they_do_for_kubectl(plane, patch):
    spec = {
        "containers": [{"name": "a"}, {"name": "b", "image": "x"}],
        "volumes": [{"name": "v", "hostPath": {"path": "/"}}],
        "nodeSelector": {"a": "b"},
    }

    compare(plane, [{"metadata": {"finalizers": ["a.b/p", "a.b/q"]}, "spec": spec}], patch)


def test_replacing_a_map_that_the_pod_lacks_adds_it_although_kubectl_drops_it():
    patch = {"spec": {"nodeSelector": {"$patch": "replace", "zone": "a"}}}

    assert patch_pod({"spec": {}}, patch) == {"spec": {"nodeSelector": {"zone": "a"}}}
