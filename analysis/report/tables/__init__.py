"""Tables of text for the terminal, Markdown, LaTeX and CSV, with cells escaped for each."""

import csv
import html
import io
import itertools
import re
import textwrap
from dataclasses import dataclass, replace

from rich.cells import cell_len
from rich.style import Style

from analysis.report.latex import paragraph
from analysis.report.tables.columns import Block, blocks, column_widths, full_widths
from analysis.report.tables.tabulars import FONT_SIZE, Cells, tabulars
from analysis.report.text import NOTHING, one_line
from analysis.report.widths import WIDTHS, WidthName
from analysis.report.wrapping import wrap

_NUMERIC = re.compile(rf"[-+$]?\d[\d,.e+-]*[%†]?( .*)?|{NOTHING}|")
_PLAIN_NUMBER = re.compile(r"-[\d,.e+-]+( [][\d,.e+ ±-]+)?")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)")
_GAP = "  "
_COLOURS = {
    **dict.fromkeys(["flat", "constant"], "blue"),
    **dict.fromkeys(["sublinear", "sublin", "log", "sqrt"], "green"),
    "slow": "yellow",
    "linear": "red",
}
"""The colour that a word for the growth of regret gives its cell, in the terminal and the page."""
_MAX_ROWS_TO_TRANSPOSE = 2
_MIN_ROWS_TO_DROP_CONSTANTS = 4


