"""Cases whose queries are held out from the examples, as in `plateau` and `compare`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regret.questions import Case, Questions
from streams.stream import Source
from streams.table import TableSource


class Split(NamedTuple):
    """How a dataset is divided into examples and held-out queries."""

    sizes: list[int]
    """The numbers of examples, ascending."""
    queries: int


def fit_split(source: Source, wanted: Split, notes: list[str]) -> Split:
    """Shrink a split until it fits a table. At most a quarter of the rows become queries."""
    if not (rows := source.size):
        return wanted
    sizes, queries = wanted.sizes, min(wanted.queries, max(rows // 4, 1))
    if sizes[-1] > rows - queries:
        sizes = [*(size for size in sizes if size < rows - queries), rows - queries]
    notes.append(
        f"{source.name}: {queries:,} of its rows are held out, after up to {sizes[-1]:,} examples."
    )
    return Split(sizes, queries)


def shared_queries(source: Source, seed: int, split: Split) -> Case:
    """Return a case that asks the same queries after each number of examples."""
    sizes, queries = split
    questions = Questions.prefixes(sizes, row=sizes[-1], count=queries)
    if isinstance(source, TableSource) and source.has_gaps:
        # A query's gaps are filled from the examples shown, so each size needs its own copy.
        rows = questions.row + queries * np.arange(len(sizes))
        stream = source.with_queries_after(seed, sizes, queries)
        return Case(stream, replace(questions, row=rows))
    return Case(source.with_queries(seed, sizes[-1], queries), questions)


def fresh_draws(
    source: Source, seeds: Sequence[int], sizes: Sequence[int], notes: list[str]
) -> list[Case]:
    """Return a case for each seed and size, with new examples and one query, as in the paper."""
    split = fit_split(source, Split(list(sizes), queries=1), notes)
    return [
        Case(source.split(seed, size), Questions.prefixes([size], row=size, count=1))
        for seed in seeds
        for size in split.sizes
    ]
