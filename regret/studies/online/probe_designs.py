"""Which probes a dataset can be asked. They always come in the same order, so rounds repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import polars as pl

from analysis.stats.histories import VERDICT_HISTORIES, ShortHistory
from analysis.stats.probe_judges.synthetic import MIN_SEEDS
from analysis.stats.probe_judges.table import MIN_LATE_STEPS
from analysis.stats.probes import WHOLE_STREAM
from analysis.stats.steps import join_on_question
from regret.engine.cases import Cases
from regret.questions import Case, Questions
from streams.stream import Ints, Source, Stream

_MAX_ROWS = 10_000_000
"""The maximum number of examples that are drawn for one dataset's probes, over all seeds."""
_MAX_LATE_STEPS, _MAX_STREAM_STEPS = 3200, 1_000_000
_MIN_LADDER_SIZE, _MIN_LONG_LADDER_SIZE, _MAX_LONG_LADDER_SIZE = 8, 2, 4000

CasesByHistory = dict[str, list[Case]]
"""Cases by the `history` column of their probes. No two under one key ask the same question."""
_ENDS_SHARED_BITS, _LONG_ENDS_SHARED_BITS, _LONG_HISTORY = 7, 5, 2048
"""Steps are shown the same first examples if their numbers of examples share these leading bits.

Each such set of steps needs its own copy of the examples, so long histories have fewer sets.
"""


def ladder_sizes(examples: int, *, is_long: bool) -> list[int]:
    """Return the doubling sizes at which a learning curve is probed, other than `examples` itself.

    A long ladder serves to find how many examples a baseline needs to match another learner.

    >>> ladder_sizes(100, is_long=False), ladder_sizes(100, is_long=True)
    ([12, 25, 50], [3, 6, 12, 25, 50, 200, 400])
    """
    smallest = _MIN_LONG_LADDER_SIZE if is_long else _MIN_LADDER_SIZE
    halves = [examples >> times for times in range(examples.bit_length(), 0, -1)]
    doubles = [2 * examples, 4 * examples] if is_long else []
    return [size for size in halves if size >= smallest] + [
        size for size in doubles if size <= _MAX_LONG_LADDER_SIZE
    ]


def with_peak(ladder: list[int], coefficients: int) -> list[int]:
    """Add the size at which least squares does worst: as many examples as it has coefficients.

    Its loss can rise and fall again between two doubling sizes, which is called double descent.

    >>> with_peak([12, 25, 50], 36), with_peak([12, 25, 50], 60)
    ([12, 25, 36, 50], [12, 25, 50])
    """
    is_in_range = _MIN_LADDER_SIZE <= coefficients < max(ladder, default=0)
    return sorted({*ladder, coefficients}) if is_in_range else ladder


@dataclass(frozen=True)
class Horizon:
    """A learner's last step, and the rules by which its history grew until then."""

    last_step: int
    delay: int
    window: int | None

    def history_start(self, stop: Ints, length: Ints) -> Ints:
        """Return the first row of histories that end at `stop` and have up to `length` examples."""
        return np.asarray(stop - length.clip(1, self.window))


