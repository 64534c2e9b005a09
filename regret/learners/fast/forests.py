"""Random forests and bagging: the mean of trees on bootstrap samples, grown only for the query."""

import numpy as np

from regret.learners.fast.jit import kernel
from regret.learners.fast.sklearn_builder import Builder
from regret.learners.fast.tree import (
    CLEAR,
    MAX_SEED,
    UNLIMITED,
    Sample,
    Words,
    each_sample,
    grow,
    random_words,
)
from regret.questions import Questions
from streams.stream import Floats


def random_forest(
    X: Floats,
    y: Floats,
    questions: Questions,
    n_estimators: int,
    random_state: int,
    max_depth: int | None,
) -> Floats:
    seeds = _seeds(random_state, n_estimators)
    return _average(X, y, questions, seeds, seeds, max_depth or UNLIMITED)


def bagging(
    X: Floats, y: Floats, questions: Questions, n_estimators: int, random_state: int
) -> Floats:
    seeds = _seeds(random_state, n_estimators)
    tree_seeds = tuple(_seeds(seed, 1)[0] for seed in seeds)
    return _average(X, y, questions, seeds, tree_seeds, UNLIMITED)


def _seeds(seed: int, count: int) -> tuple[int, ...]:
    return tuple(np.random.RandomState(seed).randint(MAX_SEED, size=count).tolist())


def _average(
    X: Floats,
    y: Floats,
    questions: Questions,
    sample_seeds: tuple[int, ...],
    tree_seeds: tuple[int, ...],
    max_depth: int,
) -> Floats:
    builder = Builder(X.shape[1], max_depth)
    # Over half of all words are accepted, so this many run out less often than once in 1e20.
    words = random_words(sample_seeds, 3 * int((questions.stop - questions.start).max()) + 256)

    def predict(s: Sample) -> Floats:
        n = len(s.y)
        total, counts, tree = np.zeros(questions.count), np.empty(n), -1
        while (tree := _until_tie(s, words, tree + 1, max_depth, counts, total)) < len(words):
            builder.rng.seed(tree_seeds[tree])
            total += builder.predict(s.X[:n], s.y, counts, s.X[n:])
        return total / len(words)

    return each_sample(X, y, questions, predict)


@kernel
def _until_tie(
    s: Sample, words: Words, first: int, max_depth: int, counts: Floats, total: Floats
) -> int:
    """Add up trees from `first` on. Returns the first with a tie, its bootstrap in `counts`."""
    n = len(s.y)
    mask = 0
    while mask < n - 1:
        mask = 2 * mask + 1
    tally = np.empty(mask + 1, np.uint32)
    for tree in range(first, len(words)):
        # `randint(0, n, n)` keeps each word's low bits and rejects what is then n or more.
        tally.fill(0)
        drawn = 0
        for word in words[tree]:
            tally[word & mask] += 1
            drawn += (word & mask) < n
            if drawn == n:
                break
        for i in range(n):
            counts[i] = tally[i]
        if grow(s, s.y, counts, max_depth, n, 0.0) != CLEAR:
            return tree
        for k in range(len(total)):
            total[k] += s.out[n + k]
    return len(words)
