"""The datasets that a study's settings name, synthetic and tabular, and their seeds."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from regret.studies.names import expand, repeated
from regret.studies.settings import StudySettings
from streams import catalog, files, table
from streams.columns import Conventions
from streams.errors import InputError, setting, unknown
from streams.frames import as_frame
from streams.stream import Source
from streams.synthetic import Drift, Synthetic

DECIMALS = 2
"""The paper's rounding."""


def names(study: StudySettings, *, default: str) -> list[str]:
    """The catalog's datasets that the study uses. With data of its own, the default is none."""
    given = study.datasets
    if given is None:
        given = [default] if study.data is None else []
    expanded = expand(given, catalog.GROUPS)
    for name in expanded:
        if name not in catalog.CATALOG and name != catalog.DIABETES:
            known = [*catalog.CATALOG, catalog.DIABETES, *catalog.GROUPS]
            data = setting("data", placeholder="FILE")
            raise unknown("dataset", name, known, f"See `regret list`, or give {data}.")
    if not expanded and study.data is None:
        raise InputError(f"{setting('datasets')} names no dataset.")
    return expanded


def has_table(study: StudySettings, names: list[str]) -> bool:
    return study.data is not None or catalog.DIABETES in names


def sources(
    study: StudySettings, notes: list[str], *, shuffle: bool = True, drift: Drift | None = None
) -> list[Source]:
    """`shuffle` is for the tables, and `drift` for the synthetic datasets."""

    def tabular(name: str, sheet: files.Sheet, target: str, *, columns_apply: bool) -> Source:
        prepared = _prepare(study, name, sheet, target, columns_apply=columns_apply)
        notes.extend(prepared.notes)
        return replace(prepared, shuffle=shuffle, anonymous=study.anonymous)

    decimals = DECIMALS if study.decimals is None else study.decimals
    found: list[Source] = []
    for name in study.datasets or []:
        if name == catalog.DIABETES:
            sheet, alone = table.diabetes(), study.data is None
            found.append(tabular(name, sheet, table.DIABETES_TARGET, columns_apply=alone))
        else:
            found.append(Synthetic(name, decimals, study.noise, drift))
    if isinstance(study.data, str | PathLike):
        path, target = Path(study.data).expanduser(), study.target or ""
        sheet = files.read(path, target, study.encoding)
        found.append(tabular(path.stem, sheet, target, columns_apply=True))
    elif study.data is not None:
        sheet = files.Sheet.of(as_frame(study.data, study.target))
        found.append(tabular("data", sheet, study.target or "y", columns_apply=True))
    if (drift or study.noise) and not any(isinstance(source, Synthetic) for source in found):
        raise InputError(
            f"{setting('noise')} and {setting('drift')} apply to synthetic datasets, and there is "
            "none."
        )
    if name_twice := repeated(source.name for source in found):
        raise InputError(f"Two datasets are called {name_twice!r}: rename one.")
    return found


def _prepare(
    study: StudySettings, name: str, sheet: files.Sheet, target: str, *, columns_apply: bool
) -> table.Tabular:
    """`columns_apply` says whether the columns that the study names are this table's."""
    conventions = Conventions(
        decimal_mark=study.decimal_mark,
        date_format=study.date_format,
        categorical=tuple(study.categorical) if columns_apply else (),
        missing=tuple(study.missing),
    )
    return table.prepare(
        name,
        sheet,
        target,
        features=study.features if columns_apply else [],
        conventions=conventions,
        decimals=study.decimals,
        exclude=study.exclude if columns_apply else [],
    )


def seeds(study: StudySettings, source: Source) -> range:
    """A table in its own order is the same for every seed, so it gets one."""
    once = isinstance(source, table.Tabular) and not source.shuffle
    return range(study.first_seed, study.first_seed + (1 if once else study.seeds or 1))
