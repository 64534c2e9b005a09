"""The histories that probes show. A study asks these, and the analysis looks for them."""

from typing import Literal, NamedTuple, cast

from analysis.facts import Design
from analysis.losses import LOSSES, Loss

Rows = Literal["latest", "ends", "spread"]
_LATE_SIZES = 6
MIN_GROWTH = 1.25
"""A verdict needs a last step that is at least this many times its first."""


def window_fills(examples: int, window: int | None) -> bool:
    """Return whether a learner is shown fewer than these examples, because of its window."""
    return window is not None and window < examples


def first_judged(examples: int, design: Design, loss: Loss, *, divisor: int = 4) -> int | None:
    """Return the number of examples from which a verdict starts, or None if there can be none.

    That is a quarter of them, by default. But a learner stops gaining examples when its window is
    full, so what it learnt until then says nothing of later steps.

    >>> [first_judged(100, Design(window=each), "absolute") for each in (None, 10, 51, 90, 100)]
    [25, 25, 51, None, 25]
    >>> first_judged(100, Design(window=30), "log"), first_judged(100, Design(delay=20), "log")
    (60, 45)
    """
    first, full = examples // divisor, _full_window(examples, design)
    if LOSSES[loss].is_code_length:
        first = max(first + design.delay, _first_with_errors_after(full, design))
    else:
        first = max(first, full)
    return first if examples >= MIN_GROWTH * first else None


def first_after_drift(examples: int, design: Design, loss: Loss) -> int | None:
    """Return the number of examples from which a learner has had time to recover from a drift.

    A drift is a new start, so this skips a quarter of what follows it, and at least one window.
    Return None if no drift begins within these examples.

    >>> designs = [Design(drift_at=60, window=each) for each in (None, 30)]
    >>> [first_after_drift(100, design, "absolute") for design in designs]
    [70, 90]
    """
    if design.drift_at is None or design.drift_at > examples + design.delay:
        return None
    end = design.drift_at + (design.drift_width or 0)
    renewed = end + _full_window(examples, design)
    if LOSSES[loss].is_code_length:
        renewed = _first_with_errors_after(renewed, design)
    return max(end + (examples - end) // 4, renewed)


def _full_window(examples: int, design: Design) -> int:
    """Return the size of the window if these examples overflow it, and otherwise zero."""
    return design.window if design.window and window_fills(examples, design.window) else 0


def _first_with_errors_after(examples: int, design: Design) -> int:
    """Return the number of examples from which a point's spread has no error from before these.

    Under the log loss, the spread comes from the latest half of the errors whose labels have
    arrived. While it sheds older errors, the loss falls even if the learner does not improve.
    """
    return 2 * examples + design.delay


def late_sizes(examples: int) -> list[int]:
    """Return some sizes between half the examples and all of them, at no regular distance.

    Probes there show whether a learner restarts, which the verdict's two sizes could miss.

    >>> late_sizes(100)
    [55, 61, 67, 74, 82, 91]
    """
    parts = _LATE_SIZES + 1
    return sorted({round(examples * 2 ** (-part / parts)) for part in range(1, parts)})


class ShortHistory(NamedTuple):
    """A part of the examples before a table's step, with which that step is asked again."""

    rows: Rows
    """Which examples are kept. With `ends`, three in four are the first ones and the others the
    latest. `spread` keeps one at random from each run of `divisor` rows."""
    divisor: int

    def __str__(self) -> str:
        return f"{self.rows} 1/{self.divisor}"

    @classmethod
    def parse(cls, text: str) -> "ShortHistory":
        """Return the history that the `history` column of a saved probe names."""
        rows, divisor = text.split(" 1/")
        return cls(cast(Rows, rows), int(divisor))


VERDICT_HISTORIES = (ShortHistory("latest", 4), ShortHistory("ends", 4), ShortHistory("spread", 4))
"""A learner on a table must do better with all its examples than with each of these.

Each alone can be fooled: the latest rows may be out of season, the first may be stale, and the
spread ones may have an unlucky beginning or lack the last row.
"""
