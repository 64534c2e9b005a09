"""The regression tree that all four ensembles share: grown on features that are sorted once.

scikit-learn settles a tie between splits by rounding error and by a random order of features.
This tree does not imitate that. It reports any tie that could change a prediction, and the caller
has scikit-learn's builder grow that tree instead.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regret.learners.fast.jit import EPS, kernel
from regret.questions import Questions
from streams.stream import Floats, Ints

Singles = NDArray[np.float32]
Words = NDArray[np.uint32]
Index = int | np.int64 | np.uint64

CLEAR = 0
ROUTE_TIE = 1
"""Tied splits divide the weighted examples alike, but send some other row different ways."""
TIE = 2
"""The tree itself is in doubt."""

UNLIMITED = MAX_SEED = 2**31 - 1
_INDISTINCT = np.float32(1e-7)  # scikit-learn never splits between values this close.


class Sample(NamedTuple):
    """One question's examples and then its queries, with room to grow trees on them."""

    X: Singles
    """By row, for scikit-learn."""
    columns: Singles
    y: Floats
    order: Words
    """For each feature, the examples in its order."""
    out: Floats
    """The last tree's prediction for each row that it followed."""
    members: Words
    """Two copies of `order`, for even and odd depths. A node owns one range of a copy."""
    followed: Words
    """Likewise, the rows whose predictions are wanted."""
    goes_left: NDArray[np.uint8]
    gains: Floats
    best_gains: Floats
    nodes: Ints
    parent_slack: Floats


def each_sample(
    X: Floats, y: Floats, questions: Questions, predict: Callable[[Sample], Floats | float]
) -> Floats:
    answers, singles = questions.blank(), X.astype(np.float32)
    for answer, (shown, asked) in zip(answers, questions.spans(), strict=True):
        rows = np.concatenate([singles[shown], singles[asked]])
        (total, d), n = rows.shape, len(y[shown])
        columns = np.ascontiguousarray(rows.T)
        sample = Sample(
            X=rows,
            columns=columns,
            y=y[shown],
            order=columns[:, :n].argsort(kind="stable").astype(np.uint32),
            out=np.empty(total),
            members=np.empty((2, d, n + 1), np.uint32),
            followed=np.empty((2, total), np.uint32),
            goes_left=np.empty(total, np.uint8),
            gains=np.empty((d, n)),
            best_gains=np.empty(d),
            nodes=np.empty((n + 1, 5), np.int64),
            parent_slack=np.empty(n + 1),
        )
        answer[:] = predict(sample)
    return answers


def random_words(seeds: tuple[int, ...], at_least: int) -> Words:
    """The first outputs of `RandomState(seed)` for each seed: the same at every step."""
    return _random_words(seeds, 1 << at_least.bit_length())


@lru_cache(maxsize=8)
def _random_words(seeds: tuple[int, ...], count: int) -> Words:
    return np.array([np.random.RandomState(s).randint(0, 2**32, count, np.uint32) for s in seeds])


