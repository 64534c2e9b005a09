"""The fast paths for random forests and bagging, which average trees on bootstrap samples.

Only the branches that the queries reach are grown.
"""

from typing import NamedTuple

import numpy as np

from regret.learners.fast.jit import as_int, in_place_kernel, subroutine
from regret.learners.fast.trees.draws import RandomWords, draw_seed, draw_seeds, random_words
from regret.learners.fast.trees.exact import exact_workspace_for, grow_exactly
from regret.learners.fast.trees.grow import Workspace, grow, workspace_for
from regret.learners.fast.trees.rows import (
    ROOT,
    UNLIMITED,
    Counts,
    Records,
    RowNumbers,
    Rows,
    Sample,
    no_hints,
    rows_of_each_question,
)
from regret.learners.fast.trees.twin import Fit, TwinWorkspace
from regret.questions import Questions
from streams.stream import Floats, Ints

_FEW_QUERIES = 8
"""More queries than this reach so much of a tree that it is grown whole at once."""


class _Forest(NamedTuple):
    """The trees' depth and random numbers, which are the same for every question."""

    max_depth: int
    words: RandomWords
    """These are the words from which each tree draws its bootstrap sample."""
    states: Ints
    """These start the random numbers of each tree's splitter."""


def random_forest(
    X: Floats,
    y: Floats,
    questions: Questions,
    n_estimators: int,
    random_state: int,
    max_depth: int | None,
) -> Floats:
    """Return `RandomForestRegressor`'s predictions for the questions."""
    seeds = draw_seeds(random_state, n_estimators)
    return _average_trees(X, y, questions, seeds, seeds, max_depth or UNLIMITED)


def bagging(
    X: Floats, y: Floats, questions: Questions, n_estimators: int, random_state: int
) -> Floats:
    """Return `BaggingRegressor`'s predictions for the questions."""
    seeds = draw_seeds(random_state, n_estimators)
    return _average_trees(X, y, questions, seeds, tuple(map(draw_seed, seeds)), UNLIMITED)


def _average_trees(
    X: Floats,
    y: Floats,
    questions: Questions,
    sample_seeds: tuple[int, ...],
    tree_seeds: tuple[int, ...],
    max_depth: int,
) -> Floats:
    """Return the mean prediction of one tree per seed, each grown on its own bootstrap sample."""
    # Rejection sampling accepts over half of the random words, so the chance that this many are
    # too few is below 1e-20.
    words = random_words(sample_seeds, 3 * int((questions.stop - questions.start).max()) + 256)
    forest = _Forest(max_depth, words, np.array([draw_seed(seed) for seed in tree_seeds]))
    totals, hints = np.zeros((len(questions), questions.count)), no_hints(1)[0]
    for total, rows in zip(totals, rows_of_each_question(X, y, questions), strict=True):
        n = len(rows.y)
        histogram = np.empty(1 << (n - 1).bit_length(), np.uint32)
        examples = np.arange(n, dtype=np.uint32)
        sample = Sample(rows.y, counts=histogram[:n], grains=np.zeros(n), noise=0.0)
        work, exact_work = workspace_for(rows), exact_workspace_for(rows)
        _add_trees(forest, rows, sample, work, exact_work, hints, histogram, examples, total)
    return totals / len(words)


@in_place_kernel
def _add_trees(
    forest: _Forest,
    rows: Rows,
    sample: Sample,
    work: Workspace,
    exact_work: TwinWorkspace,
    hints: Records,
    histogram: Counts,
    examples: RowNumbers,
    total: Floats,
) -> None:
    """Add each tree's predictions to `total`. `sample.counts` is the start of `histogram`."""
    n, depth, root = len(rows.y), forest.max_depth, as_int(ROOT)
    for tree in range(len(forest.words)):
        _bootstrap(forest.words[tree], n, histogram)
        is_whole = len(total) > _FEW_QUERIES
        is_tied, rounded_nodes = grow(rows, sample, work, hints, root, depth, n, is_whole)
        if is_tied and not is_whole:  # Only a whole tree leaves hints.
            is_tied, rounded_nodes = grow(rows, sample, work, hints, root, depth, n, not is_whole)
        if is_tied:
            fit = Fit(examples, rows.y, sample.counts, forest.states[tree], depth)
            grow_exactly(rows, fit, exact_work, hints, rounded_nodes, n)
        for query in range(len(total)):
            total[query] += rows.predictions[n + query]


@subroutine
def _bootstrap(words: RandomWords, n: int, histogram: Counts) -> None:
    """Count the draws of `randint(0, n, n)`, which takes each word's low bits if they are below n.

    The length of `histogram` is the least power of two that is n or more.
    """
    for value in range(len(histogram)):
        histogram[value] = 0
    mask, drawn, index = np.uint32(len(histogram) - 1), 0, np.uint64(0)
    while drawn < n:
        low_bits = np.uint32(words[index] & mask)
        histogram[low_bits] += 1
        drawn += as_int(low_bits < n)
        index += np.uint64(1)
