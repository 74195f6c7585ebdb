"""Whether a `waitForPods` that matches nothing on a command's nodes is a mistake.

It need not be: batch work comes and goes, and a rollout passes nodes that run none. So it holds a command back only
if it matches no pod in the whole cluster, and a pod that it may have been meant for would be evicted.
"""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.nodes.lookups import Candidate
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import full_name_of, labels_of
from orchestrator.kube.objects.pods import is_active, is_tenant
from orchestrator.kube.objects.shapes import Pod

_TERM = re.compile(r"(?:[^,(]|\([^)]*\))+")
_EXCLUDES = re.compile(r"!|\snotin\b")
_WORD = re.compile(r"[-\w./]+")
_SET_OPERATOR = re.compile(r"\sin\s*\(")
# A word this long may have two letters wrong.
_LONG_WORD = 8


def mistake(api: KubeApi, selector: str, candidates: Sequence[Candidate]) -> Blocker | None:
    pods = (pod for each in candidates if not each.is_dead for pod in each.pods if is_active(pod) and is_tenant(pod))
    suspect = next(filter(None, (_why_meant(selector, pod) for pod in pods)), None)
    if not suspect or any(page["items"] for page in api.pages(POD, labelSelector=selector, limit="1")):
        return None
    message = f"--wait-for-pods {selector} matches no pod in the cluster, and {suspect}; correct it, or leave it out"
    return Blocker(reason=Reason.BLOCKED, message=message)


def _why_meant(selector: str, pod: Pod) -> str | None:
    if label := misspelt_label(selector, labels_of(pod)):
        return f"pod {full_name_of(pod)} has {label}"
    if pod["spec"].get("restartPolicy", "Always") != "Always":
        return f"pod {full_name_of(pod)} would be evicted before it finishes"
    return None


def misspelt_label(selector: str, labels: Mapping[str, str]) -> str | None:
    """The label that the selector has slightly wrong, if it otherwise asks for these labels."""
    misspelt = None
    for term in _TERM.findall(selector):
        words = _WORD.findall(_SET_OPERATOR.sub(" ", term))
        if not words or _EXCLUDES.search(term):
            continue
        key, *values = words
        if key in labels and (not values or labels[key] in values):
            continue
        near = [
            f"{name}={value}"
            for name, value in labels.items()
            if _is_near(key, name) and (not values or any(_is_near(each, value) for each in values))
        ]
        if not near:
            return None
        misspelt = near[0]
    return misspelt


def _is_near(written: str, actual: str) -> bool:
    shared = sum(each.size for each in SequenceMatcher(None, written.lower(), actual.lower()).get_matching_blocks())
    return max(len(written), len(actual)) - shared <= (2 if len(actual) >= _LONG_WORD else 1)
