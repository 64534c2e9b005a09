"""Hedge and conformal learners, whose predictions are computed from other learners' predictions."""

from dataclasses import replace

import numpy as np
import polars as pl

from analysis.facts import LearnerInfo
from analysis.losses import LOSSES, Loss
from analysis.run_data import PREDICTIONS, RunData
from analysis.stats.distributions import (
    Forecasts,
    as_atoms,
    as_lists,
    as_rows,
    blocks,
    distribution_scorer,
)
from analysis.stats.steps import QUESTION, partition, score
from regret.engine.scoring import check_scorable, ready_to_score
from regret.learners import conformal, hedge
from streams.errors import InputError


def with_derived_learner(data: RunData, name: str, info: LearnerInfo, loss: Loss) -> RunData:
    """Add a Hedge or conformal learner to the data, in place of any learner of that name.

    A Hedge of a model that cannot have this loss is left out, so that a report on the other
    learners can go on.
    """
    sources = [data.learners[source] for source in info.made_from]
    if info.origin == "hedge":
        identities = sorted(source.identity_with_weights for source in sources)
        info = replace(info, identity=repr((loss, identities)))
    else:
        (base,) = sources
        info = replace(info, identity=conformal.PREFIX + base.identity, weights=base.weights)
    others = data.predictions
    if name in data.learners:
        others = others.filter(pl.col("learner") != name)
    if info.origin == "hedge":
        try:
            check_scorable(data, loss)
        except InputError:
            learners = {other: facts for other, facts in data.learners.items() if other != name}
            return replace(data, learners=learners, predictions=others)
    return replace(
        data,
        learners=data.learners | {name: info},
        predictions=pl.concat(
            [others, derived_predictions(data, name, info, loss)], how="diagonal"
        ),
    )


def derived_predictions(data: RunData, name: str, info: LearnerInfo, loss: Loss) -> pl.DataFrame:
    """Compute a Hedge or conformal learner's predictions from those of its sources in the data."""
    by_learner = partition(data.predictions, "learner")  # A filter would copy all the samples.
    sources = pl.concat(by_learner.get((each,), data.predictions[:0]) for each in info.made_from)
    # Leave out the columns that only other learners have, such as their distributions.
    sources = sources.select(c.name for c in sources if c.name in PREDICTIONS or c.count())
    delay = next(iter(data.datasets.values())).design.delay
    if info.origin == "hedge":
        experts = {expert: data.learners[expert] for expert in info.made_from}
        data = ready_to_score(replace(data, learners=experts, predictions=sources), loss)
        return _mix(name, data.questions, data.predictions, len(experts), loss=loss, delay=delay)
    return _with_past_errors(name, data.questions, sources, delay)


def shared_steps(predictions: pl.DataFrame, experts: int, delay: int) -> pl.DataFrame:
    """Keep each stream's predictions up to the first step that one of the experts lacks."""
    places = predictions.select(QUESTION).with_row_index()
    answered_by_all = places.filter(pl.len().over(QUESTION) == experts)
    has_no_gap = pl.col("step") == pl.col("step").rank("dense").over("dataset", "seed") + delay
    kept = answered_by_all.filter(has_no_gap)["index"]
    return predictions if len(kept) == predictions.height else predictions[kept]


def _mix(
    name: str,
    questions: pl.DataFrame,
    predictions: pl.DataFrame,
    experts: int,
    *,
    loss: Loss,
    delay: int,
) -> pl.DataFrame:
    """Return Hedge's weighted mean of the experts' predictions, stream by stream."""
    frames = [pl.DataFrame(schema=PREDICTIONS)]
    weights_for = hedge.posterior_weights if LOSSES[loss].is_code_length else hedge.hedge_weights
    scored = score(questions, shared_steps(predictions, experts, delay), loss)
    for steps in partition(scored, "dataset", "seed").values():
        by_expert = [rows for _, rows in sorted(partition(steps, "learner").items())]
        by_expert = [rows if rows["step"].is_sorted() else rows.sort("step") for rows in by_expert]
        points, losses = (
            np.column_stack([rows[column] for rows in by_expert])
            for column in ("prediction", "loss")
        )
        weights = weights_for(losses, delay)
        # A scored language model has no point, and so a mixture with one has none.
        means = pl.Series((weights * points).sum(axis=1), nan_to_null=True)
        mixed = by_expert[0].select(*QUESTION, learner=pl.lit(name), prediction=means)
        if scorer := distribution_scorer(loss):
            scores = [
                scorer.of_mixture([_forecasts(each[rows]) for each in by_expert], weights[rows])
                for rows in blocks(len(weights))
            ]
            mixed = mixed.with_columns(pl.Series(loss, np.concatenate(scores)))
        frames.append(mixed)
    return pl.concat(frames, how="diagonal")


def _forecasts(steps: pl.DataFrame) -> Forecasts:
    """Return one learner's distributions on one stream, each less its target."""
    point = pl.concat_list(pl.col("prediction").fill_null(np.nan))
    samples = steps.select(pl.coalesce(pl.col("^samples$"), point))
    values, std = samples.to_series(), np.zeros(steps.height)
    are_draws = np.ones(steps.height, dtype=bool)
    if "quantiles" in steps.columns and steps["quantiles"].count():
        are_draws = steps["quantiles"].is_null().to_numpy()
        atoms = as_atoms(*steps["levels", "quantiles"].drop_nulls())
        padded = np.full((steps.height, atoms.shape[1]), np.nan)
        padded[~are_draws] = atoms
        values = as_lists(padded).fill_null(values)
    if "std" in steps.columns:
        std = steps["std"].fill_null(0).to_numpy()
    errors = as_rows(values) - steps["target"].to_numpy()[:, None]
    return Forecasts(errors, std, are_draws, steps["loss"].to_numpy())


def _with_past_errors(
    name: str, questions: pl.DataFrame, predictions: pl.DataFrame, delay: int
) -> pl.DataFrame:
    """Turn one learner's points into samples, by adding each of its recent errors."""
    points = predictions.select(*PREDICTIONS).join(questions, on=QUESTION, maintain_order="left")
    frames = [pl.DataFrame(schema=PREDICTIONS)]
    for steps in points.partition_by("dataset", "seed"):
        step, point, target = (steps[c].to_numpy() for c in ("step", "prediction", "target"))
        samples = pl.concat(
            as_lists(conformal.conformal_samples(step, point, target, delay, rows))
            for rows in blocks(steps.height)
        )
        frames.append(steps.select(*QUESTION, "prediction", learner=pl.lit(name), samples=samples))
    return pl.concat(frames, how="diagonal")
