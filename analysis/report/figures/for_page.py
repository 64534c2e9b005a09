"""A layout's panels as the web page draws them: SVG paths, and ticks at shares of each axis.

The page sets the ticks and titles as text around each plot, so that the panels can be arranged
to suit any window.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from analysis.report.figures.marks import Mark, Panel, Scale
from analysis.report.figures.styles import Style
from analysis.report.figures.ticks import round_ticks, tick_text
from analysis.stats.intervals import Floats

SIZE = 1000
"""The width and the height of a plot, in its own units."""
_PIXELS_PER_POINT = 1.7
_DASHES = {":": (1, 1.5), "--": (4, 1.5), "-.": (5, 1, 1, 1)}


class Path(NamedTuple):
    """An SVG path, with its CSS, and the label of the learner that it is about."""

    data: str
    css: str
    learner: str = ""


def _percentages(scale: Scale, values: ArrayLike) -> Floats:
    """Return how far along an axis some values lie, or NaN for one that a log axis lacks."""
    places = np.append(values, [scale.low, scale.high]).astype(float)
    if least := scale.linear_below:
        places = np.log(places.clip(least) / least) + (places / least).clip(max=1)
    elif scale.is_log:
        places = np.log(np.where(places > 0, places, np.nan))
    low, high = places[-2:]
    return np.asarray(100 * (places[:-2] - low) / (high - low)).clip(-1e5, 1e5)


def percentage(scale: Scale, value: float) -> float:
    """Return how far along an axis a value lies, in per cent."""
    return round(float(_percentages(scale, value)[0]), 1)


def ticks(scale: Scale) -> list[tuple[float, str]]:
    """Return each tick's distance along an axis, in per cent, and its text."""
    names = scale.names or [
        (tick, tick_text(tick))
        for tick in round_ticks(
            scale.low, scale.high, is_log=scale.is_log, max_ticks=5, linear_below=scale.linear_below
        )
    ]
    return [(percentage(scale, at), text) for at, text in names]


def paths(panel: Panel) -> list[Path]:
    """Return a panel's marks as paths, from the back to the front."""
    found = []
    for mark in sorted(panel.marks, key=lambda mark: mark.style.get("zorder", 2)):
        x = (_percentages(panel.x, mark.x) * SIZE / 100).round()
        y = (SIZE - _percentages(panel.y, mark.y) * SIZE / 100).round()
        found += _paths(mark._replace(x=x, y=y))
    return found


def swatch(style: Style) -> list[Path]:
    """Return the paths of a style's sample in a legend."""
    line = Mark(np.array([0, 0.5, 1]) * SIZE, np.full(3, SIZE / 2), style | {"markevery": [1]})
    return _paths(line)


def _paths(mark: Mark) -> list[Path]:
    """Return the paths of a mark that is in the plot's own units: its line, and its markers."""
    style, found = mark.style, []
    pairs = zip(mark.x.tolist(), mark.y.tolist(), strict=True)
    points = ["" if math.isnan(x + y) else f"{x:.0f} {y:.0f}" for x, y in pairs]
    pieces = " ".join(point or "|" for point in points).split("|")
    line = "".join(f"M{piece.strip()}" for piece in pieces if piece.strip())
    # Black would not show in a dark theme.
    colour = "currentColor" if style["color"] == "#000000" else style["color"]
    opacity = style.get("alpha", 1)
    if mark.is_filled:
        return [Path(line, f"fill:{colour};fill-opacity:{opacity}", mark.learner)]
    stroke = f"stroke:{colour};stroke-opacity:{opacity}"
    if dashes := style.get("linestyle", "-"):
        width = _PIXELS_PER_POINT * style["linewidth"]
        pattern = dashes[1] if isinstance(dashes, tuple) else _DASHES.get(dashes, (0,))
        lengths = " ".join(f"{length * max(width, 1.5):.1f}" for length in pattern)
        found.append(Path(line, f"{stroke};--width:{width:.1f}px;stroke-dasharray:{lengths}"))
    if style.get("marker"):
        # A line of no length with round ends is a dot, which stays round in a stretched plot.
        marked = [points[at] for at in style.get("markevery", range(len(points)))]
        size = _PIXELS_PER_POINT * style.get("markersize", 4)
        dots = "".join(f"M{point}h0" for point in marked if point)
        found.append(Path(dots, f"{stroke};--width:{size:.1f}px;stroke-linecap:round"))
    return [path._replace(learner=mark.learner) for path in found if path.data]
