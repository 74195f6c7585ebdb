"""What `orchestrator install` and `uninstall` do to the cluster."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import yaml

from orchestrator.api.errors import InvalidInput, Refused
from orchestrator.api.model import SUBDOMAIN
from orchestrator.api.wording import and_more
from orchestrator.kube.client.errors import Conflict, NotFound, NotServed
from orchestrator.kube.install import crds, policies, priority_classes, rbac
from orchestrator.kube.install.manifests import manifest_name
from orchestrator.kube.objects.admission import MUTATING, VALIDATING
from orchestrator.kube.objects.kinds import CRD, LEASE, PRIORITY_CLASS, Kind
from orchestrator.kube.objects.meta import annotations_of, name_of
from orchestrator.kube.objects.permissions import Permission
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.runtime.installation import OWNER, default_name, find_lease, on_leases, own_lease
from orchestrator.runtime.webhook import admission
from orchestrator.sdk import Controller
from orchestrator.sdk.running import connect, worker_permissions
from orchestrator.settings import Settings


def install_permissions(enabled: Sequence[Controller]) -> Iterator[Permission]:
    yield Permission(CRD, "create")
    yield Permission(CRD, "get patch", names=tuple(manifest_name(crd) for each in enabled for crd in each.crds()))
    if classes := _priority_classes(enabled):
        yield Permission(PRIORITY_CLASS, "create")
        yield Permission(PRIORITY_CLASS, "get", names=tuple(map(manifest_name, classes)))
    wanted = [policy for each in enabled for policy in each.policies()]
    for kind in map(policies.kind_of, wanted):
        yield Permission(kind, "create")
        yield Permission(kind, "get patch", names=tuple(dict.fromkeys(map(manifest_name, wanted))))
    yield from (Permission(kind, "get list") for kind in filter(None, map(policies.parameter_kind, wanted)))
    yield on_leases((each.name for each in enabled), "get create patch")


def uninstall_permissions(enabled: Sequence[Controller]) -> Iterator[Permission]:
    yield on_leases((each.name for each in enabled), "get delete")
    for each in enabled:
        yield from (Permission(kind, "list") for kind in each.must_finish)
        for kind in (MUTATING, VALIDATING) if each.webhook else ():
            yield Permission(kind, "get delete", names=(admission.configuration_name(each.name),))


def printed(enabled: Sequence[Controller]) -> str:
    wanted = [crd for each in enabled for crd in each.crds()]
    wanted += [policy for each in enabled for policy in each.policies() if policies.is_essential(policy)]
    wanted += _priority_classes(enabled)
    return _as_yaml(wanted)


def printed_roles(settings: Settings, enabled: Sequence[Controller], service_account: str) -> str:
    if not re.fullmatch(f"{SUBDOMAIN}/{SUBDOMAIN}", service_account):
        raise InvalidInput(
            f"{service_account!r:.70} is no ServiceAccount; give a namespace and a name, as in default/backup"
        )
    namespace, name = service_account.split("/")
    return _as_yaml(
        [
            manifest
            for each in enabled
            for manifest in rbac.manifests(each.name, worker_permissions(each), namespace, name, settings.namespace)
        ]
    )


def _as_yaml(manifests: list[JsonObject]) -> str:
    # The round trip keeps shared parts from coming out as YAML aliases.
    return str(yaml.safe_dump_all(json.loads(json.dumps(manifests)), sort_keys=False))


def install(settings: Settings, enabled: Sequence[Controller], take_over: bool) -> Iterator[str]:
    """Yields what it has done."""
    api, wanted = connect(enabled, settings.context), [crd for each in enabled for crd in each.crds()]
    # First, so that there is no moment at which a Disruption can be created unchecked.
    every_policy = [policy for each in enabled for policy in each.policies()]
    guards = policies.install(api, first := policies.before_crds(every_policy))
    guards |= priority_classes.install(api, _priority_classes(enabled))
    results = dict.fromkeys(crds.install(api, wanted), "created") | dict.fromkeys(crds.upgrade(api, wanted), "updated")
    guards |= policies.install(api, (each for each in every_policy if each not in first))
    for controller in enabled:
        controller.await_installed(api)
    yield from (f"{name} {results.get(name, 'is already there')}" for name in map(manifest_name, wanted))
    yield from (f"{label} {result}" for label, result in guards.items())
    for controller in enabled if take_over else ():
        owner = settings.installation or default_name(settings)
        own_lease(api, owner, controller.name, take_over=True)
        yield f"{controller.name} now belongs to installation {owner}"


def uninstall(settings: Settings, enabled: Sequence[Controller], force: bool, dry_run: bool) -> Iterator[str]:
    """Yields what it has done. Raises Refused, having done nothing, if work is unfinished."""
    api, ours = connect(enabled, settings.context), settings.installation or default_name(settings)

    def unfinished(kind: Kind[Unstructured]) -> list[str]:
        with suppress(NotServed):
            found = api.items(kind)
            return [f"{kind.name} {name_of(each)}" for each in found if "finishedAt" not in (each.get("status") or {})]
        return []

    leases = {each.name: find_lease(api, each.name) for each in enabled}
    owners = {name: annotations_of(lease).get(OWNER) for name, lease in leases.items() if lease}
    owned = [each for each in enabled if owners.get(each.name, ours) == ours]
    if not force and (left := [name for each in owned for kind in each.must_finish for name in unfinished(kind)]):
        raise Refused(
            f"{left[0]}{and_more(len(left))} is unfinished, and its taints and guards would stay; "
            "wait for it or cancel it, or use --force"
        )
    for controller in enabled:
        if controller not in owned:
            yield f"{controller.name} belongs to installation {owners[controller.name]}, and is left alone"
            continue
        if not dry_run:
            if controller.webhook:
                admission.unregister(api, ours, controller.name)
            if lease := leases[controller.name]:
                with suppress(NotFound, Conflict):
                    api.delete(LEASE, lease)
        yield f"{controller.name} {'can be' if dry_run else 'is'} released by installation {ours}"


def _priority_classes(enabled: Sequence[Controller]) -> list[JsonObject]:
    return [each for controller in enabled for each in controller.priority_classes()]
