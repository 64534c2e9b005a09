"""The figure of a learner's predictions against the targets, or against the only feature."""

from functools import partial

import numpy as np
import polars as pl

from analysis.report.figures import plots
from analysis.report.figures.marks import Layout, Mark, Panel
from analysis.report.figures.styles import Style
from analysis.report.results import Layouts
from analysis.report.views.scores import Scores
from analysis.stats.steps import QUESTION, partition

_MAX_POINTS = 500
_TARGET: Style = {"color": "#000000", "linestyle": "", "marker": "o", "markersize": 1.8}
_EXACT: Style = {"color": "#999999", "linestyle": "--", "linewidth": 0.7, "zorder": 1}
_EARLY: Style = {"color": "#ffa90e", "linestyle": "", "marker": "x", "markersize": 3.0}
_LATE: Style = {"color": "#0072b2", "linestyle": "", "marker": "o", "markersize": 3.0}


def prediction_layouts(view: Scores) -> Layouts:
    """Return a figure for each learner that made a valid point prediction."""
    is_valid = (pl.col("status") == "ok") & pl.col("prediction").is_not_null()
    predicted = set(view.steps.select(pl.col("learner").filter(is_valid).unique())["learner"])
    return {
        f"predictions_{name}": partial(_figure, view, name, is_valid)
        for name in view.learners
        if name in predicted
    }


def _figure(view: Scores, learner: str, is_valid: pl.Expr) -> Layout:
    steps, label = view.steps.filter(is_valid, learner=learner), view.label(learner)
    features = view.data.comparators.truth if view.data.comparators else None
    panels = []
    legend: dict[str, Style] = {}
    for (dataset,), rows in partition(steps, "dataset").items():
        title, x_label, x = view.label(dataset), "target", pl.col("target")
        known = None if features is None else features.filter(dataset=dataset)
        if known is not None and known["feature"].is_not_nan().fill_null(False).all():
            rows = rows.join(known.select(*QUESTION, "feature"), on=QUESTION, maintain_order="left")
            x_label, x = "feature", pl.col("feature")
            if view.data.datasets[dataset].kind != "paper":  # Seeds may have different functions.
                rows = rows.filter(pl.col("seed") == pl.min("seed"))
                title += f", first {view.seed_noun}"
        is_late = pl.col("step") >= (pl.min("step") + pl.max("step")) / 2
        rows = rows.select("target", "prediction", x=x, is_late=is_late)
        target, prediction, place, late = (
            column.to_numpy() for column in rows[plots.evenly_spaced(rows.height, _MAX_POINTS)]
        )
        ends = np.array([target.min(), target.max()])
        marks = {"target": Mark(place, target, _TARGET)}
        if x_label == "target":
            marks = {"exact": Mark(ends, ends, _EXACT)}
        if not late.all():
            marks["prediction, early"] = Mark(place[~late], prediction[~late], _EARLY, label)
        name = "prediction" if late.all() else "prediction, late"
        marks[name] = Mark(place[late], prediction[late], _LATE, label)
        legend |= {name: mark.style for name, mark in marks.items()}
        y = plots.scale_near("prediction", target, prediction)
        if beyond := np.count_nonzero((prediction < y.low) | (prediction > y.high)):
            title += f" ({beyond} off the scale)"
        panels.append(Panel(title, plots.scale_around(x_label, place), y, list(marks.values())))
    note = (
        "Late ones are those of the last half of the run." if "prediction, late" in legend else ""
    )
    return plots.grid(
        plots.Labels(f"Predictions of {label}", note=note), panels, legend, view.width
    )
