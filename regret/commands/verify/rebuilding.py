"""Rebuild a saved run's datasets and learners. Its author's code is run only if that is allowed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from analysis.facts import DatasetInfo
from regret.commands.report import LoadedRun
from regret.config import user_code
from regret.config.simulate import SimulateSettings
from regret.config.specs import LearnerSpec, Spec
from regret.config.study import StudySettings
from regret.config.study_file import PYTHON_ONLY
from regret.engine.jobs.base import AnyEntry
from regret.learners import catalog
from regret.questions import Case
from regret.studies.catalog import STUDIES
from regret.studies.datasets import dataset_specs, identity_of, load_source
from regret.studies.learners import is_derived, learner_entry, model_entries
from regret.studies.online.study import cases_on
from regret.studies.rereading import for_rereading
from streams import RECORDED
from streams.built_in import DATASET_NAMES
from streams.errors import InputError, setting
from streams.stream import Source, Stream
from streams.table import REVISION, TableSource


@dataclass(frozen=True)
class RebuiltDataset:
    """One of a run's datasets, as far as it could be made again."""

    cases: list[Case]
    """Without a `source`, they are on the run's saved streams, if it has any."""
    source: Source | None = None
    why_no_source: str = ""
    has_changed: bool = False
    """True if its source could be loaded, but is not what the run had."""


def load_user_code(run: LoadedRun) -> None:
    """Import all the code that a run names, or raise `InputError`, so that none is skipped."""
    folder = run.store.folder
    user_code.add_to_import_path(Path.cwd())
    user_code.add_to_import_path(folder)
    learners = [spec for spec in run.settings.learners if not is_derived(spec)]
    uses = [spec.use for spec in [*dataset_specs(run.settings), *learners] if spec]
    uses += [prompt.answer_function or "" for prompt in run.settings.prompt]
    for use in uses:
        if ":" in use:
            try:
                user_code.load(use)
            except InputError as error:
                where = f"Regret looks for it in the current folder and in {folder}."
                raise InputError(f"{error}. {where}") from None


def rebuild_datasets(run: LoadedRun, *, run_code: bool) -> dict[str, RebuiltDataset]:
    """Draw or read each of the run's datasets again. Failing that, use its saved streams."""
    specs = {spec.result_name: spec for spec in dataset_specs(run.settings) if spec}
    rebuilt = {}
    for name, info in run.saved.data.datasets.items():
        try:
            dataset = _load_again(run.settings, specs.get(name), name, info, run_code=run_code)
        except InputError as error:
            dataset = RebuiltDataset([], why_no_source=str(error))
        streams = [_restore(stream, info) for stream in run.saved.streams if stream.dataset == name]
        if not dataset.source and streams and isinstance(run.settings, SimulateSettings):
            dataset = replace(dataset, cases=cases_on(streams, run.settings))
        rebuilt[name] = dataset
    return rebuilt


def _load_again(
    settings: StudySettings, spec: Spec | None, name: str, info: DatasetInfo, *, run_code: bool
) -> RebuiltDataset:
    # This goes by the spec that will be loaded. The saved facts could have been forged.
    if spec and spec.use not in (*DATASET_NAMES, RECORDED):
        _require_permission(spec.use, run_code=run_code)
    source = load_source(spec, for_rereading(settings, {name: info}), notes=[])
    if (source.name, identity_of(source, settings)) != (name, info.identity):
        if _may_be_read_otherwise(source, info):
            raise InputError(
                "Its file has changed, or the release that made the run read its times differently."
            )
        why = "Its data or its function has changed."
        return RebuiltDataset([], why_no_source=why, has_changed=True)
    return RebuiltDataset(STUDIES[settings.command].draw_cases(settings, source, []), source)


def _may_be_read_otherwise(source: Source, info: DatasetInfo) -> bool:
    """Return True if an earlier release may have given the same file other lags or other times."""
    if not isinstance(source, TableSource) or (info.table and info.table.revision >= REVISION):
        return False
    return bool(source.lags) or any(kind.is_temporal() for kind in source.frame.dtypes)


def _restore(stream: Stream, info: DatasetInfo) -> Stream:
    """Add the fields that are not saved. They are right for a model only on synthetic data."""
    return replace(
        stream,
        shown=tuple(zip(stream.columns, stream.X.T, strict=True)),
        features=stream.columns,
        title=stream.dataset,
        rows=np.arange(len(stream.y)) if info.is_table else None,
    )


def rebuild_learners(run: LoadedRun, *, run_code: bool) -> dict[str, AnyEntry | str]:
    """Return, by name, each learner that the run asked, or the reason why it cannot be loaded."""
    rebuilt: dict[str, AnyEntry | str] = {}
    models = []
    with suppress(InputError):
        models = model_entries(run.settings, {})
    for model in models:
        try:
            if function := model.learner.prompt.answer_function:
                _require_permission(function, run_code=run_code)
            rebuilt[model.name] = model
        except InputError as error:
            rebuilt[model.name] = str(error)
    for spec in run.settings.learners:
        if is_derived(spec):
            continue
        try:
            if not _is_safe_to_load(spec):
                _require_permission(spec.use, run_code=run_code)
            entry = learner_entry(spec, {})
            rebuilt[entry.name] = entry
        except InputError as error:
            rebuilt[spec.result_name] = str(error)
    return rebuilt


def _is_safe_to_load(spec: LearnerSpec) -> bool:
    # A pipeline's `memory` names a folder from which it would load pickles.
    return spec.use in catalog.CATALOG and "memory" not in spec.params


def _require_permission(use: str, *, run_code: bool) -> None:
    """Raise `InputError` unless the user's code that `use` names exists and may be run."""
    if use == PYTHON_ONLY:
        raise InputError("It was a Python object, of which the folder has no copy.")
    if not run_code:
        raise InputError(
            f"Checking this would run {use}. If you trust that code, give {setting('run_code')}."
        )
