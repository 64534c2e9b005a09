"""What a figure is made of, as plain data: marks and texts, in panels with two scales."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from analysis.report.figures.styles import Style, Styles
from analysis.report.widths import Width
from analysis.stats.intervals import Floats

Side = Literal["left", "center", "right"]
_MAX_PANELS_HEIGHT = 470
"""Panels of this height in all, in points, fit on a page with their legend and caption."""


class Mark(NamedTuple):
    """A line, or a set of markers. NaN parts a line into pieces."""

    x: Floats
    y: Floats
    style: Style
    learner: str = ""
    """The label of the learner that the mark is about, if any."""
    is_filled: bool = False
    """If true, each row of `x` and `y` is the outline of an area."""


class Text(NamedTuple):
    """A text at a point of a panel."""

    x: float
    y: float
    text: str
    side: Side = "center"
    """The side of the text that is at x."""


class Scale(NamedTuple):
    """One axis of a panel."""

    label: str
    low: float
    high: float
    is_log: bool = False
    names: Sequence[tuple[float, str]] = ()
    """The places and texts of fixed ticks. Without them, the ticks are round numbers."""
    linear_below: float = 0.0
    """A log axis that shows zero is linear below this value."""


@dataclass(frozen=True)
class Panel:
    """One plot of a figure, usually for one dataset."""

    title: str
    x: Scale
    y: Scale
    marks: Sequence[Mark]
    texts: Sequence[Text] = ()
    beside: Sequence[str] = ()
    """If the y axis names rows, a text to the right of each."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A figure as a grid of panels above a legend."""

    title: str
    note: str = ""
    """How to read the figure. It follows the title in a caption."""
    panels: Sequence[Panel]
    legend: Styles
    width: Width
    columns: int
    row_height: float
    """The height of a row of panels in points, with room for their ticks."""
    is_heat_map: bool = False

    @property
    def rows(self) -> int:
        """The number of rows of panels."""
        return math.ceil(len(self.panels) / self.columns)

    def parts(self) -> list[Self]:
        """Divide the panels among as many layouts as are needed for each to fit on a page."""
        pages = math.ceil(self.rows / max(_MAX_PANELS_HEIGHT // self.row_height, 1))
        if pages <= 1:
            return [self]
        each = math.ceil(self.rows / pages) * self.columns
        parts = [self.panels[first : first + each] for first in range(0, len(self.panels), each)]
        return [
            replace(self, panels=part, title=f"{self.title}: part {number} of {len(parts)}")
            for number, part in enumerate(parts, 1)
        ]
