"""From a record and the settings that score it, to what `analysis` takes."""

import numpy as np
import polars as pl

from analysis.probes import ProbeJudge
from analysis.results import Context
from analysis.verdict import FEWEST_STEPS
from regret.learners import catalog
from regret.store.record import Record
from regret.studies.comparators import has_drift
from regret.studies.settings import Scoring

_COLOUR_ORDER = list(dict.fromkeys([*catalog.GROUPS["default"], *catalog.CATALOG]))


def context(record: Record, settings: Scoring) -> Context:
    return Context(
        learners=record.learners,
        replies=record.replies,
        loss=settings.loss,
        drop_runs=settings.on_invalid == "drop-run",
        contrasts=settings.contrast,
        catalog=_COLOUR_ORDER,
        search=catalog.GROUPS["knn_search"],
    )


def probe_judges(
    record: Record, comparator: pl.DataFrame, settings: Scoring
) -> dict[str, ProbeJudge]:
    """For each dataset that has a comparator, steps enough for a verdict, and no drift."""
    truths = {(stream.dataset, stream.seed): stream.truth for stream in record.streams}
    parts = []
    for (dataset, seed), rows in record.questions.partition_by(
        "dataset", "seed", as_dict=True
    ).items():
        truth, steps = truths[dataset, seed], rows["step"].to_numpy()
        parts.append(
            rows.with_columns(truth=np.full(len(steps), np.nan) if truth is None else truth[steps])
        )
    questions = pl.concat(parts).partition_by("dataset", as_dict=True)
    drop_runs = settings.on_invalid == "drop-run"
    return {
        dataset: ProbeJudge(rows, losses, settings.loss, drop_runs=drop_runs)
        for (dataset,), rows in questions.items()
        if (losses := comparator.filter(dataset=dataset)).height >= FEWEST_STEPS
        and not has_drift(record, dataset)
    }
