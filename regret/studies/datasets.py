"""Load the datasets that a study's settings name, synthetic and tabular."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from analysis.facts import DatasetInfo
from regret.config import user_code
from regret.config.secrets import resolved
from regret.config.simulate import SimulateSettings
from regret.config.specs import Spec, expand_groups, first_duplicate
from regret.config.study import StudySettings
from regret.config.study_file import has_data_in_memory
from streams import DIABETES, RECORDED, catalog, files, preparing
from streams.columns import ParseOptions
from streams.concepts import ConceptSource
from streams.errors import InputError, setting, unknown
from streams.families import FAMILIES
from streams.frames import as_frame
from streams.given_split import with_columns_of, with_test_rows
from streams.no_data import ALL_REAL
from streams.preparing import Selection, prepare, with_exact_names
from streams.recorded import load_recorded
from streams.sheet import Sheet
from streams.stream import Source
from streams.synthetic import Drift, Synthetic
from streams.table import TableSource
from streams.time_order import FILE_ORDER

PAPER_DECIMALS = 2
"""Synthetic data is rounded as in the paper, unless the study says otherwise."""
# Stored identities name these four options, in this order, whichever study made them.
_BLANK_PROTOCOL = dict.fromkeys(["delay", "window", "redraw", "examples"])

_Settings = TypeVar("_Settings", bound=StudySettings)


def expand_datasets(settings: StudySettings) -> list[str | Spec]:
    """Return the study's `datasets` with groups expanded. With `data`, the default is none."""
    given = settings.datasets
    if given is None:
        given = [settings.default_datasets] if settings.data is None else []
    found: list[str | Spec] = []
    for each in given:
        members = expand_groups([each], catalog.GROUPS) if isinstance(each, str) else [each]
        found += [member for member in members if member not in found]
    if not found and settings.data is None:
        raise InputError(f"{setting('datasets')} names no dataset. Choose some from `regret list`.")
    return found


def load_sources(settings: StudySettings, notes: list[str]) -> list[Source]:
    """Return a source for each of the `datasets`, in order, and then one for any `data`.

    What was read from a table, and how, is added to the `notes`.
    """
    sources = [load_source(spec, settings, notes) for spec in dataset_specs(settings)]
    if name := first_duplicate(source.name for source in sources):
        raise InputError(f"Two datasets are called {name!r}. Rename one of them.")
    return sources


def dataset_specs(settings: StudySettings) -> list[Spec | None]:
    """Return a spec for each of the `datasets`, and then None if the study has its own `data`."""
    specs = [Spec(use=each) if isinstance(each, str) else each for each in settings.datasets]
    return specs if settings.data is None else [*specs, None]


def load_source(spec: Spec | None, settings: StudySettings, notes: list[str]) -> Source:
    """Load one dataset. With no `spec`, it is the study's own `data`."""
    design = settings.design
    if spec is None or spec.plain_name == DIABETES or spec.use == RECORDED:
        table = _load_table(spec, settings)
        notes.extend(table.notes)
        anonymous = table.anonymous or settings.anonymous
        return replace(table, shuffle=design.shuffle, anonymous=anonymous)
    decimals = PAPER_DECIMALS if settings.decimals is None else settings.decimals
    drift = Drift(design.drift_at, design.drift_width or 1) if design.drift_at else None
    if spec.plain_name in catalog.CATALOG:
        return Synthetic(spec.use, decimals, settings.noise, drift)
    drawn = replace(_load_function(spec), decimals=decimals, noise=settings.noise, drift=drift)
    drawn.check(rounding_was_chosen=settings.decimals is not None)
    return drawn


def identity_of(source: Source, settings: StudySettings) -> str:
    """Return the key that is equal for two runs only if their predictions may be pooled."""
    protocol = {name: getattr(settings, name) for name in settings.protocol_options}
    return f"{source.identity} {_BLANK_PROTOCOL | protocol}"


def seeds_of(source: Source, settings: StudySettings) -> Sequence[int]:
    """Return a dataset's seeds. A table in its own order gets one, as all would be the same."""
    if source.seeds is not None:
        return source.seeds
    is_fixed = source.is_table and not settings.design.shuffle
    count = 1 if is_fixed else settings.seeds or settings.default_seeds
    return range(settings.first_seed, settings.first_seed + count)


def _load_function(spec: Spec) -> ConceptSource:
    """Load a dataset that a built-in family or a user's function draws."""
    function, title = spec.use, ""
    if isinstance(spec.use, str) and spec.use in FAMILIES:
        title, function = FAMILIES[spec.use]
    elif isinstance(spec.use, str):
        function = _import_function(spec.use)
    name = spec.result_name
    try:
        inspect.signature(function).bind("rng", **spec.params)
    except (TypeError, ValueError) as error:
        takes = "it must be a function that takes a NumPy generator"
        if title:
            takes = f"its parameters are {', '.join([*inspect.signature(function).parameters][1:])}"
        raise InputError(f"Cannot use {name} as a dataset ({error}): {takes}.") from None
    return ConceptSource(name, partial(function, **resolved(spec.params)), title=title)


def _import_function(text: str) -> Any:
    if text in (*catalog.CATALOG, DIABETES, *catalog.GROUPS):
        raise InputError(f"The dataset {text} takes no name or parameters.")
    if ":" not in text:
        known = [*catalog.CATALOG, *FAMILIES, DIABETES, *catalog.GROUPS]
        data = setting("data", placeholder="FILE")
        raise unknown("dataset", text, known, f"See `regret list`, or give {data}.")
    return user_code.load(text)


def _load_table(spec: Spec | None, settings: StudySettings) -> TableSource:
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
