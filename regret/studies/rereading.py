"""Change a study's settings so that its table can later be read again as the run read it."""

from collections.abc import Mapping
from typing import Any, TypeVar

import polars as pl

from analysis.facts import DatasetInfo
from regret.config.simulate import SimulateSettings
from regret.config.study import StudySettings
from regret.studies.tables import read_sheet, selection_of
from streams.given_split import with_columns_of
from streams.no_data import ALL_REAL
from streams.preparing import with_exact_names
from streams.table import TableSource
from streams.time_order import FILE_ORDER

_Settings = TypeVar("_Settings", bound=StudySettings)


def for_rereading(settings: _Settings, datasets: Mapping[str, DatasetInfo]) -> _Settings:
    """Return settings that read a finished run's table as that run did.

    An earlier release kept every file's order, and took every number as real.
    """
    update: dict[str, Any] = {"real": [*settings.real, ALL_REAL]}
    is_timed = any(info.table and info.table.time for info in datasets.values())
    if isinstance(settings, SimulateSettings) and not is_timed:
        update["time"] = [FILE_ORDER]
    return settings.model_copy(update=update)


def without_unused_test_columns(settings: _Settings, table: TableSource) -> _Settings:
    """Return settings whose `test` from memory has only the columns of the `table`."""
    test = with_columns_of(table, read_sheet(settings, settings.tables["test"]))
    return settings.model_copy(update={"test": test.frame})


def without_unused_columns(settings: _Settings, table: TableSource) -> _Settings:
    """Return settings whose `data` from memory has only the columns that made the `table`.

    The run's folder gets a copy of that data, and may be sent to other people.
    """
    sheet, features = read_sheet(settings, settings.data), table.features.columns
    target, times = table.frame.columns[-1], table.time.columns if table.time else ()
    selection = with_exact_names(selection_of(settings), sheet, target)
    used = {*features, target, *times, *selection.group}
    if len(used) == sheet.frame.width:
        return settings
    conventions = selection.conventions
    update: dict[str, Any] = {  # Names replace positions, which would now be wrong.
        "data": sheet.frame.select(column for column in sheet.frame.columns if column in used),
        "target": target,
        "features": features,
        "exclude": [column for column in times if column not in features],
        "categorical": [column for column in conventions.categorical if column in used],
        "merge_spellings": [column for column in conventions.merge_spellings if column in used],
    }
    if not times and pl.Datetime not in table.frame.dtypes:
        update["date_format"] = None
    if isinstance(settings, SimulateSettings):
        update["group"] = list(selection.group)
        update["time"] = [] if settings.shuffle else list(times) or [FILE_ORDER]
    return settings.model_copy(update=update)
