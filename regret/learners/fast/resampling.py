"""Drawing examples by weight, as `RandomState.choice` does, from its raw random words."""

from typing import NamedTuple

import numpy as np

from regret.learners.fast.jit import subroutine
from regret.learners.fast.trees.draws import RandomWords
from regret.learners.fast.trees.rows import Counts, RowNumbers
from streams.stream import Floats

_BUCKETS_PER_EXAMPLE = 2


class Resampler(NamedTuple):
    """The buffers for drawing as many examples as there are."""

    edges: Floats
    """These are the cumulative weights. A point from edge i to edge i + 1 draws example i."""
    points: Floats
    guide: RowNumbers
    """For each of some equal buckets of points, no point in it draws an earlier example."""


def resampler_for(examples: int) -> Resampler:
    """Allocate the buffers for resampling this many examples."""
    return Resampler(
        edges=np.empty(examples + 1),
        points=np.empty(examples),
        guide=np.empty(_BUCKETS_PER_EXAMPLE * examples + 2, np.uint32),
    )


@subroutine
def resample(
    weights: Floats, words: RandomWords, buffers: Resampler, sample: RowNumbers, counts: Counts
) -> float:
    """Draw a `sample` of examples in order, and write how often each example is in it to `counts`.

    Return the least distance of a point from an edge. A smaller error changes no draw.
    """
    n, edges, points = len(weights), buffers.edges, buffers.points
    guide = buffers.guide[: _BUCKETS_PER_EXAMPLE * n + 2]
    edges[0] = total = 0.0
    for row in range(n):
        total += weights[row]
        edges[row + 1] = total
        counts[row] = 0
    for draw in range(n):
        high, low = np.int32(words[2 * draw] >> 5), np.int32(words[2 * draw + 1] >> 6)
        points[draw] = (high * 2.0**26 + low) * 2.0**-53 * total
    edges[n] = np.inf  # A point that rounds up to the total still draws the last example.
    buckets_per_weight = _BUCKETS_PER_EXAMPLE * n / total
    _fill_guide(edges[:n], buckets_per_weight, guide)
    one, margin = np.uint64(1), np.inf
    for draw in range(n):
        point = points[draw]
        drawn = np.uint64(guide[np.uint32(point * buckets_per_weight)])
        drawn += np.uint64(edges[drawn + one] <= point)  # One step, with no branch, is usual.
        while edges[drawn + one] <= point:
            drawn += one
        sample[draw] = drawn
        counts[drawn] += 1
        below, above = point - edges[drawn], edges[drawn + one] - point
        nearest = below if below < above else above
        margin = nearest if nearest < margin else margin
    return margin


@subroutine
def _fill_guide(lower_edges: Floats, buckets_per_weight: float, guide: RowNumbers) -> None:
    """For each bucket, find the last example whose lower edge is in an earlier bucket."""
    for bucket in range(len(guide)):
        guide[bucket] = 0
    for row in range(1, len(lower_edges)):
        guide[np.uint32(lower_edges[row] * buckets_per_weight + 1)] += 1
    total = 0
    for bucket in range(len(guide)):
        total += guide[bucket]
        guide[bucket] = total
