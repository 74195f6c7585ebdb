"""Tells apart the requests that a pass sends."""

import re

# Each of these asks, though it is a POST.
_QUESTION = re.compile(r"Action=Describe|^/describe |dryRun|accessreviews ")
_ORDINARY = re.compile(r"/api/v1/|/apis/(orchestrator\.dev|apps|policy|batch|coordination\.k8s\.io)/")
_PLACEHOLDERS = "/api/v1/namespaces/kube-system/pods"


def write_of(method, url, body):
    """What tells a write from the others, or None if the request is no write."""
    if method == "GET" or url.endswith("/events") or _QUESTION.search(f"{url} {body}"):
        return None
    # UIDs, times and versions differ each time that the same write is sent.
    return method, url, re.sub(r"[-0-9a-f]{36}|\d", "", str(body))


def moves_machines(write):
    """A call to a provider or about its objects, the delete of a Node, or a placeholder for an autoscaler to see."""
    method, url, _ = write
    is_ours = (method == "DELETE" and url.startswith("/api/v1/nodes/")) or (method, url) == ("POST", _PLACEHOLDERS)
    return is_ours or not _ORDINARY.match(url)
