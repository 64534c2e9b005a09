"""Writing a table's cells as LaTeX `tabular`s. We choose the columns, and LaTeX wraps them."""

import itertools
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from analysis.report.latex import escaped, paragraph, typesettable
from analysis.report.tables.columns import Block, blocks, column_widths, full_widths

FONT_SIZE = 8
_POINTS_PER_CHARACTER = 4.4
_MAX_LINES = 32
"""A `tabular` cannot cross a page break, so it has at most about this many lines: half a page."""
_MAX_CELL_LENGTH = 500


class Cells(NamedTuple):
    """A table's header and rows, which of its columns are numeric, and how many are labels."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]
    labels: int


class _Arrangement(NamedTuple):
    """One way to lay out a table: its blocks of columns, and the headings above its rows."""

    cells: Cells
    headings: list[str]
    blocks: list[Block]

    def lines_in(self, row: Sequence[str]) -> int:
        """Return about how many lines a row takes, in the block where it takes the most."""
        columns = (item for block in self.blocks for item in block.items())
        return max(math.ceil(_length(row[column]) / room) for column, room in columns)

    def cost(self) -> tuple[int, int]:
        """Return the number of blocks, which matters most, and the number of lines in each."""
        return len(self.blocks), sum(map(self.lines_in, self.cells.rows))


def tabulars(variants: Sequence[Cells], points: float) -> list[str]:
    """Return the LaTeX lines for the variant of a table that best fits a width.

    A later variant is used only if it needs fewer blocks of columns.
    """
    room = int(points / _POINTS_PER_CHARACTER)
    best = (min(_arrangements(cells, room), key=_Arrangement.cost) for cells in variants)
    arrangement = min(best, key=lambda each: len(each.blocks))
    ends = list(itertools.accumulate(map(arrangement.lines_in, arrangement.cells.rows)))
    lines_in_each = ends[-1] / math.ceil(ends[-1] / _MAX_LINES)
    lines = []
    for _, chunk in itertools.groupby(range(len(ends)), lambda at: (ends[at] - 1) // lines_in_each):
        rows = list(chunk)
        for block in arrangement.blocks:
            lines += _tabular(arrangement, rows, block)
    lines[-1] = r"\end{tabular}\par\nopagebreak\medskip"  # Keeps the note on the same page.
    return lines


@lru_cache(maxsize=10_000)
def _length(text: str) -> float:
    """Return about how many digits are as wide as a text."""
    wide, narrow = re.findall(r"[A-Zmw%+=±α<>-]", text), re.findall(r"[][ .,:;il]", text)
    return max(len(text) + 0.6 * len(wide) - 0.35 * len(narrow), 1)


def _arrangements(cells: Cells, room: int) -> list[_Arrangement]:
    """Return the layouts of a table with each value on one line, and on two."""
    # With several label columns, the first becomes headings above the rows, to save width.
    first = 1 if cells.labels > 1 else 0
    header, *rows = every = [[*map(_cell, row[first:])] for row in [cells.header, *cells.rows]]
    headings = [row[0] if first else "" for row in cells.rows]
    cells = Cells(header, rows, cells.numeric[first:], cells.labels - first)
    wanted = full_widths(every, _length)
    options = (column_widths(every, _length, wrap_from=at) for at in (None, cells.labels))
    return [
        _Arrangement(cells, headings, blocks(widths, wanted, labels=cells.labels, room=room))
        for widths in options
    ]


def _cell(text: str) -> str:
    """Make a cell's text safe for pdflatex's fonts, and truncate it if it is very long."""
    text = typesettable(text)
    return text if len(text) <= _MAX_CELL_LENGTH else f"{text[:_MAX_CELL_LENGTH]} …"


def _tabular(arrangement: _Arrangement, rows: list[int], block: Block) -> list[str]:
    """Return the lines of one `tabular`, with some of a table's rows and one block of columns."""
    cells = arrangement.cells

    def line(row: Sequence[str], position: str) -> str:
        written = []
        for column, room in block.items():
            text = escaped(row[column])
            if _length(row[column]) > room:
                ragged = r"\raggedleft" if cells.numeric[column] else r"\raggedright"
                text = _wrapped(row[column], room, ragged, position)
            written.append(text)
        return " & ".join(written) + r" \\"

    alignments = "".join("r" if cells.numeric[column] else "l" for column in block)
    lines = [rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}", r"\toprule"]
    lines += [line(cells.header, "b"), r"\midrule"]
    for heading, group in itertools.groupby(rows, arrangement.headings.__getitem__):
        if heading:
            text = _wrapped(_cell(heading), sum(block.values()), r"\raggedright\itshape", "t")
            lines.append(rf"\multicolumn{{{len(block)}}}{{@{{}}l}}{{{text}}} \\")
        for row in (cells.rows[at] for at in group):
            is_wrapped = any(_length(row[column]) > room for column, room in block.items())
            lines += [line(row, "t"), *([r"\addlinespace[2pt]"] if is_wrapped else [])]
    return [*lines, r"\bottomrule", r"\end{tabular}\par\medskip"]


def _wrapped(text: str, room: int, declarations: str, position: str) -> str:
    """Return a box that is `room` characters wide, in which LaTeX breaks a text into lines."""
    body = re.sub(r"(?<=[\d%],) (?=[\d$])", "~", paragraph(text))  # An interval stays on one line.
    if any(_length(word) > room for word in re.split(r"[-:/+_ ]", text)):
        body = r"\penalty500{}".join(map(escaped, text))
    points = room * _POINTS_PER_CHARACTER
    return rf"\parbox[{position}]{{{points:.0f}pt}}{{{declarations}\strut {body}\strut}}"
