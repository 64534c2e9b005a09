"""What regret is measured against. Candidates are fitted by the same engine as the learners."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.panel import MOST_INVALID
from analysis.steps import CASE, Loss, best_of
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
        store: Store,
        own: Mapping[str, Learner] | None = None,
    ) -> None:
        """`choices` has a rule or a learner's name for each dataset; `own`, the run's learners."""
        self.rules = {d: c if c in RULES else f"in-sample {c}" for d, c in choices.items()}
        self._streams, self._choices, own = streams, choices, own or {}
        self.notes: list[str] = []
        self._asked: dict[str, list[tuple[Stream, Case, Ints]]] = {}
        for dataset, choice in choices.items():
            mine = [stream for stream in streams if stream.dataset == dataset]
            if choice == "truth" and any(stream.truth is None for stream in mine):
                raise InputError(
                    f"The true function of {dataset} is unknown: choose another --comparator."
                )
            if choice in RULES[2:]:
                continue
            fitted = [*catalog.CATALOG, *own]
            if choice not in RULES and (choice not in fitted or choice in ("last", "random")):
                raise unknown("comparator", choice, [*RULES, *catalog.GROUPS["supervised"], *own])
            fits = [
                (stream, *fit)
                for stream in mine
                for fit in (_folds(stream) if choice == "cross-fitted" else _in_sample(stream))
            ]
            for name in self._candidates(dataset, mine) if choice in RULES else [choice]:
                self._asked.setdefault(name, []).extend(fits)
        self.works = []
        for name, fits in self._asked.items():
            named = name in own and name in choices.values()
            learner = own[name] if named else catalog.build(name)
            cost = catalog.CATALOG[name].milliseconds if name in catalog.CATALOG else None
            self.works.append(
                Work(learner, [case for _, case, _ in fits], store, milliseconds=cost)
            )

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
        frames, unsettled, notes = [pl.DataFrame(schema=PREDICTIONS)], set(), []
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
        for stream in self._streams:
            if self._choices[stream.dataset] == "truth" and stream.truth is not None:
                frames.append(_frame(stream, "truth", np.arange(len(stream.y)), stream.truth))
        online = [dataset for dataset, choice in self._choices.items() if choice == "best-learner"]
        charged = pl.col("prediction").fill_nan(pl.col("average"))
        frames.append(
            predictions.filter(pl.col("dataset").is_in(online))
            .join(questions, on=CASE, maintain_order="left")
            .filter(pl.col("prediction").is_nan().mean().over("dataset", "learner") <= MOST_INVALID)
            .with_columns(charged)
            .select(*PREDICTIONS)
        )
        candidates = pl.concat(frames).filter(~pl.col("dataset").is_in(list(unsettled)))
        chosen = best_of(candidates, questions, loss)
        found = set(chosen["dataset"].unique())
        lacking = [d for d, choice in self._choices.items() if choice != "none" and d not in found]
        problem = f"There is no comparator yet for {', '.join(lacking)}, and so no regret."
        return chosen, self.notes + notes, [problem] * bool(lacking)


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