class ProbeDesign(Protocol):
    """A way to probe a dataset. Its probes come in units that are nearly independent."""

    @property
    def horizon(self) -> Horizon:
        """The step that the probes judge."""

    @property
    def min_units(self) -> int:
        """The number of units that a verdict needs."""

    @property
    def max_units(self) -> int:
        """The number of units that there are."""

    @property
    def questions(self) -> int:
        """The number of questions in each unit that serve the verdict."""

    @property
    def queries(self) -> int:
        """The number of queries in each question."""

    @property
    def examples(self) -> int:
        """The approximate length of a unit's longest history."""

    @property
    def ladder_questions(self) -> int:
        """The number of further questions, for the learning curve, in a unit that has them."""

    @property
    def ladder_choices(self) -> tuple[int, ...]:
        """The numbers of units that may have those questions, the best first."""

    def with_ladder(self, units: int) -> Self:
        """Return the design in which so many of the first units have the ladder's questions."""

    def cases(self, units: range) -> CasesByHistory:
        """Return the cases that ask these units."""

    def __hash__(self) -> int: ...


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """Probes for synthetic data. A unit is a seed, whose held-out queries are asked twice.

    They follow the first `short` of the seed's examples, and then all of them.
    """

    source: Source
    first_seed: int
    horizon: Horizon
    queries: int
    short: int
    ladder: tuple[int, ...]
    """The further numbers of examples after which the first `ladder_units` seeds are asked."""
    ladder_units: int = 0
    min_units = MIN_SEEDS
    questions = 2
    ladder_choices = (2 * MIN_SEEDS, MIN_SEEDS)

    @property
    def examples(self) -> int:
        return self.horizon.last_step - self.horizon.delay

    @property
    def max_units(self) -> int:
        return max(_MAX_ROWS // self.examples, self.min_units)

    @property
    def ladder_questions(self) -> int:
        return len(self.ladder)

    def with_ladder(self, units: int) -> Self:
        return replace(self, ladder_units=units)

    def cases(self, units: range) -> CasesByHistory:
        cases = []
        for unit in units:
            sizes = [self.short, self.examples, *(self.ladder if unit < self.ladder_units else ())]
            seed = self.first_seed + unit
            cases.append(_held_out_case(self.source, seed, sizes, self.queries, self.horizon))
        return {"": cases}


def _held_out_case(
    source: Source, seed: int, sizes: Sequence[int], queries: int, horizon: Horizon
) -> Case:
    """Return a case that asks one seed's held-out queries after each of these sizes."""
    stop = np.array(sorted(sizes))
    questions = Questions(
        step=stop + horizon.delay,
        start=horizon.history_start(stop, stop),
        stop=stop,
        row=np.full(len(stop), stop[-1]),
        count=queries,
    )
    return Case(source.with_queries(seed, int(stop[-1]), queries), questions)


@dataclass(frozen=True, kw_only=True)
class FurtherSeeds:
    """Probes for synthetic data under the log loss. A unit is a seed, with all of its steps.

    A model scores them in one pass, and a point learner needs them all for its earlier errors.
    """

    source: Source
    first_seed: int
    horizon: Horizon
    min_units = MIN_SEEDS
    queries, ladder_questions = 1, 0
    ladder_choices = ()

    @property
    def examples(self) -> int:
        return self.horizon.last_step - self.horizon.delay

    @property
    def questions(self) -> int:
        return self.examples

    @property
    def max_units(self) -> int:
        return max(_MAX_STREAM_STEPS // self.examples, self.min_units)

    def with_ladder(self, units: int) -> Self:
        return self

    def cases(self, units: range) -> CasesByHistory:
        seeds = [self.first_seed + unit for unit in units]
        return {WHOLE_STREAM: _whole_streams(self.source, seeds, self.horizon)}


def _whole_streams(source: Source, seeds: Sequence[int], horizon: Horizon) -> list[Case]:
    """Return a case for each seed, which asks every step of its stream."""
    questions = Questions.online(horizon.last_step, horizon.delay, horizon.window)
    return [Case(source.online(seed, horizon.last_step + 1), questions) for seed in seeds]


@dataclass(frozen=True, kw_only=True)
class LateSteps:
    """Probes for a table. A unit is a step from the last half of a stream.

    It is asked again with each of the `VERDICT_HISTORIES`.
    """

    streams: tuple[Stream, ...]
    horizon: Horizon
    ladder: tuple[ShortHistory, ...] = ()
    """The further histories with which the first `ladder_units` steps are asked."""
    ladder_units: int = 0
    min_units = MIN_LATE_STEPS
    questions, queries = len(VERDICT_HISTORIES), 1
    ladder_choices = (100, 2 * MIN_LATE_STEPS, MIN_LATE_STEPS)

    @property
    def examples(self) -> int:
        return (self.horizon.last_step - self.horizon.delay) // 5

    @cached_property
    def _steps(self) -> Ints:
        last, delay = self.horizon.last_step, self.horizon.delay
        return np.arange(delay + (last - delay) // 2 + 1, last + 1)

    @property
    def max_units(self) -> int:
        return min(len(self._steps) * len(self.streams), _MAX_LATE_STEPS)

    @property
    def ladder_questions(self) -> int:
        return len(self.ladder)

    def with_ladder(self, units: int) -> Self:
        return replace(self, ladder_units=units)

    def cases(self, units: range) -> CasesByHistory:
        by_history = {str(each): self._cases(units, each) for each in VERDICT_HISTORIES}
        if with_ladder := range(units.start, min(units.stop, self.ladder_units)):
            by_history |= {str(each): self._cases(with_ladder, each) for each in self.ladder}
        return by_history

    def _cases(self, units: range, history: ShortHistory) -> list[Case]:
        # The order is random but fixed, so that the first few units are spread over the whole half.
        order = np.random.RandomState(0).permutation(len(self._steps) * len(self.streams))
        which, place = np.divmod(np.sort(order[units.start : units.stop]), len(self._steps))
        cases = []
        for number in np.unique(which):
            steps = self._steps[place[which == number]]
            cases += _asked_again(self.streams[number], steps, history, self.horizon)
        return cases


def _asked_again(
    stream: Stream, steps: Ints, history: ShortHistory, horizon: Horizon
) -> list[Case]:
    """Return the cases that ask these steps of a table with only a part of their examples."""
    stop = steps - horizon.delay
    length = stop // history.divisor
    if history.rows == "latest":
        return [Case(stream, Questions(steps, horizon.history_start(stop, length), stop, steps))]
    if history.rows == "ends":
        return _with_both_ends(stream, steps, history.divisor, horizon.delay)

    # Each run of rows is dealt at random among the parts, so that no part follows a season.
    parts = history.divisor
    draws = np.random.RandomState(0).random_sample((-(-len(stream.y) // parts), parts))
    part_of_row = draws.argsort(axis=1).ravel()[: len(stream.y)]
    cases = []
    for part in np.unique(steps % parts):
        asked, kept = steps[steps % parts == part], np.flatnonzero(part_of_row == part)
        shown = np.searchsorted(kept, asked - horizon.delay)
        cases.append(_case_with_examples(stream, kept[: shown[-1]], asked, shown))
    return cases


def _with_both_ends(stream: Stream, steps: Ints, divisor: int, delay: int) -> list[Case]:
    """Return the cases that show each step a part of its examples: the first, and a few latest.

    Neighbouring steps share a case, in which only the latest examples grow.
    """
    stop = steps - delay
    shared_bits = np.where(stop < _LONG_HISTORY, _ENDS_SHARED_BITS, _LONG_ENDS_SHARED_BITS)
    dropped_bits = (np.frexp(stop)[1] - shared_bits).clip(0)
    rounded_stop = stop >> dropped_bits << dropped_bits
    cases = []
    for least_stop in np.unique(rounded_stop):
        asked = steps[rounded_stop == least_stop]
        length = max(least_stop // divisor, 2)
        latest = max(length // 4, 1)
        examples = np.r_[: length - latest, least_stop - latest : asked[-1] - delay]
        shown = length + asked - delay - least_stop
        cases.append(_case_with_examples(stream, examples, asked, shown))
    return cases


def _case_with_examples(stream: Stream, examples: Ints, steps: Ints, shown: Ints) -> Case:
    """Return a case that asks each of a table's steps after so many of these rows."""
    questions = Questions(steps, np.zeros_like(steps), shown, len(examples) + np.arange(len(steps)))
    return Case(_with_rows(stream, np.concatenate([examples, steps])), questions)


def _with_rows(stream: Stream, rows: Ints) -> Stream:
    """Return a table's stream with only these of its rows, in this order."""
    assert stream.rows is not None
    return replace(
        stream,
        X=stream.X[rows],
        y=stream.y[rows],
        known=stream.known[rows],
        shown=tuple((label, values[rows]) for label, values in stream.shown),
        text={name: cells[rows] for name, cells in stream.text.items()},
        rows=stream.rows[rows],
    )


def cases_of_saved_probes(
    probes: pl.DataFrame, horizon: Horizon, source: Source | None, streams: Sequence[Stream]
) -> list[Case]:
    """Draw the cases of one learner's saved probes, which all have the same `history`.

    Synthetic ones need their `source`.
    """
    by_seed = probes.group_by("seed").agg(pl.col("step").unique().sort()).sort("seed").rows()
    if streams[0].is_table:
        history, stream_of = ShortHistory.parse(probes["history"][0]), {s.seed: s for s in streams}
        return [
            case
            for seed, steps in by_seed
            for case in _asked_again(stream_of[seed], np.array(steps), history, horizon)
        ]
    if source is None:
        return []
    if probes["history"][0] == WHOLE_STREAM:
        return _whole_streams(source, [seed for seed, _ in by_seed], horizon)
    queries = int(probes["query"].to_numpy().max()) + 1
    return [
        _held_out_case(source, seed, [step - horizon.delay for step in steps], queries, horizon)
        for seed, steps in by_seed
    ]


def as_probes(
    cases: Cases, predictions: pl.DataFrame, last_steps: dict[str, int], history: str
) -> pl.DataFrame:
    """Add the columns of `PROBES` to predictions on these cases, so that any loss can score them.

    `last_steps` has, for each dataset, the last step of the curve that the probes judge.
    """
    examples, truths, noises, spreads = [], [], [], []
    for case in cases:
        stream, questions = case.stream, case.questions
        asked = questions.query_rows.ravel()
        examples.append((questions.stop - questions.start).repeat(questions.count))
        truths.append(np.full(len(asked), np.nan) if stream.truth is None else stream.truth[asked])
        noises.append(np.full(len(asked), float(stream.noise)))
        delay = questions.step[-1] - questions.stop[-1]
        at_last_step = questions.stop[-1] if stream.is_table else last_steps[stream.dataset] - delay
        spreads.append(np.full(len(asked), stream.y[:at_last_step].std()))
    questions_asked = cases.frame.drop("row").with_columns(
        examples=np.concatenate(examples),
        truth=np.concatenate(truths),
        truth_std=np.concatenate(noises),
        spread=np.concatenate(spreads),
        history=pl.lit(history),
        last_step=pl.col("dataset").replace_strict(last_steps, return_dtype=pl.Int64),
    )
    return join_on_question(predictions, questions_asked)
