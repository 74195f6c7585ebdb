"""The Compose file, as docker-compose reads it. Its services' commands run as local processes."""

import json
import os
import re
import shutil
import subprocess

import pytest
import urllib3

from orchestrator.sdk.testing.waiting import eventually
from tests.support import tools
from tests.support.http import Http


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(tools.ROOT / "compose", tmp_path / "compose", ignore=shutil.ignore_patterns(".env"))


@pytest.mark.thorough
@pytest.mark.parametrize(("controllers", "has_webhook"), [("disruption", False), ("disruption,spread", True)])
def test_webhook_is_a_service_only_with_the_spread_controller(folder, tmp_path, controllers, has_webhook):
    (tmp_path / "kubeconfig").touch()
    subprocess.run([folder / "make-env"], env=os.environ | {"KUBECONFIG": str(tmp_path / "kubeconfig")}, check=True)
    env = folder / ".env"
    env.write_text(env.read_text().replace("CONTROLLERS=disruption", f"CONTROLLERS={controllers}"))

    services = tools.run("docker-compose", "--file", folder / "compose.yaml", "config", "--services").stdout.split()

    assert ("webhook" in services) == has_webhook


@pytest.mark.thorough
def test_services_replace_a_node_with_three_workers(plane, fleet, host, folder):
    def start(name):
        # `config` prints a file that can be read again, so its dollar signs are still doubled.
        service = json.loads(json.dumps(services[name]).replace("$$", "$"))
        mounted = {each["target"]: each["source"] for each in service.get("volumes", [])}
        env = {variable: mounted.get(value, value) for variable, value in service["environment"].items()}
        return host.run(name, [*(service.get("entrypoint") or entrypoint), *(service.get("command") or [])], env)

    arguments = ("--file", folder / "compose.yaml", "config", "--format=json")
    assert "make-env" in tools.run("docker-compose", *arguments, check=False).stderr
    subprocess.run([folder / "make-env"], env=os.environ | {"KUBECONFIG": str(plane.kubeconfig)}, check=True)
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    services = json.loads(tools.run("docker-compose", *arguments).stdout)["services"]
    entrypoint = json.loads(re.search("ENTRYPOINT (.*)", (folder / "Dockerfile").read_text())[1])
    published = {name: [each["host_ip"] for each in service.get("ports", [])] for name, service in services.items()}
    assert {name: hosts for name, hosts in published.items() if hosts} == {
        "server": ["127.0.0.1"],
        "flower": ["127.0.0.1"],
    }
    fleet.nodes("a")

    assert start("install").process.wait(100) == 0
    *_, server, flower, redis = (start(name) for name in ("watcher", *["worker"] * 3, "server", "flower", "redis"))

    http = Http(f"http://127.0.0.1:{server.ports[8080]}", server.env["ORCHESTRATOR_API_TOKEN"]).awaited("/readyz")
    eventually(lambda: 'orchestrator_workers{controller="disruption"} 3.0' in http.get("/metrics").data.decode())
    http.post("/v1/commands", {"id": "c", "candidates": ["a"], "launch": True})
    eventually(lambda: http.get("/v1/commands/c").json()["phase"] == "Succeeded")
    assert (
        subprocess.call(["sh", "-c", services["redis"]["healthcheck"]["test"][1].replace("$$", "$")], env=redis.env)
        == 0
    )
    assert (redis.log.parent / "appendonlydir").exists()
    monitor = Http(f"http://127.0.0.1:{flower.ports[5555]}", None).awaited("/healthcheck")
    login = urllib3.make_headers(basic_auth=flower.env["FLOWER_BASIC_AUTH"])
    assert (monitor.get("/").status, monitor.get("/", headers=login).status) == (401, 200)
    assert monitor.post("/api/task/revoke/any", headers=login).status == 403
    assert redis.env["REDISCLI_AUTH"] not in host.logs()
