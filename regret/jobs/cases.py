"""The cases that a job answers, and the frame that has a row for each of their answers."""

from functools import cached_property

import numpy as np
import polars as pl

from regret.learners.heuristics import running_mean
from regret.questions import Case


class Cases(tuple[Case, ...]):
    @cached_property
    def frame(self) -> pl.DataFrame:
        """A row for each answer, in order, with its `target`, table `row` and running `average`."""
        parts = []
        for case in self:
            stream, questions = case.stream, case.questions
            question, query = np.indices((len(questions), questions.count))
            rows = np.full(len(stream.y), -1) if stream.rows is None else stream.rows
            columns = [np.full(query.shape, stream.seed), questions.step[question], query]
            columns += [stream.y[questions.asked], rows[questions.asked]]
            parts.append([c.ravel() for c in (*columns, running_mean(stream.y, questions))])
        names = ["seed", "step", "query", "target", "row", "average"]
        datasets = pl.Series([case.stream.dataset for case in self])
        return pl.DataFrame(
            {"dataset": datasets.gather(np.arange(len(parts)).repeat([len(p[0]) for p in parts]))}
            | dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))
        ).with_columns(pl.col("row").replace(-1, None))
