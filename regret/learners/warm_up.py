"""Compiling the trees that the ensembles share, each in only one process."""

import numpy as np

from regret.questions import Questions


def compile_quick_tree() -> None:
    """Compile `grow`, which all the ensembles share."""
    from regret.learners.fast.trees.grow import grow, workspace_for
    from regret.learners.fast.trees.rows import ROOT, Sample, no_hints, rows_of_each_question

    X, y = np.arange(8.0).reshape(4, 2), np.arange(4.0)
    [rows] = rows_of_each_question(X, y, Questions.prefixes([3], row=3, count=1))
    n = len(rows.y)
    sample = Sample(rows.y, np.ones(n, np.uint32), grains=np.zeros(n), noise=0.0)
    grow(rows, sample, workspace_for(rows), no_hints(1)[0], ROOT, 3, n, True)


def compile_exact_tree() -> None:
    """Compile the twin of scikit-learn's tree, which all the ensembles share."""
    from regret.learners.fast.trees.exact import twin_matches_sklearn

    twin_matches_sklearn()


def compile_lanes() -> None:
    """Compile the search for many trees' splits, which the two kinds of boosting share."""
    from regret.learners.fast.trees.lanes import NO_LANES, find_certain_splits

    find_certain_splits(NO_LANES)


SHARED_TREE_KERNELS = (compile_lanes, compile_quick_tree, compile_exact_tree)
"""These can run at once, in different processes. An ensemble then finds them in numba's cache."""
