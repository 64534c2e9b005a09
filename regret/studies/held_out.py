"""Cases whose queries are held out from the examples, as in `plateau` and `compare`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from regret.config.held_out import HeldOutSettings
from regret.questions import Case, Questions
from streams.errors import InputError, setting
from streams.given_split import SplitTable
from streams.stream import Source
from streams.table import TableSource

_Settings = TypeVar("_Settings", bound=HeldOutSettings)


class Split(NamedTuple):
    """How a dataset is divided into examples and held-out queries."""

    sizes: list[int]
    """The numbers of examples, ascending."""
    queries: int


def with_learners_for(settings: _Settings, largest_size: int) -> _Settings:
    """Leave out the default learners if a study has no examples to fit them to."""
    if largest_size:
        return settings
    if not settings.llm or any(spec.plain_name != "none" for spec in settings.learners or []):
        raise InputError(
            f"With no examples, only a language model can be asked. Give {setting('llm')} and no "
            f"{setting('learners')}, or run `plateau` with a larger size as well."
        )
    return settings.model_copy(update={"learners": []})


def count_queries(source: Source, wanted: int | None) -> int:
    """Return the number of queries at each size. With None, it is all of a test file, or else 1."""
    if isinstance(source, SplitTable):
        return min(wanted or source.test_rows, source.test_rows)
    return wanted or 1


def fit_split(source: Source, wanted: Split, notes: list[str]) -> Split:
    """Shrink a split until it fits a table. At most a quarter of its own rows become queries."""
    if not (rows := source.size):
        return wanted
    sizes, queries = wanted
    if isinstance(source, SplitTable):
        asked = f"{queries:,} of the test rows are asked"
    else:
        queries = min(queries, max(rows // 4, 1))
        rows, asked = rows - queries, f"{queries:,} of its rows are held out"
    if sizes[-1] > rows:
        sizes = [*(size for size in sizes if size < rows), rows]
    notes.append(f"{source.name}: {asked}, after up to {sizes[-1]:,} examples.")
    return Split(sizes, queries)


def shared_queries(source: Source, seed: int, split: Split) -> Case:
    """Return a case that asks the same queries after each number of examples."""
    sizes, queries = split
    if isinstance(source, TableSource) and source.has_gaps:
        # A query's gaps are filled from the examples shown, so each size needs its own copy.
        questions = Questions.prefixes(sizes, row=sizes[-1], count=queries)
        rows = questions.row + queries * np.arange(len(sizes))
        stream = source.with_queries_after(seed, sizes, queries)
        return Case(stream, replace(questions, row=rows))
    drawn = max(sizes[-1], 1)  # A function cannot be asked for no examples.
    questions = Questions.prefixes(sizes, row=drawn, count=queries)
    return Case(source.with_queries(seed, drawn, queries), questions)


def fresh_draws(
    source: Source, seeds: Sequence[int], sizes: Sequence[int], notes: list[str]
) -> list[Case]:
    """Return a case for each seed and size, with new examples and one query, as in the paper."""
    split = fit_split(source, Split(list(sizes), queries=1), notes)
    return [_fresh_draw(source, seed, size) for seed in seeds for size in split.sizes]


def _fresh_draw(source: Source, seed: int, size: int) -> Case:
    if not size:
        return shared_queries(source, seed, Split([0], queries=1))
    return Case(source.split(seed, size), Questions.prefixes([size], row=size, count=1))
