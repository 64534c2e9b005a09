"""Splitting a table that is too wide into blocks of columns, each repeating the label columns."""

import math
from collections.abc import Callable, Sequence

from analysis.report.wrapping import halves

Block = dict[int, int]
"""A block maps the index of each of its columns to that column's width, in characters."""
_GAP, _MIN_WIDTH = 2, 8


def column_widths(
    rows: Sequence[Sequence[str]], length: Callable[[str], float], *, wrap_from: int | None = None
) -> list[int]:
    """Return the width of each column, where the first row is a header that may take two lines.

    So may the cells of the columns from `wrap_from` on.

    >>> column_widths([["learner", "regression_ni13"], ["knn", "1.0 [0.9, 1.1]"]], len, wrap_from=1)
    [7, 11]
    """

    def needed(text: str, *, wraps: bool) -> int:
        return math.ceil(max(map(length, halves(text) if wraps else [text])))

    widths = []
    for at, (title, *cells) in enumerate(zip(*rows, strict=True)):
        wraps = wrap_from is not None and at >= wrap_from
        widths.append(
            max(needed(title, wraps=True), 1, *(needed(c, wraps=wraps) for c in {*cells}))
        )
    return widths


def blocks(widths: Sequence[int], wanted: Sequence[int], *, labels: int, room: int) -> list[Block]:
    """Split columns of these minimum widths into blocks that each fit in the width `room`.

    The first `labels` columns are repeated in every block. A column is narrowed further only if it
    would not fit by itself. Spare room goes to columns that have less than they `wanted`.

    >>> blocks([4, 6, 6, 30], [4, 6, 9, 30], labels=1, room=23)
    [{0: 4, 1: 6, 2: 9}, {0: 4, 3: 17}]
    """
    fixed = dict(enumerate(widths[:labels]))
    # A long name wraps only if it would leave no space for the widest column beside it.
    spare = room - min(max(widths[labels:], default=0), room // 2) - _GAP * labels
    while sum(fixed.values()) > max(spare, _MIN_WIDTH * labels):
        fixed[max(fixed, key=fixed.__getitem__)] -= 1
    free = max(room - sum(fixed.values()) - _GAP * labels, _MIN_WIDTH)
    parts: list[Block] = [{}]
    for column in range(labels, len(widths)):
        width = min(widths[column], free)
        if parts[-1] and sum(parts[-1].values()) + _GAP * len(parts[-1]) + width > free:
            parts.append({})
        parts[-1][column] = width
    return [_widened(fixed | part, wanted, room) for part in parts]


def _widened(block: Block, wanted: Sequence[int], room: int) -> Block:
    """Give a block's spare width to its wrapped columns, first to those that need the least."""
    for column in sorted(block, key=lambda column: wanted[column] - block[column]):
        spare = room - sum(block.values()) - _GAP * (len(block) - 1)
        block[column] = min(wanted[column], block[column] + max(spare, 0))
    return block


def full_widths(rows: Sequence[Sequence[str]], length: Callable[[str], float]) -> list[int]:
    """Return the width that each column has if nothing in it is wrapped."""
    return [max(math.ceil(max(map(length, {*column}))), 1) for column in zip(*rows, strict=True)]
