"""Relative losses, and paired comparisons of learners."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import ttest_1samp

import regret
from tests.conftest import report, row, study

UNEQUAL_SEEDS = {"datasets": "regression_ni22", "seeds": 3, "steps": 100}


def by_seed(results, learner):
    losses = results.steps.filter(learner=learner).group_by("seed").agg(pl.mean("loss"))
    return losses.sort("seed")["loss"].to_numpy()


def test_relative_loss_is_each_seeds_loss_over_the_running_means():
    results = study(**UNEQUAL_SEEDS, learners="knn_v4,average")
    found, mean = row(results, "knn_v4"), row(results, "average")
    ratios = by_seed(results, "knn_v4") / by_seed(results, "average")
    assert found["relative_loss"] == pytest.approx(ratios.mean())
    assert 0 < found["relative_loss_low"] < ratios.mean() < found["relative_loss_high"] < 1
    assert [mean[f"relative_loss{end}"] for end in ("", "_low", "_high")] == pytest.approx([1] * 3)


def test_with_one_query_a_seed_the_running_means_loss_is_pooled():
    results = study(regret.Compare, seeds=30, learners="linear,average")
    expected = row(results, "linear")["mean_loss"] / row(results, "average")["mean_loss"]
    assert row(results, "linear")["relative_loss"] == pytest.approx(expected)


@pytest.mark.parametrize("kind", [regret.Simulate, regret.Plateau, regret.Compare])
def test_no_interval_of_a_loss_reaches_below_zero(kind):
    summary = study(kind, datasets="regression_ni22", seeds=2, learners="last,average").summary
    assert summary["mean_loss_low"].min() > 0
    assert summary["relative_loss_low"].min() > 0


def test_a_steady_gap_is_significant_although_the_seeds_differ_in_scale():
    results = study(**UNEQUAL_SEEDS, learners="linear,knn,heuristics")
    (found,) = results.contrasts.filter(learner="average").to_dicts()
    gaps = 1 - by_seed(results, "linear") / by_seed(results, "average")
    assert found["difference"] == pytest.approx(
        (by_seed(results, "average") - by_seed(results, "linear")).mean()
    )
    assert (found["against"], found["seeds"]) == ("linear", 3)
    assert found["relative_difference"] == pytest.approx(gaps.mean())
    assert found["p_value"] < 0.05 < found["relative_low"]
    (alone,) = report(contrast=[("average", "linear")]).contrasts["p_value"]
    pairs_of_nine = 36
    assert found["p_value"] == pytest.approx(pairs_of_nine * alone)
    assert 1 <= alone / ttest_1samp(gaps, 0).pvalue < 1.1  # The margin for outliers is small here.


def rare_spikes(rng):
    return regret.Concept(
        features=lambda rng, n: rng.normal(size=(n, 3)),
        target=lambda X: 3 * X[:, 1] + 100 * (X[:, 0] > 2.2),
        noise=1.0,
    )


def test_a_learner_that_has_not_yet_been_fitted_to_an_outlier_does_not_beat_its_equal():
    """The last target and a random one are equally good. Here no last one is a spike."""
    design = {"sizes": [20, 50, 100, 200], "seeds": 20, "first_seed": 101}
    results = study(regret.Plateau, datasets=[rare_spikes], learners="last,random", **design)
    assert results.steps.filter(learner="last")["prediction"].max() < 50
    gaps = by_seed(results, "random") - by_seed(results, "last")
    assert ttest_1samp(gaps, 0).pvalue < 0.01
    (found,) = results.contrasts.to_dicts()
    assert found["p_value"] > 0.05
    assert found["low"] < 0 < found["high"]
    assert found["relative_low"] < 0 < found["relative_high"]


def test_the_table_says_when_all_seeds_agree_but_are_too_few():
    table = study(**UNEQUAL_SEEDS, learners="linear,knn,heuristics").tables["contrasts"]
    assert "3†" in [cells[table.header.index("seeds")] for cells in table.rows]
    assert "so few seeds cannot show it" in table.note


def test_a_prompt_that_starts_worse_and_ends_better_shows_both(ask, server):
    def respond(seen):
        x = float(seen.prompt.rpartition("Feature 0: ")[2].partition("\n")[0])
        truth = x + 10 * np.sin(5 * np.pi * x / 100) + 10 * np.cos(6 * np.pi * x / 100)
        starts_slowly = seen.prompt.startswith("Slowly")
        return f"{truth + (4000 / seen.examples**2 if starts_slowly else 20):.2f}"

    server.respond = respond
    prompts = {"prompts": "plain,slow", "prompt": [{"name": "slow", "head": "Slowly.\n"}]}
    results = ask(**prompts, steps=40, seeds=4, comparator="truth", settle=100, learners="none")
    (found,) = results.contrasts.to_dicts()
    assert (found["learner"], found["seeds"], found["final_step"]) == ("compatible:m+slow", 4, 40)
    assert found["final_relative_high"] < 0 < found["relative_low"]
    assert found["final_seeds"] >= 8
    table = results.tables["prompts"]
    assert table.rows[0][table.header.index("at the end")].startswith("-")


def test_learners_that_begin_late_are_ranked_among_each_other_on_their_rows():
    steps = study(steps=40, learners="average", comparator="truth").steps.filter(pl.col("step") > 9)
    late = [
        steps.select(
            "dataset",
            "seed",
            "step",
            "target",
            learner=pl.lit(f"late{n}"),
            prediction=pl.col("target") + n,
        )
        for n in (1, 2, 3)
    ]
    pl.concat(late).write_csv("late.csv")
    results = regret.Import(file="late.csv", out="run").run(quiet=True, report=False)
    assert [row(results, f"late{n}")["rank"] for n in (1, 2, 3)] == [1, 2, 3]
    assert ["late1", "1.00 [steps 10 to 40]"] in results.tables["loss"].rows
    on_shared_rows = results.tables["shared_loss"].rows
    assert float(dict(on_shared_rows)["average"]) == pytest.approx(steps["loss"].mean(), rel=0.005)
    assert on_shared_rows[-1] == ["(shared rows)", "31"]


def skewed(rng):
    return regret.Concept(
        features=lambda rng, n: rng.normal(size=(n, 1)), target=lambda X: 10 * np.exp(X[:, 0])
    )


async def too_high_by_a_share(history, query):
    return 13 * np.exp(query[0])


async def too_high_by_its_mean(history, query):
    return 10 * np.exp(query[0]) + 3 * np.exp(0.5)


@pytest.mark.parametrize(
    "design",
    [
        {"steps": 20, "comparator": "none"},
        {"kind": regret.Plateau, "sizes": [50, 100], "queries": 10},
    ],
    ids=["simulate", "plateau"],
)
def test_dividing_by_each_seeds_scale_does_not_part_two_equal_learners(design):
    learners = [too_high_by_a_share, too_high_by_its_mean]
    results = study(datasets=[skewed], learners=learners, seeds=150, **design)
    (found,) = results.contrasts.to_dicts()
    assert found["p_value"] > 0.05
    assert found["relative_low"] < 0 < found["relative_high"]


def test_a_learner_as_good_as_the_running_mean_is_not_said_to_beat_it_on_skewed_targets():
    async def as_good(history, query):
        """Be off by as much as the running mean is expected to be."""
        target, errors = 10 * np.exp(query[0]), abs(population - history.y.mean())
        return target + errors.mean()

    population = 10 * np.exp(np.random.default_rng(0).normal(size=20_000))
    design = {"steps": 20, "seeds": 150, "comparator": "none"}
    results = study(datasets=[skewed], learners=[as_good], **design)
    assert row(results, "as_good")["relative_loss_low"] > 1
    assert "too little evidence of a gap" in results.findings[0]
