"""Keeps the figures that are plotted, and plots them: `python -m benchmarks.figures`."""

import json
from pathlib import Path

FOLDER = Path("build/figures")
PLOT = FOLDER / "performance.png"
OUR_COLOUR, OTHER_COLOUR = "#2563eb", "#9ca3af"


def save(name, figures):
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(figures))


def main():
    from matplotlib.figure import Figure

    peers, scaling = (json.loads((FOLDER / f"{name}.json").read_text()) for name in ("throughput", "scaling"))
    figure = Figure(figsize=(10.5, 2.9), layout="constrained")
    rate, cpu, workers = figure.subplots(1, 3)
    labels = {"ours": "Orchestrator", "kopf": "Kopf", "floor": "Bare loop"}
    for axes, column, title, digits in ((rate, 0, "Objects per second", 0), (cpu, 1, "CPU per object, ms", 1)):
        bars = axes.bar(
            labels.values(), [peers[each][column] for each in labels], color=[OUR_COLOUR, OTHER_COLOUR, OTHER_COLOUR]
        )
        axes.bar_label(bars, fmt=f"%.{digits}f")
        axes.set(title=title, ymargin=0.12)
    counts = list(map(int, scaling))
    workers.plot(counts, [count * scaling["1"] for count in counts], "--", color=OTHER_COLOUR, label="Linear")
    workers.plot(counts, scaling.values(), "o-", color=OUR_COLOUR, label="Measured")
    workers.set(title="Objects per second, slow API server", xlabel="Worker processes", xticks=counts, ylim=0)
    workers.legend(frameon=False)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT, dpi=110, metadata={"Software": None})
    print(f"plotted in {PLOT}")


if __name__ == "__main__":
    main()
