"""The NodePolicy object."""

from orchestrator.api.disruption.policy import PolicySpec, PolicyStatus
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.shapes import JsonObject, Named, Unstructured
from orchestrator.kube.objects.trimming import Cached, whole

NODE_POLICY: Kind[Unstructured] = Kind("orchestrator.dev/v1alpha1", "NodePolicy", "nodepolicies", optional=True)
POLICIES = Cached(NODE_POLICY, whole)
# Of its keys in the work queue.
PREFIX = "policy/"


def definition() -> JsonObject:
    spec = crds.schema_of(PolicySpec, bounded=True)
    spec |= crds.rule("has(self.when) || has(self.schedule)", "give `when`, `schedule` or both")
    # A null that was pruned would pass for a rule that was left out. It is kept for an admission policy to refuse.
    spec["properties"]["when"] |= {"nullable": True, "minProperties": 1}
    columns = {"Phase": ".status.phase", "Reason": ".status.reason", "Message": ".status.message"}
    return crds.cluster_scoped(NODE_POLICY, spec, crds.schema_of(PolicyStatus), columns)


def key_of(name: str) -> str:
    return PREFIX + name


def rollout_name(policy: Named, number: int) -> str:
    """A namesake of the policy gets other names."""
    return f"{name_of(policy).replace('.', '-')[:40].rstrip('-')}-{digest(uid_of(policy), 4)}-{number}"
