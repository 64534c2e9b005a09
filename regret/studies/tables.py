"""Read and prepare a study's table with its options: the user's, diabetes, or a recorded one."""

from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from regret.config.simulate import SimulateSettings
from regret.config.specs import Spec
from regret.config.study import StudySettings
from regret.config.study_file import has_data_in_memory
from streams import DIABETES, RECORDED, files, preparing
from streams.columns import ParseOptions
from streams.frames import as_frame
from streams.given_split import with_test_rows
from streams.preparing import Selection, prepare
from streams.recorded import load_recorded
from streams.sheet import Sheet
from streams.table import TableSource
from streams.time_order import FILE_ORDER


def load_table(spec: Spec | None, settings: StudySettings) -> TableSource:
    """Load a dataset that is a table. With no `spec`, it is the study's own `data`."""
    if spec is None:
        return _load_own_table(settings)
    if spec.use == RECORDED:
        return load_recorded(settings.folder, spec.result_name)
    return _load_diabetes(settings)


def _load_diabetes(settings: StudySettings) -> TableSource:
    selection = replace(selection_of(settings), time=[FILE_ORDER])
    if settings.data is not None:  # The columns that the study names are then the user's table's.
        selection = Selection(decimals=settings.decimals)
    return prepare(DIABETES, preparing.diabetes(), preparing.DIABETES_TARGET, selection)


def _load_own_table(settings: StudySettings) -> TableSource:
    name = "data" if has_data_in_memory(settings) else files.table_name(Path(settings.data))
    sheet, selection = read_sheet(settings, settings.data), selection_of(settings)
    table = prepare(name, sheet, _target_of(settings), selection)
    if (test := settings.tables.get("test")) is None:
        return table
    test_name = "`test`" if has_data_in_memory(settings, "test") else Path(test).name
    return with_test_rows(table, sheet, partial(read_sheet, settings, test), selection, test_name)


def _target_of(settings: StudySettings) -> str:
    if not has_data_in_memory(settings):
        # Only a file format whose target comes first can be read with no target named.
        return settings.target or "1"
    is_pair = isinstance(settings.data, tuple)
    return (settings.target or "y") if is_pair else files.require_target(settings.target)


def read_sheet(settings: StudySettings, data: Any) -> Sheet:
    """Read the raw cells of a file, or of a table in memory, with the study's options."""
    if not isinstance(data, str | PathLike):
        return Sheet.of(as_frame(data, settings.target))
    return files.read(
        Path(data).expanduser(),
        settings.target,
        settings.encoding,
        sheet=settings.sheet,
        header_row=settings.header_row,
    )


def selection_of(settings: StudySettings) -> Selection:
    """Return the study's options for preparing its table."""
    conventions = ParseOptions(
        decimal_mark=settings.decimal_mark,
        date_format=settings.date_format,
        categorical=tuple(settings.categorical),
        missing=tuple(settings.missing),
        real=tuple(settings.real),
        merge_spellings=tuple(settings.merge_spellings),
    )
    selection = Selection(
        features=settings.features,
        exclude=settings.exclude,
        conventions=conventions,
        decimals=settings.decimals,
    )
    if not isinstance(settings, SimulateSettings):
        return selection
    time = [FILE_ORDER] if settings.shuffle else settings.time
    return replace(
        selection, lags=settings.lags, delay=settings.delay, group=settings.group, time=time
    )
