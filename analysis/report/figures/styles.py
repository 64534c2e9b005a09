"""The colours, dashes and markers of learners, and of the words for how regret grows."""

from collections.abc import Mapping, Sequence
from typing import Any

# Petroff's ten colours for colour-blind readers (arXiv 2107.02270), with the palest made darker for
# print. Custom learners get heavier lines, in black and in Okabe and Ito's colours.
_COLOURS = [
    "#3f90da",
    "#ffa90e",
    "#bd1f01",
    "#832db6",
    "#a96b59",
    "#e76300",
    "#4fb0b5",
    "#94a4a2",
    "#b9ac70",
    "#717581",
]
_CUSTOM_COLOURS = ["#000000", "#009e73", "#cc79a7", "#0072b2", "#d55e00"]
_DASHES = ["-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1))]
_MARKERS = "os^DvPX<*>d"

Style = dict[str, Any]
"""A style is the keyword arguments of a matplotlib line."""
Styles = Mapping[str, Style]

VERDICT_STYLES: Styles = {
    verdict: {"color": colour, "marker": marker, "markersize": 3.0, "linewidth": 1.0}
    for verdict, colour, marker in [
        ("flat", "#0072b2", "s"),
        ("sublinear", "#009e73", "o"),
        ("slow", "#d9a400", "D"),
        ("linear", "#d5431a", "^"),
        ("inconclusive", "#858585", "x"),
    ]
}
LABEL_COLOURS = {"constant": "#c3def0", "log": "#9adbc6", "sqrt": "#d5f0e4", "linear": "#f6c9ba"}
"""The background of each of the paper's labels in a heat map."""


def styles(learners: Sequence[str], catalog: Sequence[str]) -> Styles:
    """Assign each learner a line style, which for a catalog learner is the same in every report.

    Markers, dashes and weights differ too, so that no reader has to rely on colour.
    """
    custom_learners, styled = [name for name in learners if name not in catalog], {}
    for name in learners:
        is_custom = name in custom_learners
        order, colours = (custom_learners, _CUSTOM_COLOURS) if is_custom else (catalog, _COLOURS)
        place = order.index(name)
        cycle, marker = divmod(place, len(_MARKERS))
        repeat, hue = divmod(place, len(colours))
        colour = colours[hue]
        styled[name] = {
            "color": colour,
            "linestyle": _DASHES[(hue // 2 + repeat) % len(_DASHES)],
            "linewidth": 1.6 if is_custom else 0.9,
            "marker": _MARKERS[marker],
            "markersize": 4.6 if is_custom else 3.3,
            "markerfacecolor": "white" if (cycle + is_custom) % 2 else colour,
            "markeredgewidth": 1.0 if is_custom else 0.6,
            "zorder": 3 if is_custom else 2,
        }
    return styled
