"""Families of random functions from later work on in-context regression.

To add a family, write a function that draws a `Concept`, just as a user would, and add it to
`FAMILIES`. A study file can set its keyword arguments.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from streams.concepts import Concept
from streams.stream import Floats, Prior

GP_LIMIT = 5
"""The features of `gp_rbf` are drawn between this and its negative."""
_FOURIER_FEATURES = 1024
"""A Gaussian process is drawn as a sum of this many random cosines (Rahimi and Recht, 2007)."""


class Family(NamedTuple):
    """A family of random functions: its title, and the function that draws a concept from it."""

    title: str
    draw: Callable[..., Concept]


def _standard_normal(dimensions: int) -> Callable[[Generator, int], Floats]:
    """Return a `Concept.features` function that draws standard normal features."""
    return lambda rng, n: rng.standard_normal((n, dimensions))


def _require(condition: bool, message: str) -> None:
    """Raise `ValueError` with this message unless the condition holds."""
    if not condition:
        raise ValueError(message)


def bayes_linear(
    rng: Generator, dimensions: int = 5, noise: float = 0.5, scale: float = 1.0
) -> Concept:
    """Draw a linear function whose weights are normal with standard deviation `scale`."""
    _require(scale > 0, "scale must be above 0")
    weights = scale * rng.standard_normal(dimensions)
    return Concept(_standard_normal(dimensions), lambda X: X @ weights, noise, prior=Prior(scale))


def gp_rbf(
    rng: Generator,
    dimensions: int = 1,
    noise: float = 0.1,
    scale: float = 1.0,
    length_scale: float = 1.0,
) -> Concept:
    """Draw a function from a Gaussian process with an RBF kernel, on features from -5 to 5."""
    _require(scale > 0 and length_scale > 0, "scale and length_scale must be above 0")
    frequencies = rng.standard_normal((dimensions, _FOURIER_FEATURES)) / length_scale
    phases = rng.uniform(0, 2 * np.pi, _FOURIER_FEATURES)
    weights = scale * math.sqrt(2 / _FOURIER_FEATURES) * rng.standard_normal(_FOURIER_FEATURES)
    return Concept(
        lambda rng, n: rng.uniform(-GP_LIMIT, GP_LIMIT, (n, dimensions)),
        lambda X: np.cos(X @ frequencies + phases) @ weights,
        noise,
        prior=Prior(scale, length_scale),
    )


def garg_linear(rng: Generator, dimensions: int = 20, noise: float = 0.0) -> Concept:
    """Draw a linear function with standard normal weights, as in Garg et al. (2022)."""
    return bayes_linear(rng, dimensions, noise)


def garg_sparse_linear(
    rng: Generator, dimensions: int = 20, noise: float = 0.0, sparsity: int = 3
) -> Concept:
    """Draw a linear function with only `sparsity` non-zero weights, as in Garg et al. (2022)."""
    _require(1 <= sparsity <= dimensions, "sparsity must be from 1 to dimensions")
    used, weights = rng.choice(dimensions, sparsity, replace=False), rng.standard_normal(sparsity)
    return Concept(_standard_normal(dimensions), lambda X: X[:, used] @ weights, noise)


def garg_tree(rng: Generator, dimensions: int = 20, noise: float = 0.0, depth: int = 4) -> Concept:
    """Draw a decision tree that splits on the signs of features, as in Garg et al. (2022)."""
    _require(1 <= depth <= 20, "depth must be from 1 to 20")
    split_features, leaves = rng.integers(dimensions, size=2**depth), rng.standard_normal(2**depth)

    def target(X: Floats) -> Floats:
        node = np.ones(len(X), dtype=int)  # The children of node i are 2i and 2i + 1.
        for _ in range(depth):
            node = 2 * node + (X[np.arange(len(X)), split_features[node]] > 0)
        return np.asarray(leaves[node - 2**depth])

    return Concept(_standard_normal(dimensions), target, noise)


def garg_relu(
    rng: Generator, dimensions: int = 20, noise: float = 0.0, hidden: int = 100
) -> Concept:
    """Draw a two-layer ReLU network with random weights, as in Garg et al. (2022)."""
    _require(hidden >= 1, "hidden must be at least 1")
    inner = rng.standard_normal((dimensions, hidden))
    outer = math.sqrt(2 / hidden) * rng.standard_normal(hidden)
    return Concept(_standard_normal(dimensions), lambda X: (X @ inner).clip(0) @ outer, noise)


FAMILIES: dict[str, Family] = {
    "bayes_linear": Family("Bayesian linear regression", bayes_linear),
    "gp_rbf": Family("Gaussian process with an RBF kernel", gp_rbf),
    "garg_linear": Family("Linear function", garg_linear),
    "garg_sparse_linear": Family("Sparse linear function", garg_sparse_linear),
    "garg_tree": Family("Decision tree", garg_tree),
    "garg_relu": Family("Two-layer ReLU network", garg_relu),
}
