"""What regret is measured against. Candidates are fitted by the same engine as the learners."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.panel import MOST_INVALID
from analysis.steps import QUESTION, Loss, best_of
from regret.engine.work import Work
from regret.learners import catalog
from regret.learners.base import Learner
from regret.questions import Case, Questions
from regret.record import PREDICTIONS
from regret.store import Store
from streams.errors import InputError, unknown
from streams.stream import Ints, Stream

RULES = ("hindsight", "cross-fitted", "truth", "best-learner", "none")
FOLDS = 5
_MOST_POLYNOMIAL_TERMS, _MOST_POLYNOMIAL_CELLS = 2_000, 30_000_000


class Comparators:
    def __init__(
        self,
        streams: Sequence[Stream],
        choices: Mapping[str, str],
        stores: Sequence[Store],
        own: Mapping[str, Learner | str],
    ) -> None:
        """`choices` has a rule or a learner's name for each dataset.

        `own` has the user's learners or, where their code is not at hand, their `keys`. New fits
        go in the first of the `stores`.
        """
        self.rules = {d: c if c in RULES else f"in-sample {c}" for d, c in choices.items()}
        self._choices = choices
        self.notes: list[str] = []
        self._known = [pl.DataFrame(schema=PREDICTIONS)]
        self._asked: dict[str, list[tuple[Stream, Case, Ints]]] = {}
        for dataset, choice in choices.items():
            _check(choice, own)
            mine = [stream for stream in streams if stream.dataset == dataset]
            if choice == "truth":
                self._known += map(_truth, mine)
            elif isinstance(key := own.get(choice), str):
                self._known += [_recalled(stream, choice, key, stores) for stream in mine]
            elif choice not in ("best-learner", "none"):
                split = _folds if choice == "cross-fitted" else _in_sample
                fits = [(stream, *fit) for stream in mine for fit in split(stream)]
                for name in self._candidates(dataset, mine) if choice in RULES else [choice]:
                    self._asked.setdefault(name, []).extend(fits)
        self.works: list[Work] = []
        self.keys: dict[str, str] = {}
        """Where the fits of a user's own comparator are stored, for reports to find."""
        for name, fits in self._asked.items():
            cases, entry = [case for _, case, _ in fits], catalog.CATALOG.get(name)
            learner = entry.build(name) if entry else own[name]
            assert isinstance(learner, Learner)
            work = Work(
                learner, cases, stores[0], milliseconds=entry.milliseconds if entry else None
            )
            work.borrow(stores[1:])
            self.works.append(work)
            if not entry:
                self.keys[name] = work.key

    def _candidates(self, dataset: str, streams: Sequence[Stream]) -> list[str]:
        rows, width = (max(stream.X.shape[axis] for stream in streams) for axis in (0, 1))
        terms = (width + 1) * (width + 2) // 2
        too_wide = terms > _MOST_POLYNOMIAL_TERMS or terms * rows > _MOST_POLYNOMIAL_CELLS
        candidates = {n: e.candidate_rows for n, e in catalog.CATALOG.items() if e.candidate_rows}
        out = [n for n, most in candidates.items() if rows > most or (n == "poly" and too_wide)]
        if out:
            self.notes.append(
                f"{dataset}: at {rows:,} rows of {width:,} columns, these cost too much to be "
                f"comparator candidates, and sit out: {', '.join(out)}."
            )
        return [name for name in candidates if name not in out]

    def choose(
        self, questions: pl.DataFrame, predictions: pl.DataFrame, loss: Loss
    ) -> tuple[pl.DataFrame, list[str], list[str]]:
        """The comparator's losses, with notes and problems. With a candidate unfitted, none."""
        frames, unsettled, notes = list(self._known), set(), []
        for name, work in zip(self._asked, self.works, strict=True):
            for (stream, _, rows), answers, done in zip(
                self._asked[name], work.answers, work.done, strict=True
            ):
                # A candidate that raises cannot fit this data, and is beaten by any that can.
                beaten = work.error and not work.crashes and self._choices[stream.dataset] in RULES
                if done.all():
                    frames.append(_frame(stream, name, rows, answers[0]))
                elif not beaten:
                    unsettled.add(stream.dataset)
            if work.error:
                notes.append(f"The comparator candidate {name} failed: {work.error}")
        online = [dataset for dataset, choice in self._choices.items() if choice == "best-learner"]
        charged = pl.col("prediction").fill_nan(pl.col("average"))
        frames.append(
            predictions.filter(pl.col("dataset").is_in(online))
            .join(questions, on=QUESTION, maintain_order="left")
            .filter(pl.col("prediction").is_nan().mean().over("dataset", "learner") <= MOST_INVALID)
            .with_columns(charged)
            .select(*PREDICTIONS)
        )
        candidates = pl.concat(frames).filter(~pl.col("dataset").is_in(list(unsettled)))
        chosen = best_of(candidates, questions, loss)
        found = set(chosen["dataset"].unique())
        lacking = [d for d, choice in self._choices.items() if choice != "none" and d not in found]
        problem = f"There is no comparator yet for {', '.join(lacking)}, and so no regret."
        if online:
            problem += " best-learner needs a learner with every step, and few of them invalid."
        return chosen, self.notes + notes, [problem] * bool(lacking)


