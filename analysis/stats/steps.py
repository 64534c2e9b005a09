"""The frame of steps: predictions joined to their targets, scored, and turned into regret."""

import io
import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, Literal

import polars as pl

from analysis.losses import LOSSES, Loss, loss_of
from analysis.stats.distributions import distribution_scorer

QUESTION = ["dataset", "seed", "step", "query"]
"""These columns together identify one prediction of a learner."""
STEP = ["dataset", "seed", "step"]
"""These columns together identify one step of a stream, whatever its queries."""
DISTRIBUTION = ["std", "samples", "levels", "quantiles"]
"""A normal's standard deviation, and lists of samples and of quantiles with their levels.

Each is null for a prediction of another form.
"""
EARLIER_ERRORS = ["error_rms", "error_count"]
"""The root mean square and the number of the errors that give a point its log loss."""
_MIN_MEAN_RUN_LENGTH = 20
USAGE = ["input_tokens", "cached_tokens", "output_tokens", "cost"]
"""These columns hold the tokens and the cost of a language model's prediction."""


def to_parquet(frame: pl.DataFrame) -> bytes:
    """Return a frame as the bytes of a Parquet file."""
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def partition(frame: pl.DataFrame, *columns: str) -> dict[tuple[Any, ...], pl.DataFrame]:
    """Split a frame by the values of some columns, as `partition_by(as_dict=True)` does.

    Long runs of rows with one key, such as a learner's steps, are sliced and not copied.
    """
    lengths = (frame[column].rle().struct.field("len") for column in columns)
    starts = sorted({start for each in lengths for start in each.cum_sum() - each})
    if len(starts) * _MIN_MEAN_RUN_LENGTH > frame.height:
        return frame.partition_by(*columns, as_dict=True)
    runs, keys = defaultdict(list), frame.select(columns)
    for start, stop in itertools.pairwise([*starts, frame.height]):
        runs[keys.row(start)].append(frame[start:stop])
    return {key: pl.concat(its_runs) for key, its_runs in runs.items()}


def join_on_question(
    questions: pl.DataFrame, rows: pl.DataFrame, how: Literal["inner", "left"] = "inner"
) -> pl.DataFrame:
    """Add the columns of `questions` to `rows`, matching on the `QUESTION` columns.

    If `rows` has every question in order, the columns are shared and not copied.
    """
    if rows.select(QUESTION).equals(questions.select(QUESTION)):
        return rows.hstack(questions.drop(QUESTION))
    return rows.join(questions, on=QUESTION, how=how, maintain_order="left")


def total(column: str) -> pl.Expr:
    """Return an expression for a column's sum that is null, not zero, if all values are null."""
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum())


def loss_at(
    target: pl.Expr, loss: Loss, columns: Collection[str], *, of: str = "prediction"
) -> pl.Expr:
    """Return an expression for the loss of the prediction in column `of`, at a given target.

    If the loss scores distributions and `columns` include one, rows that have one are scored by it.
    The distribution of `prediction` is in `std`, `samples` and so on; that of `truth` is in
    `truth_std`, and so on.
    """
    error = pl.col(of) - target
    scorer, prefix = distribution_scorer(loss), column_prefix(of)
    if scorer is None:
        return loss_of(error, loss)
    inputs = {"error": error} | ({"cell": pl.col("cell")} if "cell" in columns else {})
    for name in (*DISTRIBUTION, *EARLIER_ERRORS):
        if prefix + name in columns:
            column = pl.col(prefix + name)
            inputs[name] = column - target if name in ("samples", "quantiles") else column

    def scores(values: Sequence[pl.Series]) -> pl.Series:
        return pl.Series(scorer.of_rows(pl.DataFrame(dict(zip(inputs, values, strict=True)))))

    return pl.map_batches(list(inputs.values()), scores, pl.Float64)


def column_prefix(point_column: str) -> str:
    """Return what begins the names of the columns that describe a column of points further."""
    return "" if point_column == "prediction" else f"{point_column}_"


def average_loss(rows: pl.DataFrame, loss: Loss) -> pl.Series:
    """Return the running mean's loss on each row of questions or probes."""
    return rows.select(loss_at(pl.col("target"), loss, rows.columns, of="average")).to_series()


