"""Spreads under real processes, with the API server calling the webhook."""

import json
import re
import ssl
import traceback
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
import urllib3
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from orchestrator import pki, processes
from orchestrator.controllers.spread.workload_kinds import ALLOW_LIST, CONFIGURATION
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.install import crds
from orchestrator.kube.objects.admission import MUTATING
from orchestrator.kube.objects.kinds import CONFIG_MAP, EVENT, NODE, POD, SECRET
from orchestrator.kube.objects.spreads import mark_of
from orchestrator.runtime.webhook.certificates import SECRET_NAME
from orchestrator.sdk.testing.passes import metric
from tests.controllers.spread.scenarios import SCENARIOS
from tests.controllers.spread.site import OF_JOB, TRAINING, Site, eventually, node
from tests.support.space import Space


@pytest.fixture
def zones(fleet):
    for zone in "abc":
        fleet.plain(zone, zone=zone)
    # It has no kubelet.
    fleet.api.create(NODE, NODE.new({"name": "dead"}, spec={"unschedulable": True}))


@pytest.fixture
def direct(stack, plane):
    """The proxy would only slow these down."""
    stack.env["KUBECONFIG"] = str(plane.kubeconfig)
    return stack


@pytest.mark.long
@pytest.mark.both_crds
def test_every_scenario(fleet, zones, direct):
    def play(scenario):
        space = Space(fleet)
        try:
            scenario(Site(space))
        except BaseException:
            return f"{scenario.__name__}:\n{traceback.format_exc()}"
        finally:
            space.wipe()

    crds.install(fleet.api, [crds.definition(TRAINING, crds.ANYTHING, crds.ANYTHING, {})])
    listed = json.dumps({"workloads": [{"Group": "example.com", "Version": "v1", "Kind": "Training"}]})
    with suppress(Conflict):
        metadata = {"name": CONFIGURATION, "namespace": "kube-system"}
        fleet.api.create(CONFIG_MAP, CONFIG_MAP.new(metadata, data={ALLOW_LIST: listed}))
    direct.serve("spread")
    direct.hook(2)
    # Those that wait for a timeout go first.
    ordered = sorted(SCENARIOS, key=lambda each: not each.__name__.startswith("place_of"))

    with ThreadPoolExecutor(6) as pool:
        failures = list(filter(None, pool.map(play, ordered)))

    assert not failures, "\n".join(failures)
    assert "Traceback" not in direct.log()


def connections_to(process, port):
    sockets = set()
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            sockets.add(str(descriptor.readlink()))
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return sum(row[1].endswith(f":{port:04X}") and row[3] == "01" and f"socket:[{row[9]}]" in sockets for row in rows)


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="finds connections through /proc")
@pytest.mark.thorough
def test_two_hundred_pods_through_two_webhooks_get_exactly_their_caps_and_keep_them(space, zones, direct):
    site, dice, split = Site(space), Random(0), {"a": 30, "b": 70, "c": 100}
    direct.serve("spread")
    webhooks = direct.hook(2)
    site.spread(30, 70, None)
    site.deploy(0)

    site.scale(200)

    site.holds(split)
    assert all(connections_to(each, int(direct.env["ORCHESTRATOR_WEBHOOK_PORT"])) for each in webhooks)
    for _ in range(8):
        for pod in dice.sample(site.pods(), 5):
            space.api.delete(POD, pod)
    site.holds(split)
    assert not space.api.items(EVENT, space.name, fieldSelector="reason=FailedCreate")
    assert not space.events(site.made, "PodNotSpread")
    eventually(lambda: [site.counted(name).get("replicas") for name in split] == list(split.values()))
    shown = direct.cli("describe", "spread", "ws", "-n", space.name).stdout
    assert re.search(r"\na +30 +30 +█{6} +full\n", shown) and re.search(r"\nc +100 +none +█{20} +open", shown), shown


