"""Choose each dataset's comparator: the candidate with the lowest loss."""

import polars as pl

from analysis.losses import Loss
from analysis.stats.distributions import distribution_scorer
from analysis.stats.loss_array import MAX_INVALID_SHARE
from analysis.stats.steps import QUESTION, replace_invalid, score


def best_fitted(candidates: pl.DataFrame, questions: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """For each dataset, choose the hindsight fit with the lowest loss over all seeds and steps.

    Return its name and its loss at each step.

    Under a loss for distributions, a bare point would lose to any fair distribution. So each fit
    is given its own errors as its distribution. The true function has its noise instead.
    """
    if scorer := distribution_scorer(loss):
        frames = [candidates.clear()]
        rows = candidates.join(questions, on=QUESTION, maintain_order="left")
        for fit in rows.partition_by("dataset", "seed", "learner"):
            cell = fit["cell"][0] if "cell" in fit.columns else 0.0
            errors, fit = (fit["prediction"] - fit["target"]).to_numpy(), fit[candidates.columns]
            has_distribution = "std" in fit.columns and fit["std"].count()
            if not has_distribution:
                fit = fit.with_columns(pl.Series(loss, scorer.of_own_errors(errors, cell)))
            frames.append(fit)
        candidates = pl.concat(frames, how="diagonal")
    # Without the examples before the first step, a candidate's rows match the questions' exactly.
    is_scored = pl.col("step") >= pl.lit(questions["step"].min())
    # A recorded sequence of one example has nothing to be fitted to.
    can_be_fitted = pl.col("average").is_not_nan().any().over("dataset", "seed")
    return _lowest_loss(candidates.filter(is_scored), questions, loss, counted=can_be_fitted)


def best_online(predictions: pl.DataFrame, questions: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """Choose among online learners. Return the winners' names and losses by step.

    A learner with too many invalid steps is left out. Any other's are charged the running mean.
    A question with no examples does not count in the choice, as only some learners are asked it.
    """
    rows = predictions.join(questions, on=QUESTION, maintain_order="left")
    invalid_share = pl.col("prediction").is_nan().fill_null(False).mean().over("dataset", "learner")
    reliable = replace_invalid(rows.filter(invalid_share <= MAX_INVALID_SHARE))
    has_examples = pl.col("average").is_not_nan()
    return _lowest_loss(reliable.select(predictions.columns), questions, loss, counted=has_examples)


def _lowest_loss(
    candidates: pl.DataFrame, questions: pl.DataFrame, loss: Loss, *, counted: pl.Expr
) -> pl.DataFrame:
    """Choose each dataset's comparator, and return its name and loss at every step.

    The comparator is the candidate with the lowest mean loss over the `counted` questions, and must
    have all of them. On any other its loss may be null. `candidates` are like predictions.
    """
    others, questions = questions.filter(~counted), questions.filter(counted)
    valid = score(questions, candidates, loss).filter(pl.col("status") == "ok")
    chosen = (
        valid.group_by("dataset", "learner", maintain_order=True)
        .agg(pl.col("loss").mean(), pl.len())
        .join(questions.group_by("dataset").len(), on=["dataset", "len"], maintain_order="left")
        .sort("loss", maintain_order=True)
        .unique("dataset", keep="first")
    )
    winner = pl.col("dataset").replace_strict(chosen["dataset"], chosen["learner"], default=None)
    columns = {"comparator": "learner", "comparator_loss": "loss"}
    losses = valid.filter(pl.col("learner") == winner).select(*QUESTION, **columns)
    if others.is_empty() or losses.is_empty():
        return losses
    answers = score(others, candidates, loss).select(*QUESTION, **columns)
    others = others.select(*QUESTION, comparator=winner).drop_nulls()
    others = others.join(answers, on=[*QUESTION, "comparator"], how="left")
    return pl.concat([others, losses]).sort(QUESTION)
