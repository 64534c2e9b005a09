"""Learners whose rate of learning is known, for the studies of `benchmarks.calibration`."""

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin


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


def nearest_since_restart(period):
    """Return a nearest-neighbour learner that forgets everything after every `period` examples."""

    def predict(history, query):
        kept = (len(history.y) - 1) % period + 1
        distances = ((history.X[-kept:] - query) ** 2).sum(axis=1)
        return history.y[-kept:][distances.argmin()]

    return predict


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


async def misses_a_factor(history, query):
    """Predict `shops_table` from its first two features, without learning."""
    return query[0] + query[1]


def learns_small_targets(history, query):
    """Predict `sometimes_large` better and better in small units, and never in large ones."""
    return query[0] + (10_000 if history.y.max() > 100 else 1000 / len(history.y))


async def misses_the_other_factor(history, query):
    """Predict `shops_table` as well as `misses_a_factor` does."""
    return query[0] + query[2]
