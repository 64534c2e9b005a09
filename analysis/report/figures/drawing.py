"""Drawing a layout with matplotlib. pyplot is not used, so no global state is involved."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import Locator, NullLocator

from analysis.report.figures.marks import Layout, Panel, Scale
from analysis.report.figures.ticks import round_ticks, tick_text
from analysis.report.wrapping import shortened, wrap

POINTS_PER_INCH = 72
_LEGEND_HANDLE_LENGTH = 7
"""A legend's sample line and its gaps are as wide as this many characters."""
_GUTTER = 42
"""A panel's y ticks and label take at most about this many points."""


class _TrueTypeFigure(Figure):
    """A figure that is saved with TrueType fonts, since publishers refuse matplotlib's Type 3."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **options)


class _RoundTicks(Locator):
    """Places the ticks that the web page has, anew whenever the axis's limits or size change."""

    def __init__(self, linear_below: float) -> None:
        self._linear_below = linear_below

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        low, high = sorted(self.axis.get_view_interval())
        max_ticks = min(max(self.axis.get_tick_space(), 3), 5)
        return round_ticks(
            low,
            high,
            is_log=self.axis.get_scale() != "linear",
            max_ticks=max_ticks,
            linear_below=self._linear_below,
        )


def _settings(layout: Layout) -> AbstractContextManager[None]:
    """Return a context with our matplotlib settings, in which names are not read as formulas."""
    return matplotlib.rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            # This serif suits a paper, and goes into a PDF much faster than the default.
            "font.family": ["STIXGeneral", "DejaVu Sans"],
            "font.size": layout.width.font,
            "figure.titlesize": "medium",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.linewidth": 0.6,
            "axes.labelpad": 2,
            "axes.titlesize": "medium",
            "axes.titlepad": 4,
            "axes.titley": 1.0,
            "legend.frameon": False,
        }
    )


def draw(layout: Layout) -> Figure:
    """Draw a layout as a new figure, which matplotlib's constrained layout arranges."""
    width, line = layout.width, 1.3 * layout.width.font
    title = wrap(layout.title, width.characters(width.figure - 10))
    names = shortened(layout.legend, width.characters(width.figure) - _LEGEND_HANDLE_LENGTH)
    longest = max(map(len, names), default=0) + _LEGEND_HANDLE_LENGTH
    legend_columns = max(width.characters(width.figure) // longest, 1)
    panel_titles = [wrap(panel.title, _title_length(layout)) for panel in layout.panels]
    lines = len(title) + math.ceil(len(names) / legend_columns) + 2.5
    lines += layout.rows * (max(map(len, panel_titles), default=1) - 1)
    size = np.array([width.figure, layout.rows * layout.row_height + lines * line])

    with _settings(layout):
        figure = _TrueTypeFigure(
            figsize=tuple(size / POINTS_PER_INCH), dpi=200, layout="constrained"
        )
        figure.suptitle("\n".join(title), linespacing=1)
        cells = figure.add_gridspec(max(layout.rows, 1), layout.columns)
        for place, (panel, heading) in enumerate(zip(layout.panels, panel_titles, strict=True)):
            ax = figure.add_subplot(cells[place])
            ax.set_title("\n".join(heading), loc="left", linespacing=1)
            _draw_panel(ax, panel, layout, place)
        if names:
            figure.legend(
                [Line2D([], [], **style) for style in layout.legend.values()],
                # Matplotlib leaves out a label that starts with an underscore.
                [f" {name}" for name in names],
                loc="outside lower center",
                ncols=legend_columns,
                handlelength=2.6,
                columnspacing=1.0,
                handletextpad=0.2,
                labelspacing=0.3,
                borderpad=0,
            )
    return figure


def _title_length(layout: Layout) -> int:
    """Return about how many characters fit above one panel."""
    width = layout.width
    names = [name for panel in layout.panels[:1] for _, name in panel.y.names]
    if not names:
        return width.characters(width.figure / layout.columns - _GUTTER + 8)
    return width.characters(width.beside(names) / layout.columns) - 1


def _draw_panel(ax: Axes, panel: Panel, layout: Layout, place: int) -> None:
    """Draw a panel's marks and axes. A label that neighbouring panels share is written once."""
    is_first_column = place % layout.columns == 0
    below = layout.panels[place + layout.columns :][:1]
    if panel.x.linear_below:
        ax.set_xscale("symlog", linthresh=panel.x.linear_below, linscale=0.4)
    elif panel.x.is_log:
        ax.set_xscale("log")
    if panel.y.is_log:
        ax.set_yscale("log")
    ax.set(xlim=(panel.x.low, panel.x.high), ylim=(panel.y.low, panel.y.high))
    ax.tick_params(length=2, pad=2, labelsize=layout.width.font)
    _set_ticks(ax.xaxis, panel.x, layout)
    if panel.y.names and not is_first_column:
        ax.set_yticks([])
    else:
        _set_ticks(ax.yaxis, panel.y, layout)
    if is_first_column or panel.y.label != layout.panels[place - 1].y.label:
        ax.set_ylabel(panel.y.label)
    if not below or below[0].x.label != panel.x.label:
        ax.set_xlabel("\n".join(wrap(panel.x.label, _title_length(layout))))

    for x, y, style, _, is_filled in panel.marks:
        if is_filled:
            ax.add_collection(PolyCollection([*np.stack([x, y], axis=-1)], linewidth=0, **style))
        else:
            ax.add_line(Line2D(x, y, **style))
    for across, down, text, side in panel.texts:
        box = None if layout.is_heat_map else {"facecolor": "white", "linewidth": 0, "pad": 0}
        ax.text(across, down, text, ha=side, va="center_baseline", bbox=box, in_layout=False)
    widest = max(range(len(panel.beside)), key=lambda row: len(panel.beside[row]), default=0)
    for row, beside in enumerate(panel.beside):
        label = ax.text(
            1, row, f" {beside}", va="center_baseline", transform=ax.get_yaxis_transform()
        )
        label.set_in_layout(row == widest)  # Measuring them all would be slow.
    if layout.is_heat_map:
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0)
        longest = max(len(name) for _, name in panel.x.names)
        column_width = layout.width.beside(name for _, name in panel.y.names) / (panel.x.high + 0.5)
        for label in (
            ax.get_xticklabels() if layout.width.points(longest + 1) > column_width else []
        ):
            label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")


def _set_ticks(axis: Axis, scale: Scale, layout: Layout) -> None:
    axis.set_minor_locator(NullLocator())
    if scale.names:
        places, names = zip(*scale.names, strict=True)
        axis.set_ticks(places, shortened(names, layout.width.name_length))
    else:
        axis.set_major_locator(_RoundTicks(scale.linear_below))
        axis.set_major_formatter(_format_tick)


def _format_tick(value: float, _position: float) -> str:
    return tick_text(value)
