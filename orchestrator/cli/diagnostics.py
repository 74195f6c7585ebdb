"""The checks behind `orchestrator doctor`. One that cannot run does not hide the others."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from redis import ResponseError

from orchestrator import controllers
from orchestrator.api.errors import Unavailable
from orchestrator.cli.redis_checks import Finding, check_redis
from orchestrator.engine import store
from orchestrator.kube import own_namespace
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError, NotServed
from orchestrator.kube.cluster_id import cluster_id
from orchestrator.kube.install import policies
from orchestrator.kube.install.manifests import manifest_name
from orchestrator.kube.objects.kinds import LEASE, PRIORITY_CLASS, Kind
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.runtime import installation
from orchestrator.sdk import Controller
from orchestrator.sdk.running import connect, webhook_permissions, worker_permissions
from orchestrator.settings import Settings

_ACCESS_REVIEW: Kind[Unstructured] = Kind(
    "authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
)


def run_checks(settings: Settings) -> list[Finding]:
    enabled = controllers.load(settings.controllers)
    findings: list[Finding] = []
    binding: Any = {}
    try:
        redis = store.connect(settings.find_redis_url())
        with store.reachable(redis):
            findings += check_redis(redis, enabled)
            # Whatever Redis refuses has just been reported.
            with suppress(ResponseError):
                binding = redis.hgetall(store.BINDING)
    except Unavailable as error:
        findings.append(Finding("unreachable", "redis", str(error)))
    try:
        api = connect(enabled, settings.context)
        version = api.request("GET", "/version")["gitVersion"]
    except KubeError as error:
        return [*findings, Finding("unreachable", "cluster", str(error))]
    findings.append(Finding("ok", "cluster", f"Kubernetes {version} at {api.host}"))
    ours = settings.installation or binding.get("installation") or installation.default_name(settings)
    for name, check in (
        ("namespace", _check_namespace(api, settings.namespace)),
        ("rbac", _check_permissions(api, enabled, settings.namespace)),
        ("crds", _check_crds(api, enabled)),
        ("policies", _check_policies(api, enabled)),
        ("priority", _check_priority_classes(api, enabled)),
        ("rivals", _check_ownership(api, enabled, ours, binding)),
    ):
        try:
            findings.extend(check)
        except KubeError as error:
            findings.append(Finding("fail", name, str(error)))
    return findings


def _check_namespace(api: KubeApi, namespace: str) -> Iterator[Finding]:
    try:
        absence = own_namespace.absence(api, namespace)
    except KubeError as error:
        if error.status != 403:
            raise
        yield Finding("warn", "namespace", f"not checked, since these credentials may not read namespace {namespace}")
        return
    yield Finding("fail", "namespace", absence) if absence else Finding("ok", "namespace", f"{namespace} exists")


def _check_permissions(api: KubeApi, enabled: Sequence[Controller], namespace: str) -> Iterator[Finding]:
    denied = []
    for needed in dict.fromkeys(
        permission for each in enabled for permission in (*worker_permissions(each), *webhook_permissions(each))
    ):
        for attributes in needed.attributes(namespace):
            review = _ACCESS_REVIEW.new({}, spec={"resourceAttributes": attributes})
            if not api.create(_ACCESS_REVIEW, review)["status"]["allowed"]:
                denied.append(
                    f"{attributes['verb']} {'/'.join(filter(None, [needed.kind.plural, needed.subresource]))}"
                )
    if denied:
        yield Finding("fail", "rbac", f"these credentials may not: {', '.join(denied)}")
    else:
        yield Finding("ok", "rbac", "these credentials may do all that workers and watchers need")


def _check_crds(api: KubeApi, enabled: Sequence[Controller]) -> Iterator[Finding]:
    for crd in (crd for each in enabled for crd in each.crds()):
        spec = crd["spec"]
        kind = Kind(f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["kind"], spec["names"]["plural"])
        try:
            next(api.pages(kind, limit="1"))
            yield Finding("ok", "crds", f"{manifest_name(crd)} is served")
        except NotServed:
            yield Finding("fail", "crds", f"{manifest_name(crd)} is missing; run `orchestrator install`")


def _check_policies(api: KubeApi, enabled: Sequence[Controller]) -> Iterator[Finding]:
    wanted = [policy for each in enabled for policy in each.policies() if policies.is_essential(policy)]
    try:
        missing = [
            each
            for each in wanted
            if not ((kind := policies.served_kind(api, each)) and api.get(kind, manifest_name(each)))
        ]
    except KubeError as error:
        if error.status != 403:
            raise
        yield Finding("warn", "policies", "not checked, since these credentials may not read admission policies")
        return
    if missing:
        advice = "run `orchestrator install`, on Kubernetes 1.30 or newer"
        yield Finding("warn", "policies", f"whoever may create a Disruption may also override its checks; {advice}")
    elif wanted:
        yield Finding("ok", "policies", "the API server checks the rights to override and cancel")


def _check_priority_classes(api: KubeApi, enabled: Sequence[Controller]) -> Iterator[Finding]:
    for name in (manifest_name(one) for each in enabled for one in each.priority_classes()):
        try:
            if api.get(PRIORITY_CLASS, name) is None:
                yield Finding("fail", "priority", f"PriorityClass {name} is missing; run `orchestrator install`")
        except KubeError as error:
            if error.status != 403:
                raise
            yield Finding("warn", "priority", "not checked, since these credentials may not read PriorityClasses")


def _check_ownership(
    api: KubeApi, enabled: Sequence[Controller], ours: str, binding: dict[str, str]
) -> Iterator[Finding]:
    if binding and binding["cluster"] != cluster_id(api):
        yield Finding("fail", "rivals", f"this Redis serves another cluster, at {binding['address']}")
    for controller in enabled:
        lease = api.get(LEASE, installation.lease_name(controller.name), installation.LEASE_NAMESPACE)
        owner = annotations_of(lease).get(installation.OWNER) if lease else None
        if owner in (None, ours):
            yield Finding("ok", "rivals", f"no other installation owns {controller.name}")
        else:
            yield Finding("fail", "rivals", f"{controller.name} belongs to {owner!r}, not {ours!r}; see --take-over")
        yield from (Finding("ok", controller.name, fact) for fact in controller.findings(api, warnings=False))
        yield from (Finding("warn", controller.name, warning) for warning in controller.findings(api))
