"""Finding what gives a table's target away: a feature, a row counter, or the order of the rows."""

import re

import numpy as np
import polars as pl

from streams.stream import Floats

MIN_ROWS = 20
"""In fewer rows, any of these patterns can arise by chance."""
_MAX_ROWS, _MAX_FEATURES = 2_000, 200
"""These limit the cost of the search. Among more features, each is only tried by itself."""
_EXACT = 1e-3
"""An error under this share of the target's usual deviation is taken for rounding."""
_MIN_RANK_CORRELATION = 0.99999
_TIME_UNIT_NAME = re.compile(r"(?i)year|month|week|day|hour|time|date|period|^t$")
_MIN_RISES, _MIN_SORTED_SHARE = 4, 0.25


def leaking_features(features: pl.DataFrame, target: pl.Series) -> list[str]:
    """Return numeric features of which the target is a weighted sum, or one that ranks as it does.

    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 30))
    >>> leaking_features(pl.DataFrame({"a": a, "b": b, "c": c}), pl.Series(a + c))
    ['a', 'c']
    """
    every = target.len() // _MAX_ROWS + 1
    target = target.gather_every(every)
    columns = [
        values
        for values in features.select(pl.col(pl.Float64)).gather_every(every)
        if values.count() >= max(MIN_ROWS, 0.9 * target.len())
    ]
    if alone := [values.name for values in columns if _has_same_ranks(values, target)]:
        return alone
    if not 0 < len(columns) <= _MAX_FEATURES:
        return []
    table = np.column_stack([*columns, target])
    table = table[~np.isnan(table).any(axis=1)]
    return [columns[at].name for at in _terms_of_sum(table[:, :-1], table[:, -1])]


def _has_same_ranks(values: pl.Series, target: pl.Series) -> bool:
    """Return True if the target is a rising or falling function of the values, such as a power."""
    values, target = values.drop_nulls(), target.filter(values.is_not_null())
    if min(values.n_unique(), target.n_unique()) < MIN_ROWS:
        return False
    ranks = [each.round_sig_figs(10).rank().to_numpy() for each in (values, target)]
    return bool(abs(np.corrcoef(ranks)[0, 1]) > _MIN_RANK_CORRELATION)


def _terms_of_sum(X: Floats, y: Floats) -> list[int]:
    """Return the columns of `X` of which `y` is a weighted sum, if it is one."""
    if len(y) < X.shape[1] + MIN_ROWS:
        return []
    X, y = X - X.mean(axis=0), y - y.mean()
    X = X / np.where(X.any(axis=0), X.std(axis=0), 1)
    weights = np.linalg.lstsq(X, y)[0]
    # Medians, because one huge value would make any error look small.
    deviations = abs(y - np.median(y))
    tolerance = _EXACT * np.median(deviations[deviations > 0]) if deviations.any() else 0
    if not np.quantile(abs(X @ weights - y), 0.9) < tolerance:
        return []
    return [int(at) for at in np.flatnonzero(abs(weights) > tolerance)]


def row_counters(features: pl.DataFrame) -> list[str]:
    """Return the features whose values are distinct whole numbers that nearly fill their range.

    A feature whose name speaks of time, such as `year`, is there on purpose.
    """
    counters = []
    for values in features.select(pl.col(pl.Float64)):
        if values.len() >= MIN_ROWS and not _TIME_UNIT_NAME.search(values.name):
            fills_range = np.ptp(values.to_numpy()) < 1.25 * values.len()
            if fills_range and (values % 1 == 0).all() and values.is_unique().all():
                counters.append(values.name)
    return counters


def sorted_share(target: pl.Series) -> float:
    """Return the share of rows in long runs that are sorted by the target, or 0 if it is small.

    >>> sorted_share(pl.Series([*range(30), *[5, 2] * 15]))
    0.5
    """
    shares = []
    for steps in (target.diff(), -target.diff()):
        rows = pl.DataFrame({"run": (steps < 0).fill_null(False).cum_sum(), "rises": steps > 0})
        runs = rows.group_by("run").agg(pl.len(), pl.sum("rises"))
        long_runs = runs.filter(pl.col("len") >= MIN_ROWS, pl.col("rises") >= _MIN_RISES)
        shares.append(float(long_runs["len"].sum()) / target.len())
    return max(shares) if max(shares) >= _MIN_SORTED_SHARE else 0.0