def test_with_redis_or_the_webhook_down_pods_come_and_go_and_are_adopted_afterwards(space, zones, direct, redis_server):
    site = Site(space)
    direct.serve("spread", workers=1)
    (webhook,) = direct.hook()
    site.spread(9, 9, None)
    site.deploy(1)
    site.holds({("a", "a"): 1}, node)

    redis_server.kill()
    space.api.delete(POD, site.pods()[0])
    site.scale(2)
    site.holds({None: 2})
    webhook.kill()
    redis_server.start()
    eventually(lambda: all(map(mark_of, site.pods())))

    space.api.delete(POD, site.pods()[0])
    space.api.evict(site.pods()[0])
    site.scale(3)

    eventually(
        lambda: len(pods := site.pods()) == 3 and all(mark_of(pod) and mark_of(pod).subset == node(pod) for pod in pods)
    )
    assert site.warned("PodNotSpread") and metric(direct.redis, "orchestrator_spread_unspread_pods") >= 5


def test_supplied_certificate_is_served_and_replaced_and_fail_refuses_only_a_spreads_pods(
    space, direct, redis_server, tmp_path
):
    def supply(name):
        authority = pki.issue(f"CN={name}")
        leaf = pki.issue("CN=webhook", authority)
        for file, text in {
            "tls.key": leaf.key_pem,
            "tls.crt": leaf.certificate_pem,
            "ca.crt": authority.certificate_pem,
        }.items():
            (tmp_path / file).write_text(text)
        return authority.certificate_pem

    def trusted():
        return b64decode(
            space.api.get(MUTATING, "orchestrator-spread")["webhooks"][0]["clientConfig"]["caBundle"]
        ).decode()

    def address():
        return space.api.get(MUTATING, "orchestrator-spread")["webhooks"][0]["clientConfig"]["url"]

    def post(body, url=None):
        pool = urllib3.PoolManager(ca_certs=str(tmp_path / "ca.crt"), retries=False)
        return pool.request("POST", url or address(), body=body).status

    def is_served():
        with suppress(KubeError):
            return site.pod()

    site, first = Site(space), supply("first")
    direct.hook(ORCHESTRATOR_WEBHOOK_CERT_DIR=str(tmp_path), ORCHESTRATOR_WEBHOOK_FAILURE_POLICY="Fail")
    assert trusted() == first
    second = supply("second")
    eventually(lambda: second in trusted() and first in trusted())
    old = address()
    space.api.request("DELETE", MUTATING.path("orchestrator-spread"))
    eventually(lambda: space.api.get(MUTATING, "orchestrator-spread") and post(b"") == 400)
    bare, _, token = address().rpartition("/")
    assert [post(b"", url) for url in (old, bare, f"{bare}/%C3%A9")] == [403] * 3 and token not in direct.log()
    assert [post(body) for body in (b"", b"[]", b'{"request": 1}', b" " * (7 * 1024 * 1024 + 1))] == [
        400,
        400,
        400,
        413,
    ]
    site.job()
    redis_server.kill()

    assert mark_of(eventually(is_served)) is None
    site.spread(1, None, **OF_JOB)
    eventually(lambda: not is_served())
    with pytest.raises(KubeError, match="Redis"):
        site.pod()


def test_replicas_follow_a_new_authority_and_start_without_redis(space, direct, redis_server):
    def peer():
        return ssl.get_server_certificate(("127.0.0.1", int(direct.env["ORCHESTRATOR_WEBHOOK_PORT"])))

    direct.env["ORCHESTRATOR_INSTALLATION"] = "named"
    direct.hook()
    space.api.request("DELETE", SECRET.path(SECRET_NAME, "kube-system"))
    redis_server.kill()

    other = direct.spawn("webhook", env={"ORCHESTRATOR_WEBHOOK_PORT": str(processes.free_ports(1)[0])})

    stored = eventually(lambda: space.api.get(SECRET, SECRET_NAME, "kube-system"))
    authority = pki.Identity.from_pem(b64decode(stored["data"]["current.pem"])).certificate

    def is_signed_by_it():
        with suppress(InvalidSignature, ValueError):
            x509.load_pem_x509_certificate(peer().encode()).verify_directly_issued_by(authority)
            return True

    eventually(is_signed_by_it)
    assert other.poll() is None
