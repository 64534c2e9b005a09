"""Whole studies that check the intervals of contrasts, levels, efficiency and plateaus."""

import itertools
import math

import numpy as np
import polars as pl
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import regret
from benchmarks.known_datasets import (
    HEAVY_TAILS,
    random_sine,
    shops_table,
)
from benchmarks.known_learners import (
    misses_a_factor,
    misses_the_other_factor,
    noisy_mean,
)
from benchmarks.known_studies import run_study
from benchmarks.measure import print_table
from streams.synthetic import Synthetic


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


SECTIONS = [contrasts, outliers, lasting_events, levels, efficiency, plateaus]
