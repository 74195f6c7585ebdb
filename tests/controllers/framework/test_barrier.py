"""The barrier, against the real API server and a clock of its own."""

import pytest

from orchestrator.controllers.framework import barrier


@pytest.fixture
def run(space, proxy, tmp_path, monkeypatch):
    def run(**env):
        given = {"KUBECONFIG": proxy.kubeconfig, "FC_FRAMEWORK_NAMESPACE": space.name, "FC_FRAMEWORK_NAME": "job"}
        for name, value in (given | env).items():
            monkeypatch.setenv(name, str(value))
        slept = []
        return barrier.run(tmp_path, print, lambda: sum(slept), slept.append), sum(slept)

    return run


def test_time_out_is_201_unless_the_last_poll_failed(start, run, proxy):
    start()
    assert run() == (201, 600)
    proxy.on("^GET", status=500)
    assert run(BARRIER_CHECK_TIMEOUT_SEC=65) == (1, 65)


@pytest.mark.parametrize(
    "env",
    [{"FC_FRAMEWORK_NAME": "nope"}, {"FC_FRAMEWORK_NAME": ""}, {"BARRIER_CHECK_INTERVAL_SEC": 4}],
)
def test_bad_settings_or_no_such_framework_is_210(start, run, env):
    start()
    assert run(**env) == (210, 0)


@pytest.mark.parametrize(("ip", "exit_code"), [("$(touch x)", 1), ("fe80::1%$(touch x)", 0)])
def test_text_in_the_status_never_reaches_the_script(start, run, tmp_path, ip, exit_code):
    start().edit("/status/attemptStatus/taskRoleStatuses/0/taskStatuses/0/attemptStatus/podIP", ip)

    assert run() == (exit_code, 0)
    assert all("touch" not in script.read_text() for script in tmp_path.glob("injector.sh"))


def test_server_address_alone_is_enough(start, run, space, proxy, tmp_path):
    job = start()
    space.run_pod("job-a-0")
    job.rest()

    assert run(KUBECONFIG="", HOME=tmp_path, KUBE_APISERVER_ADDRESS=proxy.url) == (0, 0)
