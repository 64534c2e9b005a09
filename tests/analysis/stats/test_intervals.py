"""The coverage of intervals."""

import numpy as np
import pytest
from scipy.signal import lfilter

from analysis.stats.intervals import clustered_mean, mean_interval, ratio_interval


def test_a_ratios_interval_holds_although_one_of_three_seeds_outweighs_the_others():
    rng, covered = np.random.RandomState(0), 0
    for _ in range(1000):
        scales = rng.lognormal(sigma=1.5, size=(3, 1))
        above, below = (mean * scales * rng.exponential(size=(3, 50)) for mean in (2, 1))
        found = ratio_interval(above.ravel(), below.ravel(), np.arange(3).repeat(50))
        covered += found is None or found.low <= 2 <= found.high
    assert covered >= 930


@pytest.mark.parametrize("groups", [1, 12])
def test_events_that_outlast_a_batch_of_steps_seldom_pass_for_a_difference(groups):
    rng, false_answers = np.random.default_rng(0), 0
    seeds, steps = np.divmod(np.arange(groups * 100), 100)
    shared = {"rows": steps // 10, "times": steps // 5} if groups > 1 else {}
    for _ in range(400):
        events = lfilter([1], [1, -0.9], rng.normal(size=200))[100:]
        values = events[steps] + rng.normal(size=len(steps)) / 2
        false_answers += clustered_mean(values, seeds, **shared).p_value < 0.05
    assert false_answers / 400 < 0.1


def test_a_ratios_interval_holds_although_a_few_seeds_have_most_of_the_excess():
    rng, too_low = np.random.RandomState(0), 0
    for _ in range(1000):
        above = rng.chisquare(1, size=(5, 1)) * rng.exponential(size=(5, 50))
        found = ratio_interval(above.ravel(), rng.exponential(size=250), np.arange(5).repeat(50))
        too_low += found.high < 1
    assert too_low < 100


@pytest.mark.parametrize(("correlation", "most"), [(0, 14), (0.9, 20)])
def test_shuffling_a_series_does_not_hide_that_neighbouring_rows_are_alike(correlation, most):
    rng, misses = np.random.default_rng(0), 0
    for _ in range(200):
        a, b = abs(lfilter([1], [1, -correlation], rng.normal(size=(2, 365))))
        rows = np.array([rng.permutation(365) for _ in range(3)])
        misses += mean_interval((a - b)[rows], rows).p_value < 0.05
    assert 2 <= misses <= most
