"""Predictions in the form of quantiles."""

from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from scipy import stats

import regret
from analysis.stats import crps, log_loss
from analysis.stats.quantiles import log_mass_at_zero, quantiles_of
from tests.analysis.stats.test_log_loss import losses, posterior
from tests.conftest import report, study

PERCENTILES, DECILES = np.arange(1, 100) / 100, np.arange(1, 10) / 10
NORMAL = {len(levels): stats.norm.ppf(levels) for levels in (PERCENTILES, DECILES)}


def as_quantiles(normal, levels):
    return regret.Quantiles(levels, normal.mean + normal.std * NORMAL[len(levels)])


def percentiles(history, query):
    return as_quantiles(posterior(history, query), PERCENTILES)


def deciles(history, query):
    return as_quantiles(posterior(history, query), DECILES)


def sometimes(history, query):
    crossed, broken = (
        regret.Quantiles([0.25, 0.75], [5, 1]),
        regret.Quantiles([0.1, 0.9], [1, None]),
    )
    return [crossed, 3.0, broken, regret.Samples([2, 4])][history.step % 4]


@pytest.mark.parametrize("loss", ["crps", "log"])
def test_the_posteriors_quantiles_score_as_it_does_and_never_clearly_better(loss):
    learners = [percentiles, deciles, "bayes"]
    settings = {"datasets": "bayes_linear", "steps": 100, "seeds": 10, "workers": 1}
    results = study(learners=learners, loss=loss, **settings)
    exact = losses(results, "bayes")
    for name in ("percentiles", "deciles"):
        assert losses(results, name).mean() == pytest.approx(exact.mean(), rel=0.01)
        by_seed = (losses(results, name) - exact).reshape(10, -1).mean(axis=1)
        assert stats.ttest_1samp(by_seed, 0, alternative="less").pvalue > 0.05
    widths = results.calibration.pivot("learner", index=["first_step", "level"], values="width")
    assert widths["percentiles"].to_list() == pytest.approx(widths["bayes"].to_list())


@pytest.mark.parametrize("levels", [PERCENTILES, DECILES], ids=len)
def test_the_expected_crps_of_quantiles_is_above_that_of_the_true_distribution(levels):
    targets = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    errors = pl.Series(NORMAL[len(levels)] - targets[:, None]).arr.to_list()
    found = crps.of_quantiles(pl.Series([levels] * len(targets)), errors).mean()
    assert 1 < found / crps.of_normal(targets, np.ones(len(targets))).mean() < 1.01


@pytest.mark.parametrize("values", [[-1, 0.3, 4], [0.05, 0.05, 2], [1, 1, 1]])
def test_the_cells_probabilities_sum_to_one_and_agree_with_the_quantiles(values):
    levels, values, targets = np.array([0.1, 0.5, 0.8]), np.array(values), np.arange(-600, 900) / 10
    lists = {
        "levels": [levels.tolist()] * len(targets),
        "quantiles": (values - targets[:, None]).tolist(),
    }
    logs = -log_loss.of_rows(pl.DataFrame(lists | {"error": 0.0, "cell": 0.1}))
    assert np.isfinite(logs).all()
    assert np.exp(logs).sum() == pytest.approx(1)
    wanted = np.array([0.02, 0.3, 0.7, 0.95])
    found = targets[np.exp(logs).cumsum().searchsorted(wanted)]
    assert found == pytest.approx(quantiles_of(wanted, levels, values), abs=0.1)


@pytest.mark.parametrize("loss", ["crps", "log"])
def test_quantiles_are_sorted_stored_and_mixed_like_other_answers(loss):
    points = study(learners=[sometimes, "hedge"]).steps.filter(learner="sometimes")
    assert points["status"].to_list()[:4] == ["ok", "invalid", "ok", "ok"]
    assert points["quantiles"].to_list()[:4] == [None, None, None, [1, 5]]
    assert points["prediction"][3] == 3
    results = study(learners=[sometimes, "hedge"], loss=loss)
    assert losses(results, "hedge") == pytest.approx(losses(results, "sometimes"))
    assert report().steps.equals(results.steps)


@pytest.mark.parametrize(
    ("levels", "values"),
    [([0.5], [1]), ([0.1, 0.9], [1]), ([0.9, 0.1], [1, 2]), ([0, 0.5], [1, 2]), ([10, 90], [1, 2])],
)
def test_levels_that_describe_no_distribution_are_refused(levels, values):
    with pytest.raises(ValueError, match="Quantiles"):
        regret.Quantiles(levels, values)


def test_the_log_loss_scores_many_rows_of_quantiles_in_one_call(monkeypatch):
    levels = [[0.25, 0.75], None, [0.1, 0.5, 0.9]] * 50
    quantiles = [[-1.0, 1.0], None, [-1.0, 3.0, 4.0]] * 50
    rows = pl.DataFrame({"levels": levels, "quantiles": quantiles, "error": 0.0, "cell": 0.1})
    counted = Mock(wraps=log_mass_at_zero)
    monkeypatch.setattr(log_loss, "log_mass_at_zero", counted)
    np.testing.assert_allclose(np.exp(-log_loss.of_rows(rows)), [0.025, np.nan, 0.01] * 50)
    assert counted.call_count == 1
