"""Where the boxes and lines of a graph go."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.api.sketch import Part

BOX_HEIGHT, _ROW, _GAP = 36, 44, 24
# Of the monospaced font that names are in.
_LETTER_WIDTH = 7.3
_FEWEST_LETTERS, MOST_LETTERS = 12, 63
MAX_BOXES = 200


@dataclass(frozen=True)
class Drawing:
    boxes: list[tuple[int, int, Part]]
    # SVG paths.
    lines: list[str]
    width: int
    height: int
    left_out: int
    box_width: int


def lay_out(parts: Sequence[Part]) -> Drawing:
    """Left to right. A part stands one column past the furthest that leads to it, and no higher than the highest."""
    shown, places = parts[:MAX_BOXES], list[tuple[int, int]]()
    free_row: dict[int, int] = defaultdict(int)
    for part in shown:
        column = max((places[each][0] + 1 for each in part.after), default=0)
        row = max(free_row[column], min((places[each][1] for each in part.after), default=0))
        free_row[column] = row + 1
        places.append((column, row))
    letters = max([_FEWEST_LETTERS, *(min(len(part.name), MOST_LETTERS) for part in shown)])
    box_width = round(letters * _LETTER_WIDTH) + 16
    boxes = [
        (column * (box_width + _GAP) + 1, row * _ROW + 1, part)
        for (column, row), part in zip(places, shown, strict=True)
    ]
    lines = [_line(boxes[each][0] + box_width, boxes[each][1], x, y) for x, y, part in boxes for each in part.after]
    width = max((x for x, _, _ in boxes), default=0) + box_width + 1
    height = max((y for _, y, _ in boxes), default=0) + BOX_HEIGHT + 1
    return Drawing(boxes, lines, width, height, len(parts) - len(shown), box_width)


def _line(start: int, from_y: int, to_x: int, to_y: int) -> str:
    bend = to_x - _GAP
    leaves, enters = from_y + BOX_HEIGHT // 2, to_y + BOX_HEIGHT // 2
    return f"M{start},{leaves} H{bend} C{to_x - 8},{leaves} {bend + 8},{enters} {to_x},{enters}"
