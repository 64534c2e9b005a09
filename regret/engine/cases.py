"""The cases that a job answers, and their questions as a data frame."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from regret.learners.heuristics import running_mean
from regret.questions import Case

_NO_ROW = -1
"""This stands for a null `row` while the columns are NumPy arrays."""


class Cases(tuple[Case, ...]):
    """The cases that one job answers, in order."""

    @cached_property
    def frame(self) -> pl.DataFrame:
        """A data frame with one row for each query of each question, in order.

        Its columns are `dataset`, `seed`, `step`, `query`, `target`, `row` (the query's row in the
        source table, or a group's `Stream.times`, or null for synthetic data) and `average` (the
        running mean's prediction, or NaN if there are no examples).
        """
        per_case = [_columns(case) for case in self]
        case_index = np.arange(len(self)).repeat([len(each["step"]) for each in per_case])
        datasets = pl.Series([case.stream.dataset for case in self]).gather(case_index)
        columns = {name: np.concatenate([each[name] for each in per_case]) for name in per_case[0]}
        frame = pl.DataFrame({"dataset": datasets} | columns)
        return frame.with_columns(pl.col("row").replace(_NO_ROW, None))

    @property
    def with_examples(self) -> "Cases":
        """The same cases, without any question whose history is empty."""
        # Caching `self` would make a cycle, which keeps the streams until the next full collection.
        has_empty = not all(case.questions.stop.all() for case in self)
        return self._without_empty if has_empty else self

    @cached_property
    def _without_empty(self) -> "Cases":
        kept = (Case(case.stream, case.questions[case.questions.stop > 0]) for case in self)
        return Cases(case for case in kept if len(case.questions))


def _columns(case: Case) -> dict[str, NDArray[Any]]:
    """Return one case's numeric columns of `Cases.frame`."""
    stream, questions = case.stream, case.questions
    question, query = np.indices((len(questions), questions.count))
    asked, shared = questions.query_rows, stream.rows if stream.times is None else stream.times
    columns: dict[str, NDArray[Any]] = {
        "seed": np.full(asked.shape, stream.seed),
        "step": questions.step[question],
        "query": query,
        "target": stream.y[asked],
        "row": np.full(asked.shape, _NO_ROW) if shared is None else shared[asked],
        "average": running_mean(stream.y, questions),
    }
    return {name: values.ravel() for name, values in columns.items()}
