"""The fast path for gradient boosting with squared error.

Our residuals differ from scikit-learn's in their last bits. Most ties do not depend on those, and
are settled on their own tree. For any other tie, all the earlier trees are replayed bit for bit.
"""

from typing import NamedTuple

import numpy as np

from regret.learners.fast.jit import (
    EPS,
    as_bool,
    as_int,
    in_place_kernel,
    merged_subroutine,
    subroutine,
)
from regret.learners.fast.trees.batches import (
    Batch,
    batches_of,
    longest_rows,
    rows_in_kernel,
    sample_in,
)
from regret.learners.fast.trees.draws import draw_seeds
from regret.learners.fast.trees.exact import exact_workspace_for, grow_exactly
from regret.learners.fast.trees.grow import Workspace, grow, workspace_for
from regret.learners.fast.trees.lanes import Lanes, find_certain_splits, put_sample, take_tree
from regret.learners.fast.trees.rows import (
    ALL_NODES,
    UNLIMITED,
    Records,
    RowNumbers,
    Rows,
    Sample,
    no_hints,
)
from regret.learners.fast.trees.twin import Fit, TwinWorkspace, rank_rows
from regret.questions import Questions
from streams.stream import Floats, Ints


class _Stages(NamedTuple):
    """The settings of a batch's boosting runs, and their state. Arrays go by lane first."""

    rate: float
    max_depth: int
    states: Ints
    """These start the random numbers of each stage's splitter, in every lane."""
    examples: RowNumbers
    """These are the row numbers in order, for every lane."""
    hints: Records
    """These are the hints of each stage's tree."""
    fitted: Floats
    replayed: Floats
    """These are scikit-learn's fitted values to the last bit, after the `replayed_stages`."""
    replayed_stages: Ints


def gradient_boosting(
    X: Floats,
    y: Floats,
    questions: Questions,
    n_estimators: int,
    random_state: int,
    learning_rate: float,
    max_depth: int | None,
) -> Floats:
    """Return `GradientBoostingRegressor`'s predictions for the questions.

    With a learning rate above 1, all are NaN, so that every step is refitted.
    """
    if learning_rate > 1:  # Rounding differences would then grow from tree to tree.
        return questions.empty_answers()
    states, depth = np.array(draw_seeds(random_state, n_estimators)), max_depth or UNLIMITED
    answers = []
    for batch, lanes in batches_of(X, y, questions, depth):
        # Each stage rounds a fitted value once more, and shrinks the differences that it inherits.
        # A leaf's mean may also be off by one of the units in which its targets are added.
        roundings = 32 + n_estimators + batch.examples / 512
        batch.noise[:] = roundings * EPS * abs(batch.y).max(axis=1)
        count, longest = len(batch.y), longest_rows(batch)
        means = [targets[:n].mean() for targets, n in zip(batch.y, batch.examples, strict=True)]
        fitted = np.outer(means, np.ones(len(longest.predictions)))
        stages = _Stages(
            float(learning_rate),
            depth,
            states,
            examples=np.arange(len(longest.y), dtype=np.uint32),
            hints=no_hints(count * n_estimators).reshape(count, n_estimators, -1),
            fitted=fitted,
            replayed=fitted.copy(),
            replayed_stages=np.zeros(count, np.int64),
        )
        _boost(stages, batch, lanes, workspace_for(longest), exact_workspace_for(longest))
        answers += [fitted[lane, n : n + batch.queries] for lane, n in enumerate(batch.examples)]
    return np.array(answers)


@in_place_kernel
def _boost(
    stages: _Stages, batch: Batch, lanes: Lanes, work: Workspace, exact_work: TwinWorkspace
) -> None:
    """Add each stage's tree to the fitted values, which start as the mean target for every row."""
    depth, is_whole = stages.max_depth, as_bool(True)
    for stage in range(len(stages.states)):
        for lane in range(len(batch.examples)):
            sample = sample_in(batch, lane)
            _set_residuals(batch.y[lane], stages.fitted[lane], sample)
            put_sample(lanes, lane, sample)
        find_certain_splits(lanes)
        for lane in range(len(batch.examples)):
            rows, sample = rows_in_kernel(batch, lane), sample_in(batch, lane)
            n, hints = len(rows.y), stages.hints[lane, stage]
            open_nodes = take_tree(lanes, lane, rows, work.places, hints)
            is_tied, rounded_nodes = False, 0
            if open_nodes:
                is_tied, rounded_nodes = grow(
                    rows, sample, work, hints, open_nodes, depth, n, is_whole
                )
            if is_tied and lanes.depth:  # The lanes share the workspace.
                rank_rows(rows.sorted_keys, exact_work.ranks, exact_work.features)
            if rounded_nodes:
                _replay(stages, lane, stage, rows, sample, exact_work)
                continue
            if is_tied:
                state = stages.states[stage]
                fit = Fit(stages.examples[:n], sample.targets, sample.counts, state, depth)
                grow_exactly(rows, fit, exact_work, hints, rounded_nodes, n)
            _add_tree(rows.predictions, stages.rate, stages.fitted[lane])


@merged_subroutine
def _replay(
    stages: _Stages, lane: int, last_stage: int, rows: Rows, sample: Sample, work: TwinWorkspace
) -> None:
    """Make a lane's fitted values scikit-learn's to the last bit, after `last_stage`."""
    replayed, examples = stages.replayed[lane], stages.examples[: len(rows.y)]
    for stage in range(stages.replayed_stages[lane], last_stage + 1):
        _set_residuals(rows.y, replayed, sample)
        fit = Fit(examples, sample.targets, sample.counts, stages.states[stage], stages.max_depth)
        grow_exactly(rows, fit, work, stages.hints[lane, stage], as_int(ALL_NODES), as_int(0))
        _add_tree(rows.predictions, stages.rate, replayed)
    stages.replayed_stages[lane] = last_stage + 1
    for row in range(len(replayed)):
        stages.fitted[lane, row] = replayed[row]


@subroutine
def _set_residuals(y: Floats, fitted: Floats, sample: Sample) -> None:
    """Make the residuals the next tree's targets.

    A difference is a whole multiple of the last bit of the smaller number, which is thus its grain.
    """
    for row in range(len(sample.targets)):
        target, fit = y[row], fitted[row]
        sample.targets[row] = target - fit
        sample.grains[row] = abs(target) if abs(target) < abs(fit) else abs(fit)


@subroutine
def _add_tree(predictions: Floats, rate: float, fitted: Floats) -> None:
    for row in range(len(predictions)):
        fitted[row] += rate * predictions[row]