def replace_invalid(rows: pl.DataFrame, *, of: str = "prediction") -> pl.DataFrame:
    """Replace each NaN prediction in column `of` by the running mean, with its distribution.

    Before any example there is no mean, and zero is used.
    """
    is_valid, prefix = pl.col(of).is_not_nan().fill_null(True), column_prefix(of)
    if rows.select(is_valid.all()).item():
        return rows
    replaced = {of: pl.col(of).fill_nan(pl.col("average").fill_nan(0))}
    for name in (*DISTRIBUTION, *EARLIER_ERRORS):
        if prefix + name in rows.columns:
            of_average = f"average_{name}" if f"average_{name}" in rows.columns else None
            replaced[prefix + name] = pl.when(is_valid).then(prefix + name).otherwise(of_average)
    return rows.with_columns(**replaced)


def with_scores(rows: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """Add `loss`, `status` and `loss_function` to steps or probes.

    A NaN prediction is marked invalid, and is replaced by the running mean.
    """
    return _with_status(_with_losses(rows, loss), loss)


def _with_losses(rows: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """Add the columns `is_invalid` and `loss`, scoring an invalid step as the running mean."""
    row_loss = loss_at(pl.col("target"), loss, rows.columns)
    if LOSSES[loss].distribution_scorer and loss in rows.columns:
        # A mixture, a fit in hindsight or a scored language model brings its own scores.
        row_loss = pl.coalesce(loss, row_loss)
    return replace_invalid(
        rows.with_columns(is_invalid=pl.col("prediction").is_nan().fill_null(False))
    ).with_columns(loss=row_loss)


def _with_status(rows: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """Replace the column `is_invalid` by `status`, and add `loss_function`.

    Call this after concatenating frames: a constant column takes no memory until then.
    """
    status = pl.lit("ok")
    if rows["is_invalid"].any():
        status = pl.when("is_invalid").then(pl.lit("invalid")).otherwise(status)
    return rows.with_columns(status=status, loss_function=pl.lit(loss)).drop("is_invalid")


def score(questions: pl.DataFrame, predictions: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """Join predictions to their targets, and return one row per prediction with its loss.

    A NaN prediction is marked invalid, and is replaced by the running mean. `questions` has the
    `QUESTION` columns, `target` and `average`. `predictions` has `QUESTION`, `learner` and
    `prediction`, and may have `DISTRIBUTION` and `USAGE`. A prediction is null if a column named
    after the loss has its score. For the log loss, see also `log_scoring`.
    """
    learners = partition(predictions, "learner").values() or [predictions]
    rows = pl.concat(_with_losses(join_on_question(questions, each), loss) for each in learners)
    rows = _with_status(rows, loss)
    return rows.select(
        *("dataset", "seed", "learner", "step", "query", "target", "prediction"),
        *("loss", "status", "loss_function"),
        *(
            column
            for column in ["cell", *DISTRIBUTION, *EARLIER_ERRORS]
            if column in rows.columns and rows[column].count()
        ),
        *(column for column in USAGE if column in rows.columns),
    )


def with_regret(
    steps: pl.DataFrame, questions: pl.DataFrame, comparator: pl.DataFrame
) -> pl.DataFrame:
    """Add the comparator's loss, and cumulative regret up to each stream's first missing step.

    Each learner's rows must be contiguous in `steps`, as `score` returns them. A step with no
    examples adds to regret only if both the learner and the comparator were asked it.
    """
    stream = ("dataset", "seed")
    has_examples = pl.col("average").is_not_nan()
    position = has_examples.cum_sum().over(stream, order_by="step")
    positions = questions.select(*QUESTION, "average", position=position)
    positions = join_on_question(comparator, positions, how="left")
    excess = (pl.col("loss") - pl.col("comparator_loss")).fill_null(0)
    regret = excess.cum_sum().over(stream, order_by="step")
    unbroken = (position == pl.col("position")) & pl.col("comparator").is_not_null()
    added = pl.concat(
        join_on_question(positions, each).select(
            "comparator", "comparator_loss", cumulative_regret=pl.when(unbroken).then(regret)
        )
        for each in partition(steps.select(*QUESTION, "learner", "loss"), "learner").values()
        or [steps]
    )
    return steps.hstack(added)