@kernel
def grow(s: Sample, y: Floats, w: Floats, max_depth: int, follow_from: int, noise: float) -> int:
    """Predict rows `follow_from` onward into `s.out`, growing only the branches that they take.

    `w` counts each example, and `noise` bounds how far `y` may be from scikit-learn's own.
    """
    columns, members, followed, nodes = s.columns, s.members, s.followed, s.nodes
    goes_left, gains, best_gains, out = s.goes_left, s.gains, s.best_gains, s.out
    d, total = columns.shape
    # Unsigned indices spare the inner loops numba's check for negative ones.
    U, one, kept = np.uint64, np.uint64(1), np.uint64(0)
    for f in range(d):
        kept = U(0)
        for i in s.order[f]:
            members[0, f, kept] = i
            kept += U(w[i] > 0)
    for r in range(follow_from, total):
        followed[0, r] = r
    _push(s, 0, 0, np.int64(kept), follow_from, total, 0, 0.0)
    pending, result = 1, CLEAR
    while pending:
        pending -= 1
        lo, hi = U(nodes[pending, 0]), U(nodes[pending, 1])
        first, last, depth = U(nodes[pending, 2]), U(nodes[pending, 3]), nodes[pending, 4]
        here, there = depth & 1, 1 - (depth & 1)

        weight = mean = squares = 0.0
        least, most = np.inf, -np.inf
        for p in range(lo, hi):
            i = members[here, 0, p]
            weight += w[i]
            mean += w[i] * y[i]
            squares += w[i] * y[i] * y[i]
            least, most = min(least, y[i]), max(most, y[i])
        mean /= weight
        # How far rounding can move a gain. A node's impurity also inherits its parent's error.
        slack = max(1e-12, 8 * EPS * weight) * squares + 4 * noise * math.sqrt(squares * weight)
        doubt = slack + s.parent_slack[pending]
        above_pure = squares - weight * (mean * mean + EPS)

        best, feature = -1.0, 0
        if depth < max_depth and most - least > noise and above_pure >= -doubt:
            for f in range(d):
                top, left_weight, left_sum = -1.0, 0.0, 0.0
                i = members[here, f, lo]
                value = columns[f, i]
                for p in range(lo + one, hi):
                    left_weight += w[i]
                    left_sum += w[i] * (y[i] - mean)
                    i = members[here, f, p]
                    previous, value = value, columns[f, i]
                    gain = left_sum * left_sum / (left_weight * (weight - left_weight))
                    gain = gain if value > previous + _INDISTINCT else -1.0
                    gains[f, p] = gain
                    top = max(top, gain)
                best_gains[f] = top
                if top > best:
                    best, feature = top, f
        if best < 0:
            for p in range(first, last):
                out[followed[here, p]] = mean
            continue
        if above_pure <= doubt or best * weight <= doubt:
            return TIE

        cut = lo + one
        while gains[feature, cut] != best:
            cut += one
        threshold = _midpoint(s, here, feature, cut)
        for p in range(lo, hi):
            goes_left[members[here, feature, p]] = p < cut
        middle = first
        back = last
        for p in range(first, last):
            i = followed[here, p]
            goes_left[i] = columns[feature, i] <= threshold
        for p in range(first, last):
            i = followed[here, p]
            left = U(goes_left[i])
            back -= one - left
            followed[there, back + left * (middle - back)] = i
            middle += left

        near = best - slack / weight
        for f in range(d):
            if best_gains[f] >= near:
                for p in range(lo + one, hi):
                    if gains[f, p] >= near and (f != feature or p != cut):
                        result = max(result, _rival(s, here, f, p, cut, lo, hi, first, last))
        if result == TIE:
            return TIE

        # Leaves need their members in only one order.
        for f in range(d if depth + 1 < max_depth else 1):
            front, back = lo, cut
            for p in range(lo, hi):
                i = members[here, f, p]
                left = U(goes_left[i])
                members[there, f, back + left * (front - back)] = i
                front += left
                back += one - left
        a, b, c = np.int64(first), np.int64(middle), np.int64(last)
        pending = _push(s, pending, np.int64(lo), np.int64(cut), a, b, depth + 1, slack)
        pending = _push(s, pending, np.int64(cut), np.int64(hi), b, c, depth + 1, slack)
    return result


@kernel
def _push(
    s: Sample,
    pending: int,
    lo: Index,
    hi: Index,
    first: Index,
    last: Index,
    depth: int,
    slack: float,
) -> int:
    """Queue a node if any followed row reaches it, and return the queue's new length."""
    for field, value in enumerate((lo, hi, first, last, depth)):
        s.nodes[pending, field] = value
    s.parent_slack[pending] = slack
    return pending + int(last > first)


@kernel
def _midpoint(s: Sample, here: int, f: int, cut: Index) -> float:
    below, above = s.members[here, f, cut - np.uint64(1)], s.members[here, f, cut]
    return float(np.float64(s.columns[f, below]) / 2 + np.float64(s.columns[f, above]) / 2)


@kernel
def _rival(
    s: Sample,
    here: int,
    f: int,
    at: Index,
    cut: Index,
    lo: Index,
    hi: Index,
    first: Index,
    last: Index,
) -> int:
    """How much it would matter to split feature `f` at position `at`, in place of the best."""
    side = s.goes_left[s.members[here, f, lo]]
    if at - lo != (cut - lo if side else hi - cut):
        return TIE
    for p in range(lo, at):
        if s.goes_left[s.members[here, f, p]] != side:
            return TIE
    threshold = _midpoint(s, here, f, at)
    for p in range(first, last):
        row = s.followed[here, p]
        if (s.columns[f, row] <= threshold) != (s.goes_left[row] == side):
            return ROUTE_TIE
    return CLEAR
