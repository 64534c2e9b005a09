"""The catalog of the paper's synthetic datasets: their feature distributions and targets."""

import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import RandomState

from streams.seeding import seeded
from streams.stream import Floats

Function = Callable[[Floats], Floats]


@dataclass(frozen=True)
class PaperConcept:
    """The features and the target function of one of the paper's datasets, for one seed."""

    first: Floats
    """These are the features that the paper drew, before it permuted them."""
    target: Function
    ranges: Floats | None = None
    """These are each feature's uniform bounds. If None, the features are standard normal."""
    uses_rounded_features: bool = False
    """If true, the target is computed from the rounded features."""
    letters: str = ""
    """If not empty, each feature is a letter: its value, rounded down, indexes this string."""

    def draw(self, rng: RandomState, rows: int) -> Floats:
        """Draw more rows of features from the dataset's distribution.

        It calls `rng` once, so that a longer draw begins with a shorter one.
        """
        if self.ranges is None:
            return rng.standard_normal((rows, self.first.shape[1]))
        return _uniform(rng, rows, self.ranges)

    def mirror(self, X: Floats) -> Floats:
        """Return the features reflected about the centre of their distributions."""
        return -X if self.ranges is None else self.ranges.sum(axis=1) - X


@dataclass(frozen=True)
class Dataset:
    """A catalog entry: a synthetic dataset's title, its family, and how to draw its concept."""

    title: str
    family: str
    concept: Callable[[int, int], PaperConcept]
    """This draws the concept, given the seed and the number of rows in the paper's draw."""


def _uniform(rng: RandomState, rows: int, ranges: Floats) -> Floats:
    """Draw rows of uniform features, with one column for each (low, high) pair in `ranges`."""
    low, high = ranges.T
    return np.asarray(rng.uniform(size=(rows, len(ranges))) * (high - low) + low)


def _formula_dataset(
    title: str, family: str, ranges: list[tuple[float, float]], formula: Callable[..., Floats]
) -> Dataset:
    """Return a dataset whose target is a fixed formula of uniformly distributed features."""
    bounds = np.array(ranges, dtype=float)

    def concept(seed: int, rows: int) -> PaperConcept:
        first = _uniform(seeded(seed), rows, bounds)
        return PaperConcept(
            first,
            lambda X: formula(*X.T),
            bounds,
            uses_rounded_features=family == "original",
        )

    return Dataset(title, family, concept)


def _regression(informative: int, features: int, seed: int, rows: int) -> PaperConcept:
    """Draw a linear concept with the same numbers as scikit-learn's `make_regression`.

    It is reimplemented here because scikit-learn takes seconds to import.
    """
    rng = seeded(seed)
    drawn, weights = rng.standard_normal((rows, features)), np.zeros(features)
    weights[:informative] = 100 * rng.uniform(size=informative)
    row_order, column_order = rng.permutation(rows), rng.permutation(features)
    first, weights = drawn[np.ix_(row_order, column_order)], weights[column_order]
    return PaperConcept(first, lambda X: (X * weights).sum(axis=1))


def _dense_layer(rng: RandomState, inputs: int, outputs: int) -> Function:
    """Return a dense neural network layer with random weights and biases, as a function."""
    weights = rng.uniform(-1, 1, (inputs + 1, outputs)) / np.sqrt(inputs)
    # Unlike with BLAS, a row's result from einsum does not depend on the number of rows.
    return lambda X: np.einsum("ni,io->no", X, weights[1:]) + weights[0]


def _layer_norm(X: Floats) -> Floats:
    """Normalise each row to zero mean and unit variance."""
    centred = X - X.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.sqrt(X.var(axis=1, keepdims=True) + 1e-5))


def _random_network(seed: int, rows: int) -> PaperConcept:
    """Draw a concept whose target is a random ReLU network with one hidden layer."""
    rng = seeded(seed)
    hidden, head = _dense_layer(rng, 5, 5), _dense_layer(rng, 5, 1)
    return PaperConcept(rng.standard_normal((rows, 5)), lambda X: head(hidden(X).clip(0))[:, 0])


