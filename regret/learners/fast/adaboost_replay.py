"""AdaBoost.R2 in the very NumPy operations that scikit-learn uses, for steps that rounding decides.

Those are mostly steps with a handful of examples, where a tree fits perfectly or has a loss of
exactly a half. A refit of one would spend nearly all its time on validating inputs.
"""

import numpy as np

from regret.learners.fast.jit import EPS
from regret.learners.fast.trees.draws import MAX_SEED, draw_seed
from regret.learners.fast.trees.exact import exact_workspace_for, grow_exactly
from regret.learners.fast.trees.rows import ALL_NODES, Rows, no_hints
from regret.learners.fast.trees.twin import Fit
from streams.stream import Floats

DEPTH = 3


def replay(rows: Rows, seed: int, max_rounds: int, rate: float) -> Floats:
    """Return `AdaBoostRegressor`'s predictions for the queries, to the last bit."""
    n, rng, hints = len(rows.y), np.random.RandomState(seed), no_hints(1)[0]
    work, ones, tree_weights = (
        exact_workspace_for(rows),
        np.ones(n, np.uint32),
        np.zeros(max_rounds),
    )
    weights, by_tree = ones / n, list[Floats]()
    for current in range(max_rounds):
        weights = np.maximum(weights, EPS)
        state = draw_seed(rng.randint(MAX_SEED))
        drawn = rng.choice(n, size=n, p=weights).astype(np.uint32)
        grow_exactly(rows, Fit(drawn, rows.y, ones, state, DEPTH), work, hints, ALL_NODES, 0)
        errors = abs(rows.predictions[:n] - rows.y)
        errors /= errors.max() or 1
        loss = (weights * errors).sum()
        if loss < 0.5 or not by_tree:
            by_tree.append(rows.predictions[n:].copy())
        if not 0 < loss < 0.5:
            tree_weights[current] = loss == 0
            break
        beta = loss / (1 - loss)
        tree_weights[current] = rate * np.log(1 / beta)
        weights *= np.power(beta, (1 - errors) * rate)
        weights /= weights.sum()
    return weighted_medians(np.array(by_tree).T, tree_weights, shifts=(0,))[0]


def weighted_medians(
    predictions: Floats, tree_weights: Floats, shifts: tuple[float, ...]
) -> list[Floats]:
    """Return each query's weighted median, once for each shift of the halfway weight.

    `predictions` is indexed by query and tree.
    """
    order, queries = predictions.argsort(), np.arange(len(predictions))
    totals = tree_weights[order].cumsum(axis=1)
    medians = ((totals >= totals[:, -1:] / 2 + shift).argmax(axis=1) for shift in shifts)
    return [predictions[queries, order[queries, median]] for median in medians]