def _check(choice: str, own: Mapping[str, object]) -> None:
    if choice in own and choice in (*RULES, *catalog.CATALOG):
        raise InputError(f"--comparator {choice} could be Regret's or yours: rename your learner.")
    if choice not in (*RULES, *catalog.CATALOG, *own) or choice in ("last", "random"):
        raise unknown("comparator", choice, [*RULES, *catalog.GROUPS["supervised"], *own])


def _truth(stream: Stream) -> pl.DataFrame:
    if stream.truth is None:
        raise InputError(
            f"The true function of {stream.dataset} is unknown: choose another --comparator."
        )
    return _frame(stream, "truth", np.arange(len(stream.y)), stream.truth)


def _recalled(stream: Stream, name: str, key: str, stores: Sequence[Store]) -> pl.DataFrame:
    ((case, rows),) = _in_sample(stream)
    for answers, found in (store.answers(key, case) for store in stores):
        if found.all():
            return _frame(stream, name, rows, answers[0])
    raise InputError(
        f"{name} has not been fitted to all of {stream.dataset}, and a report does not run your "
        "code: choose another --comparator."
    )


def _frame(stream: Stream, name: str, rows: Ints, predictions: object) -> pl.DataFrame:
    columns = {"dataset": stream.dataset, "seed": stream.seed, "learner": name, "query": 0}
    return pl.DataFrame(columns | {"step": rows, "prediction": predictions}, schema=PREDICTIONS)


def _fitted_to(stream: Stream, order: Ints, examples: int, first_query: int) -> Case:
    """In hindsight every category is known."""
    known = np.full(len(order), stream.X.shape[1])
    arranged = replace(stream, X=stream.X[order], y=stream.y[order], known=known, shown=())
    return Case(arranged, Questions.prefixes([examples], first_query, len(order) - first_query))


def _in_sample(stream: Stream) -> list[tuple[Case, Ints]]:
    """One fit to all the examples, predicting those same examples."""
    rows = np.arange(len(stream.y))
    return [(_fitted_to(stream, rows, len(rows), 0), rows)]


def _folds(stream: Stream) -> list[tuple[Case, Ints]]:
    """Each example predicted by a fit to the folds that it is not in. Row i is in fold i mod 5."""
    rows, folds = np.arange(len(stream.y)), []
    for fold in range(min(FOLDS, len(rows))):
        held_out, kept = rows[fold::FOLDS], rows[rows % FOLDS != fold]
        order = np.concatenate([kept, held_out])
        folds.append((_fitted_to(stream, order, len(kept), len(kept)), held_out))
    return folds
