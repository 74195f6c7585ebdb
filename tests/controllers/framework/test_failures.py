"""Classifying failed pods and refused creates, and the configuration behind it."""

from itertools import combinations, product

import pytest

from orchestrator import InvalidInput, controllers
from orchestrator.controllers.framework import config
from orchestrator.controllers.framework.config import Config
from orchestrator.controllers.framework.failures import codes
from orchestrator.controllers.framework.failures.builtin_patterns import DEFAULTS
from orchestrator.controllers.framework.failures.classify import classify, text_limit
from orchestrator.kube.client.errors import KubeError
from orchestrator.sdk.running import connect
from tests.support.upstream import upstream_files


def failed(*endings, init=(), **status):
    """An ending is an exit code, the fields of `state.terminated`, or None for a container that never ran."""

    def container(name, ending):
        ending = {"exitCode": ending} if isinstance(ending, int) else ending
        return {"name": name, "state": {"waiting": {}} if ending is None else {"terminated": ending}}

    status["initContainerStatuses"] = [container(f"init{n}", each) for n, each in enumerate(init)]
    status["containerStatuses"] = [container(f"c{n}", each) for n, each in enumerate(endings)]
    return {"metadata": {"name": "job-a-0"}, "status": {"phase": "Failed", **status}}


def cannot_run(code, message=""):
    return {"exitCode": code, "reason": "ContainerCannotRun", "message": message}


@pytest.mark.parametrize(
    ("pod", "code", "attributes"),
    [
        (failed(210, 201, 200), 200, ["Transient"]),
        (failed(210, init=[201]), 201, ["Transient", "Conflict"]),
        (failed(210, reason="Evicted"), 210, ["Permanent"]),
        (failed(137, reason="evicted"), -1000, ["Transient"]),
        (failed(reason="OutOfnvidia.com/gpu"), -1002, ["Transient"]),
        (failed({"exitCode": 137, "reason": "OOMKilled"}), -1200, ["Permanent"]),
        (failed({"exitCode": 0, "reason": "OOMKilled"}, 134), 134, []),
        (failed(cannot_run(128, "exec:\nNo such file")), -1203, ["Permanent"]),
        (failed(cannot_run(128, "other")), -1204, []),
        (failed(143, 139), 139, ["Permanent"]),
        (
            failed(
                {"exitCode": 1, "finishedAt": "2030-01-01T00:00:01Z"},
                {"exitCode": 2, "finishedAt": "2030-01-01T00:00:02Z"},
            ),
            2,
            [],
        ),
        (failed(0, 4, 5), 4, []),
        (failed(0, None, reason="Shutdown"), -300, []),
    ],
)
def test_failed_pod_takes_the_first_rule_that_matches_or_else_its_last_exit_code(pod, code, attributes):
    outcome = classify(pod, DEFAULTS)

    assert (outcome.code, outcome.type.name, outcome.type.attributes) == (code, "Failed", attributes)


def test_built_in_rules_classify_as_the_originals_default_file_does():
    (file,) = upstream_files("frameworkcontroller/example/config/default/*.yaml")
    theirs = config.read(file).pod_failure_spec
    reasons = [
        "",
        "Evicted",
        "NodeLost",
        "OutOfcpu",
        "OutOf",
        "Preempting",
        "DeadlineExceeded",
        "FORBIDDEN",
        "Evicted2",
    ]
    reasons += ["UnexpectedAdmissionError", "UnknownReason", "InvalidNodeInfo", "UnexpectedPredicateFailureType"]
    exit_codes = [0, 1, 200, *range(124, 145)]
    texts = product(["Error", "oomkilled", "ContainerCannotRun"], ["", "a\nNot Found\nb", "cannot find", "no such"])
    pods = [failed({"exitCode": c, "reason": r, "message": m}) for (r, m), c in product(texts, exit_codes)]
    pods += [failed(*pair) for pair in combinations([None, *exit_codes], 2)]
    pods += [failed(code, reason=reason, message="a\nb") for code, reason in product([None, 137], reasons)]

    outcomes = [classify(pod, DEFAULTS) for pod in pods]

    assert outcomes == [classify(pod, theirs) for pod in pods]
    assert [rule.code for rule in DEFAULTS] == [rule.code for rule in theirs]
    assert {each.code for each in outcomes} >= {rule.code for rule in theirs}


