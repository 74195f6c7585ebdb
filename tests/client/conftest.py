"""One installation for all of these tests, since starting it takes longer than any of them."""

import uuid
from contextlib import ExitStack

import pytest

from orchestrator.sdk.testing.redis_server import RedisServer
from tests.support.accounts import RULES, Account, grant
from tests.support.fleet import Fleet
from tests.support.http import Http
from tests.support.stack import Stack


class Site:
    def __init__(self, plane, folder, cleanup):
        self.plane, self.fleet = plane, Fleet(plane)
        cleanup.callback(self.fleet.wipe)
        self.fleet.lift_default_budgets()
        self.fleet.gate("sign-off", "beforeCommit", approval={"allowRequester": True})
        self.redis_server = RedisServer(folder / "redis")
        cleanup.callback(self.redis_server.kill)
        self.stack = Stack(plane.kubeconfig, self.redis_server, folder)
        cleanup.callback(self.stack.close)
        self.account = Account(plane, "read", "submit", "cancel", "approve", "freeze")
        self.kubeconfig = self.account.kubeconfig(folder)
        self.stack.start(workers=1)
        server = Account(plane)
        grant(plane.api, server.user, *RULES["server"].values())
        self.http = Http.serve(self.stack, KUBECONFIG=server.kubeconfig(folder))


@pytest.fixture(scope="package")
def started():
    with ExitStack() as cleanup:
        yield [], cleanup


@pytest.fixture
def site(started, plane, tmp_path_factory):
    """It is started within a test, where the settings of whoever runs the tests are hidden."""
    sites, cleanup = started
    if not sites:
        sites.append(Site(plane, tmp_path_factory.mktemp("site"), cleanup))
    return sites[0]


@pytest.fixture
def own():
    """A name that no other test uses."""
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def nodes(site, own):
    """Two nodes, which have the label `test=<own>`."""
    names = [f"{own}-a", f"{own}-b"]
    site.fleet.plain(*names, test=own)
    return names
