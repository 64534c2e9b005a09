"""Finding the period of a series, such as an hour or a month, so that a lag can count periods."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.stream import Floats
from streams.time_columns import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR

Mask = NDArray[np.bool_]
_UNITS = {
    "week": 7 * MICROSECONDS_PER_DAY,
    "day": MICROSECONDS_PER_DAY,
    "hour": MICROSECONDS_PER_HOUR,
    "minute": 60e6,
    "second": 1e6,
}
_TOLERANCE = 0.2
"""A time may be off by this share of a period, as a logger's clock is."""
_MAX_ODD_SHARE = 0.1
"""Up to this share of the steps between rows may be odd in a series that has a period."""
_MIN_DAYS_BETWEEN_MONTHS = 25
"""The first or last weekdays of two months can be about this close."""
_MIN_DAYS_TO_SHOW_WEEKENDS = 14


@dataclass(frozen=True)
class Periods:
    """The periods of a series' rows."""

    name: str
    """This is the length of a period, such as "15 minutes"."""
    numbers: Floats
    """These count the periods up to each row. A group begins one period after the last ends."""
    misfits: Mask
    """This marks the rows that are not a whole number of periods after the row before."""


def count_periods(times: pl.Series, *, starts: Mask) -> Periods | None:
    """Count the periods in increasing times, or return None if they are not evenly spaced.

    `starts` marks the first row of each group. All groups have the same period.

    >>> periods = count_periods(pl.Series([1990.0, 1995, 2005]), starts=np.array([1, 0, 0]) == 1)
    >>> periods.name, periods.numbers.tolist()
    ('5', [1.0, 2.0, 4.0])
    """
    if starts.all():
        return None
    positions, unit = _positions(times, starts)
    steps = np.diff(positions)[~starts[1:]]
    # Gaps make longer steps, and a stray row makes shorter ones.
    short_step = np.quantile(steps[steps > 0], _MAX_ODD_SHARE, method="lower")
    period = float(np.median(steps[abs(steps / short_step - 1) <= _TOLERANCE]))
    lengths = np.ones(len(times))
    lengths[~starts] = steps / period
    whole = lengths.round().clip(min=1)
    misfits = abs(lengths - whole) > _TOLERANCE
    if misfits[~starts].mean() > _MAX_ODD_SHARE:
        return None
    return Periods(_describe(period, unit), whole.cumsum(), misfits)


def _positions(times: pl.Series, starts: Mask) -> tuple[Floats, str]:
    """Return the times as numbers on a scale whose steps are equal, and the name of its unit."""
    numbers = times.to_physical().to_numpy().astype(float)
    if times.dtype != pl.Datetime:
        return numbers, "microsecond" if times.dtype == pl.Duration else ""
    days_apart = np.diff(numbers)[~starts[1:]] / MICROSECONDS_PER_DAY
    shortest, days = days_apart.min(), times.to_numpy().astype("datetime64[D]")
    if shortest >= _MIN_DAYS_BETWEEN_MONTHS and (days_apart % shortest).any():
        months = days.astype("datetime64[M]").astype(float)
        if np.diff(months)[~starts[1:]].all():
            return months, "month"
    is_daily = abs(shortest - 1) <= _TOLERANCE
    if is_daily and days_apart.sum() >= _MIN_DAYS_TO_SHOW_WEEKENDS and np.is_busday(days).all():
        return np.busday_count(days[0], days).astype(float), "weekday"
    return numbers, "microsecond"


def _describe(period: float, unit: str) -> str:
    """Return the length of a period in words, in the largest unit that it fills."""
    if unit == "microsecond":
        unit = next((name for name, size in _UNITS.items() if period >= size), "second")
        period /= _UNITS[unit]
    length = f"{period:.4g}"
    return f"{length} {unit}{'' if length == '1' else 's'}" if unit else length
