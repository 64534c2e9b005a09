"""Fit each comparator candidate only for as long as it could still have the least loss.

No loss is negative. So a candidate whose loss so far exceeds a finished candidate's total has
lost, and the choice is the same as if every fit had been made.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from analysis.losses import Loss, loss_of
from analysis.stats.distributions import distribution_scorer
from regret.questions import Case, Questions
from streams.stream import Floats, Ints, Stream

FOLDS = 5
_MAX_P_VALUE = 1e-6
"""Folds count as different only if chance would almost never make them so."""
_MAX_ROWS_TO_TEST = 2000


@dataclass(frozen=True)
class Fold:
    """One fit of a candidate, as a case whose queries are these `steps` of the stream."""

    case: Case
    steps: Ints


def _steps(stream: Stream, rows: Ints) -> Ints:
    return rows if stream.steps is None else stream.steps[rows]


def in_sample_fold(stream: Stream) -> Fold:
    """Return one fit to all of a stream's examples, which predicts those same examples."""
    rows = np.arange(len(stream.y))
    return Fold(_fit_case(stream, rows, examples=len(rows), first_query=0), _steps(stream, rows))


def cross_fitted_folds(stream: Stream) -> list[Fold]:
    """Return five fits, each of which predicts the rows it left out.

    Row i is in fold i mod 5. But if the rows repeat in a cycle, such as Monday to Friday, a fold
    could hold all of one day. The folds are then drawn at random.
    """
    rows, folds = np.arange(len(stream.y)), []
    fold_of = rows % FOLDS
    if _folds_differ(stream, fold_of):
        fold_of = np.random.RandomState(0).permutation(fold_of)
    for fold in range(min(FOLDS, len(rows))):
        held_out, kept = rows[fold_of == fold], rows[fold_of != fold]
        order = np.concatenate([kept, held_out])
        case = _fit_case(stream, order, examples=len(kept), first_query=len(kept))
        folds.append(Fold(case, _steps(stream, held_out)))
    return folds


def _folds_differ(stream: Stream, fold_of: Ints) -> bool:
    """Return whether the rows' features and targets clearly depend on their folds.

    This is a multivariate analysis of variance, with Pillai's statistic.
    """
    from scipy.special import chdtrc

    values = np.column_stack([stream.X[:_MAX_ROWS_TO_TEST], stream.y[:_MAX_ROWS_TO_TEST]])
    values = values[:, np.ptp(values, axis=0) > 0]
    values = (values - values.mean(axis=0)) / np.ptp(values, axis=0)
    is_in_fold = np.eye(FOLDS)[fold_of[:_MAX_ROWS_TO_TEST]]
    weights, _, rank, _ = np.linalg.lstsq(values, is_in_fold)
    statistic = FOLDS * ((values @ weights) ** 2).sum()
    return bool(rank and chdtrc((FOLDS - 1) * rank, statistic) < _MAX_P_VALUE)


def _fit_case(stream: Stream, order: Ints, *, examples: int, first_query: int) -> Case:
    """Reorder a stream, and return a case that fits its first rows and predicts its last."""
    known = np.full(len(order), stream.X.shape[1])  # In hindsight, every category is known.
    text = {name: cells[order] for name, cells in stream.text.items()}
    X, y = stream.X[order], stream.y[order]
    reordered = replace(stream, X=X, y=y, known=known, shown=(), text=text)
    return Case(reordered, Questions.prefixes([examples], first_query, len(order) - first_query))


@dataclass
class Candidate:
    """One learner that competes to be the comparator on one dataset."""

    dataset: str
    name: str
    folds: list[Fold]
    is_expensive: bool
    """False if its fits are so quick that all of them are made in the first round."""
    predictions: list[Floats] = field(default_factory=list)
    """The predictions of each fold that has been fitted. Folds are fitted in order."""
    cell: float = 0.0
    """The width of the target's rounding cell, which the log loss needs."""
    is_beaten: bool = False
    is_stuck: bool = False
    """True if a fit failed or was interrupted, so that the candidate cannot finish in this run."""
    raised: bool = False
    """True if it is stuck because the learner itself raised an exception."""

    @property
    def is_finished(self) -> bool:
        """True once every fold has been fitted."""
        return len(self.predictions) == len(self.folds)

    def loss_so_far(self, loss: Loss, first_step: int) -> float:
        """Sum the loss of the fitted folds from `first_step` on. A NaN makes it infinite."""
        errors, seeds = [np.empty(0)], [np.empty(0)]
        for fold, predictions in zip(self.folds, self.predictions, strict=False):
            stream, is_scored = fold.case.stream, fold.steps >= first_step
            errors.append((predictions - stream.y[fold.case.questions.query_rows[0]])[is_scored])
            seeds.append(np.full(len(errors[-1]), stream.seed))
        error, seed = np.concatenate(errors), np.concatenate(seeds)
        if np.isnan(error).any():
            return math.inf
        scorer = distribution_scorer(loss)
        if scorer is None:
            return float(loss_of(error, loss).sum())
        # A fit's distribution is made from all its errors on a stream, so only whole streams count.
        unfinished = {fold.case.stream.seed for fold in self.folds[len(self.predictions) :]}
        finished = {*seed} - unfinished
        return sum(float(scorer.of_own_errors(error[seed == s], self.cell).sum()) for s in finished)


Round = dict[str, list[tuple[Candidate, Fold]]]
"""The folds to fit next, by the name of the learner that is fitted to them."""


def next_round(candidates: Sequence[Candidate], loss: Loss, first_steps: dict[str, int]) -> Round:
    """Mark the candidates that have lost, and return the folds to fit next.

    `first_steps` has each dataset's first scored step. An empty round means that the race is over.
    """
    by_dataset: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        by_dataset[candidate.dataset].append(candidate)
    to_fit: Round = defaultdict(list)
    for dataset, rivals in by_dataset.items():
        for candidate, count in _next_fits(rivals, loss, first_steps[dataset]):
            folds = candidate.folds[len(candidate.predictions) :][:count]
            to_fit[candidate.name] += [(candidate, fold) for fold in folds]
    return to_fit


def _next_fits(rivals: list[Candidate], loss: Loss, first_step: int) -> list[tuple[Candidate, int]]:
    """Return the candidates on one dataset that go on, each with its number of further fits."""
    running = [c for c in rivals if not (c.is_finished or c.is_beaten or c.is_stuck)]
    if not any(each.predictions for each in running):
        return [(each, 1 if each.is_expensive else len(each.folds)) for each in running]
    best = min((c.loss_so_far(loss, first_step) for c in rivals if c.is_finished), default=math.inf)
    projected = {}
    for each in running:
        so_far = each.loss_so_far(loss, first_step)
        each.is_beaten = so_far > best * (1 + 1e-9)
        projected[each.name] = so_far * len(each.folds) / len(each.predictions)
    running = [each for each in running if not each.is_beaten]
    # The likely winner finishes first, since only a finished candidate can beat another.
    leader = min(running, key=lambda each: projected[each.name], default=None)
    if leader and 0 < projected[leader.name] < best:
        return [(leader, len(leader.folds))]
    return [(each, max(len(each.predictions) // 2, 1)) for each in running]
