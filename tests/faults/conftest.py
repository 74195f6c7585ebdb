import pytest


@pytest.fixture
def report(request):
    """Adds a line to the test's report, which `make soak` prints even if it passes."""
    return lambda line: request.node.user_properties.append(("report", line))


def pytest_terminal_summary(terminalreporter):
    for outcome in ("passed", "failed"):
        for result in terminalreporter.getreports(outcome):
            for _, line in result.user_properties:
                terminalreporter.write_line(line)
