"""Whether a rollout of 1,000 nodes, 50 at a time, takes much longer than its boots and pod starts alone.

The workloads are copies of the race's, and the machines are the sandbox's stand-ins.
"""

import argparse
import math

from benchmarks.race import runs
from benchmarks.race.clusters import karpenter_cluster
from benchmarks.race.entrants import Orchestrator
from benchmarks.race.workloads import Fleet
from benchmarks.support.rig import verdict


class OnStandIns(Orchestrator):
    @staticmethod
    def new_cluster(fleet, extra):
        return karpenter_cluster(fleet, extra, program=None)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, metavar="N")
    parser.add_argument("--max-parallel", type=int, default=50, metavar="N")
    parser.add_argument("--boot", type=float, default=10, metavar="SECONDS")
    parser.add_argument("--pull", type=float, default=0, metavar="SECONDS")
    runs.add_options(parser, patience=3600)
    options = parser.parse_args()

    fleet, extra = Fleet(options.nodes, boot=options.boot, pull=options.pull), options.max_parallel
    result = {"extra": extra, **runs.run(OnStandIns, fleet, extra, 1, options)}
    print(f"{fleet.nodes} nodes, {extra} at a time: {runs.describe(result)}")
    print(runs.describe_cpu(result))
    floor = math.ceil(fleet.nodes / extra) * (fleet.boot + fleet.pull + fleet.start)
    ratio = result["seconds"] / floor
    is_met = ratio <= 1.2 and not result["failure"] and result["peak_extra"] <= extra
    verdict(f"time against the {floor:.0f} s of boots and pod starts alone", f"{ratio:.2f} times", is_met, "1.2")


if __name__ == "__main__":
    main()