def _transformer(seed: int, rows: int) -> PaperConcept:
    """Draw a concept whose target is a random transformer encoder block with a linear head."""
    rng = seeded(seed)
    value, mix = _dense_layer(rng, 5, 5), _dense_layer(rng, 5, 5)
    widen, narrow = _dense_layer(rng, 5, 2048), _dense_layer(rng, 2048, 5)
    head = _dense_layer(rng, 5, 1)

    def block(X: Floats) -> Floats:
        # Each example is a sequence of one token, so attention needs no queries or keys.
        X = _layer_norm(X + mix(value(X)))
        return head(_layer_norm(X + narrow(widen(X).clip(0))))[:, 0]

    def target(X: Floats) -> Floats:
        return np.concatenate([block(part) for part in np.array_split(X, len(X) // 1000 + 1)])

    return PaperConcept(rng.standard_normal((rows, 5)), target)


def _characters(seed: int, rows: int) -> PaperConcept:
    """Draw a concept whose features are letters, and whose target weights each letter's value."""
    rng = seeded(seed)
    values, weights = rng.permutation(26), rng.uniform(0, 10, 5)
    chosen = rng.choice(26, 5, replace=False)
    ranges = np.array([(0.0, 5.0)] * 5)
    return PaperConcept(
        _uniform(rng, rows, ranges),
        lambda X: (values[chosen][X.astype(int)] * weights).sum(axis=1),
        ranges,
        letters="".join(string.ascii_lowercase[i] for i in chosen),
    )


def _max_softmax(*features: Floats) -> Floats:
    """Return the largest softmax probability of the features at temperature 10, in per cent."""
    powers = np.exp(np.array(features) / 10)
    return np.asarray(100 * powers.max(axis=0) / powers.sum(axis=0))


# Friedman #2 and #3 model a circuit by its resistance, frequency, inductance and capacitance.
_CIRCUIT_RANGES = [(0, 100), (40 * np.pi, 560 * np.pi), (0, 1), (1, 11)]

CATALOG: dict[str, Dataset] = {
    **{
        f"regression_ni{a}{b}": Dataset(
            f"Regression NI {a}/{b}", "linear", partial(_regression, a, b)
        )
        for a, b in [(1, 1), (1, 2), (1, 3), (2, 2), (2, 3), (3, 3)]
    },
    "friedman1": _formula_dataset(
        "Friedman #1",
        "friedman",
        [(0, 1)] * 5,
        lambda a, b, c, d, e: 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e,
    ),
    "friedman2": _formula_dataset(
        "Friedman #2",
        "friedman",
        _CIRCUIT_RANGES,
        lambda a, b, c, d: np.hypot(a, b * c - 1 / (b * d)),
    ),
    "friedman3": _formula_dataset(
        "Friedman #3",
        "friedman",
        _CIRCUIT_RANGES,
        lambda a, b, c, d: np.arctan2(b * c - 1 / (b * d), a),
    ),
    "original1": _formula_dataset(
        "Original #1",
        "original",
        [(0, 100)],
        lambda x: x + 10 * np.sin(5 * np.pi * x / 100) + 10 * np.cos(6 * np.pi * x / 100),
    ),
    "original2": _formula_dataset(
        "Original #2",
        "original",
        [(0, 3), (4 * np.pi, 56 * np.pi), (0, 2), (1, 11)],
        lambda a, b, c, d: (a**4 + (b * c - 2 / np.sqrt(b * d)) ** 2) ** 0.75,
    ),
    "original3": _formula_dataset(
        "Original #3",
        "original",
        [(1, 3), (1, 10), (0, 10), (1, 20)],
        lambda a, b, c, d: np.exp(a) + b * c / np.sqrt(d) + (a * d) ** 1.5,
    ),
    "original4": _formula_dataset(
        "Original #4",
        "original",
        [(2, 100)] * 2,
        lambda a, b: (
            b / 10 * np.sin(a)
            + a / 10 * np.cos(b)
            + np.sqrt(a) * np.log(b) / (np.sqrt(b) * np.log(a))
        ),
    ),
    "original5": _formula_dataset("Original #5", "original", [(-25, 25)] * 3, _max_softmax),
    "simple_random_nn1": Dataset("Simple Random NN #1", "neural", _random_network),
    "transformer1": Dataset("Transformer #1", "neural", _transformer),
    "character_regression1": Dataset("Character Regression #1", "letters", _characters),
}


def _datasets_in(*families: str) -> tuple[str, ...]:
    """Return the names of the catalog's datasets that belong to any of these families."""
    return tuple(name for name, dataset in CATALOG.items() if dataset.family in families)


RANK_GROUPS: dict[str, tuple[str, ...]] = {
    **{family: _datasets_in(family) for family in ("linear", "friedman", "original", "neural")},
    "nonlinear": _datasets_in("friedman", "original", "neural"),
}
_PLATEAU = (*RANK_GROUPS["friedman"], "original1", "original2")
GROUPS: dict[str, tuple[str, ...]] = {
    **RANK_GROUPS,
    "online": (*_PLATEAU, "regression_ni13", "regression_ni22"),
    "plateau": _PLATEAU,
    "comparison": RANK_GROUPS["linear"] + RANK_GROUPS["nonlinear"],
    "all": tuple(CATALOG),
    "garg": ("garg_linear", "garg_sparse_linear", "garg_tree", "garg_relu"),
}
