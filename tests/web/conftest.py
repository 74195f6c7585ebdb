import pytest

from tests.support.accounts import RULES, Account, grant
from tests.support.http import Http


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
