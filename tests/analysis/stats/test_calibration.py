"""The coverage of predicted intervals."""

import numpy as np
import polars as pl
import pytest

import regret
from tests.conftest import predictions, row, study


def coverage(results, learner, level, after=0):
    rows = results.calibration.filter(pl.col("first_step") > after, learner=learner, level=level)
    return [np.average(rows[column], weights=rows["predictions"]) for column in ("coverage", "due")]


def posterior(history, query):
    covariance = np.linalg.inv(np.eye(5) + history.X.T @ history.X / 0.25)
    mean = query @ covariance @ history.X.T @ history.y / 0.25
    return mean, np.sqrt(query @ covariance @ query + 0.25)


def test_bayes_and_conformal_intervals_have_their_nominal_coverage():
    results = study(
        datasets="bayes_linear", learners="bayes,conformal:linear", steps=200, seeds=40, loss="crps"
    )
    assert coverage(results, "bayes", 0.9) == pytest.approx([0.9, 0.9], abs=0.02)
    assert coverage(results, "bayes", 0.5) == pytest.approx([0.5, 0.5], abs=0.02)
    assert coverage(results, "conformal:linear", 0.9, 100) == pytest.approx([0.9, 0.9], abs=0.03)
    late = results.calibration.filter(learner="bayes", level=0.9, first_step=101)
    assert late["width"][0] == pytest.approx(2 * 1.645 * 0.5, rel=0.03)
    assert (
        row(results, "conformal:linear")["late_loss"] < 0.75 * row(results, "linear")["late_loss"]
    )
    assert all(results.figure(name).axes for name in ("calibration", "width", "bands_bayes"))


def test_few_samples_are_compared_with_the_coverage_that_they_can_reach():
    async def five(history, query):
        rng = np.random.default_rng([history.seed, history.step, 99])
        return regret.Samples(rng.normal(*posterior(history, query), 5))

    results = study(datasets="bayes_linear", learners=[five], steps=100, seeds=20, loss="crps")
    assert coverage(results, "five", 0.9) == pytest.approx([4 / 6, 4 / 6], abs=0.03)
    assert "(67% due)" in results.tables["calibration"].text()


@pytest.mark.parametrize("comparator", ["truth", "online:bayes"])
def test_an_overconfident_learner_has_linear_regret_and_bayes_does_not(comparator):
    def sure(history, query):
        mean, std = posterior(history, query)
        return regret.Normal(mean, std / 10)

    chosen = {"datasets": "bayes_linear", "steps": 1000, "seeds": 2, "comparator": comparator}
    results = study(**chosen, learners=["bayes", sure], loss="crps")
    assert predictions(results, "sure") == pytest.approx(predictions(results, "bayes"))
    expected = "sublinear" if comparator == "truth" else "flat"
    assert results.summary["verdict"].to_list() == [expected, "linear"]
