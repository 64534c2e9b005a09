"""Finding the plateau of a learning curve."""

import numpy as np
import polars as pl
import pytest

import regret
from analysis.stats.plateau import find_plateau
from benchmarks.known_datasets import sometimes_tall
from tests.conftest import study

SIZES = np.array([20, 50, 60, 70, 80, 90, 100, 150, 200, 250, 300, 400, 500])


def answers(curve, seeds, queries):
    rng = np.random.RandomState(0)
    for _ in range(60):
        query = rng.exponential(size=(seeds, 1, queries))
        yield find_plateau(
            curve[:, None] * query * rng.gamma(8, 1 / 8, (seeds, 13, queries)), SIZES, 0.05
        )


def test_a_known_plateau_is_found():
    found = list(answers(np.maximum(100 / SIZES, 1), 20, 100))
    assert sum(f.answer == "still improving" for f in found) <= 4
    assert all(f.low <= 100 <= f.high for f in found if f.size)
    assert sum(f.answer == "plateau" for f in answers(np.maximum(100 / SIZES, 1), 80, 100)) >= 56
    assert np.median([f.size for f in found if f.size]) == 100


def test_a_curve_that_keeps_falling_has_no_plateau():
    assert {f.answer for f in answers(SIZES**-0.3, 20, 100)} == {"still improving"}
    assert sum(f.answer == "plateau" for f in answers(SIZES**-0.3, 3, 1)) == 0
    assert {f.answer for f in answers(SIZES**0.0, 1, 100)} == {"too few seeds to tell"}


def test_a_small_but_real_gain_from_the_last_doubling_is_no_plateau():
    found = list(answers(0.97 ** np.log2(SIZES), 80, 100))
    assert sum(f.answer == "still improving" for f in found) >= 54
    assert sum(f.gain.low <= 0.03 <= f.gain.high for f in found) >= 54


def test_the_gain_between_nearby_sizes_is_scaled_to_one_doubling():
    sizes = np.array([10, 30])
    loss = np.ones((3, 1, 5)) * (1 / sizes)[:, None]
    assert find_plateau(loss, sizes, 0.05).gain.mean == pytest.approx(0.5)


def test_a_curve_that_rises_at_its_end_has_no_plateau():
    curve = np.where(SIZES < 400, SIZES**-0.1, 2)
    assert {f.answer for f in answers(curve, 20, 100)} == {"getting worse"}


def test_a_plateau_is_not_placed_where_failed_fits_have_only_become_too_rare_to_see():
    """A fit fails until it has seen a category that 3% of the examples have."""
    rng, sizes, too_early = np.random.default_rng(0), np.r_[20:100:10, 100:501:50], 0
    true_start = sizes[1 + 33 * 0.97**sizes <= 1.05][0]
    for _ in range(200):
        has_failed = rng.geometric(0.03, size=(20, 1, 1)) > sizes[:, None]
        found = find_plateau(rng.exponential(size=(20, 1, 20)) + 33 * has_failed, sizes, 0.05)
        too_early += found.answer == "plateau" and found.high < true_start
    assert too_early / 200 < 0.1


@pytest.mark.parametrize(
    ("curve", "answer"),
    [
        ([3, 2, 1], "too few sizes to tell"),
        ([1, 1, 2], "too few sizes to tell"),
        ([3, 1, 1], "plateau"),
    ],
)
def test_a_change_between_distant_sizes_is_not_put_down_to_the_last_doubling(curve, answer):
    noise = np.random.RandomState(0).exponential(size=(20, 1, 100))
    found = find_plateau(noise * np.array(curve)[:, None], np.array([10, 100, 1000]), 0.05)
    assert (found.answer, found.gain) == (answer, None)


def test_a_plateau_is_of_the_mean_loss_even_if_a_few_seeds_have_far_larger_targets():
    settings = {"datasets": [sometimes_tall], "learners": "knn_v1", "seeds": 40}
    summary = study(regret.Plateau, **settings).summary
    start = summary["plateau_size"][0] or summary["step"][-1]
    assert summary.filter(pl.col("step") >= start)["mean_loss"].max() <= (
        1.06 * summary["mean_loss"][-1]
    )


def test_a_constant_does_not_improve_because_its_spread_is_estimated_from_more_errors():
    settings = {"datasets": "friedman1", "noise": 1, "loss": "log", "sizes": [5, 10, 20, 40]}
    results = study(
        regret.Plateau, learners=[("constant", lambda h, q: 14.4)], seeds=60, **settings
    )
    assert results.summary["gain_low"][0] < 0 < results.summary["gain_high"][0]


def test_a_fixed_rule_with_rare_large_errors_does_not_get_worse_under_log_loss():
    def rare_jump(rng):
        return regret.Concept(
            lambda rng, n: rng.uniform(0, 10, n), lambda X: X[:, 0] + 10 * (X[:, 0] > 9.5), 0.3
        )

    settings = {"loss": "log", "sizes": [10, 20, 40, 80], "seeds": 200, "queries": 30}
    learner = ("fixed", lambda history, query: query[0])
    summary = study(regret.Plateau, datasets=[rare_jump], learners=[learner], **settings).summary
    assert (summary["plateau"][0], summary["gain"][0]) == ("plateau", 0)
