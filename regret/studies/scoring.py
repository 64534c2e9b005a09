"""From a record and the settings that score it, to what `analysis` takes."""

from analysis.results import Context
from regret.learners import catalog
from regret.store.record import Record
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
