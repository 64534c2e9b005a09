"""Nearest neighbours by one pass over the history.

Which of two equally distant examples scikit-learn keeps depends on its search structure, so a
tie for the last place is left to a refit, unless the tied examples have the same target.
"""

import math
from collections.abc import Callable

import numpy as np

from regret.learners.fast.jit import EPS, kernel
from regret.questions import Questions
from streams.stream import Floats, Ints


def knn(
    X: Floats,
    y: Floats,
    questions: Questions,
    n_neighbors: Callable[[int], int],
    weights: str | None,
    p: float,
) -> Floats:
    if not 0 < p < 10:
        return questions.blank()
    q = questions
    ks = np.array([n_neighbors(n) for n in (q.stop - q.start).tolist()])
    columns = np.ascontiguousarray(X.T)
    return _search(columns, y, q.start, q.stop, q.row, q.count, ks, weights == "distance", float(p))


@kernel
def _search(
    columns: Floats,
    y: Floats,
    starts: Ints,
    stops: Ints,
    rows: Ints,
    count: int,
    ks: Ints,
    weighted: bool,
    p: float,
) -> Floats:
    answers = np.empty((len(rows), count))
    buffer = np.empty(len(y))
    for i in range(len(rows)):
        start, stop, k = starts[i], stops[i], ks[i]
        far, targets = buffer[: stop - start], y[start:stop]  # `far` is distance to the power p.
        nearest = np.empty(k, np.int64)
        for j in range(count):
            far.fill(0.0)
            length = 0.0
            for column in columns:
                query = column[rows[i] + j]
                _add_powers(far, column[start:stop], query, p)
                length += query * query
            _select(far, nearest)
            # Here scikit-learn takes |a|² - 2ab + |b|², whose error goes with the lengths.
            expands = p == 2 and (len(columns) > 15 or k >= len(far) // 2)
            noise = 64 * EPS * (length + far[nearest[-1]]) if expands else 0.0
            answers[i, j] = _vote(far, targets, nearest, weighted, p, noise)
    return answers


@kernel
def _add_powers(far: Floats, values: Floats, query: float, p: float) -> None:
    if p == 2:
        for i in range(len(far)):
            far[i] += (values[i] - query) * (values[i] - query)
    elif p == 1:
        for i in range(len(far)):
            far[i] += abs(values[i] - query)
    else:
        for i in range(len(far)):
            far[i] += abs(values[i] - query) ** p


@kernel
def _select(far: Floats, nearest: Ints) -> None:
    """Fill `nearest` with the positions of the least values, least first."""
    k, worst = len(nearest), np.inf
    for i in range(len(far)):
        if i < k or far[i] < worst:
            place = min(i, k - 1)
            while place > 0 and far[nearest[place - 1]] > far[i]:
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = i
            worst = far[nearest[min(i, k - 1)]]


@kernel
def _vote(far: Floats, y: Floats, nearest: Ints, weighted: bool, p: float, noise: float) -> float:
    least, last = far[nearest[0]], far[nearest[-1]]
    if not math.isfinite(last) or (weighted and len(nearest) > 1 and least < 1e8 * noise):
        return np.nan
    exact_match = weighted and least == 0
    margin, within = 1e-12 * last + noise, 0
    for i in range(len(far)):
        within += far[i] <= last + margin
    if within > len(nearest) and not (exact_match and last > 0):
        for i in range(len(far)):
            if abs(far[i] - last) <= margin and y[i] != y[nearest[-1]]:
                return np.nan
    total = weights = 0.0
    for i in nearest:
        if exact_match:
            weight = 1.0 if far[i] == 0 else 0.0
        else:
            weight = (least / far[i]) ** (1 / p) if weighted else 1.0
        total += weight * y[i]
        weights += weight
    return total / weights
