"""Keep an empty column out when appended rows begin to fill it, so that stored answers hold."""

from contextlib import suppress
from typing import Any

import numpy as np

from regret.config.base import as_paths
from regret.config.study import StudySettings
from regret.store import read_store
from regret.studies.plan import Plan
from regret.studies.upgrade import load_run
from streams.errors import InputError
from streams.sheet import match_key
from streams.table import TableSource


def still_empty_columns(plan: Plan[Any]) -> list[str]:
    """Return the features that are empty in the rows that run, and that an earlier run lacked."""
    table, settings = plan.sources[-1], plan.settings
    if settings.data is None or not isinstance(table, TableSource):
        return []
    streams = (case.stream for case in plan.cases if case.stream.dataset == table.name)
    rows = np.concatenate([stream.rows for stream in streams if stream.rows is not None])
    empty = [c.name for c in table.features if c.has_nulls() and not c.gather(rows).count()]
    for folder in [settings.folder, *as_paths(settings.reuse)] if empty else []:
        # A folder that holds no run yet raises an error.
        with suppress(InputError), read_store(folder) as store:
            earlier = load_run(store).data.datasets.get(table.name)
            if earlier and earlier.table:
                return [column for column in empty if column not in earlier.table.features]
    return []


def excluding(settings: StudySettings, columns: list[str]) -> StudySettings:
    """Return the settings with these columns excluded, and no longer named as text."""
    keys = set(map(match_key, columns))
    update = {
        option: [name for name in getattr(settings, option) if match_key(name) not in keys]
        for option in ("categorical", "merge_spellings")
    }
    return settings.model_copy(update=update | {"exclude": [*settings.exclude, *columns]})
