"""Whole studies whose right verdict is known, for `benchmarks.calibration`."""

import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

import regret
from analysis.stats.verdict import LINEAR_ABOVE, SUBLINEAR_BELOW
from benchmarks.known_datasets import (
    correlated_table,
    exact_table,
    first_feature,
    grouped_table,
    identity,
    ordered_table,
    rare_spike,
    replicates_table,
    seasonal_table,
    shops_table,
    smooth_table,
    sometimes_bent,
    sometimes_large,
    sum_table,
)
from benchmarks.known_learners import (
    Commits,
    Covariance,
    Frozen,
    FrozenWithResidual,
    always_off,
    learns_small_targets,
    misses_a_factor,
    nearest_since_restart,
    rare_blunders,
    restarts,
    restarts_often,
)
from benchmarks.measure import print_table

FALLING = ("sublinear", "slow", "flat")


@dataclass(frozen=True)
class Known:
    """A study of one learner whose α is known. A table is drawn anew for each run."""

    title: str
    exponent: float | None
    """This is None if all that is known is whether the learner learns."""
    settings: dict
    table: Callable[[int, int], tuple] | None = None
    runs: int = field(default=100, kw_only=True)

    def row(self, run):
        """Run the study on the data of this number, and return its row of the summary."""
        data = {"first_seed": 1000 * run + 1}
        if self.table:
            data = {"data": self.table(self.settings["steps"] + 1, run)}
        return run_study(regret.Simulate, **self.settings, **data).summary.row(0, named=True)


def run_study(kind, **settings):
    """Run a study in a temporary folder, and return its results."""
    with tempfile.TemporaryDirectory() as out:
        return kind(out=out, workers=1, **settings).run(quiet=True, report=False)


def _one(learner, steps, comparator=None, **settings):
    return {"learners": [learner], "steps": steps, "comparator": comparator, **settings}


def _season(period):
    return lambda rows, seed: seasonal_table(rows, seed, period)


def _ordered(kind):
    return lambda rows, seed: ordered_table(kind, rows, seed)


