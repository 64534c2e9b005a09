"""The fast path for AdaBoost.R2 with linear loss, on trees of depth 3.

Our example weights differ from scikit-learn's in their last bits, so a bound on that error is
updated in each round. If a random draw, the stopping rule or the weighted median could change
within the bound, the step is replayed with scikit-learn's own arithmetic.
"""

import math
from typing import NamedTuple

import numpy as np

from regret.learners.fast import adaboost_replay
from regret.learners.fast.adaboost_replay import DEPTH, weighted_medians
from regret.learners.fast.jit import (
    EPS,
    as_bool,
    as_int,
    in_place_kernel,
    subroutine,
    unordered_subroutine,
)
from regret.learners.fast.resampling import Resampler, resample, resampler_for
from regret.learners.fast.trees.batches import (
    Batch,
    batches_of,
    longest_rows,
    rows_in,
    rows_in_kernel,
    sample_in,
)
from regret.learners.fast.trees.draws import MAX_SEED, RandomWords, first_draw, random_words
from regret.learners.fast.trees.exact import exact_workspace_for, grow_exactly
from regret.learners.fast.trees.grow import Workspace, grow, workspace_for
from regret.learners.fast.trees.lanes import Lanes, find_certain_splits, put_sample, take_tree
from regret.learners.fast.trees.rows import (
    Counts,
    Records,
    RowNumbers,
    Rows,
    no_hints,
)
from regret.learners.fast.trees.screen import largest_magnitude
from regret.learners.fast.trees.twin import Fit, TwinWorkspace, rank_rows
from regret.questions import Questions
from streams.stream import Floats, Ints

_IN_DOUBT, _RUNNING = 0, -1
"""These stand for a run's number of trees if rounding could change its result, or if it goes on."""
_MAX_SERIES_ARGUMENT = 16.0
_SERIES_ERROR = 256 * EPS
"""This bounds the relative error of `_exp`: under 4 EPS, which six squarings multiply by 64."""
_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


class _Rounds(NamedTuple):
    """The settings of a batch's boosting runs, and their state."""

    rate: float
    words: RandomWords
    errors: Floats
    """These are the latest tree's absolute errors."""
    ones: Counts
    """scikit-learn gives a tree each draw as an example of its own, with a weight of 1."""
    # The other arrays are indexed by lane first.
    weights: Floats
    """These are the current weights of the examples."""
    error_bounds: Floats
    """These bound the error of those weights."""
    drawn: RowNumbers
    """These are the examples of the latest sample, in the order drawn."""
    predictions: Floats
    """These are the trees' predictions, by query and round."""
    tree_weights: Floats
    """These are the trees' weights in the weighted median."""
    trees: Ints
    """These are the numbers of trees with which the runs ended."""


def adaboost(
    X: Floats,
    y: Floats,
    questions: Questions,
    n_estimators: int,
    random_state: int,
    learning_rate: float,
) -> Floats:
    """Return `AdaBoostRegressor`'s predictions for the questions."""
    answers, rate = [], float(learning_rate)
    max_examples = int((questions.stop - questions.start).max())
    words = random_words((random_state,), n_estimators * (2 * max_examples + 1))[0]
    hints = no_hints(1)[0]
    for batch, lanes in batches_of(X, y, questions, DEPTH):
        (count, n), longest = batch.y.shape, longest_rows(batch)
        rounds = _Rounds(
            rate,
            words,
            errors=np.empty(n),
            ones=np.ones(n, np.uint32),
            weights=np.outer(1 / batch.examples, np.ones(n)),
            error_bounds=batch.examples.astype(np.float64) * EPS,
            drawn=np.empty((count, n), np.uint32),
            predictions=np.empty((count, batch.queries, n_estimators)),
            tree_weights=np.zeros((count, n_estimators)),
            trees=np.full(count, _RUNNING),
        )
        work, exact_work = workspace_for(longest), exact_workspace_for(longest)
        _boost(rounds, batch, lanes, work, exact_work, hints, resampler_for(n))
        for lane in range(count):
            answer = _median(rounds, lane)
            if answer is None:
                rows = rows_in(batch, lane)
                answer = adaboost_replay.replay(rows, random_state, n_estimators, rate)
            answers.append(answer)
    return np.array(answers)


def _median(rounds: _Rounds, lane: int) -> Floats | None:
    """Return the weighted median of a lane's predictions, or None if rounding could change it."""
    trees = rounds.trees[lane]
    predictions, margin = (
        rounds.predictions[lane, :, :trees],
        16 * rounds.error_bounds[lane] * trees,
    )
    if trees == 1:
        return predictions[:, 0]
    if trees == _IN_DOUBT or margin >= 1e-3:
        return None
    low, high = weighted_medians(predictions, rounds.tree_weights[lane], shifts=(-margin, margin))
    return low if (abs(high - low) <= 1e-12 * abs(high)).all() else None


