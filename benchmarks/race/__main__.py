"""Races to replace every node of a fleet, and reports on all the runs in the file of results.

With no options: three rounds on 12 nodes, one on 60, and one on 12 for each of `statefulsets` and `no-pull`. Each has
a quarter as many extra machines as nodes, and then as many. A peer needs the variables of `make conformance`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks.race import results, runs
from benchmarks.race.entrants import ENTRANTS
from benchmarks.race.results import Heat
from benchmarks.race.workloads import VARIANTS
from benchmarks.support.rig import ROUNDS

_USUAL = (("plain", 12), ("plain", 60), ("statefulsets", 12), ("no-pull", 12))


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks.race", description=__doc__)
    parser.add_argument("--entrants", nargs="+", choices=ENTRANTS, default=list(ENTRANTS))
    parser.add_argument("--nodes", nargs="+", type=int, metavar="N", help="sizes of the fleet")
    parser.add_argument("--extra", nargs="+", type=int, metavar="N", help="extra machines allowed")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--rounds", nargs="+", type=int, metavar="N", help="which rounds; each number is also a seed")
    parser.add_argument("--results", type=Path, default=results.FILE, metavar="FILE", help="default: %(default)s")
    parser.add_argument("--report", action="store_true", help="run nothing")
    parser.add_argument("--cpu", action="store_true", help="print each process's CPU seconds")
    runs.add_options(parser, patience=1800)
    return parser.parse_args()


def chosen(options):
    """Pairs of a heat and a round."""
    fleets = _USUAL
    if options.nodes or options.variants:
        fleets = [(variant, nodes) for variant in options.variants or ["plain"] for nodes in options.nodes or [12]]
    for variant, nodes in fleets:
        usual_rounds = range(1, ROUNDS + 1) if (variant, nodes) == _USUAL[0] else [1]
        for number in options.rounds or usual_rounds:
            for extra in options.extra or (max(1, nodes // 4), nodes):
                yield Heat(variant, nodes, extra), number


def race(options):
    absent = {name: reason for name in options.entrants if (reason := ENTRANTS[name].why_absent())}
    for name, reason in absent.items():
        print(f"{name} is skipped: {reason}")
    for heat, number in chosen(options):
        fleet = replace(VARIANTS[heat.variant], nodes=heat.nodes)
        for name in options.entrants:
            if name in absent:
                continue
            figures = runs.run(ENTRANTS[name], fleet, heat.extra, number, options)
            result = {"entrant": name, **heat._asdict(), "round": number, **figures}
            results.append(options.results, result)
            print(f"{name}, {heat}, round {number}: {runs.describe(result)}", flush=True)
            if options.cpu:
                print(runs.describe_cpu(result), flush=True)


def main():
    options = parse()
    if not options.report:
        race(options)
    if options.results.exists():
        results.report(results.load(options.results))
    else:
        print(f"there are no results in {options.results}")


if __name__ == "__main__":
    main()
