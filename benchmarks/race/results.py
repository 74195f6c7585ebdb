"""The file that runs are added to, and the report on it."""

import fcntl
import json
from collections import defaultdict
from statistics import median
from typing import NamedTuple

from benchmarks.figures import FOLDER
from benchmarks.race.entrants import ENTRANTS, OURS
from benchmarks.support.rig import spread, verdict

FILE = FOLDER / "race.json"
_COLUMNS = {
    "seconds": ("seconds", 1),
    "outage_doubled": ("outage, can double", 0),
    "outage_other": ("outage, others", 0),
    "moves_per_pod": ("moves per pod", 2),
    "machine_seconds": ("machine-seconds", 0),
}


class Heat(NamedTuple):
    variant: str
    nodes: int
    extra: int

    @property
    def limit(self):
        """With a machine for every node, one boot is all that anybody need wait for."""
        return "PDBs" if self.extra >= self.nodes else "boots"

    def __str__(self):
        return f"{self.nodes} nodes, {self.extra} extra" + ("" if self.variant == "plain" else f", {self.variant}")


def append(path, result):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        results = [*json.loads(file.read() or "[]"), result]
        file.truncate(0)
        file.write("[\n" + ",\n".join(map(json.dumps, results)) + "\n]\n")


def load(path):
    """Lists of results, by heat and entrant. Of a round that was run again, the last counts."""
    rounds = defaultdict(lambda: defaultdict(dict))
    for each in json.loads(path.read_text()):
        rounds[Heat(each["variant"], each["nodes"], each["extra"])][each["entrant"]][each["round"]] = each
    return {
        heat: {name: list(rounds[heat][name].values()) for name in ENTRANTS if name in rounds[heat]}
        for heat in sorted(rounds, key=lambda heat: (heat.variant != "plain", heat))
    }


def middle(results, figure):
    return median(each[figure] for each in results)


def report(heats):
    for heat, entrants in heats.items():
        print(f"\n{heat}: {heat.limit} are the limit")
        print(f"{'':<24}{'runs':>4}" + "".join(f"{title:>25}" for title, _ in _COLUMNS.values()) + f"{'peak':>6}")
        for name, results in entrants.items():
            cells = [spread([each[figure] for each in results], digits) for figure, (_, digits) in _COLUMNS.items()]
            row = f"{ENTRANTS[name].title:<24}{len(results):>4}" + "".join(f"{each:>25}" for each in cells)
            print(f"{row}{max(each['peak_extra'] for each in results):>6}  {'; '.join(remarks(results))}".rstrip())
    print()
    judged = {heat: entrants for heat, entrants in heats.items() if heat.variant == "plain" and OURS in entrants}
    for heat, entrants in judged.items():
        _judge_speed(heat, entrants)
        _judge_forecast(heat, entrants[OURS])
    if ours := [each for entrants in judged.values() for each in entrants[OURS]]:
        _judge_care(ours)


def remarks(results):
    found = []
    if over := sum(each["peak_extra"] > each["extra"] for each in results):
        found.append(f"{over} over the allowance")
    if unfinished := sum(bool(each["failure"]) for each in results):
        found.append(f"{unfinished} unfinished")
    if any(each["machines"] == "stand-in" for each in results):
        found.append("stand-in machines")
    return found


def _judge_speed(heat, entrants):
    """A peer counts even if it took more machines than allowed, and an unfinished run with its time so far."""
    measure, target = (
        f"speed against the best peer when {heat.limit} are the limit ({heat})",
        2 if heat.limit == "PDBs" else 1,
    )
    peers = {name: middle(results, "seconds") for name, results in entrants.items() if name != OURS}
    if not peers:
        print(f"{measure}: no peer has run")
        return
    best, ours = min(peers, key=peers.get), entrants[OURS]
    ratio = peers[best] / middle(ours, "seconds")
    is_valid = not any(each["failure"] or each["peak_extra"] > each["extra"] for each in ours)
    figure = "; ".join([f"{ratio:.2f} times the {ENTRANTS[best].title}", *remarks(ours)])
    verdict(measure, figure, is_valid and ratio >= target, target)


def _judge_care(ours):
    outages, moves = ([each[figure] for each in ours] for figure in ("outage_doubled", "moves_per_pod"))
    verdict("outage of workloads that can be doubled", f"{spread(outages)} s", not max(outages), "0")
    verdict("moves per pod", spread(moves, 2), max(moves) <= 1.02, "at most 1.02")


def _judge_forecast(heat, ours):
    for key, when in (("forecast_seconds", "after one command"), ("first_forecast_seconds", "before any command")):
        errors = [100 * abs(each[key] / each["seconds"] - 1) for each in ours]
        verdict(f"error of the forecast {when} ({heat})", f"{spread(errors, 0)} %", median(errors) < 20, "under 20%")
