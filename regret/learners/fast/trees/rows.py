"""One question's rows, laid out for growing trees, and the rules that all our trees share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regret.learners.fast.jit import as_int, subroutine
from regret.questions import Questions
from streams.stream import Floats

Floats32 = NDArray[np.float32]
RowNumbers = NDArray[np.uint32]
Counts = NDArray[np.uint32]
Places = NDArray[np.uint8]
"""For each row, this is the number of the node that it is in."""
Keys = NDArray[np.uint64]
"""A key has a value's rank in its high half, and its row in its low half."""
Records = NDArray[Any]
"""This is a structured array. Its dtype, where it is defined, explains the fields."""

RANK_SHIFT = np.uint64(32)
UNLIMITED = 2**31 - 1
"""This is the maximum depth of a tree that has none."""
MIN_SPLIT_GAP = np.float32(1e-7)
"""scikit-learn never splits between values this close."""

HINT = np.dtype([("feature", np.int64), ("threshold", np.float64)])
"""A hint is a split that scikit-learn is certain to make, or has the feature `NO_HINT`."""
NO_HINT = -1
HINTED_NODES = 16
"""A tree has hints for the nodes numbered below this. Node 1 is the root, and node k has the
children 2k and 2k + 1."""
ALL_NODES = -1
"""This set of nodes has them all. A set is an integer, with bit k for node k."""
ROOT = 1 << 1
"""This set of nodes has only the root."""


class Rows(NamedTuple):
    """One question's examples, followed by its queries."""

    columns: Floats32
    """These are the features of all the rows, indexed by feature and row."""
    y: Floats
    """These are the examples' targets."""
    sorted_keys: Keys
    """These are the examples sorted by the first feature, then by the second, and so on."""
    predictions: Floats
    """This holds the latest tree's prediction for each row that it was asked to predict."""


class Sample(NamedTuple):
    """What one tree is fitted to. Each array has an element for each example."""

    targets: Floats
    counts: Counts
    """These are the times that each example was drawn. They sum to the number of examples."""
    grains: Floats
    """Each target is a whole multiple of the last bit of its grain. A grain of 0 says nothing."""
    noise: float
    """This bounds the difference between a target and scikit-learn's."""


def rows_of_each_question(X: Floats, y: Floats, questions: Questions) -> Iterator[Rows]:
    """Yield the rows of each question in turn."""
    columns = np.ascontiguousarray(X.T, np.float32)
    first, last = questions.start.min(), questions.stop.max()
    ranks = np.zeros(columns.shape, np.uint64)
    ranks[:, first:last] = ranks_of(columns[:, first:last])
    for shown, asked in questions.spans():
        both = np.concatenate([columns[:, shown], columns[:, asked]], axis=1)
        yield Rows(both, y[shown].copy(), sorted_keys_of(ranks[:, shown]), np.empty(both.shape[1]))


def ranks_of(columns: Floats32) -> Keys:
    """Return how many values of its feature are below each value."""
    return np.array([np.sort(values).searchsorted(values) for values in columns], np.uint64)


def sorted_keys_of(ranks: Keys) -> Keys:
    """Return the keys of some rows, sorted by the first feature, then by the second, and so on."""
    keys = ranks << RANK_SHIFT | np.arange(ranks.shape[1], dtype=np.uint64)
    keys.sort()
    return keys.ravel()


def no_hints(trees: int) -> Records:
    """Return a table of hints, indexed by tree and node, in which no split is certain."""
    hints = np.empty((trees, HINTED_NODES), HINT)
    hints["feature"] = NO_HINT
    return hints


@subroutine
def split_ranges(right: Records, left: Records, left_size: int, left_routed: int) -> None:
    """Make the node `right` its own right child, and give `left` the start of its ranges."""
    left["start"], left["first_routed"] = right["start"], right["first_routed"]
    left["stop"] = right["start"] = right["start"] + left_size
    left["last_routed"] = right["first_routed"] = right["first_routed"] + left_routed
    left["depth"] = right["depth"] = right["depth"] + 1


@subroutine
def units_per_target(largest: float, examples: int) -> float:
    """Return the factor that turns weighted targets into whole numbers, which a leaf adds up.

    Such a sum is the same in any order, so its last bits do not depend on how the tree was found.
    It fits in 63 bits, and a unit is `examples` / 1024 times EPS times the `largest` target.
    """
    return 2.0**62 / ((largest + 1e-280) * examples)


@subroutine
def threshold_between(below: np.float32, above: np.float32) -> float:
    """Return the threshold that scikit-learn puts between two neighbouring values."""
    return np.float64(below) / 2 + np.float64(above) / 2


@subroutine
def route(rows: RowNumbers, column: Floats32, threshold: float) -> int:
    """Move the rows whose value is at most `threshold` to the front, and return their number."""
    left = np.uint64(0)  # With unsigned indices, numba omits its check for negative ones.
    for index in range(len(rows)):
        row = rows[index]
        rows[index] = rows[left]
        rows[left] = row
        left += np.uint64(column[row] <= threshold)
    return as_int(left)
