"""The page widths that tables and figures are laid out for. This module imports nothing heavy."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

WidthName = Literal["column", "page"]
_EMS_PER_CHARACTER = 0.5


class Width(NamedTuple):
    """The width of tables and of figures for one page format, in points."""

    table: float
    figure: float
    font: float
    """The font size of all text in a figure."""
    name_length: int
    """A name along a figure's axis is shortened to this many characters."""

    def points(self, characters: float) -> float:
        """Return about how wide so many characters are in a figure."""
        return characters * _EMS_PER_CHARACTER * self.font

    def characters(self, points: float) -> int:
        """Return about how many characters fit in so many points of a figure."""
        return max(int(points / self.points(1)), 2)

    def beside(self, names: Iterable[str]) -> float:
        """Return about how much of a figure's width is left beside rows with these names."""
        return self.figure - self.points(min(max(map(len, names), default=0), self.name_length) + 1)


WIDTHS: dict[WidthName, Width] = {
    # ACL's 7.7 cm is the narrowest column in common use.
    "column": Width(table=218, figure=218, font=7.8, name_length=22),
    # A figure is 5.5 inches wide. Scaled to the article class's 345 points, its text is still 7 pt.
    "page": Width(table=345, figure=396, font=8.8, name_length=28),
}
