"""Streams that differ in length and in scale, with learners whose regret is known."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

import regret
from analysis.facts import Design
from analysis.stats.contrasts import contrast
from analysis.stats.limit import Limit
from analysis.stats.loss_array import LossArray
from analysis.stats.regret import RegretEstimator
from analysis.stats.steps import QUESTION
from benchmarks.known_datasets import shops_table
from benchmarks.known_studies import FALLING
from tests.conftest import study

LEARNERS = {"frozen": 1.0, "twin": 1.0, "learns": 0.5}
"""The α of each learner."""


class Groups:
    """The analysis of noisy losses on groups of these lengths and scales."""

    def __init__(self, lengths, scales, seed=0):
        rng, lengths = np.random.RandomState(seed), np.asarray(lengths)
        step = np.concatenate([np.arange(1, n + 1) for n in lengths])
        scale = np.repeat(scales, lengths)
        questions = pl.DataFrame({"seed": np.arange(len(lengths)).repeat(lengths), "step": step})
        questions = questions.with_columns(
            dataset=pl.lit("d"),
            query=0,
            row=pl.int_range(pl.len()),
            target=5 * scale * rng.normal(size=len(step)),
            average=0.0,
        )
        best = scale * rng.exponential(size=len(step))
        frames = []
        for name, alpha in LEARNERS.items():
            # Each learner finds some groups harder than others.
            level = rng.lognormal(sigma=0.5, size=len(lengths)).repeat(lengths)
            loss = best + scale * level * step ** (alpha - 1) * rng.exponential(size=len(step))
            columns = {"learner": pl.lit(name), "loss": loss, "status": pl.lit("ok")}
            frames.append(questions.select(*QUESTION, **columns))
        self.steps = pl.concat(frames).with_columns(excess=pl.col("loss") - np.tile(best, 3))
        self.losses = LossArray(questions, self.steps, "absolute", drop_runs=False, has_groups=True)
        limit = questions.with_columns(
            comparator_loss=best, limit_loss=best, limit_margin=0.0, rounding=0.0
        )
        self._estimator = RegretEstimator(
            self.losses, Limit("own", limit, 0.0), Design(is_online=True), "absolute", None
        )

    def curve(self, learner):
        return self._estimator.curve(learner, pl.DataFrame(), pl.DataFrame())

    def judgement(self, learner):
        return self.curve(learner).assessment.judgement


def uneven(groups, seed, *, short_scale):
    """Return groups of widely differing lengths, of which the shorter half has another scale."""
    lengths = np.random.RandomState(seed).lognormal(3.5, 1, groups).astype(int) + 1
    return Groups(lengths, np.where(lengths < np.median(lengths), short_scale, 1), seed)


@pytest.mark.parametrize("short_scale", [1000, 0.001])
def test_short_groups_of_another_scale_do_not_change_a_verdict(short_scale):
    same, other = uneven(93, 1, short_scale=1), uneven(93, 1, short_scale=short_scale)
    for learner, verdict in [("frozen", "linear"), ("learns", "sublinear")]:
        assert other.judgement(learner).verdict == verdict
        assert other.judgement(learner).exponent == pytest.approx(same.judgement(learner).exponent)


def test_a_frozen_learners_curve_does_not_bend_where_short_groups_end():
    curve = uneven(93, 1, short_scale=1000).curve("frozen")
    regret = curve.regret.cumulative().mean(axis=0)
    assert regret[-1] / regret[len(regret) // 2 - 1] == pytest.approx(2, rel=0.15)
    assert curve.assessment.growth.best_fit == "linear"


def test_every_group_counts_in_final_regret_up_to_its_own_end():
    groups = Groups([1, 5, 30, 200], [1, 10, 1, 1])
    totals = groups.steps.filter(learner="frozen").group_by("seed").agg(pl.sum("excess"))["excess"]
    curve = groups.curve("frozen")
    assert curve.lengths.tolist() == [1, 5, 30, 200]
    assert curve.regret.final.mean == pytest.approx(totals.mean())
    assert curve.regret.final.high == pytest.approx(totals.mean() + 3.182446 * totals.std() / 2)


def test_no_learner_has_stopped_early_because_a_group_is_short():
    ranking = Groups([1, 5, 30, 200], [1, 1, 1, 1]).losses.ranking()
    assert ranking.shared == 236
    assert not any(placement.stopped_early for placement in ranking.placements.values())


def test_a_verdict_does_not_speak_for_steps_that_only_one_of_many_groups_has():
    assert Groups([2000, *[40] * 20], np.ones(21)).judgement("frozen").last_step == 40


def test_one_very_short_group_leaves_the_others_their_own_scales():
    losses = Groups([2, 100, 100], [1, 1, 1000]).losses
    _, small, large = losses.scale(losses.average_loss).ravel()[[0, 2, -1]]
    assert large / small == pytest.approx(1000, rel=0.3)


@pytest.mark.parametrize("groups", [4, 30])
def test_false_verdicts_and_contrasts_are_rare_on_uneven_groups(groups):
    wrong_verdicts = wrong_contrasts = 0
    for seed in range(60):
        study = uneven(groups, seed, short_scale=100)
        wrong_verdicts += study.judgement("frozen").verdict not in ("linear", "inconclusive")
        wrong_verdicts += study.judgement("learns").verdict not in ("sublinear", "inconclusive")
        gap = contrast(study.losses, "frozen", "twin", comparisons=1).relative
        wrong_contrasts += gap.estimate.p_value < 0.05
    assert wrong_verdicts <= 3
    assert wrong_contrasts <= 3


def test_many_short_groups_do_not_draw_the_exponent_towards_one():
    exponent = Groups([20] * 3000, np.ones(3000)).judgement("learns").exponent
    assert exponent.value == pytest.approx(0.5, abs=0.04)


def test_memory_follows_the_rows_and_not_the_groups_times_the_longest():
    tracemalloc.start()
    Groups([20_000, *[25] * 999], np.ones(1000)).curve("learns")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6  # One array of 1,000 by 20,000 would take 160 MB.


@pytest.mark.parametrize("lags", [[], [1]])
def test_groups_that_meet_the_same_events_are_not_taken_for_independent_evidence(lags):
    """Two forecasts are equally good, and neither learns. All the shops share their errors."""

    async def first(history, query):
        return query[0] + query[1]

    async def second(history, query):
        return query[0] + query[2]

    settings = {"target": "y", "group": "shop", "features": "x,a,b", "comparator": "linear"}
    false_answers = 0
    for seed in range(6):
        data = pl.DataFrame(shops_table(101, seed)).sort("shop", "day")
        results = study(
            data=data, learners=[first, second], steps=100, lags=lags, out=f"{seed}", **settings
        )
        false_answers += results.summary["verdict"].is_in(FALLING).sum()
        false_answers += (results.contrasts["p_value"] < 0.05).sum()
    assert false_answers <= 1


def test_a_grouped_study_keeps_its_dates_and_so_its_intervals_when_it_is_repeated():
    data = pl.DataFrame(shops_table(41, 0)).sort("shop", "day")
    settings = {"target": "y", "group": "shop", "features": "x", "comparator": "none"}
    first = regret.Simulate(data=data, learners="last", out="a", **settings).run(quiet=True)
    again = regret.load_study("a/study.toml", out="b").run(quiet=True, report=False)
    assert again.summary["mean_loss_high"].equals(first.summary["mean_loss_high"])
