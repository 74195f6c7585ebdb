"""A DAG drawn down the left margin, one row for each node, as `git log --graph` draws commits."""

from collections import Counter
from collections.abc import Mapping, Sequence

_WIDEST = 12
# For a lane that leads to this row's node: at the row's left end, in between, and at its right end.
_GOES_ON, _ENDS = "├┼┤", "╰┴╯"


def margins(targets: Mapping[str, Sequence[str]], symbols: Mapping[str, str]) -> list[str]:
    """`targets` lists each node after those that it waits for. A graph too wide to read gets its symbols alone."""
    unreached = Counter(target for waited in targets.values() for target in set(waited))
    lanes: list[str | None] = []
    rows = []
    for node, waited in targets.items():
        unreached.subtract(set(waited))
        joined = [column for column, lane in enumerate(lanes) if lane in waited]
        ending = [column for column in joined if not unreached[lanes[column] or ""]]
        if ending:
            own = ending[0]
        else:
            if None not in lanes:
                lanes.append(None)
            own = lanes.index(None)
        if len(lanes) > _WIDEST:
            return [symbols[each] for each in targets]
        left, right = min([own, *joined]), max([own, *joined])
        row = ""
        for column, lane in enumerate(lanes):
            if column == own:
                row += symbols[node]
            elif column in joined:
                row += (_ENDS if column in ending else _GOES_ON)[0 if column == left else 2 if column == right else 1]
            else:
                row += "│" if lane else "─" if left < column < right else " "
            row += "─" if left <= column < right else " "
        rows.append(row.rstrip())
        lanes = [None if column in ending else lane for column, lane in enumerate(lanes)]
        lanes[own] = node if unreached[node] else None
    return rows
