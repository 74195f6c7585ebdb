"""What the env, svc and pytorch plugins and a job's volumes add: to each pod, and as objects of their own."""

from orchestrator.api.errors import InvalidInput
from orchestrator.api.framework.options import ORDINAL
from orchestrator.controllers.jobflow.as_framework.job_spec import JobSpec, Task
from orchestrator.controllers.jobflow.as_framework.job_summary import JobSummary, ServiceOptions
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, SERVICE, VOLUME_CLAIM, Kind
from orchestrator.kube.objects.meta import namespace_of
from orchestrator.kube.objects.pods import containers_of
from orchestrator.kube.objects.shapes import JsonObject, Named, Resource

NETWORK_POLICY: Kind[Resource] = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
INDEX = "{{FC_TASK_INDEX}}"
_FLAGS = {
    "env": {},
    "svc": {"publish-not-ready-addresses": "false", "disable-network-policy": "false"},
    "pytorch": {"master": "master", "worker": "worker", "port": "23456"},
}


def job_labels(job_name: str, namespace: str) -> dict[str, str]:
    return {"volcano.sh/job-name": job_name, "volcano.sh/job-namespace": namespace}


def service_options(job: JobSpec) -> ServiceOptions | None:
    if not _has_service(job):
        return None
    flags = _flags(job, "svc")
    return ServiceOptions(
        publish_not_ready_addresses=flags["publish-not-ready-addresses"] == "true",
        network_policy=flags["disable-network-policy"] != "true",
    )


def claims_to_make(job_name: str, job: JobSpec) -> dict[str, JsonObject]:
    return {
        _claim_name(job_name, job, index): volume.volume_claim or {}
        for index, volume in enumerate(job.volumes)
        if not volume.volume_claim_name
    }


def add_to_pod(spec: JsonObject, job_name: str, job: JobSpec, task: Task) -> None:
    """Changes `spec` in place, so it must be a copy of the task's pod spec."""
    env: list[JsonObject] = []
    volumes: dict[str, JsonObject] = {}
    mounts = []
    for index, volume in enumerate(job.volumes):
        claim = _claim_name(job_name, job, index)
        name = volumes.setdefault(claim, {"name": f"job-volume-{index}", "persistentVolumeClaim": {"claimName": claim}})
        mounts.append({"name": name["name"], "mountPath": volume.mount_path})
    added = list(volumes.values())
    if "env" in job.plugins:
        env += [{"name": name, "value": INDEX} for name in ("VC_TASK_INDEX", "VK_TASK_INDEX")]
    if _has_service(job):
        spec["hostname"] = spec.get("hostname") or f"{job_name}-{task.name}-{INDEX}"
        spec["subdomain"] = spec.get("subdomain") or job_name
        added.append({"name": "job-hosts", "configMap": {"name": f"{job_name}-svc"}})
        mounts.append({"name": "job-hosts", "mountPath": "/etc/volcano"})
        env += [
            {"name": name, "valueFrom": {"configMapKeyRef": {"name": f"{job_name}-svc", "key": name}}}
            for each in job.tasks
            for name in _variables(each.name)
        ]
    if "pytorch" in job.plugins:
        env += [{"name": name, "value": value} for name, value in _pytorch(job_name, job, task).items()]
    for holder, field, more in (
        (spec, "volumes", added),
        *((container, "env", env) for container in containers_of(spec)),
        *((container, "volumeMounts", mounts) for container in containers_of(spec)),
    ):
        if more:
            holder[field] = [*(holder.get(field) or []), *more]


def dependents(framework: Named, summary: JobSummary) -> list[tuple[Kind, JsonObject]]:
    """The Framework owns them, so they are deleted with it."""

    def made(kind: Kind, name: str, **fields: JsonObject) -> tuple[Kind, JsonObject]:
        return kind, kind.new(FRAMEWORK.child_metadata(framework, name), **fields)

    objects = [made(VOLUME_CLAIM, name, spec=spec) for name, spec in summary.claims.items()]
    if service := summary.service:
        pods = job_labels(summary.name, namespace_of(framework))
        headless = {
            "clusterIP": "None",
            "selector": pods,
            "publishNotReadyAddresses": service.publish_not_ready_addresses,
        }
        objects += [
            made(SERVICE, summary.name, spec=headless),
            made(CONFIG_MAP, f"{summary.name}-svc", data=_hosts(summary)),
        ]
        if service.network_policy:
            peers = {"podSelector": {"matchLabels": pods}}
            objects.append(made(NETWORK_POLICY, summary.name, spec={**peers, "ingress": [{"from": [peers]}]}))
    return objects


def _has_service(job: JobSpec) -> bool:
    return "svc" in job.plugins or "pytorch" in job.plugins


def _claim_name(job_name: str, job: JobSpec, index: int) -> str:
    return job.volumes[index].volume_claim_name or f"{job_name}-pvc-{index}"


def _variables(task: str) -> tuple[str, str]:
    prefix = f"VC_{task.replace('-', '_').upper()}"
    return f"{prefix}_HOSTS", f"{prefix}_NUM"


def _host(job_name: str, task: str, index: int) -> str:
    return f"{job_name}-{task}-{index}.{job_name}"


def _hosts(summary: JobSummary) -> JsonObject:
    data: JsonObject = {}
    for task in summary.tasks.values():
        hosts = [_host(summary.name, task.name, index) for index in range(task.replicas)]
        listed, counted = _variables(task.name)
        data |= {
            f"{task.name.replace('-', '_')}.host": "\n".join(hosts),
            listed: ",".join(hosts),
            counted: str(len(hosts)),
        }
    return data


def _pytorch(job_name: str, job: JobSpec, task: Task) -> dict[str, str]:
    flags, replicas = _flags(job, "pytorch"), {each.name: each.replicas for each in job.tasks}
    if flags["master"] not in replicas:
        raise InvalidInput(f"plugins.pytorch: there is no task {flags['master']!r} to be the master")
    ranks = {flags["master"]: "0", flags["worker"]: "{{" + ORDINAL + "}}"}
    return {
        "MASTER_ADDR": _host(job_name, flags["master"], 0),
        "MASTER_PORT": flags["port"],
        "WORLD_SIZE": str(sum(replicas.get(name, 0) for name in ranks)),
        **({"RANK": ranks[task.name]} if task.name in ranks else {}),
    }


def _flags(job: JobSpec, plugin: str) -> dict[str, str]:
    flags = dict(_FLAGS[plugin])
    for argument in job.plugins.get(plugin) or []:
        name, has_value, value = argument.lstrip("-").partition("=")
        if name not in flags or not (has_value or flags[name] in ("true", "false")):
            raise InvalidInput(f"plugins.{plugin}: the argument {argument!r:.60} is unknown, or lacks its =value")
        flags[name] = value if has_value else "true"
    return flags
