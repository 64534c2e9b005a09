"""Figures of y against x: curves, points, and predicted intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from analysis.report.figures.marks import Layout, Mark, Panel, Scale
from analysis.report.figures.styles import Style, Styles
from analysis.report.widths import Width
from analysis.stats.intervals import Floats

_MAX_POINTS, _FEW_POINTS = 300, 20
_MARKERS_PER_CURVE = 4
_MAX_BANDS = 3
"""In a panel with more curves than this, bands would hide them, so intervals are whiskers."""
_MAX_CURVES_IN_SMALL_PANEL = 12
"""A figure with more curves than this gets wider panels."""
_INSIDE: Style = {"linestyle": "", "marker": "o", "markersize": 1.8, "color": "#000000"}
_OUTSIDE: Style = {"linestyle": "", "marker": "x", "markersize": 3.2, "color": "#d55e00"}
"""These two mark a target by whether its outer interval contains it."""


class Labels(NamedTuple):
    """A figure's title, its axis labels, and a note on how to read it."""

    title: str
    x: str = ""
    y: str = ""
    note: str = ""


class Curve(NamedTuple):
    """A line to plot, with an optional interval, bold line or nominal coverage."""

    x: Floats
    y: Floats
    low: Floats | None = None
    high: Floats | None = None
    bold: Floats | None = None
    """A more precise line for the same quantity, as rows of x and y. The first is then faint."""
    nominal_coverage: Floats | None = None
    """In a coverage figure, the values that y has for a calibrated learner."""

    def thinned(self, points: int) -> "Curve":
        """Return the curve with at most `points` evenly spaced points, including both ends."""
        at = evenly_spaced(len(self.x), points)
        low, high = (None if edge is None else edge[at] for edge in (self.low, self.high))
        return Curve(self.x[at], self.y[at], low, high, self.bold)


class Point(NamedTuple):
    """A marker's position, and the ends of any interval for its y."""

    x: float
    y: float
    low: float | None
    high: float | None


class Bands(NamedTuple):
    """A series of predictions, each with its target and its inner and outer intervals."""

    x: Floats
    target: Floats
    inner: Floats
    outer: Floats
    """Like `inner`, this has one row of low and high ends for each x."""


def evenly_spaced(count: int, at_most: int) -> list[int]:
    """Return at most so many evenly spaced indices of a sequence, including both ends."""
    return sorted({*np.linspace(0, count - 1, min(count, at_most)).astype(int).tolist()})


