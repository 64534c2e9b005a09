"""Catching a number that probably stands for "no data", such as -999, before it spoils a result."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from streams.columns import parse_plain_numbers
from streams.errors import InputError, setting
from streams.sheet import Sheet
from streams.stream import Floats, Ints

ALL_REAL = "all"
"""The value of the `real` option that accepts every number."""
_USUAL_CODE = re.compile(r"-?99+(\.9+)?|-999\.25|-[1-9]0{2,}|-3276[78]|32767|65535|.*e\+[23]\d")
_MIN_OTHER_VALUES = 5
"""A column with fewer distinct values may consist of codes, of which 99 is one."""
_FAR = 10


def check_no_data_codes(sheet: Sheet, frame: pl.DataFrame, real: Sequence[str]) -> None:
    """Raise `InputError` for a likely no-data code in a parsed frame, unless it is in `real`.

    The frame has the sheet's rows, and its last column is the target.
    """
    if ALL_REAL in real:
        return
    accepted = set(parse_plain_numbers(pl.Series(real, dtype=pl.String)).drop_nulls())
    for values in reversed(frame.select(pl.col(pl.Float64)).get_columns()):
        for code in _likely_codes(values.drop_nulls().to_numpy()):
            if code not in accepted:
                is_code, text = (values == code).fill_null(False), f"{code:.15g}"
                others = values.filter(~is_code).drop_nulls().to_numpy()
                raise InputError(
                    f"Column {values.name!r} has {text} in {is_code.sum():,} of its rows, first "
                    f"in row {sheet.row_numbers.filter(is_code)[0]}. Its other values run from "
                    f"{others.min():g} to {others.max():g}. If that number marks a missing value, "
                    f"give {setting('missing', text)}. If it is a real value, give "
                    f"{setting('real', text)}."
                )


def _likely_codes(values: Floats) -> list[float]:
    """Return the least and the greatest value, if they look like codes and stand apart.

    >>> _likely_codes(np.array([3, 5, -200, 8, 11, 4, 15, -200, 7.0]))
    [-200.0]
    """
    distinct, counts = _distinct(values)
    if len(distinct) < 3:
        return []
    inner = distinct[1:-1]  # There may be a code at each end.
    spread, spacing = np.ptp(inner), np.median(np.diff(distinct))
    has_few_values = len(distinct) <= _MIN_OTHER_VALUES
    codes = []
    for end, neighbour in [(0, inner[0]), (-1, inner[-1])]:
        value, is_repeated = float(distinct[end]), counts[end] > 1
        gap = abs(value - neighbour)
        is_usual = bool(_USUAL_CODE.fullmatch(f"{value:.15g}"))
        if has_few_values:
            is_code = (
                is_usual and abs(value) >= 999 and gap > _FAR * np.ptp(np.delete(distinct, end))
            )
        elif not is_repeated:  # A heavy tail has lone values that stand apart.
            is_code = is_usual and gap > _FAR * spread
        elif value < 0 and value.is_integer():
            is_only_negative = end == 0 and neighbour >= 0
            is_code = gap > spread or (
                is_only_negative and gap > (2 if is_usual else _FAR) * spacing
            )
        else:
            is_code = is_usual and gap > spread
        if is_code:
            codes.append(value)
    return codes


def _distinct(values: Floats) -> tuple[Floats, Ints]:
    """Return the sorted values and their counts. Those that differ by rounding count as one.

    >>> _distinct(np.cos(np.arange(8) * np.pi / 2))[1].tolist()
    [2, 4, 2]
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return distinct, counts
    size = np.sort(abs(distinct))[-2]  # The largest may be a code, such as 1e30.
    firsts = np.flatnonzero(np.diff(distinct, prepend=-np.inf) > 1e-12 * size)
    return distinct[firsts], np.add.reduceat(counts, firsts)
