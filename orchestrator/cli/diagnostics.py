"""The checks behind `orchestrator doctor`. One that cannot run does not hide the others."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from redis import ResponseError

from orchestrator import controllers
from orchestrator.api.disruption.query import QuerySpec
from orchestrator.api.errors import Forbidden, Unavailable
from orchestrator.api.findings import Finding
from orchestrator.client import queries
from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME
from orchestrator.engine import store
from orchestrator.kube import access, own_namespace
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError, NotServed
from orchestrator.kube.cluster_id import cluster_id
from orchestrator.kube.install import policies
from orchestrator.kube.install.manifests import manifest_name
from orchestrator.kube.objects.kinds import PRIORITY_CLASS, Kind
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.runtime import installation
from orchestrator.runtime.redis_checks import check_redis
from orchestrator.sdk import Controller
from orchestrator.sdk.running import connect, webhook_permissions, worker_permissions
from orchestrator.settings import NO_REDIS, PREFIX, Settings

# Far more than a Lease lasts, since this machine's clock is not the watcher's.
_LONGEST_SILENCE = timedelta(minutes=1)


def run_checks(settings: Settings, asks_workers: bool) -> list[Finding]:
    """With `asks_workers`, this machine is no part of the installation, and has only a kubeconfig."""
    enabled = controllers.load(settings.controllers)
    findings, binding = ([], {}) if asks_workers else _in_redis(settings, enabled)
    try:
        api = connect(enabled, settings.context)
        version = api.request("GET", "/version")["gitVersion"]
    except KubeError as error:
        findings += [Finding("unreachable", "redis", NO_REDIS)] if asks_workers else []
        return [*findings, Finding("unreachable", "cluster", str(error))]
    findings.append(Finding("ok", "cluster", f"Kubernetes {version} at {api.host}"))
    checks = {
        "crds": _check_crds(api, enabled),
        "policies": _check_policies(api, enabled),
        "priority": _check_priority_classes(api, enabled),
    }
    if asks_workers:
        checks["workers"] = _ask_workers(api, enabled, settings.installation)
    else:
        ours = settings.installation or binding.get("installation") or installation.default_name(settings)
        checks["namespace"] = _check_namespace(api, settings.namespace)
        checks["rbac"] = _check_permissions(api, enabled, settings.namespace)
        checks["rivals"] = _check_ownership(api, enabled, ours, binding)
        checks["controllers"] = _check_controllers(api, enabled)
    for name, check in checks.items():
        try:
            findings.extend(check)
        except KubeError as error:
            if error.status == 403:
                findings.append(Finding("warn", name, f"not checked, for lack of a right: {error.quoted}"))
            else:
                findings.append(Finding("fail", name, str(error)))
    return findings


def _in_redis(settings: Settings, enabled: Sequence[Controller]) -> tuple[list[Finding], Any]:
    """Returns what the Redis says that it serves, too."""
    findings: list[Finding] = []
    try:
        redis = store.connect(settings.find_redis_url())
        with store.reachable(redis):
            findings += check_redis(redis, _webhooks(enabled))
            # Whatever Redis refuses has just been reported.
            with suppress(ResponseError):
                return findings, redis.hgetall(store.BINDING)
    except Unavailable as error:
        findings.append(Finding("unreachable", "redis", str(error)))
    return findings, {}


def _webhooks(enabled: Sequence[Controller]) -> dict[str, bool]:
    return {each.name: each.webhook is not None for each in enabled}


def _ask_workers(api: KubeApi, enabled: Sequence[Controller], expected: str | None) -> Iterator[Finding]:
    """Only the workers of `disruption` answer. Of an installation without them, the cluster shows the watchers."""
    others = [each for each in enabled if each.name != CONTROLLER_NAME]
    if len(others) == len(enabled):
        yield Finding("warn", "redis", f"Redis and the workers are not checked; to do that, set {PREFIX}REDIS_URL")
        yield from (_check_lease(api, each.name) for each in enabled)
    else:
        try:
            answer = queries.ask(api, QuerySpec(checks=_webhooks(enabled)))
        except (Unavailable, Forbidden) as error:
            yield Finding("fail" if isinstance(error, Forbidden) else "unreachable", "workers", str(error))
            return
        yield from answer.findings
        yield from _check_ownership(api, enabled, expected or answer.installation or "", {})
        yield from _check_namespace(api, answer.namespace)
    yield from _check_controllers(api, others)


def _check_lease(api: KubeApi, controller: str) -> Finding:
    lease = installation.find_lease(api, controller)
    renewed = lease and lease["spec"].get("holderIdentity") and lease["spec"]["renewTime"]
    if lease and renewed and datetime.now(UTC) - datetime.fromisoformat(renewed) < _LONGEST_SILENCE:
        return Finding("ok", "watcher", f"installation {annotations_of(lease)[installation.OWNER]} serves {controller}")
    return Finding("fail", "watcher", f"none is running for {controller}")


def _check_permissions(api: KubeApi, enabled: Sequence[Controller], namespace: str) -> Iterator[Finding]:
    needed = (permission for each in enabled for permission in (*worker_permissions(each), *webhook_permissions(each)))
    yield access.finding(api, needed, namespace, "these credentials")


def _check_controllers(api: KubeApi, enabled: Sequence[Controller]) -> Iterator[Finding]:
    for controller in enabled:
        yield from (Finding("ok", controller.name, fact) for fact in controller.findings(api, warnings=False))
        yield from (Finding("warn", controller.name, warning) for warning in controller.findings(api))


def _check_namespace(api: KubeApi, namespace: str) -> Iterator[Finding]:
    absence = own_namespace.absence(api, namespace)
    yield Finding("fail", "namespace", absence) if absence else Finding("ok", "namespace", f"{namespace} exists")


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
    missing = [
        each
        for each in wanted
        if not ((kind := policies.served_kind(api, each)) and api.get(kind, manifest_name(each)))
    ]
    if missing:
        advice = "run `orchestrator install`, on Kubernetes 1.30 or newer"
        yield Finding("warn", "policies", f"whoever may create a Disruption may also override its checks; {advice}")
    elif wanted:
        yield Finding("ok", "policies", "the API server checks the rights to override and cancel")


def _check_priority_classes(api: KubeApi, enabled: Sequence[Controller]) -> Iterator[Finding]:
    for name in (manifest_name(one) for each in enabled for one in each.priority_classes()):
        if api.get(PRIORITY_CLASS, name) is None:
            yield Finding("fail", "priority", f"PriorityClass {name} is missing; run `orchestrator install`")


def _check_ownership(
    api: KubeApi, enabled: Sequence[Controller], ours: str, binding: dict[str, str]
) -> Iterator[Finding]:
    if binding and binding["cluster"] != cluster_id(api):
        yield Finding("fail", "rivals", f"this Redis serves another cluster, at {binding['address']}")
    for controller in enabled:
        lease = installation.find_lease(api, controller.name)
        owner = annotations_of(lease).get(installation.OWNER) if lease else None
        if owner in (None, ours):
            yield Finding("ok", "rivals", f"no other installation owns {controller.name}")
        else:
            yield Finding("fail", "rivals", f"{controller.name} belongs to {owner!r}, not {ours!r}; see --take-over")
