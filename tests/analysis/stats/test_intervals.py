"""The coverage of intervals."""

import numpy as np

from analysis.stats.intervals import ratio_interval


def test_a_ratios_interval_holds_although_one_of_three_seeds_outweighs_the_others():
    rng, covered = np.random.RandomState(0), 0
    for _ in range(1000):
        scales = rng.lognormal(sigma=1.5, size=(3, 1))
        above, below = (mean * scales * rng.exponential(size=(3, 50)) for mean in (2, 1))
        found = ratio_interval(above.ravel(), below.ravel(), np.arange(3).repeat(50))
        covered += found is None or found.low <= 2 <= found.high
    assert covered >= 930
