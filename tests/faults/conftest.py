import pytest


@pytest.fixture
def report(request):
    """Adds a line to the test's report, which `make soak` prints even if it passes."""
    return lambda line: request.node.user_properties.append(("report", line))