def outliers(sizes: Mapping[str, float], factor: float) -> list[str]:
    """Return the names whose size exceeds `factor` times the median of the positive sizes."""
    positive = sorted(size for size in sizes.values() if size > 0)
    if not positive:
        return []
    return [name for name in sizes if sizes[name] > factor * positive[(len(positive) - 1) // 2]]


def balanced_columns(count: int, *, max_columns: float) -> int:
    """Return the minimum number of columns that needs no more rows than `max_columns` would."""
    return math.ceil(count / math.ceil(count / max(int(max_columns), 1))) if count else 1


def scale_around(label: str, *values: Floats | Sequence[float], is_log: bool = False) -> Scale:
    """Return a scale that holds all these values, with a margin. NaN is ignored."""
    known = np.concatenate([[], *values])
    known = known[np.isfinite(known)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (1.0, 1.0)
    if is_log and low <= 0:  # Zero examples get a place to the left of the fewest others.
        least = float(known[known > 0].min(initial=max(high, 1)))
        return Scale(label, -0.2 * least, 1.2 * max(high, 1), is_log=True, linear_below=least)
    if is_log:
        factor = max((high / low) ** 0.05, 1.1)
        return Scale(label, low / factor, high * factor, is_log=True)
    margin = max(0.05 * (high - low), 1e-6 * abs(high)) or 1.0
    return Scale(label, low - margin, high + margin)


def grid(labels: Labels, panels: Sequence[Panel], styled: Styles, width: Width) -> Layout:
    """Arrange panels in a grid, choosing its number of columns and its height."""
    min_width = 190 if len(styled) > _MAX_CURVES_IN_SMALL_PANEL or len(panels) <= 2 else 105
    columns = balanced_columns(len(panels), max_columns=width.figure / min_width)
    return Layout(
        title=labels.title,
        note=labels.note,
        panels=panels,
        legend=styled,
        width=width,
        columns=columns,
        row_height=min(0.6 * width.figure / columns, 170) + 3.5 * width.font,
    )


def _styles_in_use(styled: Styles, panels: Mapping[str, Mapping[str, object]]) -> Styles:
    """Return the styles of only those learners that appear in some panel."""
    return {name: styled[name] for name in styled if any(name in p for p in panels.values())}


def _verticals(x: Floats, low: Floats, high: Floats, style: Style, learner: str = "") -> Mark:
    """Return one mark with a vertical line from `low` to `high` at each x."""
    ends = np.column_stack([low, high, np.full(len(x), np.nan)])
    return Mark(x.repeat(3), ends.ravel(), style | {"solid_capstyle": "butt"}, learner)


def curves(
    labels: Labels,
    panels: Mapping[str, Mapping[str, Curve]],
    styled: Styles,
    width: Width,
    *,
    log: bool = False,
) -> Layout:
    """Lay out a figure of lines, noting in each panel's title how many are off the scale."""
    drawn = []
    for title, whole in panels.items():
        lines = {name: curve.thinned(_MAX_POINTS) for name, curve in whole.items() if len(curve.x)}
        marks = [
            mark
            for place, name in enumerate(lines)
            for mark in _curve_marks(name, lines, styled[name], phase=(place + 0.5) / len(lines))
        ]
        y = (log and _log_scale(labels.y, lines)) or _linear_scale(labels.y, lines)
        # A log axis leaves out zeros, so there only a curve that it wholly lacks is counted.
        inside = [(y.low <= curve.y) & (curve.y <= y.high) for curve in lines.values()]
        if beyond := sum(not (each.any() if y.is_log else each.all()) for each in inside):
            title = f"{title} ({beyond} off the scale)"
        x = scale_around(labels.x, *(mark.x.ravel() for mark in marks), is_log=log)
        drawn.append(Panel(title, x, y, marks))
    return grid(labels, drawn, _styles_in_use(styled, panels), width)


def _curve_marks(name: str, lines: Mapping[str, Curve], style: Style, phase: float) -> list[Mark]:
    """Return the marks of one of a panel's lines, with its interval or its bold line.

    Each line has its own `phase`, from 0 to 1, so that markers and whiskers do not overlap.
    """
    curve = lines[name]
    stride = max(len(curve.x) // _MARKERS_PER_CURVE, 1)
    marked = list(range(int(phase * stride), len(curve.x), stride))
    if curve.bold is not None:
        faint = style | {"alpha": 0.5, "linewidth": 0.6, "marker": ""}
        bold = style | {"linewidth": 1.4 * style["linewidth"]}
        x, y = curve.bold.T
        return [Mark(curve.x, curve.y, faint, name), Mark(x, y, bold, name)]
    line = Mark(curve.x, curve.y, style | {"markevery": marked}, name)
    if curve.low is None or curve.high is None:
        return [line]
    pale: Style = {"color": style["color"], "zorder": 1}
    if len(lines) > _MAX_BANDS:
        # Curves with few points share their x values, so their whiskers are shifted sideways.
        x = curve.x[marked] * (0.96 + 0.08 * phase if len(curve.x) < _FEW_POINTS else 1)
        pale |= {"alpha": 0.5, "linewidth": 0.4}
        return [line, _verticals(x, curve.low[marked], curve.high[marked], pale, name)]
    known = ~np.isnan(curve.low)
    x, y = (
        np.r_[curve.x[known], curve.x[known][::-1]],
        np.r_[curve.low[known], curve.high[known][::-1]],
    )
    return [line, Mark(x[None], y[None], pale | {"alpha": 0.1}, name, is_filled=True)]


def _linear_scale(label: str, lines: Mapping[str, Curve]) -> Scale:
    """Return a scale that holds zero and all the curves, except for outlying ones."""
    beyond = outliers({name: float(abs(curve.y).max()) for name, curve in lines.items()}, 8)
    shown = [curve for name, curve in lines.items() if name not in beyond]
    values = np.concatenate([[0], *(curve.y for curve in shown)])
    # Intervals are shown whole, unless that would squeeze the curves into under half of the panel.
    low, high = np.nanmin(values), np.nanmax(values)
    edges = [edge for curve in shown for edge in (curve.low, curve.high) if edge is not None]
    reach = (high - low) / 2
    return scale_around(label, values, *(edge.clip(low - reach, high + reach) for edge in edges))


def _log_scale(label: str, lines: Mapping[str, Curve]) -> Scale | None:
    """Return a log scale without the values far from the median, or None if none is positive."""
    bold = [curve.bold[:, 1] for curve in lines.values() if curve.bold is not None]
    y = np.concatenate([[], *(curve.y for curve in lines.values()), *bold])
    if not len(positive := y[y > 0]):
        return None
    middle = np.median(positive)
    return scale_around(label, positive.clip(middle / 1e5, middle * 1e3), is_log=True)


def coverage(
    labels: Labels, panels: Mapping[str, Mapping[str, Curve]], styled: Styles, width: Width
) -> Layout:
    """Lay out interval coverage in per cent against the step, over its pale nominal coverage."""
    drawn = []
    for title, lines in panels.items():
        marks = []
        for name, curve in lines.items():
            assert curve.nominal_coverage is not None
            pale = {"color": styled[name]["color"], "alpha": 0.15, "linewidth": 4, "marker": "s"}
            marks.append(Mark(curve.x, 100 * curve.nominal_coverage, pale, name))
            marks.append(Mark(curve.x, 100 * curve.y, styled[name], name))
        x = scale_around(labels.x, *(mark.x for mark in marks), is_log=True)
        drawn.append(Panel(title, x, Scale(labels.y, -4, 104), marks))
    return grid(labels, drawn, _styles_in_use(styled, panels), width)


def bands(labels: Labels, panels: Mapping[str, Bands], width: Width) -> Layout:
    """Lay out each prediction's two intervals as vertical bars, with its target as a marker.

    The bars are not joined, because neighbouring queries are unrelated.
    """
    drawn = []
    for title, (x, target, inner, outer) in panels.items():
        bar = {"color": "#3f90da", "linewidth": min(0.2 * width.figure / len(x), 4)}
        inside = (outer[:, 0] <= target) & (target <= outer[:, 1])
        marks = [
            _verticals(x, outer[:, 0], outer[:, 1], bar | {"alpha": 0.3}),
            _verticals(x, inner[:, 0], inner[:, 1], bar | {"alpha": 0.9}),
            Mark(x[inside], target[inside], _INSIDE),
            Mark(x[~inside], target[~inside], _OUTSIDE),
        ]
        y = scale_near(labels.y, target, outer.ravel())
        drawn.append(Panel(title, scale_around(labels.x, x), y, marks))
    return grid(labels, drawn, {"target inside": _INSIDE, "target outside": _OUTSIDE}, width)


def scale_near(label: str, targets: Floats, others: Floats) -> Scale:
    """Return a scale that holds the targets, and those other values that are not far from them."""
    reach = np.ptp(targets) / 2 or 1
    return scale_around(label, targets, others.clip(targets.min() - reach, targets.max() + reach))


def points(
    labels: Labels, panels: Mapping[str, Mapping[str, Point]], styled: Styles, width: Width
) -> Layout:
    """Lay out a marker and a vertical interval for each learner, over a logarithmic x axis."""
    markers = {name: s | {"linestyle": ""} for name, s in _styles_in_use(styled, panels).items()}
    drawn = []
    for title, panel in panels.items():
        marks = []
        for name, point in panel.items():
            x, y, low, high = np.array([point], dtype=float).T
            marks.append(Mark(x, y, markers[name], name))
            if point.low is not None:
                whisker = {"color": markers[name]["color"], "linewidth": 0.7}
                marks.append(_verticals(x, low, high, whisker, name))
        amounts = [point.x for point in panel.values()]
        x_scale = Scale(labels.x, min(amounts) / 2, max(amounts) * 2, is_log=True)
        y_scale = scale_around(labels.y, [0], *(mark.y for mark in marks))
        drawn.append(Panel(title, x_scale, y_scale, marks))
    return grid(labels, drawn, markers, width)
