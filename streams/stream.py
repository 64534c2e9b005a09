"""`Stream`, a sequence of examples, and `Source`, the interface of datasets that produce one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
MAX_COLUMNS = 2_000
MAX_MAGNITUDE = 1e38
"""No feature or target may be larger, because scikit-learn's trees work in float32."""


@dataclass(frozen=True)
class Prior:
    """A zero-mean Gaussian process prior over functions, which are observed with Gaussian noise."""

    scale: float
    """This is the standard deviation of a linear function's weights, or an RBF one's values."""
    length_scale: float | None = None
    """This is the length scale of the RBF kernel. If None, the function is linear."""
    noise: float = 0.0


@dataclass(frozen=True, eq=False)
class Stream:
    """One seed's examples in the order in which they are revealed, then any held-out queries."""

    dataset: str
    seed: int
    X: Floats
    """These are the features as numbers, with text one-hot encoded."""
    y: Floats
    columns: tuple[str, ...]
    """These are the names of the columns of `X`."""
    known: Ints
    """For each row, this counts the columns of `X` that exist once the row has been seen.

    A category has no one-hot column until it first appears.
    """
    shown: tuple[tuple[str, NDArray[Any]], ...] = ()
    """These are the features as a language model sees them: a label, and numbers or text."""
    features: tuple[str, ...] = ()
    """These are the features' real names, which may differ from the labels in `shown`.

    The one-hot column of a category is named `feature=value`.
    """
    text: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """This maps the name of each of a table's text columns to its unencoded values."""
    title: str = ""
    """This is the dataset's name as it is written in prose."""
    target_name: str = ""
    """This is the target's name if a language model may be told it, and is otherwise empty."""
    truth: Floats | None = None
    """These are the targets without noise, if the generating function is known."""
    noise: float = 0.0
    """This is the standard deviation of the targets around `truth`."""
    prior: Prior | None = None
    """This is the Gaussian process from which the true function was drawn, if there is one."""
    times: Ints | None = None
    """For a group, these are the ranks of the examples' times among all the table's.

    Groups may share what happens at one time, so their streams are not independent either.
    """
    rows: Ints | None = None
    """For a table, these are the examples' row indices.

    Shuffles of one table share rows, so their streams are not independent.
    """
    steps: Ints | None = None
    """For a recorded sequence, these are the examples' step numbers. Otherwise row i is step i."""

    @property
    def is_table(self) -> bool:
        """True if the examples are rows of a table, and False if they were generated."""
        return self.rows is not None


class Source(Protocol):
    """A dataset, which produces a stream for each seed in the form that a study needs."""

    @property
    def name(self) -> str:
        """The dataset's name in options and results."""

    @property
    def is_table(self) -> bool:
        """True if the dataset is a table of fixed rows, and False if it generates examples."""

    @property
    def size(self) -> int | None:
        """The number of examples in the longest stream, or None if it is unlimited."""

    @property
    def seeds(self) -> Sequence[int] | None:
        """The seeds of the data's own groups, or None if any seed gives a stream."""

    @property
    def identity(self) -> str:
        """A string that is equal for two sources only if their streams may be pooled."""

    def online(self, seed: int, rows: int) -> Stream:
        """Return a stream of the first `rows` examples. A longer one begins with a shorter one."""

    def with_queries(self, seed: int, rows: int, queries: int) -> Stream:
        """Return a stream of `rows` examples followed by `queries` held-out examples.

        Neither part depends on the size of the other.
        """

    def split(self, seed: int, rows: int) -> Stream:
        """Return `rows` examples followed by one held-out example, as the paper drew them."""


def feature_names(count: int) -> tuple[str, ...]:
    """Return the paper's names for anonymous features: "Feature 0", "Feature 1" and so on."""
    return tuple(f"Feature {i}" for i in range(count))
