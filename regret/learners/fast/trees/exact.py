"""Trees that break ties as scikit-learn does: by the twin, if that passes its self-test."""

from functools import cache

import numba
import numpy as np

from regret.learners.fast.jit import allocating_subroutine, in_place_kernel
from regret.learners.fast.trees.rows import (
    ALL_NODES,
    UNLIMITED,
    Records,
    Rows,
    no_hints,
    rows_of_each_question,
)
from regret.learners.fast.trees.sklearn_builder import grow_with_sklearn
from regret.learners.fast.trees.twin import Fit, TwinWorkspace, grow_twin, twin_workspace_for
from regret.questions import Questions
from streams.stream import Floats

_SELF_TEST_SIZES = (5, 12, 30, 70, 150)
_SELF_TEST_TREES_PER_SIZE = 40


def exact_workspace_for(rows: Rows) -> TwinWorkspace:
    """Return the buffers that `grow_exactly` needs for these rows."""
    return twin_workspace_for(rows, is_trusted=twin_matches_sklearn())


@in_place_kernel
def grow_exactly(
    rows: Rows, fit: Fit, work: TwinWorkspace, hints: Records, rounded_nodes: int, first_row: int
) -> None:
    """Do as `grow_twin` does, but by scikit-learn's builder if the twin is not trusted."""
    if work.is_trusted:
        grow_twin(rows, fit, work, hints, rounded_nodes, first_row)
    else:
        _call_sklearn(rows, fit)


@allocating_subroutine
def _call_sklearn(rows: Rows, fit: Fit) -> None:
    with numba.objmode():
        grow_with_sklearn(rows, fit)


@cache
def twin_matches_sklearn() -> bool:
    """Return True if the twin and scikit-learn's builder agree to the last bit on 200 tied trees.

    Another version's sort, or a build with fused multiply-adds, would round differently.
    """
    rng, hints = np.random.RandomState(0), no_hints(1)[0]
    X, y = _tie_rich_data(rng, 2 * max(_SELF_TEST_SIZES))
    questions = Questions.prefixes(_SELF_TEST_SIZES, len(y) // 2, len(y) // 2)
    for rows in rows_of_each_question(X, y, questions):
        examples, work = len(rows.y), twin_workspace_for(rows, is_trusted=True)
        for tree in range(_SELF_TEST_TREES_PER_SIZE):
            sample = rng.randint(examples, size=examples, dtype=np.uint32)
            weights = rng.randint(1, 2 if tree % 3 else 4, examples, np.uint32)
            fit = Fit(sample, rows.y, weights, state=tree, max_depth=3 if tree % 4 else UNLIMITED)
            grow_exactly(rows, fit, work, hints, ALL_NODES, 0)
            ours = rows.predictions.copy()
            grow_with_sklearn(rows, fit)
            if (ours != rows.predictions).any():
                return False
    return True


def _tie_rich_data(rng: np.random.RandomState, rows: int) -> tuple[Floats, Floats]:
    """Return rounded, binary, copied, negated, constant and tiny features, and rounded targets."""
    a, b, c = rng.normal(size=(3, rows))
    X = np.column_stack([a.round(2), b.round(1), c > 0, a.round(2), -b, np.ones(rows), c * 2e-7])
    return X, (10 * a + 5 * b * c).round(1)
