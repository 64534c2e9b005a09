"""Growth fits and verdicts, on regret curves whose growth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import curve_fit

from analysis import classify_growth
from analysis.stats.curves import Curves
from analysis.stats.growth import judge_steps
from benchmarks.calibration import NOISES, by_steps

T = np.arange(1, 501)


def test_a_burst_of_loss_that_all_seeds_share_is_not_a_trend():
    expected = np.where((T > 200) & (T <= 220), 60, 1)
    growth = classify_growth(expected * np.random.RandomState(0).exponential(size=(30, 500)))
    assert growth.verdict == "inconclusive"


@pytest.mark.parametrize("are_groups", [False, True])
@pytest.mark.parametrize("streams", [20, 100])
def test_a_steady_rate_of_rare_large_losses_is_not_a_fall(streams, are_groups):
    curves = replace(Curves.of_block(streams, 100, None), are_groups=are_groups)
    skipped, margin, verdicts = np.full(streams, 25), np.zeros(streams * 100), []
    for run in range(100):
        rng = np.random.default_rng(run)
        excess = rng.exponential(size=(streams, 100)) / T[:100]
        excess += 1000 * (rng.random(excess.shape) < 0.005)
        verdict, _ = judge_steps(
            excess.ravel(), curves, skipped, rounding=0, limit_margin=margin, baselines=[]
        )
        verdicts.append(verdict)
    assert verdicts.count("sublinear") + verdicts.count("slow") <= 5


def test_growth_fits_equal_least_squares():
    excess = np.random.RandomState(0).exponential(size=(3, 500)) / T**0.4
    growth, regret = classify_growth(excess), excess.mean(axis=0).cumsum()
    for name, curve in {"linear": lambda t: t, "sqrt": np.sqrt, "log": np.log}.items():
        (a, b), _ = curve_fit(lambda x, a, b: a * x + b, curve(T), regret)
        r2 = 1 - ((regret - a * curve(T) - b) ** 2).sum() / regret.var() / 500
        fit = growth.fits[name]
        assert (fit.slope, fit.intercept, fit.r2) == pytest.approx((a, b, r2), rel=1e-4)


@pytest.mark.parametrize("noise", ["exponential", "half-normal"])
@pytest.mark.parametrize(
    ("scenario", "steps", "seeds", "verdict", "least", "most"),
    [
        *((s, t, 3, "sublinear", 0, 0.05) for s in ("constant", "warm-up") for t in (100, 500)),
        *((s, 500, 10, "linear", 0.9, 1) for s in ("constant", "warm-up")),
        ("sqrt", 500, 3, "sublinear", 0.95, 1),
        ("log", 100, 3, "sublinear", 0.95, 1),
    ],
)
def test_verdicts_on_known_growth_have_the_expected_rates(
    noise, scenario, steps, seeds, verdict, least, most
):
    assert least <= by_steps(scenario, noise, steps, seeds, runs=400)[verdict] <= most


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("steps", "seeds"), [(20, 1), (100, 3), (500, 1)])
def test_a_constant_excess_is_rarely_said_to_fall(noise, steps, seeds):
    assert by_steps("constant", noise, steps, seeds, runs=300)["wrongly falling"] <= 0.05


@pytest.mark.parametrize("alpha", [0.0, 0.5, 1.0, 1.5])
def test_the_exponent_of_an_exact_power_law_is_recovered(alpha):
    assert classify_growth(T ** (alpha - 1)).exponent == pytest.approx(alpha, abs=0.02)


@pytest.mark.parametrize(
    ("excess", "best_fit", "verdict"),
    [
        (np.zeros((3, 100)), "constant", "flat"),
        (-np.ones((3, 100)), "linear", "flat"),
        (np.where(T < 30, 5.0, 0.0), "log", "flat"),
        (np.zeros((3, 19)), "constant", "inconclusive"),
        ([[1.0]], "too_short", "inconclusive"),
        ([[1.0, 2.0]], "too_short", "inconclusive"),
        (np.ones((1, 5)), "linear", "inconclusive"),
        (np.full((2, 100), 1e200), "linear", "linear"),
    ],
)
def test_a_degenerate_curve_gets_a_fit_and_a_verdict_without_nan(excess, best_fit, verdict):
    growth = classify_growth(excess)
    assert (growth.best_fit, growth.verdict) == (best_fit, verdict)
    assert "nan" not in repr(growth)


@pytest.mark.parametrize(
    ("alpha", "at", "without_it", "with_it"),
    [(1, 130, "linear", "linear"), (0.5, 490, "sublinear", "inconclusive")],
)
def test_one_wild_prediction_makes_no_trend_but_may_hide_one(alpha, at, without_it, with_it):
    scales = [[1], [1000], [0.001]]
    excess = np.random.RandomState(1).exponential(size=(3, 500)) * scales * T ** (alpha - 1)
    assert classify_growth(excess).verdict == without_it
    excess[0, at] = 1e9
    assert classify_growth(excess).verdict == with_it


def test_flat_needs_an_excess_that_is_shown_to_be_none():
    noise = np.random.RandomState(2).normal(size=(10, 500))
    verdicts = [classify_growth(noise + mean).verdict for mean in (-1, 0, 0.02, 1)]
    assert verdicts == ["flat", "inconclusive", "inconclusive", "linear"]
    assert classify_growth(noise, rounding=0.2).verdict == "flat"
    assert classify_growth(1e-6 * (noise + 1)).verdict == "linear"


def test_an_end_that_the_data_do_not_bound_is_none_and_not_the_end_of_the_search():
    rising = classify_growth(T**6.0)
    assert (rising.exponent, rising.exponent_low, rising.exponent_high) == (None, 1, None)


def test_an_exponent_between_the_thresholds_is_slow():
    verdicts = [classify_growth(T ** (alpha - 1)).verdict for alpha in (0.7, 0.85, 1)]
    assert verdicts == ["sublinear", "slow", "linear"]


def ends_after_a_streak(errors):
    return np.convolve(errors < 1.1, np.ones(8))[: len(errors)] >= 8


def ends_at_a_failure(errors):
    return errors > 2.3


@pytest.mark.parametrize(("is_end", "alpha"), [(ends_after_a_streak, 1), (ends_at_a_failure, 0.7)])
def test_groups_that_end_because_of_their_losses_show_no_false_trend(is_end, alpha):
    covered = 0
    for run in range(20):
        errors = abs(np.random.default_rng(run).normal(size=(200, 200)))
        lengths = np.array([np.append(is_end(each)[:-1], True).argmax() + 1 for each in errors])
        is_kept = (T[:200] <= lengths[:, None]) & (lengths[:, None] >= 20)
        curves = replace(Curves.of_block(200, 200), are_groups=True).where(is_kept.ravel())
        excess = curves.take(errors * T[:200] ** (alpha - 1.0))
        _, found = judge_steps(
            excess, curves, curves.lengths // 4, rounding=0, limit_margin=0 * excess, baselines=[]
        )
        covered += found.low < alpha < found.high
    assert covered >= 17