@dataclass(frozen=True)
class Table:
    r"""A table of text cells, with a title and a note.

    A table that is too wide continues below, repeating its first `labels` columns.

    >>> print(Table("Errors", ["learner", "loss"], [["a|b", "1.5"]]).markdown())
    **Errors**
    <BLANKLINE>
    | learner | loss |
    | :-- | --: |
    | a\|b | 1.5 |
    <BLANKLINE>
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    labels: int = 1
    """The number of leading columns that identify a row."""
    across: str = ""
    """If the table may be transposed in LaTeX, this names its columns, such as "dataset"."""
    width: WidthName = "page"
    """The page format that the LaTeX is laid out for."""
    is_coloured: bool = False
    """True if its cells start with a verdict or one of the paper's labels."""

    def colour(self, cell: str, column: int) -> str:
        """Return the name of a cell's colour, which follows from its first word, or ""."""
        if not self.is_coloured or column < self.labels:
            return ""
        return _COLOURS.get(re.split(r"\W", cell)[0], "")

    @property
    def numeric(self) -> list[bool]:
        """For each column, True if it holds numbers, which are aligned right."""
        return [
            i >= self.labels and all(_NUMERIC.fullmatch(row[i]) for row in self.rows)
            for i in range(len(self.header))
        ]

    def text_blocks(self, width: int) -> list[Block]:
        """Return the blocks into which a terminal of this width splits the columns."""
        rows = [[*map(one_line, row)] for row in [self.header, *self.rows]]
        widths, wanted = column_widths(rows, cell_len), full_widths(rows, cell_len)
        return blocks(widths, wanted, labels=self.labels, room=width)

    def text(self, width: int = 80, *, colour: bool = False) -> str:
        """Return the table for a terminal that is `width` columns wide."""
        lines, numeric = textwrap.wrap(one_line(self.title), width), self.numeric
        for block in self.text_blocks(width):
            lines += ["", _text_row(self.header, block, numeric)]
            lines.append(_GAP.join("-" * room for room in block.values()))
            for row in self.rows:
                colours = {at: self.colour(row[at], at) for at in block} if colour else {}
                lines.append(_text_row(row, block, numeric, colours))
        note = ["", *textwrap.wrap(one_line(self.note), width)] if self.note else []
        return "\n".join([*lines, *note])

    __str__ = text

    def markdown(self) -> str:
        """Return the table as Markdown, with its title and note."""

        def line(cells: list[str]) -> str:
            return f"| {' | '.join(cells)} |"

        rule = line(["--:" if numeric else ":--" for numeric in self.numeric])
        header, *rows = (line([*map(as_markdown, row)]) for row in [self.header, *self.rows])
        note = ["", as_markdown(self.note)] if self.note else []
        return "\n".join([f"**{as_markdown(self.title)}**", "", header, rule, *rows, *note, ""])

    def latex(self) -> str:
        """Return the table as centred LaTeX `tabular`s, which need only the booktabs package.

        The text can be included by itself or inside a float.
        """
        table = self._with_constants_in_the_note()
        can_turn = self.across or len(self.rows) <= _MAX_ROWS_TO_TRANSPOSE
        variants = [table, table._transposed()] if can_turn else [table]
        cells = [
            Cells(variant.header, variant.rows, variant.numeric, variant.labels)
            for variant in variants
        ]
        lines = [
            rf"\begin{{center}}\fontsize{{{FONT_SIZE}}}{{9.5}}\selectfont\tabcolsep=4pt",
            r"\providecommand{\regrettitle}[1]{\textbf{#1}\par\nopagebreak\medskip}",
            r"\providecommand{\regretnote}[1]{#1}",
            rf"\regrettitle{{{paragraph(self.title)}}}",
            *tabulars(cells, WIDTHS[self.width].table),
            rf"\regretnote{{{paragraph(table.note)}}}",
            r"\end{center}",
        ]
        return "\n".join([*lines, ""])

    def _with_constants_in_the_note(self) -> "Table":
        """Move the columns that have a single value into the note, if the table is long.

        Such a column could otherwise take several pages by itself.
        """
        if self.labels == 1 or len(self.rows) < _MIN_ROWS_TO_DROP_CONSTANTS:
            return self
        columns = list(zip(*self.rows, strict=True))
        constant = [at for at in range(self.labels + 1, len(columns)) if len(set(columns[at])) == 1]
        header, *rows = (
            [cell for at, cell in enumerate(row) if at not in constant]
            for row in [self.header, *self.rows]
        )
        notes = (
            f" Not shown: “{self.header[at]}”, which is {columns[at][0]} throughout."
            for at in constant
        )
        return replace(self, header=header, rows=rows, note=self.note + "".join(notes))

    def _transposed(self) -> "Table":
        """Return the table with its rows and columns exchanged, and without its note."""
        (corner, *names), *rows = map(list, zip(self.header, *self.rows, strict=True))
        return Table(self.title, [self.across or corner, *names], rows)

    def csv(self) -> str:
        """Return the header and rows as CSV, with cells that look like formulas escaped."""
        out = io.StringIO()
        rows = ([defused(one_line(cell)) for cell in row] for row in [self.header, *self.rows])
        csv.writer(out, lineterminator="\n").writerows(rows)
        return out.getvalue()

    def _repr_markdown_(self) -> str:
        return self.markdown()


def _text_row(
    row: list[str], block: Block, numeric: list[bool], colours: dict[int, str] | None = None
) -> str:
    """Format one row for a terminal, wrapping any cell that is wider than its column."""
    cells = [wrap(row[column], room) for column, room in block.items()]
    lines = []
    for pieces in itertools.zip_longest(*cells, fillvalue=""):
        line = []
        for (column, room), piece in zip(block.items(), pieces, strict=True):
            padding = " " * (room - cell_len(piece))
            if colours and colours[column]:
                piece = Style(color=colours[column]).render(piece)
            line.append(padding + piece if numeric[column] else piece + padding)
        lines.append(_GAP.join(line).rstrip())
    return "\n".join(lines)


def defused(cell: str) -> str:
    """Prefix a cell with an apostrophe if a spreadsheet would read it as a formula.

    That is any cell that starts with =, +, - or @, except for a negative number.
    """
    formula = cell.lstrip().startswith(tuple("=+-@")) and not _PLAIN_NUMBER.fullmatch(cell)
    return f"'{cell}" if formula else cell


def as_markdown(text: str) -> str:
    """Escape text so that Markdown shows it literally, on one line."""

    def escape(match: re.Match[str]) -> str:
        return html.escape(match[0]) if match[0] in "<>&" else f"\\{match[0]}"

    return _MARKDOWN.sub(escape, one_line(text))
