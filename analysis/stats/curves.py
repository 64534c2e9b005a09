"""`Curves`: the steps of several streams, which may differ in length, laid end to end."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from analysis.stats.intervals import Floats, Ints

Mask = NDArray[np.bool_]
_MIN_GROUPS = 5
"""A figure or a verdict reaches only as far as this many groups do, or as half of them do."""


@dataclass(frozen=True)
class Curves:
    """A selection of steps from some streams, in order of stream and then of step.

    It holds no values. Its methods take a flat array with one value for each selected step.
    """

    cells: Ints
    """The place of each step in the flattened arrays from which they were selected."""
    seeds: Ints
    rows: Ints | None = None
    """The table row that each step shows. Shuffles of one table share their rows."""
    are_groups: bool = False
    """True if the streams are separate groups, which may differ in length and in nature."""

    @classmethod
    def of_block(cls, seeds: int, steps: int, rows: Ints | None = None) -> Self:
        """Select every step of an array of seeds by steps."""
        flat_rows = None if rows is None else rows.ravel()
        return cls(np.arange(seeds * steps), np.arange(seeds).repeat(steps), flat_rows)

    @cached_property
    def starts(self) -> Ints:
        """The index of each stream's first step."""
        return np.flatnonzero(np.diff(self.seeds, prepend=self.seeds[:1] - 1))

    @cached_property
    def lengths(self) -> Ints:
        """The number of steps in each stream."""
        return np.diff(self.starts, append=len(self.seeds))

    @cached_property
    def stream(self) -> Ints:
        """For each step, the index of its stream."""
        return np.arange(len(self.starts)).repeat(self.lengths)

    @cached_property
    def position(self) -> Ints:
        """For each step, the number of its stream's steps that come before it."""
        return np.arange(len(self.seeds)) - self.starts[self.stream]

    @property
    def reach(self) -> int:
        """The length up to which there are enough streams to speak for all of them."""
        needed = min(_MIN_GROUPS, -(-len(self.lengths) // 2)) if self.are_groups else 1
        return int(np.sort(self.lengths)[-needed])

    def take(self, array: NDArray[Any]) -> Floats:
        """Return the selected steps' values, from an array like the one they were selected from."""
        return np.asarray(array.ravel()[self.cells], dtype=float)

    def where(self, keep: Mask) -> Self:
        """Select some of the steps."""
        rows = None if self.rows is None else self.rows[keep]
        return replace(self, cells=self.cells[keep], seeds=self.seeds[keep], rows=rows)

    def after(self, skipped: Ints) -> Mask:
        """Return a mask of the steps that follow the first `skipped[i]` of each stream i."""
        return self.position >= skipped[self.stream]

    def sums(self, values: Floats) -> Floats:
        """Return the sum of each stream's values."""
        return np.add.reduceat(values, self.starts)

    def means(self, values: NDArray[Any]) -> Floats:
        """Return, for each step, the mean of its stream's values."""
        return (self.sums(values) / self.lengths)[self.stream]

    def until_first(self, is_gap: Mask) -> Self:
        """Select each stream's steps up to its first gap."""
        gaps = is_gap.cumsum()
        return self.where(gaps == (gaps - is_gap)[self.starts][self.stream])

    def largest_block(self) -> Self:
        """Select the largest block of streams by first steps in which all are equally long."""
        if not len(self.cells):
            return self
        horizon = largest_horizon(self.lengths.clip(max=self.reach))
        return self.where((self.lengths >= horizon)[self.stream] & (self.position < horizon))


def largest_horizon(lengths: Ints) -> int:
    """Return the length at which the streams that are at least so long have the most steps.

    >>> largest_horizon(np.array([3, 40, 50, 100]))
    40
    """
    ascending = np.sort(lengths)
    return int(ascending[np.argmax(ascending * np.arange(len(lengths), 0, -1))])
