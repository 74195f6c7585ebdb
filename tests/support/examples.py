"""The manifests under `examples/`, as tests apply them."""

import yaml

from tests.support.tools import ROOT


def example(name, **replaced):
    """Its text. Each keyword is a pair of a text that must be there, and what a test needs in its place."""
    text = (ROOT / "examples" / f"{name}.yaml").read_text()
    for old, new in replaced.values():
        assert old in text
        text = text.replace(old, new)
    # The addresses in examples are nobody's here.
    assert ".svc" not in text
    return text


def apply(api, text):
    for manifest in yaml.safe_load_all(text):
        api.create(api.discover(manifest["apiVersion"], manifest["kind"]), manifest)
