import subprocess

import pytest

from tests.support.stack import BIN


@pytest.mark.thorough
def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(fleet, stack, serve, tmp_path):
    stack.start(workers=1)
    http = serve(ORCHESTRATOR_RATE_LIMIT="0")
    fleet.plain("node-a")
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.seconds" = 0\n"query.wait" = 0\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--seed=1", "--max-examples=15", "--phases=examples,coverage,fuzzing", f"--checks={checks}"]
    options += ["--generation-database=none", "--suppress-health-check=all"]
    command = [BIN / "schemathesis", "run", f"{http.url}/openapi.json", f"--header=Authorization: Bearer {http.token}"]

    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=200)

    assert result.returncode == 0, result.stdout + result.stderr
