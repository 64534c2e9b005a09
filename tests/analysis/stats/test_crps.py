"""The continuous ranked probability score (CRPS)."""

import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import regret
from analysis.stats import crps, distributions
from tests.conftest import study

NUMBERS = st.floats(-9, 9).map(lambda value: round(value, 2))
SPREADS = st.floats(0.05, 5)


def by_integration(cdf, breaks):
    """Return the CRPS for a target of 0, by integrating its definition."""
    edges = sorted({-99, 0, 99, *breaks})
    return sum(
        integrate.quad(lambda x: (cdf(x) - (x >= 0)) ** 2, a, b)[0]
        for a, b in itertools.pairwise(edges)
    )


def fair_part(draws):
    """Return the bias of the draws' empirical CRPS, which the fair CRPS subtracts."""
    return abs(np.subtract.outer(draws, draws)).mean() / 2 / max(len(draws) - 1, 1)


def three_ways(history, query):
    last = history.y[-1]
    forms = [last, regret.Normal(last, 2), regret.Samples([last + 9, last, None, last - 1]), None]
    return forms[history.step % 4]


async def awaited(history, query):
    return three_ways(history, query)


@settings(max_examples=25)
@given(NUMBERS, SPREADS, st.lists(NUMBERS, min_size=1, max_size=6), NUMBERS, st.integers(0, 99))
def test_crps_equals_its_numerical_integral(mean, std, draws, point, seed):
    def normal(x):
        return stats.norm.cdf(x, mean, std)

    def empirical(x):
        return np.mean(np.array(draws) <= x)

    breaks = [*draws, point, mean]
    assert crps.of_normal(np.array([mean]), np.array([std])) == pytest.approx(
        by_integration(normal, breaks), abs=1e-6
    )
    assert crps.of_samples(pl.Series([draws])) == pytest.approx(
        by_integration(empirical, breaks) - fair_part(draws), abs=1e-6
    )
    a, b, c, d = weights = np.random.RandomState(seed).dirichlet(np.ones(4))
    parts = [([mean], std), ([*draws, np.nan], 0), ([point], 0), ([point], 1)]
    forecasts = [
        distributions.Forecasts(np.array([errors]), np.array([s], float), True, losses=None)
        for errors, s in parts
    ]

    def mixture(x):
        return a * normal(x) + b * empirical(x) + c * (x >= point) + d * stats.norm.cdf(x, point)

    assert crps.of_mixture(forecasts, weights[None]) == pytest.approx(
        by_integration(mixture, breaks) - b**2 * fair_part(draws), abs=1e-6
    )


@given(st.lists(NUMBERS, min_size=3, max_size=9))
def test_the_crps_of_a_fits_residuals_leaves_out_the_scored_step(errors):
    errors = np.array(errors)
    others = [(error - np.delete(errors, at)).tolist() for at, error in enumerate(errors)]
    assert crps.of_own_errors(errors) == pytest.approx(crps.of_samples(pl.Series(others)), abs=1e-9)


@pytest.mark.parametrize("count", [2, 3, 10, 50])
def test_the_expected_crps_of_samples_does_not_depend_on_their_number(count):
    draws = np.random.RandomState(count).normal(0.7, 2, (40_000, count))
    expected = crps.of_normal(np.array([0.7]), np.array([2.0]))[0]
    assert crps.of_samples(distributions.as_lists(draws)).mean() == pytest.approx(
        expected, rel=0.02
    )


@pytest.mark.parametrize(
    ("kind", "rules"),
    [
        (regret.Simulate, {}),
        (regret.Plateau, {"sizes": [4, 5, 6, 7], "queries": 3}),
        (regret.Compare, {"examples": 6, "seeds": 4}),
    ],
)
def test_points_normals_and_samples_are_scored_stored_and_rescored(kind, rules):
    learners = [three_ways, awaited, "last"]
    points = study(kind, learners=learners, **rules)
    scored = study(kind, learners=learners, loss="crps", **rules)
    assert regret.Report(runs="run").run(quiet=True, report=False).steps.equals(scored.steps)
    assert scored.steps["prediction"].equals(points.steps["prediction"])
    for step, before in zip(scored.steps.to_dicts(), points.steps["loss"], strict=True):
        error, expected = step["prediction"] - step["target"], before
        if step["learner"] != "last" and step["step"] % 4 == 1:
            expected = by_integration(stats.norm(np.clip(error, -80, 80), 2).cdf, [error])
            expected += max(abs(error) - 80, 0)
        elif step["learner"] != "last" and step["step"] % 4 == 2:
            expected = np.mean([abs(error + 9), abs(error), abs(error - 1)]) - 10 / 3
        assert step["loss"] == pytest.approx(expected, abs=1e-5)
