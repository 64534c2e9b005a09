"""Figures with a row for each learner: estimates with their intervals, and heat maps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from analysis.report.figures.marks import Layout, Mark, Panel, Scale, Side, Text
from analysis.report.figures.plots import Labels, balanced_columns
from analysis.report.figures.styles import Style, Styles
from analysis.report.widths import Width

_GUIDE: Style = {"color": "#999999", "linewidth": 0.5, "linestyle": (0, (2, 2)), "zorder": 1}


class RowEstimate(NamedTuple):
    """What one learner's row shows. A number that is unknown is None."""

    value: float | None
    low: float | None
    high: float | None
    style: Style
    beside: str = ""
    instead: str = ""
    """A text to write in the row, in place of a marker and an interval."""
    side: Side = "right"
    """Where in the row that text goes."""


class Tile(NamedTuple):
    """The text and the background of one cell in a heat map."""

    text: str
    colour: str = "#ffffff"


def _rows(names: Sequence[str]) -> Scale:
    """Return a y axis with a row for each name, from the top down."""
    return Scale("", len(names) - 0.5, -0.5, names=list(enumerate(names)))


def intervals(
    labels: Labels,
    panels: Mapping[str, Mapping[str, RowEstimate]],
    scales: Mapping[str, Scale],
    names: Sequence[str],
    width: Width,
    *,
    legend: Styles,
) -> Layout:
    """Lay out a marker and a horizontal interval for each learner, with a panel per dataset.

    Each panel's x axis is in `scales`. Its named ticks are drawn as lines too.
    """
    names, drawn = [name for name in names if any(name in p for p in panels.values())], []
    for title, estimates in panels.items():
        x, y, texts = scales[title], _rows(names), []
        marks = [Mark(np.full(2, at), np.array([y.low, y.high]), _GUIDE) for at, _ in x.names]
        for name, (value, low, high, style, _, instead, side) in estimates.items():
            row = names.index(name)
            if instead:
                share = {"left": 0.02, "center": 0.5, "right": 0.98}[side]
                texts.append(Text(x.low + share * (x.high - x.low), row, instead, side))
                continue
            # The marker is the middle point of the line. An open end runs to the panel's edge.
            line = np.array([low, value, high], dtype=float).clip(x.low, x.high)
            has_marker = value is not None and x.low <= value <= x.high
            marked = [int(low is not None)] if has_marker else []
            line = line[~np.isnan(line)]
            style = style | {"linestyle": "-", "markevery": marked}
            marks.append(Mark(line, np.full(len(line), row), style, name))
        beside = [estimates[name].beside if name in estimates else "" for name in names]
        drawn.append(Panel(title, x, y, marks, texts, beside if any(beside) else ()))
    return Layout(
        title=labels.title,
        note=labels.note,
        panels=drawn,
        legend=legend,
        width=width,
        columns=balanced_columns(len(drawn), max_columns=width.beside(names) / 95),
        row_height=(1.2 * len(names) + 4.5) * width.font,
    )


def heat_map(
    labels: Labels, tiles: Mapping[str, Mapping[str, Tile]], names: Sequence[str], width: Width
) -> Layout:
    """Lay out a column of tiles for each dataset, continuing below if they do not all fit."""
    longest = max(len(tile.text) for column in tiles.values() for tile in column.values())
    max_columns = width.beside(names) / width.points(longest + 1.5)
    count, datasets, panels = balanced_columns(len(tiles), max_columns=max_columns), list(tiles), []
    for first in range(0, len(datasets), count):
        shown = datasets[first : first + count]
        cells = [
            (x, y, tiles[d][name]) for x, d in enumerate(shown) for y, name in enumerate(names)
        ]
        marks = []
        for colour in dict.fromkeys(tile.colour for _, _, tile in cells):
            centres = np.array([(x, y) for x, y, tile in cells if tile.colour == colour], float)
            x, y = (
                centres[:, :1] + [-0.49, 0.49, 0.49, -0.49],
                centres[:, 1:] + [-0.46, -0.46, 0.46, 0.46],
            )
            marks.append(Mark(x, y, {"color": colour}, is_filled=True))
        columns = Scale("", -0.5, count - 0.5, names=list(enumerate(shown)))
        texts = [Text(x, y, tile.text) for x, y, tile in cells]
        panels.append(Panel("", columns, _rows(names), marks, texts))
    slanted_names = 0.75 * (width.figure - width.beside(datasets))
    return Layout(
        title=labels.title,
        note=labels.note,
        panels=panels,
        legend={},
        width=width,
        columns=1,
        row_height=(1.4 * len(names) + 1) * width.font + slanted_names,
        is_heat_map=True,
    )