_SQUARED = {"loss": "squared"}
_UNFINISHED_DRIFT = {"drift": "gradual", "drift_at": 150, "drift_width": 300}
_ABRUPT_DRIFT = {"drift": "abrupt", "datasets": "regression_ni22", "seeds": 10}
_GROUPED = {"group": "group", "target": "y"}
_SHOPS = {"group": "shop", "target": "y", "features": "x,a,b"}
_LOG = {"loss": "log", "datasets": "original1", "noise": 1}
_LINEAR_LOG = {"loss": "log", "datasets": "bayes_linear"}
_QUIET_LINEAR = [{"use": "bayes_linear", "params": {"noise": 0.1}}]
_FROZEN, _FROZEN_25 = ("frozen", Frozen(10)), ("frozen", Frozen(25))
_TWO_WEIGHTS = ("covariance", Covariance())
NOT_LEARNING = [
    Known("frozen, table", 1, _one(_FROZEN, 500, "linear"), sum_table, runs=40),
    Known(
        "frozen, shuffled table", 1, _one(_FROZEN, 500, "linear", shuffle=True), sum_table, runs=40
    ),
    Known("frozen, table, no probes", 1, _one(_FROZEN, 500, "linear", probes=0), sum_table),
    Known(
        "frozen with its latest residual, table",
        1,
        _one(("frozen", FrozenWithResidual(10)), 400, "linear"),
        correlated_table,
    ),
    Known(
        "last, during a gradual drift",
        None,
        _one("last", 300, "truth", datasets="regression_ni22", **_UNFINISHED_DRIFT),
    ),
    Known(
        "linear, window 20, abrupt drift",
        1,
        _one("linear", 1000, "truth", window=20, **_ABRUPT_DRIFT),
        runs=40,
    ),
    Known(
        "linear, window 150, early drift",
        1,
        _one("linear", 1000, "truth", window=150, drift_at=300, **_ABRUPT_DRIFT),
        runs=40,
    ),
    Known(
        "average, season of 24", 1, _one("average", 100, "linear", **_SQUARED), _season(24), runs=40
    ),
    Known(
        "average, season of 365",
        1,
        _one("average", 1460, "linear", **_SQUARED),
        _season(365),
        runs=40,
    ),
    Known(
        "average, season of 4", 1, _one("average", 100, "linear", **_SQUARED), _season(4), runs=40
    ),
    Known("last, season of 24", 1, _one("last", 500, "linear"), _season(24), runs=40),
    Known(
        "random, table that gets easier",
        1,
        _one("random", 500, "spline"),
        _ordered("easier"),
        runs=40,
    ),
    Known("knn_v4, window 50", 1, _one("knn_v4", 100, "truth", datasets="original1", window=50)),
    Known("knn_v4, window 51", 1, _one("knn_v4", 100, "truth", datasets="original1", window=51)),
    Known("knn_v4, window 80", 1, _one("knn_v4", 100, "truth", datasets="original1", window=80)),
    Known("knn_v4, table, window 250", 1, _one("knn_v4", 500, "spline", window=250), _ordered("")),
    Known("last, 30 groups", 1, _one("last", 100, "linear", **_GROUPED), grouped_table, runs=40),
    Known(
        "a fixed forecast, 12 shops with shared events",
        1,
        _one(misses_a_factor, 100, "linear", **_SHOPS),
        shops_table,
        runs=40,
    ),
    Known("last, log loss", None, _one("last", 100, "truth", **_LOG), runs=40),
    Known(
        "knn_v4, window 5, log loss", None, _one("knn_v4", 100, "truth", window=5, **_LOG), runs=40
    ),
    Known(
        "last, delay 20, log loss",
        None,
        _one("last", 100, "truth", delay=20, **_LINEAR_LOG),
        runs=40,
    ),
    Known(
        "linear, window 30, log loss",
        None,
        _one("linear", 100, "truth", datasets="garg_linear", noise=0.1, window=30, loss="log"),
        runs=40,
    ),
    Known(
        "linear, window 20, abrupt drift, log loss",
        None,
        _one("linear", 200, "truth", window=20, drift="abrupt", drift_at=60, **_LINEAR_LOG),
        runs=40,
    ),
    Known(
        "rare blunders, no probes",
        None,
        _one(rare_blunders, 100, "truth", datasets=[identity], seeds=20, probes=0),
        runs=40,
    ),
    Known(
        "stuck on the seeds with large targets",
        None,
        _one(learns_small_targets, 100, "truth", datasets=[sometimes_large]),
        runs=40,
    ),
    Known("always 2.5 off", 1, _one(always_off, 100, "truth", datasets=[identity], **_SQUARED)),
    Known(
        "restarts", 1, _one(restarts, 500, "truth", datasets="bayes_linear", **_SQUARED), runs=40
    ),
    Known(
        "restarts often", 1, _one(restarts_often, 100, "truth", datasets="bayes_linear"), runs=40
    ),
    Known(
        "restarts before each short history",
        1,
        _one(("mine", nearest_since_restart(40)), 500, "truth", datasets="original1"),
    ),
    Known("last, rare spikes", 1, _one("last", 100, "truth", datasets=[rare_spike]), runs=40),
    Known(
        "commits early",
        1,
        _one(("commits", Commits()), 200, "truth", datasets=[first_feature], **_SQUARED),
    ),
    Known(
        "linear, stuck on 25 of 100 seeds, no probes",
        0.97,
        _one("linear", 200, "truth", datasets=[sometimes_bent], seeds=100, probes=0),
        runs=40,
    ),
    Known(
        "frozen, bayes_linear, noise 0.1",
        1,
        _one(_FROZEN_25, 100, datasets=_QUIET_LINEAR, **_SQUARED),
        runs=20,
    ),
]
LEARNING = [
    Known("knn_v4, table", None, _one("knn_v4", 500, "spline"), _ordered("")),
    Known("knn_v4, seasonal table", None, _one("knn_v4", 500, "spline"), _ordered("seasonal")),
    Known(
        "knn_v4, table that gets easier",
        None,
        _one("knn_v4", 500, "spline"),
        _ordered("easier"),
        runs=40,
    ),
    Known("knn_v4, table", None, _one("knn_v4", 100, "spline"), _ordered(""), runs=40),
    Known("knn_v4, table", None, _one("knn_v4", 500), _ordered(""), runs=20),
    Known(
        "linear, 30 groups", None, _one("linear", 100, "linear", **_GROUPED), grouped_table, runs=40
    ),
    Known(
        "knn_v4, table of replicates",
        0.46,
        _one("knn_v4", 1000, "linear", delay=5),
        replicates_table,
        runs=40,
    ),
    Known(
        "linear, after an early drift",
        None,
        _one("linear", 1000, "truth", drift_at=100, **_ABRUPT_DRIFT),
        runs=40,
    ),
    Known("knn_v1, smooth table", 0.63, _one("knn_v1", 500, "knn_v1"), smooth_table, runs=40),
    Known("two weights, table", 0.5, _one(_TWO_WEIGHTS, 500, "linear"), exact_table),
    Known(
        "two weights, shuffled table",
        0.5,
        _one(_TWO_WEIGHTS, 500, "linear", shuffle=True),
        exact_table,
    ),
    Known(
        "two weights, 10 shuffles",
        0.5,
        _one(_TWO_WEIGHTS, 500, "linear", shuffle=True, seeds=10),
        exact_table,
        runs=40,
    ),
    Known("knn_v4, log loss", None, _one("knn_v4", 100, "truth", **_LOG), runs=40),
    Known("knn_v4, original1", 0, _one("knn_v4", 100, datasets="original1"), runs=30),
    Known("knn_v4, original1", 0, _one("knn_v4", 500, datasets="original1"), runs=30),
    Known(
        "linear, bayes_linear", 0, _one("linear", 500, datasets="bayes_linear", seeds=1, **_SQUARED)
    ),
]


