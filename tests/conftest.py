"""Real Redis and a real control plane. Nothing here is faked except machines."""

import gc
import os
import threading
from dataclasses import replace

import pytest
from hypothesis import settings

from orchestrator import controllers
from orchestrator.controllers.workflow.kinds import MADE
from orchestrator.kube.client.watch import ListWatch
from orchestrator.kube.install import crds, policies, priority_classes
from orchestrator.sandbox import sandbox
from orchestrator.sandbox.simulation import Cache
from orchestrator.sdk.testing.clock import Clock
from orchestrator.sdk.testing.redis_server import RedisServer
from tests.support.accounts import RULES, Account, grant
from tests.support.fleet import Fleet
from tests.support.http import Http
from tests.support.rollouts import Rollout
from tests.support.servers.prometheus import Prometheus
from tests.support.servers.proxy import Proxy
from tests.support.servers.receiver import Receiver
from tests.support.space import Space
from tests.support.stack import Stack
from tests.support.stepper import Stepper
from tests.support.upstream import upstream_documents
from tests.support.watching import start_watches

pytest_plugins = ["orchestrator.sdk.testing"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=["too_slow"])
settings.load_profile("seeded")
# This process also runs passes and the simulated machines, so it collects as seldom as a worker.
gc.set_threshold(10_000)


def pytest_terminal_summary(terminalreporter):
    """Prints what tests have given to `report`."""
    for outcome in ("passed", "failed"):
        for result in terminalreporter.getreports(outcome):
            for _, line in result.user_properties:
                terminalreporter.write_line(line)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_crds"):
        again = pytest.param("upstream_crds", marks=pytest.mark.thorough)
        metafunc.parametrize("plane", ["sandbox_crds", again], indirect=True)


def pytest_collection_modifyitems(items):
    """A process that has run out of tests takes some from the end of another's share, so the start stays together.

    There, only one process has to start the sandbox with upstream's CRDs, and no long test is left to run alone.
    """
    items.sort(key=lambda item: (not item.get_closest_marker("long"), "upstream_crds" not in item.name))


@pytest.fixture(autouse=True)
def no_user_settings(monkeypatch, tmp_path):
    """Whoever runs the tests may have a real cluster, a real Redis and an AWS account configured."""
    for name in list(os.environ):
        if name.startswith(("ORCHESTRATOR_", "CELERY_", "FLOWER_", "KUBERNETES_", "KUBE_", "FC_", "BARRIER_", "AWS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "home"))


@pytest.fixture
def report(request):
    """Adds a line to the test's report, which `make soak` prints even if it passes."""
    return lambda line: request.node.user_properties.append(("report", line))


def our_crds():
    return [crd for each in controllers.load_all() for crd in each.crds()]


def furnished(plane):
    """As the chart leaves a cluster, with a user named after each controller."""
    for each in controllers.load_all():
        policies.install(plane.api, each.policies())
        priority_classes.install(plane.api, each.priority_classes())
        grant(plane.api, each.name, RULES["controllers"][each.name])
        each.await_installed(plane.api)
    return plane


@pytest.fixture(scope="session")
def sandbox_crds():
    with sandbox.running(other_crds=our_crds()) as running:
        yield furnished(running)


@pytest.fixture(scope="session")
def upstream_crds():
    others = [
        *upstream_documents("volcano/crds/*.yaml"),
        *upstream_documents("chaos-mesh/crds/*.yaml"),
        *upstream_documents("kruise/v1.9.0/*.yaml"),
        *our_crds(),
    ]
    others += [
        crds.definition(replace(kind, inline_status=True), crds.ANYTHING, crds.ANYTHING, {})
        for kind in MADE.values()
        if kind.optional
    ]
    with sandbox.running(upstream_documents("karpenter/v1/*.yaml"), others) as running:
        yield furnished(running)


@pytest.fixture
def own_sandbox():
    """For a test that makes more than could be wiped in time."""
    with sandbox.running(other_crds=our_crds()) as running:
        yield furnished(running)


@pytest.fixture
def plane(request):
    return request.getfixturevalue(getattr(request, "param", "sandbox_crds"))


@pytest.fixture
def sandbox_for(plane, fleet):
    """The test kit's harnesses share this run's sandbox."""
    return lambda _: plane


@pytest.fixture
def fleet(plane, request):
    fleet = Fleet(plane)
    fleet.lift_default_budgets()
    yield fleet
    if "own_sandbox" not in request.node.name:
        fleet.wipe()


@pytest.fixture
def space(fleet):
    space = Space(fleet)
    yield space
    space.wipe()


@pytest.fixture
def proxy(plane, tmp_path):
    proxy = Proxy(plane, tmp_path)
    yield proxy
    proxy.close()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path / "redis")
    yield server
    server.kill()


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def long_leases(monkeypatch):
    """For passes that run in this process, where no sweeper renews the lease of one that a busy machine slows."""
    monkeypatch.setattr("orchestrator.engine.work_queue.LEASE_SECONDS", 3600)


@pytest.fixture
def stepper(fleet, proxy, redis_server, clock, long_leases):
    stepper = Stepper(fleet, proxy, redis_server, clock)
    yield stepper
    stepper.close()


@pytest.fixture
def rollout(fleet, stepper):
    return Rollout(fleet, stepper)


@pytest.fixture
def record_changes(fleet):
    """Gives a list that gets every state which an object of the kind has from then on."""
    watches = []

    def start(kind):
        states = []

        class Sink(Cache):
            def apply(self, changes, version):
                states.extend(each.obj for each in changes)

        watches.append(watch := ListWatch(fleet.api, kind, Sink(threading.Event())))
        start_watches(watch)
        return states

    yield start
    for watch in watches:
        watch.stop()


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.close()


@pytest.fixture
def prometheus(tmp_path):
    prometheus = Prometheus(tmp_path)
    yield prometheus
    prometheus.close()


@pytest.fixture
def stack(fleet, proxy, redis_server, tmp_path):
    stack = Stack(proxy.kubeconfig, redis_server, tmp_path)
    yield stack
    stack.close()


@pytest.fixture
def serve(plane, stack, tmp_path):
    """Starts a server with no more rights than the chart gives it."""
    account = Account(plane)
    grant(plane.api, account.user, *RULES["server"].values())
    return lambda **options: Http.serve(stack, KUBECONFIG=account.kubeconfig(tmp_path), **options)


@pytest.fixture
def http(stack, serve):
    stack.start(workers=1)
    return serve()
