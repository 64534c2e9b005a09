"""Batches of neighbouring questions, whose boosting runs advance together, one in each lane."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from regret.learners.fast.jit import subroutine
from regret.learners.fast.trees.lanes import MAX_DEPTH, MAX_EXAMPLES, NO_LANES, Lanes, lanes_for
from regret.learners.fast.trees.rows import (
    Counts,
    Floats32,
    Keys,
    Rows,
    Sample,
    rows_of_each_question,
)
from regret.learners.fast.vectors import LANES
from regret.questions import Questions
from streams.stream import Floats, Ints

_MIN_FULL_LANES = 8
"""Growing trees in all the lanes takes about as long as growing this many one by one."""
_MAX_CELLS = 200_000
"""Each lane has a copy of its examples, so a larger table goes one question at a time."""


class Batch(NamedTuple):
    """Some questions' `Rows` and `Sample`. Each array is indexed by lane first, and is padded."""

    examples: Ints
    queries: int
    columns: Floats32
    y: Floats
    sorted_keys: Keys
    predictions: Floats
    targets: Floats
    counts: Counts
    grains: Floats
    noise: Floats


def batches_of(
    X: Floats, y: Floats, questions: Questions, depth: int
) -> Iterator[tuple[Batch, Lanes]]:
    """Yield the questions in batches, in order. One that would gain nothing from lanes is alone."""
    own_rows, first = rows_of_each_question(X, y, questions), 0
    while first < len(questions):
        start, stop = questions.start[first:][:LANES], questions.stop[first:][:LANES]
        shared = slice(start.min(), stop.max())
        span = shared.stop - shared.start
        fills_lanes = (stop - start).sum() >= _MIN_FULL_LANES * span
        fits = span <= MAX_EXAMPLES and span * X.shape[1] <= _MAX_CELLS
        count, lanes = 1, NO_LANES
        if fills_lanes and fits and depth <= MAX_DEPTH:
            count, lanes = len(start), lanes_for(X[shared], start - shared.start, depth)
        yield _stacked(list(islice(own_rows, count))), lanes
        first += count


def _stacked(each: list[Rows]) -> Batch:
    """Put some questions' rows in a batch. Each sample has every example once, and no noise."""
    examples = np.array([len(rows.y) for rows in each])
    features, queries = len(each[0].columns), len(each[0].predictions) - len(each[0].y)
    shape = lanes, longest = len(each), examples.max()
    batch = Batch(
        examples,
        queries,
        columns=np.empty((lanes, features, longest + queries), np.float32),
        y=np.zeros(shape),
        sorted_keys=np.empty((lanes, features * longest), np.uint64),
        predictions=np.empty((lanes, longest + queries)),
        targets=np.zeros(shape),
        counts=np.ones(shape, np.uint32),
        grains=np.zeros(shape),
        noise=np.zeros(lanes),
    )
    for lane, rows in enumerate(each):
        batch.columns[lane, :, : len(rows.predictions)] = rows.columns
        batch.y[lane, : len(rows.y)] = batch.targets[lane, : len(rows.y)] = rows.y
        batch.sorted_keys[lane, : len(rows.sorted_keys)] = rows.sorted_keys
    return batch


def rows_in(batch: Batch, lane: int) -> Rows:
    """Return the rows of one lane's question. Their `columns` may go on past the last query."""
    n, columns = batch.examples[lane], batch.columns[lane]
    keys = batch.sorted_keys[lane][: len(columns) * n]
    return Rows(columns, batch.y[lane][:n], keys, batch.predictions[lane][: n + batch.queries])


@subroutine
def sample_in(batch: Batch, lane: int) -> Sample:
    """Return what the next tree of one lane is fitted to."""
    n = batch.examples[lane]
    targets, counts, grains = batch.targets[lane], batch.counts[lane], batch.grains[lane]
    return Sample(targets[:n], counts[:n], grains[:n], batch.noise[lane])


rows_in_kernel = subroutine(rows_in)
"""This is `rows_in`, for kernels to call."""


def longest_rows(batch: Batch) -> Rows:
    """Return the rows of the question with the most examples. Its buffers suit every lane."""
    return rows_in(batch, int(batch.examples.argmax()))