def holds(row, exponent):
    """Return whether a summary row's interval of α, which may lack an end, holds a value."""
    low, high = row["exponent_low"], row["exponent_high"]
    return (low is None or low <= exponent) and (high is None or exponent <= high)


def _print_shares(title, cases):
    rows, words = [], [*FALLING, "linear", "inconclusive"]
    for case in cases:
        found = [case.row(run) for run in range(case.runs)]
        counts = Counter(row["verdict"] for row in found)
        covered = "–"
        if case.exponent is not None:
            covered = f"{100 * np.mean([holds(row, case.exponent) for row in found]):.0f}"
        study = [case.title, case.settings["steps"], case.settings["comparator"] or "default"]
        shares = [f"{100 * counts[word] / case.runs:.0f}" for word in words]
        rows.append([*study, case.runs, *shares, covered])
    print_table(title, ["study", "steps", "comparator", "runs", *words, "covered"], rows)


def not_learning():
    """Print each verdict's rate for learners whose regret is linear."""
    _print_shares("Linear regret: per cent", NOT_LEARNING)


def learning():
    """Print each verdict's rate for learners whose regret is sub-linear."""
    _print_shares("Sub-linear regret: per cent", LEARNING)


def stability():
    """Print how often the default study's cells get their usual word, over 20 first seeds."""
    cells = pl.concat(
        run_study(regret.Simulate, first_seed=1000 * run + 1).summary for run in range(20)
    )
    verdict, exponent = pl.col("verdict"), pl.median("exponent")
    by_cell = cells.group_by("dataset", "learner").agg(
        usual=verdict.unique_counts().max() / pl.len(),
        distance=pl.min_horizontal(
            (exponent - LINEAR_ABOVE).abs(), (exponent - SUBLINEAR_BELOW).abs()
        ),
    )
    is_clear = pl.col("distance").fill_null(1) >= 0.08
    rows = [
        [name, len(part), f"{100 * part['usual'].mean():.0f}", f"{100 * part['usual'].min():.0f}"]
        for name, part in [
            ("0.08 or more", by_cell.filter(is_clear)),
            ("under 0.08", by_cell.filter(~is_clear)),
        ]
    ]
    header = ["α from a threshold", "cells", "usual word, mean %", "worst cell, %"]
    print_table(
        f"Stability; {(cells['verdict'] == 'inconclusive').sum()} of {len(cells):,} open",
        header,
        rows,
    )


SECTIONS = [not_learning, learning, stability]