@pytest.mark.parametrize(
    ("pattern", "pod", "diagnostics"),
    [
        (
            {"containers": [{"messageRegex": "CUDA_\\w+"}]},
            failed({"exitCode": 1, "message": "a CUDA_ECC b"}),
            "message=CUDA_ECC",
        ),
        ({"containers": [{"nameRegex": "^c1$"}]}, failed(1, None), "name=c1"),
        ({"containers": [{"nameRegex": "c1", "codeRange": {"max": 5}}]}, failed(1, None), None),
        ({"containers": [{"signalRange": {"min": 9, "max": 9}}]}, failed({"exitCode": 1, "signal": 9}), "signal=9"),
        (
            {"containers": [{"codeRange": {"min": 1, "max": 1}}, {"codeRange": {"min": 2}}]},
            failed(2, init=[1]),
            "exitCode=1, exitCode=2",
        ),
        ({"containers": [{"codeRange": {"min": 1, "max": 1}}, {"codeRange": {"min": 2}}]}, failed(1), None),
        ({"nameRegex": "-a-", "reasonRegex": "Gone"}, failed(1), None),
    ],
)
def test_pattern_needs_every_field_that_it_gives_and_quotes_what_matched(pattern, pod, diagnostics):
    rules = Config.parse(
        {"podFailureSpec": [{"code": 300, "phrase": "Mine", "podPatterns": [pattern]}]}
    ).pod_failure_spec

    outcome = classify(pod, rules)

    assert (outcome.diagnostics if outcome.code == 300 else None) == diagnostics


def test_messages_shrink_as_a_framework_grows_and_keep_their_end():
    pod = failed({"exitCode": 1, "message": "x" * 4000 + "the end"})

    (small,), (large,) = (classify(pod, DEFAULTS, text_limit(tasks)).pod.containers for tasks in (1, 4000))

    assert len(small.message) == 4007
    assert len(large.message) <= 131 and large.message.endswith("the end")


@pytest.mark.parametrize(
    ("status", "answer", "code"),
    [
        (403, "exceeded quota: q", None),
        (400, "the object provided is unrecognized", None),
        (403, "violates PodSecurity", -310),
        (400, "cannot be handled as a Pod", -310),
        (422, "is invalid", -200),
        (413, "too large", -200),
        (422, "unexpected EOF", -310),
        *((status, "", None) for status in (0, 401, 404, 409, 429, 500, 503)),
    ],
)
def test_refused_create_is_transient_unless_the_pod_itself_is_at_fault(status, answer, code):
    outcome = codes.of_creation_error(KubeError("", status, answer))

    assert (outcome and outcome.code) == code


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("podFailureSpec: [{podPatterns: [{nameRegex: a}]}]", r"podFailureSpec\[0\].code: Field required"),
        ("podFailureSpec: [&a {code: 5, podPatterns: [{nameRegex: a}]}, *a]", "the code 5 appears twice"),
        ("podFailureSpec: [{code: -999, podPatterns: [{nameRegex: a}]}]", "reserved"),
        ("podFailureSpec: [{code: 5, podPatterns: []}]", "podPatterns"),
        ("podFailureSpec: [{code: 5, podPatterns: [null]}]", r"podPatterns\[0\]: must be a mapping"),
        ("podFailureSpec: [{code: 5, podPatterns: [{}]}]", "empty pattern"),
        ("podFailureSpec: [{code: 5, podPatterns: [{containers: [{codeRange: {}}]}]}]", "empty pattern"),
        ("podFailureSpec: [{code: 5, podPatterns: [{nameRegex: '(?=a)'}]}]", "not an RE2 expression"),
        ("podFailureSpec: [{code: 5, podPatterns: [{nameRegex: a, reasonRegx: b}]}]", "unknown field .*reasonRegx"),
        ("podFailureSpec: [{code: 5, type: {name: Succeeded}, podPatterns: [{nameRegex: a}]}]", "'Failed'"),
        ("frameworkMinRetryDelaySecForTransientConflictFailed: 901", "above the maximum"),
        ("objectLocalCacheCreationTimeoutSec: 59", "objectLocalCacheCreationTimeoutSec"),
        ("a: [", "line 1"),
        ("- a", "expected a mapping"),
    ],
)
def test_bad_configuration_is_refused_with_its_file_and_cause(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)

    with pytest.raises(InvalidInput, match=f"c.yaml: .*{cause}"):
        config.read(tmp_path / "c.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_configuration_is_read_as_editors_save_it_and_only_an_empty_list_turns_the_defaults_off(tmp_path, encoding):
    file = tmp_path / "c.yaml"
    file.write_bytes(
        "# mine\r\nlargeFrameworkCompression: true\r\nworkerNumber: 500\r\npodFailureSpec:\r\n".encode(encoding)
    )

    assert (config.read(file).large_framework_compression, config.read(file).pod_failure_spec) == (True, DEFAULTS)
    assert Config.parse({"podFailureSpec": []}).pod_failure_spec == []


def test_cluster_named_in_the_configuration_is_used_but_never_for_another_controller(monkeypatch, tmp_path):
    monkeypatch.setattr(config, "current", lambda: Config(kube_api_server_address="http://127.0.0.1:1"))
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))

    assert connect(controllers.load("framework"), None).host == "http://127.0.0.1:1"
    with pytest.raises(InvalidInput, match="names a cluster of its own"):
        connect(controllers.load("disruption,framework"), None)
