"""The fast paths for least squares, ridge and linear kernel ridge, by incremental QR.

Givens rotations add one example at a time to the triangular factor [R z] of the centred data,
which stays accurate however badly the columns are scaled. A run that starts in mid-stream replays
the same rotations, so its results do not depend on where it starts, even in the last bit.

A window that has moved is factorised anew, because removing a row is not stable. To make that
quick, fixed blocks of rows are factorised once, and each window merges those that it contains.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dgesdd

from regret.learners.fast import MAX_SCALE_RATIO
from regret.learners.fast.jit import (
    EPS,
    allocating_subroutine,
    in_place_kernel,
    merged_subroutine,
    subroutine,
)
from regret.questions import Questions
from streams.stream import Floats, Ints

# A step is answered only if a first-order bound on the rounding error, of scikit-learn's solver
# and of ours, is below this fraction of the targets' standard deviation (or of the prediction, if
# that is larger).
_MAX_RELATIVE_ERROR = 5e-8
# With more columns than this and few examples, a refit is faster: it factorises a smaller matrix.
_MAX_NARROW_COLUMNS = 40
# A block has this many rows for each column, so that its factor is much smaller than its examples.
_BLOCK_ROWS_PER_COLUMN = 16
_COUNT, _Y_MEAN, _Y_SQUARES, _X_SQUARES = range(4)


class _Summary(NamedTuple):
    """All that a linear model needs to know of some examples. The target is the last column."""

    R: Floats
    """The triangular factor of the examples less their `mean`."""
    mean: Floats
    """The mean of each column, or zeros for a model with no intercept."""
    totals: Floats
    """The count, the targets' mean and sum of squared deviations, and the features' squares."""


class _Workspace(NamedTuple):
    """The kernel's arrays. numba would take a second to compile the code that allocates them."""

    history: _Summary
    blocks: _Summary
    """The summaries of all the stream's blocks, stacked. Each is filled in on first use."""
    W: Floats
    """The pseudo-inverse of the features' part of the history's `R`."""
    is_constant: NDArray[np.bool_]
    new: Floats
    """Scratch space for one example."""
    vectors: Floats
    """Scratch space for five vectors, with an entry for each feature."""


