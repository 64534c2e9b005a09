"""A learner's errors on the last of its examples, which give a held-out point its log loss.

A held-out query has no earlier steps, and no query's target may be used. So the learner is fitted
once more, without the last quarter of its examples, and predicts those.
"""

import numpy as np
import polars as pl

from analysis.stats.log_scoring import is_point
from analysis.stats.steps import EARLIER_ERRORS, QUESTION, STEP, column_prefix
from regret.engine.cases import Cases
from regret.questions import Case, Questions

_MAX_HELD_BACK = 50


def held_back_cases(cases: Cases) -> Cases:
    """Return a case for each question with two examples or more, which asks for their last ones."""
    held_back = []
    for case in cases:
        for step, (shown, _) in zip(case.questions.step, case.questions.spans(), strict=True):
            if (examples := shown.stop - shown.start) > 1:
                count = min(max(examples // 4, 1), _MAX_HELD_BACK)
                stop = np.array([shown.stop - count])
                question = Questions(np.array([step]), np.array([shown.start]), stop, stop, count)
                held_back.append(Case(case.stream, question))
    return Cases(held_back)


def with_held_back_errors(
    rows: pl.DataFrame, cases: Cases, held_back: Cases, answers: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Add `EARLIER_ERRORS` to rows that answer `cases`. They are null where they are still unknown.

    They come from the learner's `answers` to the `held_back` cases, or else are the running mean's.
    As online, the size of the running mean stands in where there is no error.
    """
    of, steps = "average" if answers is None else "prediction", cases.frame.unique(STEP)
    rms, count = abs(pl.col("average")), pl.lit(0, pl.Int64)
    if held_back:
        asked = held_back.frame
        if answers is not None:
            asked = asked.join(answers.select(*QUESTION, of), on=QUESTION, how="left")
        squares = (pl.col(of) - pl.col("target")).fill_nan(None) ** 2
        errors = asked.group_by(STEP).agg(
            rms=squares.mean().sqrt(), count=squares.count(), is_pending=pl.col(of).has_nulls()
        )
        steps = steps.join(errors, on=STEP, how="left").filter(
            ~pl.col("is_pending").fill_null(False)
        )
        rms, count = pl.coalesce("rms", rms), pl.coalesce("count", count)
    names = [column_prefix(of) + name for name in EARLIER_ERRORS]
    steps = steps.select(*STEP, rms.alias(names[0]), count.alias(names[1]))
    rows = rows.join(steps, on=STEP, how="left", maintain_order="left")
    if answers is None:
        return rows
    return rows.with_columns(pl.when(is_point(rows.columns)).then(pl.col(names)))
