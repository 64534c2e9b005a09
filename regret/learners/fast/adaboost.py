"""AdaBoost.R2 with linear loss, on trees of depth 3.

Our weights differ from scikit-learn's in their last bits. A bound on that drift is carried along,
and if a draw, the stopping rule or the weighted median comes within it, the step is refitted.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regret.learners.fast.jit import EPS, kernel
from regret.learners.fast.sklearn_builder import Builder
from regret.learners.fast.tree import (
    CLEAR,
    MAX_SEED,
    Sample,
    Words,
    each_sample,
    grow,
    random_words,
)
from regret.questions import Questions
from streams.stream import Floats, Ints

_DEPTH = 3
_FINISHED, _UNSURE = -1, -2


class _Rounds(NamedTuple):
    """All that must last while scikit-learn grows one of the trees."""

    weights: Floats
    drawn: NDArray[np.uint64]
    """The latest round's sample, in the order drawn."""
    votes: Floats
    """By round and query."""
    say: Floats
    """Each round's weight in the median."""
    done: Ints
    drift: Floats


def adaboost(
    X: Floats,
    y: Floats,
    questions: Questions,
    n_estimators: int,
    random_state: int,
    learning_rate: float,
) -> Floats:
    builder, rate = Builder(X.shape[1], _DEPTH), float(learning_rate)
    most = int((questions.stop - questions.start).max())
    words = random_words((random_state,), n_estimators * (2 * most + 1))[0]

    def predict(s: Sample) -> Floats | float:
        n = len(s.y)
        rounds = _Rounds(
            weights=np.full(n, 1 / n),
            drawn=np.empty(n, np.uint64),
            votes=np.empty((n_estimators, questions.count)),
            say=np.zeros(n_estimators),
            done=np.zeros(1, np.int64),
            drift=np.full(1, n * EPS),
        )
        seed = _until_tie(s, rounds, words, rate, False)
        while seed >= 0:
            builder.rng.seed(seed)
            drawn = rounds.drawn.view(np.int64)
            s.out[:] = builder.predict(s.X.take(drawn, 0), s.y.take(drawn), None, s.X)
            seed = _until_tie(s, rounds, words, rate, True)
        return np.nan if seed == _UNSURE else _median(rounds)

    return each_sample(X, y, questions, predict)


def _median(rounds: _Rounds) -> Floats:
    votes = rounds.votes[: rounds.done[0]]
    order = votes.argsort(axis=0)
    totals, queries = rounds.say[order].cumsum(axis=0), np.arange(votes.shape[1])
    margin = 16 * rounds.drift[0] * len(votes) * (totals[-1] > 0)
    low, high = (
        votes[order[(totals >= totals[-1] / 2 + shift).argmax(axis=0), queries], queries]
        for shift in (-margin, margin)
    )
    return np.where(np.isclose(low, high, rtol=1e-12, atol=0) & (margin < 1e-3), low, np.nan)


@kernel
def _until_tie(s: Sample, rounds: _Rounds, words: Words, rate: float, grown: bool) -> int:
    """Run rounds, the first of them on the tree in `s.out` if `grown`.

    Returns the seed of a tree that has a tie, or `_FINISHED`, or `_UNSURE`.
    """
    n, weights = len(s.y), rounds.weights
    counts, errors = np.empty(n), np.empty(n)
    largest = 0.0
    for target in s.y:
        largest = max(largest, abs(target))
    for t in range(rounds.done[0], len(rounds.say)):
        if not grown:
            # A round takes one word for its tree's seed, then two for each uniform number.
            at = t * (2 * n + 1)
            seed = words[at] & MAX_SEED
            if seed == MAX_SEED or not _resample(rounds, words[at + 1 :], counts):
                return _UNSURE
            if grow(s, s.y, counts, _DEPTH, 0, 0.0) != CLEAR:
                return int(seed)
        grown = False
        for k in range(rounds.votes.shape[1]):
            rounds.votes[t, k] = s.out[n + k]

        worst = loss = 0.0
        for i in range(n):
            errors[i] = abs(s.out[i] - s.y[i])
            worst = max(worst, errors[i])
            loss += weights[i] * errors[i]
        if worst <= 1e-9 * largest:  # Whether a perfect fit stops the boosting is up to rounding.
            return _UNSURE
        loss /= worst
        leaf_noise = 4 * math.sqrt(n) * EPS * largest / worst
        if abs(loss - 0.5) <= 4 * (rounds.drift[0] + leaf_noise):
            return _UNSURE
        if loss > 0.5:  # This tree is dropped, unless it is the only one.
            rounds.done[0] = max(t, 1)
            return _FINISHED
        say = rate * math.log((1 - loss) / loss)
        rounds.say[t], rounds.done[0] = say, t + 1
        rounds.drift[0] += leaf_noise * (say + rate / loss)

        total = 0.0
        for i in range(n):
            weights[i] *= math.exp(say * (errors[i] / worst - 1))
            total += weights[i]
        for i in range(n):
            weights[i] = max(weights[i] / total, EPS)
    return _FINISHED


@kernel
def _resample(rounds: _Rounds, words: Words, counts: Floats) -> bool:
    """Draw as `RandomState.choice` does with weights. False if a draw is too close to call."""
    n, drawn = len(counts), rounds.drawn
    edges, points = np.empty(n + 1), np.empty(n)
    edges[0] = 0.0
    for i in range(n):
        edges[i + 1] = edges[i] + rounds.weights[i]
    for k in range(n):
        points[k] = ((words[2 * k] >> 5) * 2.0**26 + (words[2 * k + 1] >> 6)) * 2.0**-53 * edges[n]
    # All the binary searches advance together, which leaves no branch to mispredict.
    drawn.fill(0)
    span = np.uint64(n)
    while span > 1:
        half = span >> np.uint64(1)
        for k in range(n):
            drawn[k] += half * np.uint64(edges[drawn[k] + half] <= points[k])
        span -= half
    counts.fill(0.0)
    close, drift = 0, rounds.drift[0]
    for k in range(n):
        counts[drawn[k]] += 1
        close += points[k] - edges[drawn[k]] <= drift
        close += edges[drawn[k] + np.uint64(1)] - points[k] <= drift
    return close == 0
