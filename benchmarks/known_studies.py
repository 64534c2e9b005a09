"""Whole studies whose right answer is known, for `benchmarks.calibration`."""

import itertools
import math
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.signal import lfilter
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import regret
from analysis.stats.verdict import LINEAR_ABOVE, SUBLINEAR_BELOW
from benchmarks.measure import print_table
from streams.synthetic import Synthetic

FALLING = ("sublinear", "slow", "flat")


class Frozen(RegressorMixin, BaseEstimator):
    """Least squares on the first `examples` alone. It never learns again, so its α is 1."""

    def __init__(self, examples=10):
        self.examples = examples

    def fit(self, X, y):
        design = np.column_stack([np.ones(len(X)), X])[: self.examples]
        self.weights_ = np.linalg.lstsq(design, y[: self.examples])[0]
        return self

    def predict(self, X):
        return self.weights_[0] + X @ self.weights_[1:]


class Covariance(RegressorMixin, BaseEstimator):
    """Weights each feature by its mean product with the target. On `exact_table`, α is 0.5."""

    def fit(self, X, y):
        self.weights_ = X.T @ y / len(y)
        return self

    def predict(self, X):
        return X @ self.weights_


def noisy_mean(seed):
    """Return the running mean plus noise of its own. Those with different seeds are equally good.

    It is async so that it runs in this process, since starting a worker would take far longer.
    """

    async def predict(history, query):
        rng = np.random.default_rng([seed, history.seed, history.step, abs(hash(query[0]))])
        return history.y.mean() + history.y.std() * rng.normal()

    return predict


def identity(rng):
    """Return the concept y = x, for x from 0 to 100."""
    return regret.Concept(lambda rng, n: rng.uniform(0, 100, n), lambda X: X[:, 0])


def rare_blunders(history, query):
    """Predict `identity` better and better, but be wildly wrong at one step in 200."""
    is_wrong = np.random.default_rng([history.seed, history.step]).random() < 0.005
    return query[0] + (1e4 if is_wrong else 20 / len(history.y))


def always_off(history, query):
    """Predict `identity` with an error of 2.5, so that regret under squared loss is 6.25 t."""
    return query[0] + 2.5


def restarts(history, query):
    """Predict by least squares, but forget everything at every hundredth example."""
    kept = (len(history.y) - 1) % 100 + 1
    if kept <= 12:
        return 0.0
    return Frozen(kept).fit(history.X[-kept:], history.y[-kept:]).predict(query[None])[0]


def restarts_often(history, query):
    """Predict by ridge regression, forgetting everything after every 20 examples."""
    kept = (len(history.y) - 1) % 20 + 1
    X, y = history.X[-kept:], history.y[-kept:]
    return query @ np.linalg.solve(X.T @ X + np.eye(len(query)), X.T @ y)


def rare_spike(rng):
    """Return a concept whose target is 100 once in two hundred rows, and is otherwise zero."""
    return regret.Concept(lambda rng, n: rng.uniform(0, 1, n), lambda X: 100.0 * (X[:, 0] > 0.99))


def first_feature(rng):
    """Return a concept whose target is the first of four features, plus noise."""
    return regret.Concept(lambda rng, n: rng.normal(size=(n, 4)), lambda X: X[:, 0], noise=0.7)


class Commits(RegressorMixin, BaseEstimator):
    """Predicts the feature that fits its first ten examples best. One seed in 25 picks wrongly."""

    def fit(self, X, y):
        X, y = X[:10], y[:10]
        self.feature_ = np.argmax((X.T @ y) ** 2 / ((X * X).sum(axis=0) + 1e-9))
        return self

    def predict(self, X):
        return X[:, self.feature_]


class FrozenWithResidual(Frozen):
    """`Frozen`, plus its residual on the latest example. It uses both ends of its history."""

    def fit(self, X, y):
        super().fit(X, y)
        self.weights_[0] += y[-1] - self.predict(X[-1:])[0]
        return self


def correlated_table(rows, seed):
    """Generate `sum_table`, but with noise that carries over by half from row to row."""
    X, y = sum_table(rows, seed)
    return X, X.sum(axis=1) + lfilter([1], [1, -0.5], y - X.sum(axis=1))


