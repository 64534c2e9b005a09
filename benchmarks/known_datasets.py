"""Concepts and tables whose structure is known, for the studies of `benchmarks.calibration`."""

import math

import numpy as np
from scipy.signal import lfilter

import regret


def identity(rng):
    """Return the concept y = x, for x from 0 to 100."""
    return regret.Concept(lambda rng, n: rng.uniform(0, 100, n), lambda X: X[:, 0])


def rare_spike(rng):
    """Return a concept whose target is 100 once in two hundred rows, and is otherwise zero."""
    return regret.Concept(lambda rng, n: rng.uniform(0, 1, n), lambda X: 100.0 * (X[:, 0] > 0.99))


def first_feature(rng):
    """Return a concept whose target is the first of four features, plus noise."""
    return regret.Concept(lambda rng, n: rng.normal(size=(n, 4)), lambda X: X[:, 0], noise=0.7)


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


def sometimes_tall(rng):
    """Return a noisy sine. It is lost in the noise, except on 15% of the seeds."""
    height, phase = 30 if rng.uniform() < 0.15 else 0.3, rng.uniform(0, 6)
    return regret.Concept(
        lambda rng, n: rng.uniform(-5, 5, n), lambda X: height * np.sin(X[:, 0] + phase), noise=1
    )


def normal_features(target):
    """Return a dataset with three normal features, and a `target` of them with noise."""
    return lambda rng: regret.Concept(lambda rng, n: rng.normal(size=(n, 3)), target, noise=1.0)


HEAVY_TAILS = {
    "rare spikes": normal_features(lambda X: 3 * X[:, 1] + 100 * (X[:, 0] > 2.2)),
    "lognormal": normal_features(lambda X: 10 * np.exp(1.5 * X[:, 0])),
}


def random_sine(rng):
    """Return a sine of random frequency. A line fits about a fifth of them fairly well."""
    size, phase, frequency = rng.uniform(1, 5), rng.uniform(0, 3), rng.uniform(0.1, 1.5)
    return regret.Concept(
        lambda rng, n: rng.uniform(-5, 5, (n, 1)),
        lambda X: size * np.sin(frequency * X[:, 0] + phase),
        noise=0.1,
    )
