"""The figure that sets each language model's loss against what its answers cost."""

import numpy as np
import polars as pl

from analysis.report.figures import plots
from analysis.report.figures.plots import Labels, Point
from analysis.report.results import Layouts
from analysis.report.views.scores import Scores
from analysis.stats.loss_array import LossArray
from analysis.stats.steps import USAGE

_PREDICTIONS_PER_COST = 1000


def cost_layouts(view: Scores) -> Layouts:
    """Return the figure if the run has several models or efforts, and otherwise nothing.

    It shows dollars if every model has a price, and otherwise output tokens.
    """
    if USAGE[0] not in view.steps.columns:
        return {}
    answered = set(view.steps.filter(pl.col("output_tokens") > 0)["learner"].unique())
    models = {
        name: (info.model.name, info.model.settings_key)
        for name, info in view.data.learners.items()
        if info.model and name in answered
    }
    if len(set(models.values())) < 2:
        return {}
    steps = view.steps.filter(pl.col("learner").is_in(list(models)))
    if set(steps.filter(pl.col("cost") > 0)["learner"].unique()) == models.keys():
        amount, what = pl.col("cost") * _PREDICTIONS_PER_COST, "cost"
        unit = f"dollars for {_PREDICTIONS_PER_COST:,} predictions"
    else:
        amount, what = pl.col("output_tokens"), "output tokens"
        unit = "output tokens for a prediction"
    steps = steps.with_columns(amount=amount.cast(pl.Float64))
    panels = {losses.dataset: _points(losses, steps, list(models)) for losses in view.loss_arrays}
    panels = view.labelled_panels({name: points for name, points in panels.items() if points})
    title = f"Mean {view.loss_name} against {what}, on the steps that all the models answered"
    labels = Labels(title, unit, f"mean {view.loss_name}")
    return {"cost": lambda: plots.points(labels, panels, view.styles, view.width)} if panels else {}


def _points(losses: LossArray, steps: pl.DataFrame, models: list[str]) -> dict[str, Point]:
    """Return each model's mean amount and mean loss on one dataset, over the rows they share."""
    names, shared = losses.shared(name for name in models if name in losses.reliable)
    points = {}
    for name in names:
        rows = steps.filter(dataset=losses.dataset, learner=name)
        amounts = losses.to_array(rows, rows["amount"])[shared]
        loss = losses.mean_loss(np.where(shared, losses.loss[name], np.nan))
        if loss and np.nansum(amounts) > 0:
            mean, low, high, _ = loss
            points[name] = Point(float(np.nanmean(amounts)), mean, low, high)
    return points