@in_place_kernel
def _boost(
    rounds: _Rounds,
    batch: Batch,
    lanes: Lanes,
    work: Workspace,
    exact_work: TwinWorkspace,
    hints: Records,
    resampler: Resampler,
) -> None:
    """Run the rounds of every lane, until each has ended."""
    depth, first_row, is_whole = as_int(DEPTH), as_int(0), as_bool(True)
    for tree in range(rounds.tree_weights.shape[1]):
        is_any_running = False
        for lane in range(len(batch.examples)):
            if rounds.trees[lane] == _RUNNING:
                sample, is_any_running = sample_in(batch, lane), True
                rounds.trees[lane] = _draw_sample(rounds, lane, tree, resampler, sample.counts)
                put_sample(lanes, lane, sample)
        if not is_any_running:
            return
        find_certain_splits(lanes)
        for lane in range(len(batch.examples)):
            if rounds.trees[lane] != _RUNNING:
                continue
            rows, sample = rows_in_kernel(batch, lane), sample_in(batch, lane)
            open_nodes, n = take_tree(lanes, lane, rows, work.places, hints), len(rows.y)
            is_tied, rounded_nodes = False, 0
            if open_nodes:
                is_tied, rounded_nodes = grow(
                    rows, sample, work, hints, open_nodes, depth, first_row, is_whole
                )
            if is_tied:
                state = first_draw(as_int(rounds.words[_first_word(tree, n)] & MAX_SEED))
                if state == MAX_SEED:
                    rounds.trees[lane] = _IN_DOUBT
                    continue
                if lanes.depth:  # The lanes share the workspace.
                    rank_rows(rows.sorted_keys, exact_work.ranks, exact_work.features)
                fit = Fit(rounds.drawn[lane][:n], rows.y, rounds.ones, state, depth)
                grow_exactly(rows, fit, exact_work, hints, rounded_nodes, first_row)
            rounds.trees[lane] = _add_tree(rounds, lane, tree, rows)


@subroutine
def _first_word(tree: int, examples: int) -> int:
    """Return where a round's words start. It takes one for its tree's seed, and two for a draw."""
    return tree * (2 * examples + 1)


@subroutine
def _draw_sample(rounds: _Rounds, lane: int, tree: int, buffers: Resampler, counts: Counts) -> int:
    """Draw a lane's sample for a tree. Return `_RUNNING`, unless rounding could change a draw."""
    n = len(counts)
    words, weights = rounds.words[_first_word(tree, n) :], rounds.weights[lane][:n]
    margin = resample(weights, words[1:], buffers, rounds.drawn[lane], counts)
    is_in_doubt = words[0] & MAX_SEED == MAX_SEED or margin <= rounds.error_bounds[lane]
    return _IN_DOUBT if is_in_doubt else _RUNNING


@subroutine
def _add_tree(rounds: _Rounds, lane: int, tree: int, rows: Rows) -> int:
    """Weigh a lane's latest tree, and then its examples. Return its trees, if the run has ended."""
    n, max_target = len(rows.y), largest_magnitude(rows.y)
    weights, errors = rounds.weights[lane][:n], rounds.errors[:n]
    for query in range(len(rows.predictions) - n):
        rounds.predictions[lane, query, tree] = rows.predictions[n + query]
    mean_error = _measure_errors(rows.y, rows.predictions, weights, errors)
    max_error = largest_magnitude(errors)
    if max_error <= 1e-9 * max_target:  # Whether a perfect fit ends it depends on rounding.
        return _IN_DOUBT
    loss = mean_error / max_error
    leaf_noise = 4 * math.sqrt(n) * EPS * max_target / max_error
    if abs(loss - 0.5) <= 4 * (rounds.error_bounds[lane] + leaf_noise):
        return _IN_DOUBT
    if loss > 0.5:  # This tree is dropped, unless it is the only one.
        return tree if tree else 1
    tree_weight = rounds.tree_weights[lane, tree] = rounds.rate * math.log((1 - loss) / loss)
    if tree_weight > _MAX_SERIES_ARGUMENT:
        return _IN_DOUBT
    rounds.error_bounds[lane] += leaf_noise * (tree_weight + rounds.rate / loss) + _SERIES_ERROR
    _reweight(weights, errors, max_error, tree_weight)
    return tree + 1 if tree + 1 == rounds.tree_weights.shape[1] else _RUNNING


@unordered_subroutine
def _measure_errors(y: Floats, predictions: Floats, weights: Floats, errors: Floats) -> float:
    """Write each example's absolute error, and return their weighted mean."""
    mean = 0.0
    for row in range(len(y)):
        error = errors[row] = abs(predictions[row] - y[row])
        mean += weights[row] * error
    return mean


@subroutine
def _reweight(weights: Floats, errors: Floats, max_error: float, tree_weight: float) -> None:
    """Lower the weights of well-fitted examples. Scale them to sum to 1, with each at least EPS."""
    slope = tree_weight / max_error
    for row in range(len(weights)):
        weights[row] *= _exp(slope * errors[row] - tree_weight)
    factor = 1 / _total(weights)
    for row in range(len(weights)):
        weight = weights[row] * factor
        weights[row] = weight if weight > EPS else EPS


@subroutine
def _exp(x: float) -> float:
    """Return e to the power x, for x down to `-_MAX_SERIES_ARGUMENT`, in code that is vectorised.

    It is the 64th power of the Taylor series at x / 64, whose first omitted term is below 1e-17.
    """
    result = 0.0
    for coefficient in _SERIES:
        result = result * (x / 64) + coefficient
    for _ in range(6):
        result *= result
    return result


@unordered_subroutine
def _total(weights: Floats) -> float:
    total = 0.0
    for row in range(len(weights)):
        total += weights[row]
    return total
