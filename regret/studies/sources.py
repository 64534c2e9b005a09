"""The datasets that a study's settings name, synthetic and tabular."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from regret.studies.settings import Simulate, Study
from streams import catalog, files, table
from streams.columns import Conventions
from streams.errors import InputError
from streams.frames import as_frame
from streams.stream import Source
from streams.synthetic import Drift, Synthetic


def sources_of(study: Study, notes: list[str]) -> list[Source]:
    drift = None
    if isinstance(study, Simulate) and study.drift_at:
        drift = Drift(study.drift_at, study.drift_width or 1)
    decimals = 2 if study.decimals is None else study.decimals
    sources: list[Source] = []
    for name in study.datasets or []:
        if name == catalog.DIABETES:
            own = study.data is None
            sources.append(_table(study, name, table.diabetes(), table.DIABETES_TARGET, own, notes))
        else:
            sources.append(Synthetic(name, decimals, study.noise, drift))
    if isinstance(study.data, str | PathLike):
        path, target = Path(study.data).expanduser(), study.target or ""
        sheet = files.read(path, target, study.encoding)
        sources.append(_table(study, path.stem, sheet, target, True, notes))
    elif study.data is not None:
        sheet = files.Sheet.of(as_frame(study.data, study.target))
        sources.append(_table(study, "data", sheet, study.target or "y", True, notes))
    if (drift or study.noise) and not any(isinstance(source, Synthetic) for source in sources):
        raise InputError("--noise and --drift apply to synthetic datasets, and there is none.")
    return sources


def _table(
    study: Study, name: str, sheet: files.Sheet, target: str, own: bool, notes: list[str]
) -> table.Tabular:
    """`own` says whether the study's column names are meant for this table."""
    conventions = Conventions(
        study.decimal_mark, study.date_format, tuple(study.categorical * own), tuple(study.missing)
    )
    prepared = table.prepare(
        name, sheet, target, study.features * own, conventions, study.decimals, study.exclude * own
    )
    notes += prepared.notes
    shuffle = not isinstance(study, Simulate) or study.shuffle
    return replace(prepared, shuffle=shuffle, anonymous=study.anonymous)
