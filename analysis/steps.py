"""The table of steps: predictions joined to their targets, and scored."""

import io

import polars as pl

from analysis.losses import Loss, loss_of

QUESTION = ["dataset", "seed", "step", "query"]
"""The columns that say which prediction is meant."""
USAGE = ["input_tokens", "cached_tokens", "output_tokens", "cost"]


def to_parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def total(column: str) -> pl.Expr:
    """A sum that is unknown, and not zero, if all of its terms are."""
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum())


def scored_columns(loss: Loss) -> list[pl.Expr]:
    """`prediction`, `loss`, `status` and `loss_function`, for steps and for probes alike."""
    invalid = pl.col("prediction").is_nan()
    charged = pl.when(invalid).then("average").otherwise("prediction")
    return [
        charged.alias("prediction"),
        loss_of(charged - pl.col("target"), loss).alias("loss"),
        pl.when(invalid).then(pl.lit("invalid")).otherwise(pl.lit("ok")).alias("status"),
        pl.lit(loss).alias("loss_function"),
    ]


def score(questions: pl.DataFrame, predictions: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """A row for each prediction. One that is NaN is invalid, and is charged the running mean.

    `questions` has the `QUESTION` columns, `target` and `average`; `predictions` has `QUESTION`,
    `learner`, `prediction` and perhaps `USAGE`.
    """
    return predictions.join(questions, on=QUESTION, maintain_order="left").select(
        *("dataset", "seed", "learner", "step", "query", "target"),
        *scored_columns(loss),
        *(column for column in USAGE if column in predictions.columns),
    )


def best_of(candidates: pl.DataFrame, questions: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """For each dataset, the losses of the candidate with least mean loss over all steps and seeds.

    Candidates come as predictions do. One that lacks a step cannot be chosen.
    """
    scored = score(questions, candidates, loss).filter(pl.col("status") == "ok")
    chosen = (
        scored.group_by("dataset", "learner", maintain_order=True)
        .agg(pl.col("loss").mean(), pl.len())
        .join(questions.group_by("dataset").len(), on=["dataset", "len"], maintain_order="left")
        .sort("loss", maintain_order=True)
        .unique("dataset", keep="first")
    )
    return scored.join(chosen, on=["dataset", "learner"], how="semi").select(
        *QUESTION, comparator="learner", comparator_loss="loss"
    )


def with_regret(
    steps: pl.DataFrame, questions: pl.DataFrame, comparator: pl.DataFrame
) -> pl.DataFrame:
    """Add the comparator's loss, and cumulative regret up to each stream's first missing step."""
    places = questions.select(
        *QUESTION, place=pl.col("step").rank("ordinal").over("dataset", "seed")
    )
    stream = ("dataset", "seed", "learner")
    regret = (pl.col("loss") - pl.col("comparator_loss")).cum_sum().over(stream, order_by="step")
    unbroken = pl.col("step").rank("ordinal").over(stream) == pl.col("place")
    return (
        steps.join(comparator, on=QUESTION, how="left", maintain_order="left")
        .join(places, on=QUESTION, maintain_order="left")
        .with_columns(cumulative_regret=pl.when(unbroken).then(regret))
        .drop("place")
    )