def sum_table(rows, seed):
    """Generate independent rows of five normal features, whose target is their sum plus noise."""
    rng = np.random.RandomState(seed)
    X = rng.normal(size=(rows, 5))
    return X, X.sum(axis=1) + rng.normal(size=rows)


def exact_table(rows, seed):
    """Generate two normal features, whose target is exactly their sum.

    A fit has only two weights to get wrong, so its loss depends much on which rows it was given.
    """
    X = np.random.RandomState(seed).normal(size=(rows, 2))
    return X, X.sum(axis=1)


def grouped_table(rows, seed):
    """Generate 30 groups like `sum_table`, of unequal lengths and scales, as a dict of columns."""
    rng = np.random.RandomState(seed)
    lengths = rng.randint(rows // 4, rows, 30)
    X, y = sum_table(lengths.sum(), seed)
    scale = (10 ** rng.uniform(-2, 2, 30)).repeat(lengths)
    return {"group": np.arange(30).repeat(lengths), "y": y * scale} | dict(
        zip("abcde", X.T, strict=True)
    )


def shops_table(rows, seed, correlation=0.5):
    """Generate 12 shops' daily sales, which share two factors, as a dict of columns.

    A factor has this `correlation` from one day to the next.
    """
    rng, days = np.random.RandomState(seed), np.datetime64("2024-01-01") + np.arange(rows)
    shocks = rng.normal(0, math.sqrt(1 - correlation**2), (2, rows + 50))
    factors = lfilter([1], [1, -correlation], shocks)[:, 50:]
    (a, b), x = np.tile(factors, 12), rng.normal(10, 2, 12 * rows)
    columns = {"day": np.tile(days, 12), "shop": np.arange(12).repeat(rows), "x": x, "a": a, "b": b}
    return columns | {"y": x + a + b + rng.normal(0, 0.3, len(x))}


async def misses_a_factor(history, query):
    """Predict `shops_table` from its first two features, without learning."""
    return query[0] + query[1]


def seasonal_table(rows, seed, period):
    """Generate a noisy sine wave, with the sine and the cosine of the time as features."""
    rng, angle = np.random.RandomState(seed), 2 * np.pi * np.arange(rows) / period
    y = np.sin(angle + rng.uniform(0, 2 * np.pi)) + 0.2 * rng.normal(size=rows)
    return np.column_stack([np.sin(angle), np.cos(angle)]), y


def walk_table(rows, seed):
    """Generate a random walk, with a feature that says nothing of it."""
    rng = np.random.RandomState(seed)
    return rng.normal(size=(rows, 1)), rng.normal(size=rows).cumsum()


def ordered_table(kind, rows, seed):
    """Generate a table of two features and a target that depends on them.

    In a `seasonal` table one feature is periodic. In an `easier` table, the features' range shrinks
    over time, and so does the target's.
    """
    rng, t = np.random.RandomState(seed), np.arange(rows)
    X = rng.uniform(-1, 1, size=(rows, 2))
    if kind == "seasonal":
        X[:, 1] = np.sin(2 * np.pi * t / 23.7)
    if kind == "easier":
        X *= np.linspace(1, 0.35, rows)[:, None]
    return X, np.sin(3 * X[:, 0]) + X[:, 1] + 0.02 * rng.normal(size=rows)


def smooth_table(rows, seed):
    """Generate four features and a smooth target with little noise.

    Against its loss with unlimited data, `knn_v1` has α = 0.63 at 500 rows, by brute force.
    """
    rng = np.random.RandomState(seed)
    X = rng.uniform(-2, 2, size=(rows, 4))
    return X, np.sin(X).prod(axis=1) + np.cos(X.sum(axis=1)) + 0.02 * rng.normal(size=rows)


def replicates_table(rows, seed):
    """Generate a table in which each specimen is measured five times in a row."""
    rng = np.random.RandomState(seed)
    X = rng.uniform(size=(rows // 5 + 1, 2)).repeat(5, axis=0)[:rows]
    return X, X @ [30, 20] + 0.05 * rng.normal(size=rows)


def sometimes_bent(rng):
    """Return a linear function, or on a quarter of the seeds one that no line fits."""
    weights, bend = rng.normal(size=3), 2.0 * (rng.uniform() < 0.25)
    return regret.Concept(
        lambda rng, n: rng.normal(size=(n, 3)), lambda X: X @ weights + bend * abs(X[:, 0]), 0.1
    )


def sometimes_large(rng):
    """Return y = x, in units that are 1,000 times as large on a third of the seeds."""
    unit = 1000 if rng.uniform() < 1 / 3 else 1
    return regret.Concept(lambda rng, n: unit * rng.uniform(0, 100, n), lambda X: X[:, 0])


def learns_small_targets(history, query):
    """Predict `sometimes_large` better and better in small units, and never in large ones."""
    return query[0] + (10_000 if history.y.max() > 100 else 1000 / len(history.y))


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


def equal_learners(datasets, **settings):
    """Return the share of datasets on which ten equal learners show any significant contrast."""
    learners = [(f"noisy{seed}", noisy_mean(seed)) for seed in range(10)]
    significant = 0
    for run in range(datasets):
        settings |= {"datasets": "regression_ni22", "steps": 40, "first_seed": 1000 * run + 1}
        contrasts = run_study(regret.Simulate, learners=learners, **settings).contrasts
        significant += (contrasts["p_value"] < 0.05).any() or (
            contrasts["final_p_value"] < 0.05
        ).any()
    return significant / datasets


def normal_features(target):
    """Return a dataset with three normal features, and a `target` of them with noise."""
    return lambda rng: regret.Concept(lambda rng, n: rng.normal(size=(n, 3)), target, noise=1.0)


HEAVY_TAILS = {
    "rare spikes": normal_features(lambda X: 3 * X[:, 1] + 100 * (X[:, 0] > 2.2)),
    "lognormal": normal_features(lambda X: 10 * np.exp(1.5 * X[:, 0])),
}


def last_against_random(dataset, runs, **settings):
    """Return the share of `plateau` runs that tell `last` from `random`, which is as good."""
    settings |= {"datasets": [("heavy", dataset)], "learners": "last,random"}
    found = (run_study(regret.Plateau, first_seed=1000 * run, **settings) for run in range(runs))
    return sum(results.contrasts["p_value"][0] < 0.05 for results in found) / runs


def outliers():
    """Print how often two equal learners show a significant contrast on heavy-tailed targets."""
    designs = {"13": {}, "4": {"sizes": [20, 50, 100, 200]}}
    rows = [
        [name, sizes, f"{100 * last_against_random(dataset, 100, **settings):.0f}"]
        for name, dataset in HEAVY_TAILS.items()
        for sizes, settings in designs.items()
    ]
    print_table("Equal learners, with outliers", ["targets", "sizes", "significant, %"], rows)


async def misses_the_other_factor(history, query):
    """Predict `shops_table` as well as `misses_a_factor` does."""
    return query[0] + query[2]


def lasting_events():
    """Print how often two equal forecasts show a significant contrast when their errors last."""
    rows, runs = [], 200
    settings = {"steps": 100, "comparator": "none", "target": "y", "features": "x,a,b"}
    settings["learners"] = [misses_a_factor, misses_the_other_factor]
    for correlation, shops in itertools.product((0.9, 0.98), (1, 12)):
        significant = 0
        for run in range(runs):
            table = pl.DataFrame(shops_table(101, run, correlation)).filter(pl.col("shop") < shops)
            group = ["shop"] if shops > 1 else []
            results = run_study(regret.Simulate, data=table, group=group, **settings)
            significant += results.contrasts["p_value"][0] < 0.05
        rows.append([correlation, shops, f"{100 * significant / runs:.1f}"])
    print_table("Equal forecasts", ["correlation", "shops", "significant, %"], rows)


def random_sine(rng):
    """Return a sine of random frequency. A line fits about a fifth of them fairly well."""
    size, phase, frequency = rng.uniform(1, 5), rng.uniform(0, 3), rng.uniform(0.1, 1.5)
    return regret.Concept(
        lambda rng, n: rng.uniform(-5, 5, (n, 1)),
        lambda X: size * np.sin(frequency * X[:, 0] + phase),
        noise=0.1,
    )


def level_of_a_line(**settings):
    """Return the row of least squares on `random_sine`, in a study of 100 steps."""
    settings |= {"datasets": [random_sine], "learners": "linear", "comparator": "truth"}
    return run_study(regret.Simulate, steps=100, **settings).summary.row(0, named=True)


def levels():
    """Print how often the level's interval holds the level of 4,000 other seeds."""
    level, rows = level_of_a_line(seeds=4000, first_seed=10**6, probes=0)["level"], []
    for seeds, probes in itertools.product((3, 10), (None, 0)):
        found = [
            level_of_a_line(seeds=seeds, probes=probes, first_seed=1000 * n) for n in range(100)
        ]
        covered = sum(row["level_low"] <= level <= row["level_high"] for row in found)
        rows.append([seeds, "no" if probes == 0 else "yes", covered])
    print_table(f"A level of {level:.2f}", ["seeds", "probes", "covered, %"], rows)


def contrasts():
    """Print how often ten equal learners show a significant contrast."""
    rows = []
    for seeds, settle, datasets in [(1, None, 300), (3, None, 300), (3, 100, 150)]:
        comparator = "truth" if settle else "none"
        share = equal_learners(datasets, seeds=seeds, settle=settle, comparator=comparator)
        rows.append([seeds, "yes" if settle else "no", datasets, f"{100 * share:.1f}"])
    print_table("Ten equal learners", ["seeds", "probes", "datasets", "any significant, %"], rows)


def brute_force_loss(model, sizes, seeds=range(500_000, 500_400)):
    """Return a scikit-learn model's mean loss on `friedman1` at each size, on the study's scale."""
    losses = np.zeros(len(sizes))
    for seed in seeds:
        stream = Synthetic("friedman1").with_queries(seed, max(sizes), 100)
        X, y, queries, targets = stream.X, stream.y, stream.X[-100:], stream.y[-100:]
        for at, size in enumerate(sizes):
            losses[at] += abs(model.fit(X[:size], y[:size]).predict(queries) - targets).mean()
    return losses / len(seeds)


def efficiency():
    """Print how often the intervals of `efficiency` hold the answer that brute force gives."""
    mine, sizes = KNeighborsRegressor(3), np.unique(np.geomspace(15, 400, 30).astype(int))
    baselines = {"linear": LinearRegression(), "knn_v1": KNeighborsRegressor(5)}
    curves = {name: brute_force_loss(model, sizes) for name, model in baselines.items()}
    own_sizes = np.arange(53, 101, 5)
    late, last = brute_force_loss(mine, own_sizes).mean(), brute_force_loss(mine, [100])[0]

    async def billed(history, query):
        """Predict as `mine` does. As an async function, it gets no probes."""
        nearest = np.argsort(((history.X - query) ** 2).sum(axis=1))[:3]
        return history.y[nearest].mean()

    online = {"steps": 100, "comparator": "truth"}
    studies = [
        ("simulate, probes", regret.Simulate, mine, last, online),
        ("simulate, steps", regret.Simulate, billed, late, online),
        ("plateau", regret.Plateau, mine, last, {"sizes": [12, 25, 50, 100]}),
    ]
    rows = []
    for title, kind, learner, loss, settings in studies:
        learners = [("mine", learner), *baselines]
        found = pl.concat(
            run_study(
                kind, learners=learners, datasets="friedman1", first_seed=1000 * run + 1, **settings
            ).efficiency
            for run in range(100)
        )
        for name, curve in curves.items():
            true = math.exp(np.interp(-loss, -curve, np.log(sizes)))
            own = found.filter(baseline=name)
            covered = (own["low"].fill_null(0) <= true) & (true <= own["high"].fill_null(math.inf))
            median = f"{own['examples'].median():.0f}"
            rows.append([title, name, f"{true:.0f}", median, f"{100 * covered.mean():.0f}"])
    header = ["study", "baseline", "brute force", "median estimate", "covered, %"]
    print_table("Examples to match 3 nearest neighbours on friedman1, 100 runs", header, rows)


def plateaus():
    """Print what `plateau` says of a curve that gains about 3% with each doubling."""
    datasets = [{"use": "garg_linear", "params": {"dimensions": 60}}]
    found = pl.concat(
        run_study(
            regret.Plateau, datasets=datasets, learners="knn_v5", first_seed=1000 * run + 1
        ).summary.head(1)
        for run in range(40)
    )
    rows = found["plateau"].value_counts(sort=True).rows()
    title = f"knn_v5 on garg_linear in 60 dimensions, mean gain {found['gain'].mean():.1%}"
    print_table(title, ["answer", "runs"], rows)


SECTIONS = [
    not_learning,
    learning,
    stability,
    contrasts,
    outliers,
    lasting_events,
    levels,
    efficiency,
    plateaus,
]
