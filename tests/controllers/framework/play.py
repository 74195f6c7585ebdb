"""Play Framework scenarios against whichever controller serves a test cluster.

    KUBECONFIG=... python -m tests.controllers.framework.play [--record] SCENARIO_OR_DIRECTORY...

Only the Kubernetes API is used. Each scenario gets its own namespace, and this program stands in for the kubelet.
The file format is described in cases/README.md.

Exit status: 0 all passed, 1 some failed, 2 the run could not start.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.controllers.framework.player.cluster import GROUP, PLURAL, VERSION, Cluster, call
from tests.controllers.framework.player.facts import (
    Json,
    common_facts,
    differences,
)
from tests.controllers.framework.player.playback import Play
from tests.controllers.framework.player.scenario import Scenario


@dataclass(frozen=True)
class Runner:
    cluster: Cluster
    node: str
    timeout_sec: float
    record: bool

    def play(self, scenario: Scenario) -> Json:
        with self.cluster.namespace() as namespace:
            return Play(self.cluster, self.node, namespace, scenario).run(self.timeout_sec)

    def check(self, scenario: Scenario) -> tuple[bool, list[str]]:
        """Return whether the scenario passed, and the lines to print under its name."""
        try:
            facts = self.play(scenario)
            if not self.record:
                problems = list(differences(scenario.data["expect"], facts))
                return not problems, problems
            again = self.play(scenario)
        except Exception as error:  # one broken scenario must not hide the others
            return False, [f"{type(error).__name__}: {error}"]
        recorded = {**scenario.data, "expect": common_facts(facts, again)}
        scenario.path.write_text(json.dumps(recorded, indent=2) + "\n", encoding="utf-8")
        return True, [f"unstable, left out: {line}" for line in differences(facts, again)]


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Play Framework scenarios against a test cluster.")
    parser.add_argument("paths", nargs="+", type=Path, help="scenario files or directories of them")
    parser.add_argument("--kubeconfig", default=os.environ.get("KUBECONFIG"), help="default: $KUBECONFIG")
    parser.add_argument("--record", action="store_true", help="run twice, store stable facts as 'expect'")
    parser.add_argument("--jobs", type=int, default=10, help="scenarios at a time (default 10)")
    parser.add_argument("--timeout", type=float, default=120, help="seconds a run may take (default 120)")
    arguments = parser.parse_args(argv)
    if not arguments.kubeconfig:
        parser.error("set KUBECONFIG or --kubeconfig; there is no default cluster")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    try:
        scenarios = [
            Scenario.load(file, need_expect=not arguments.record)
            for path in arguments.paths
            for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])
        ]
        if not scenarios:
            raise ValueError("no scenario files found")
        cluster = Cluster(arguments.kubeconfig, connections=8 * arguments.jobs)
        call(cluster.custom.list_namespaced_custom_object, GROUP, VERSION, "default", PLURAL)
    except Exception as error:  # bad file, bad kubeconfig, no server or no CRD
        print(f"cannot start: {type(error).__name__}: {error}", file=sys.stderr)
        return 2

    failed = 0
    with cluster.node() as node, ThreadPoolExecutor(arguments.jobs) as pool:
        runner = Runner(cluster, node, arguments.timeout, arguments.record)
        results = pool.map(runner.check, scenarios)
        for scenario, (passed, lines) in zip(scenarios, results, strict=True):
            failed += not passed
            headline = f"{'ok  ' if passed else 'FAIL'} {scenario.path.stem}"
            print(headline, *lines, sep="\n     ", flush=True)
    print(f"{len(scenarios) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