def _workspace_for(X: Floats) -> _Workspace:
    def summaries(*shape: int) -> _Summary:
        return _Summary(*(np.zeros(shape + each) for each in [(d + 1, d + 1), (d + 1,), (4,)]))

    n, d = X.shape
    return _Workspace(
        history=summaries(),
        blocks=summaries(n // (_BLOCK_ROWS_PER_COLUMN * (d + 1))),
        W=np.empty((d, d)),
        is_constant=np.empty(d, np.bool_),
        new=np.empty(d + 1),
        vectors=np.empty((5, d)),
    )


def least_squares(X: Floats, y: Floats, questions: Questions, tol: float) -> Floats:
    """Return `LinearRegression`'s predictions for the questions, or NaN where it needs a refit."""
    return _predict(X, y, questions, 0.0, tol, intercept=True)


def ridge(X: Floats, y: Floats, questions: Questions, alpha: float, random_state: int) -> Floats:
    """Return `Ridge`'s predictions for the questions, or NaN where it needs a refit."""
    return _predict(X, y, questions, alpha, 0.0, intercept=True)


def kernel_ridge(X: Floats, y: Floats, questions: Questions, alpha: float) -> Floats:
    """Return `KernelRidge`'s predictions for the questions, or NaN where it needs a refit.

    With the default linear kernel, this is ridge regression without an intercept.
    """
    return _predict(X, y, questions, alpha, 0.0, intercept=False)


def _predict(
    X: Floats, y: Floats, questions: Questions, alpha: float, tol: float, intercept: bool
) -> Floats:
    """Return a linear model's predictions for the questions, with NaN where a refit is better.

    `alpha` is the ridge penalty, and `tol` is the relative cutoff for singular values.
    """
    answers, width = questions.empty_answers(), X.shape[1]
    beats_refit = (width <= _MAX_NARROW_COLUMNS) | (questions.stop - questions.start > 2 * width)
    if beats_refit.any() and (alpha > 0 or tol > 0):
        q = questions[beats_refit]
        found, work = q.empty_answers(), _workspace_for(X)
        _predict_by_qr_updates(
            X, y, q.start, q.stop, q.row, float(alpha), float(tol), intercept, work, found
        )
        answers[beats_refit] = found
    return answers


@in_place_kernel
def _predict_by_qr_updates(
    X: Floats,
    y: Floats,
    starts: Ints,
    stops: Ints,
    rows: Ints,
    alpha: float,
    tol: float,
    intercept: bool,
    work: _Workspace,
    answers: Floats,
) -> None:
    """Update the QR factorisation example by example, and write each question's `answers` from it.

    A prediction is NaN if its bound on rounding error is too large, or if the rank is uncertain.
    """
    d, count = X.shape[1], answers.shape[1]
    history, blocks, W, is_constant, new, vectors = work
    R, mean, totals = history
    beta, gamma, q, u, v = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    row = starts[0]
    for i in range(len(rows)):
        if i == 0 or starts[i - 1] > 0 or starts[i] > 0:  # Otherwise the history has only grown.
            row = starts[i]
            R.fill(0.0)
            mean.fill(0.0)
            totals.fill(0.0)
            for j in range(d):
                R[j, j] = math.sqrt(alpha)
        if starts[i] > 0:
            _add_window(history, blocks, X, y, row, stops[i], new, intercept)
        else:
            _add_examples(history, X, y, row, stops[i], new, intercept)
        row = stops[i]

        # Rounding errors scale with the data as it was before centring.
        n, size = stops[i] - starts[i], math.sqrt(totals[_X_SQUARES])
        if n == 1 and intercept:
            W.fill(0.0)
            rank = 0
        else:
            rank = _pseudo_inverse(R, W, is_constant, tol, EPS * size)
            if tol > 0 and rank < min(d, n - 1) and _is_badly_scaled(R, d):
                rank = -1
        _multiply(W, R[:d, d], beta)
        _multiply(W.T, beta, gamma)
        residual = abs(float(R[d, d])) if rank == d else _norm(R[:, d])
        for k in range(count):
            prediction = float(mean[d])
            for j in range(d):
                q[j] = X[rows[i] + k, j] - mean[j]
                prediction += q[j] * beta[j]
            _multiply(W.T, q, u)
            _multiply(W, u, v)
            error = size * (_norm(u) * _norm(beta) + _norm(v) * residual)
            if alpha > 0 and intercept and n >= d:  # Ridge solves the normal equations.
                error += size * size * _norm(v) * _norm(beta)
            elif alpha > 0:  # Otherwise it solves the dual problem, as kernel ridge does.
                error += size * size * _norm(u) * residual / alpha
            if rank < d:  # The part of the query outside the examples' span adds an error term.
                _multiply(R.T, u, v)
                for j in range(d):
                    q[j] -= v[j]
                error += size * _norm(q) * _norm(gamma)
            scale = max(math.sqrt(totals[_Y_SQUARES] / n), abs(prediction))
            is_accurate = rank >= 0 and EPS * error <= _MAX_RELATIVE_ERROR * scale
            answers[i, k] = prediction if is_accurate else np.nan


@subroutine
def _add_examples(
    summary: _Summary, X: Floats, y: Floats, start: int, stop: int, new: Floats, intercept: bool
) -> None:
    """Add the examples `start:stop` to a summary, one by one. `new` is scratch space for a row."""
    for i in range(start, stop):
        for j in range(X.shape[1]):
            new[j] = X[i, j]
            summary.totals[_X_SQUARES] += X[i, j] * X[i, j]
        new[-1] = y[i]
        _add_copies(summary, new, y[i], 1.0, intercept)


@merged_subroutine
def _add_window(
    summary: _Summary,
    blocks: _Summary,
    X: Floats,
    y: Floats,
    start: int,
    stop: int,
    new: Floats,
    intercept: bool,
) -> None:
    """Add the examples `start:stop` to a summary, by whole blocks where possible."""
    size = _BLOCK_ROWS_PER_COLUMN * len(new)
    for b in range(start // size, (stop - 1) // size + 1):
        first, end = max(b * size, start), min((b + 1) * size, stop)
        if end - first < size:
            _add_examples(summary, X, y, first, end, new, intercept)
            continue
        block = _Summary(blocks.R[b], blocks.mean[b], blocks.totals[b])
        if block.totals[_COUNT] == 0:
            _add_examples(block, X, y, first, end, new, intercept)
        # A block amounts to its spread around its mean, and so many copies of that mean.
        for i in range(len(new)):
            for j in range(len(new)):
                new[j] = block.R[i, j]
            _add_row(summary.R, new)
        summary.totals[_X_SQUARES] += block.totals[_X_SQUARES]
        summary.totals[_Y_SQUARES] += block.totals[_Y_SQUARES]
        for j in range(len(new)):
            new[j] = block.mean[j]
        _add_copies(summary, new, block.totals[_Y_MEAN], block.totals[_COUNT], intercept)


@subroutine
def _add_copies(summary: _Summary, new: Floats, y: float, copies: float, intercept: bool) -> None:
    """Add equal examples to a summary, by Welford's update. The row `new` is modified."""
    totals = summary.totals
    n = totals[_COUNT] + copies
    weight = totals[_COUNT] * copies / n
    if intercept:
        for j in range(len(new)):
            deviation = new[j] - summary.mean[j]
            summary.mean[j] += deviation / (n / copies)
            new[j] = deviation * math.sqrt(weight)
    _add_row(summary.R, new)
    deviation = y - totals[_Y_MEAN]
    totals[_COUNT] = n
    totals[_Y_MEAN] += deviation / (n / copies)
    totals[_Y_SQUARES] += deviation * deviation * weight


@subroutine
def _is_badly_scaled(R: Floats, d: int) -> bool:
    """Return True if the first `d` columns differ so much in norm that a refit may rescale them."""
    min_norm, max_norm = math.inf, 0.0
    for j in range(d):
        norm = _norm(R[:, j])
        if norm > 0:
            min_norm, max_norm = min(min_norm, norm), max(max_norm, norm)
    return max_norm > MAX_SCALE_RATIO / 2 * min_norm


@subroutine
def _add_row(R: Floats, new: Floats) -> None:
    """Add the row `new` to the triangular factor `R` by Givens rotations. Both are modified."""
    for j in range(len(new)):
        if new[j] != 0:
            length = math.hypot(R[j, j], new[j])
            cos, sin = R[j, j] / length, new[j] / length
            R[j, j] = length
            for k in range(j + 1, len(new)):
                R[j, k], new[k] = cos * R[j, k] + sin * new[k], cos * new[k] - sin * R[j, k]


@merged_subroutine
def _pseudo_inverse(
    R: Floats, W: Floats, constant: NDArray[np.bool_], tol: float, noise: float
) -> int:
    """Set `W` to the pseudo-inverse of `R`, and return its rank.

    Singular values below `tol` times the largest are dropped. Return -1 if one is so near that
    cutoff that rounding could put it on either side.
    """
    d = len(W)
    W.fill(0.0)
    squares = inverse_squares = 0.0
    rank = d
    for j in range(d):
        constant[j] = _norm(R[:, j]) == 0
        rank -= constant[j]
        for i in range(j, -1, -1):
            if constant[i] or constant[j]:
                continue
            total = 1.0 if i == j else 0.0
            for k in range(i + 1, j + 1):
                total -= R[i, k] * W[k, j]
            W[i, j] = total / R[i, i]
            squares += R[i, j] * R[i, j]
            inverse_squares += W[i, j] * W[i, j]
    # These norms bound the smallest singular value from below and the largest from above.
    cutoff = tol * math.sqrt(squares)
    is_above_cutoff = 1 / math.sqrt(inverse_squares) > cutoff + 16 * noise
    if is_above_cutoff and (rank == d or cutoff > 16 * noise * d):
        return rank
    if tol == 0 or not math.isfinite(squares):
        return -1
    return _invert_by_svd(R, W, tol, noise)


@allocating_subroutine
def _invert_by_svd(R: Floats, W: Floats, tol: float, noise: float) -> int:
    """Do as `_pseudo_inverse` does, for a factor that may not have full rank."""
    d = len(W)
    # numba's own SVD would take a second to compile.
    with numba.objmode(left="f8[::1, :]", values="f8[::1]", right="f8[::1, :]", status="i8"):
        left, values, right, status = _svd(R[:d, :d])
    if status:
        return -1
    W.fill(0.0)
    rank = 0
    for k in range(d):
        if abs(values[k] - tol * values[0]) <= 16 * noise:
            return -1
        if values[k] > tol * values[0]:
            rank += 1
            for i in range(d):
                for j in range(d):
                    W[i, j] += right[k, i] * left[j, k] / values[k]
    return rank


def _svd(matrix: Floats) -> tuple[Floats, Floats, Floats, int]:
    """Return LAPACK's SVD and its status. numba can cache a call of this, but not of LAPACK."""
    left, values, right, status = dgesdd(matrix)
    return left, values, right, status


@subroutine
def _multiply(matrix: Floats, vector: Floats, out: Floats) -> None:
    """Write the product of `matrix` and `vector` to `out`."""
    for i in range(len(out)):
        total = 0.0
        for j in range(len(vector)):
            total += matrix[i, j] * vector[j]
        out[i] = total


@subroutine
def _norm(vector: Floats) -> float:
    """Return the Euclidean norm of a vector."""
    total = 0.0
    for value in vector:
        total += value * value
    return math.sqrt(total)
