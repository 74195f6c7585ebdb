"""Draws the race from its file of results: `python -m benchmarks.race.picture`."""

import argparse
from pathlib import Path
from statistics import median

from benchmarks.figures import OTHER_COLOUR, OUR_COLOUR
from benchmarks.race import results
from benchmarks.race.entrants import ENTRANTS, OURS


def draw(heats):
    """A row for each heat, with the time and the outage of every entrant."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10.5, 0.3 + 2.2 * len(heats)), layout="constrained")
    rows = figure.subplots(len(heats), 2, sharex="col", sharey="row", squeeze=False, width_ratios=(3, 2))
    for (heat, entrants), (time, outage) in zip(heats.items(), rows, strict=True):
        names = sorted(entrants, key=lambda name: results.middle(entrants[name], "seconds"), reverse=True)
        _bars(time, names, [[each["seconds"] for each in entrants[name]] for name in names], entrants)
        outages = [[each["outage_doubled"] + each["outage_other"] for each in entrants[name]] for name in names]
        _bars(outage, names, outages)
        time.set_title(f"{heat.nodes} nodes, {heat.extra} extra machines: {heat.limit} are the limit", loc="left")
    rows[-1][0].set_xlabel("Seconds to replace every node")
    rows[-1][1].set_xlabel("Seconds of outage, summed over workloads")
    return figure


def _bars(axes, names, figures, remarked=None):
    """The median, with a line from the lowest to the highest."""
    for row, (name, runs) in enumerate(zip(names, figures, strict=True)):
        axes.barh(row, median(runs), color=OUR_COLOUR if name == OURS else OTHER_COLOUR)
        axes.plot([min(runs), max(runs)], [row, row], color="#374151", linewidth=1)
        remarks = results.remarks(remarked[name]) if remarked else []
        label = f"{median(runs):.0f}" + (f" ({'; '.join(remarks)})" if remarks else "")
        axes.annotate(label, (max(runs), row), xytext=(4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(names)), [ENTRANTS[name].title for name in names])
    axes.set_xmargin(0.12)
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.race.picture", description=__doc__)
    parser.add_argument("--results", type=Path, default=results.FILE, metavar="FILE", help="default: %(default)s")
    parser.add_argument("--nodes", type=int, default=12, metavar="N", help="which fleet to show")
    parser.add_argument(
        "--output", type=Path, default=Path("docs/race.png"), metavar="FILE", help="default: %(default)s"
    )
    options = parser.parse_args()
    heats = results.load(options.results)
    shown = {heat: each for heat, each in heats.items() if (heat.variant, heat.nodes) == ("plain", options.nodes)}
    if not shown:
        parser.error(f"{options.results} has no run on {options.nodes} nodes")
    draw(shown).savefig(
        options.output, dpi=110, metadata={"Software": None} if options.output.suffix == ".png" else None
    )
    print(f"drawn in {options.output}")


if __name__ == "__main__":
    main()
