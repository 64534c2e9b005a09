"""`report`: load one or several runs, fit any missing comparator, analyse, and write the files."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from analysis.analyse import analyse
from analysis.losses import Loss
from analysis.report.options import ReportOptions
from analysis.report.results import Results
from analysis.run_data import RunData
from regret.commands import merge
from regret.commands.outputs import OutputFolder
from regret.commands.rendering import FigureRenderer
from regret.commands.report_options import names_with_labels, report_options
from regret.config.base import as_paths
from regret.config.commands import RESCORING_OPTIONS, ReportSettings
from regret.config.simulate import SimulateSettings
from regret.config.study import StudySettings
from regret.config.study_file import REPORT_FILE, StudyFile, format_report
from regret.engine.derived import with_derived_learner
from regret.engine.imports import load_imports, with_imports
from regret.engine.jobs.base import Resources
from regret.engine.progress import Progress
from regret.engine.runner import Runner
from regret.engine.scoring import ready_to_score
from regret.store import FILE, Store, open_store, read_store
from regret.store.saved_run import SavedRun
from regret.studies.catalog import saved_settings
from regret.studies.online.comparators import ComparatorSearch
from regret.studies.online.race import Candidate
from regret.studies.upgrade import load_run
from streams.errors import InputError, setting


@dataclass(frozen=True)
class LoadedRun:
    """One folder's latest run, as its store holds it."""

    store: Store
    saved: SavedRun
    settings: StudySettings
    study_file: StudyFile


@dataclass(frozen=True, kw_only=True)
class LoadedReport:
    """A report's runs, opened as copies and joined."""

    runs: dict[Path, LoadedRun]
    """Each run by its resolved folder."""
    joined: SavedRun
    """The runs as one, with their imports, and only the chosen datasets and learners."""
    settings: ReportSettings
    """The report's settings, with what it inherits from its runs."""
    study: StudySettings
    """The first run's settings, with the report's changes."""
    options: ReportOptions
    runner: Runner
    """Fits comparators, in the copy of the first run's store."""


async def run_report(settings: ReportSettings, *, progress: Progress, write: bool) -> Results:
    """Analyse stored runs again and return the results, writing the files if `write` is true."""
    folder = settings.folder
    is_in_place = folder.resolve() in [run.resolve() for run in as_paths(settings.runs)]
    if not is_in_place and (folder / FILE).exists():
        raise InputError(f"{folder} holds another run. Choose another {setting('out')}.")
    outputs = OutputFolder(folder)
    with load_report(settings, progress) as report, ExitStack() as lock:
        resources = report.runner.resources
        data, _ = await fit_comparators(report)
        if report.runner.had_work:
            _keep_new_fits(resources.store)
        if report.runner.interrupted:
            raise asyncio.CancelledError

        results = analyse(data, report.options)
        for note in results.notes[len(report.joined.data.notes) :]:
            progress.note(note)
        if not write:
            return results

        command, study_file, extra_files = settings.command, format_report(report.settings), {}
        if is_in_place:  # The folder's study.toml must still repeat its run.
            extra_files[REPORT_FILE] = study_file.encode()
            command, study_file = data.study, report.runs[folder.resolve()].saved.study_file
            lock.enter_context(open_store(folder))  # No run may write the same files meanwhile.
        renderer = FigureRenderer(folder, resources.workers, max_processes=settings.workers)
        for note in outputs.write(results, command, study_file, renderer, extra_files):
            progress.note(note)
    return results


def load_with_settings(store: Store) -> LoadedRun:
    """Load a store's latest run, together with the settings that its study file holds."""
    saved = load_run(store)
    return LoadedRun(store, saved, *saved_settings(saved.study_file, store.folder))


@contextmanager
def load_report(settings: ReportSettings, progress: Progress) -> Iterator[LoadedReport]:
    """Open a temporary copy of each of the report's runs, and join them. No folder is changed."""
    folders = {folder.resolve(): folder for folder in as_paths(settings.runs)}
    first_folder, *other_folders = folders.values()
    with ExitStack() as stack:
        others = [stack.enter_context(read_store(folder)) for folder in other_folders]
        stores = [stack.enter_context(read_store(first_folder, others)), *others]
        runs = [load_with_settings(store) for store in stores]
        settings, study = _inherit(settings, runs[0])
        joined = merge.join(
            [_with_imports_and_hedge(run, study.loss) for run in runs], [*folders.values()]
        )
        learners = _chosen_learners(settings, study, joined.data)
        joined = merge.select(joined, datasets=settings.datasets, learners=learners)
        joined = replace(joined, data=ready_to_score(joined.data, study.loss))

        # Every run's labels hold, the earlier runs' before the later ones'.
        names = names_with_labels(study, joined.data.learners, joined.data.datasets)
        inherited = (pair for run in reversed(runs) for pair in run.settings.label.items())
        labels = {name: text for name, text in inherited if name in names} | settings.label
        settings, study = (
            settings.model_copy(update={"label": labels}),
            study.model_copy(update={"label": labels}),
        )

        resources = Resources(store=stores[0], settings=study, progress=progress)
        stack.callback(resources.workers.stop)
        yield LoadedReport(
            runs=dict(zip(folders, runs, strict=True)),
            joined=joined,
            settings=settings,
            study=study,
            options=report_options(study, joined.data.learners, joined.data.datasets),
            runner=Runner(resources),
        )


async def fit_comparators(report: LoadedReport) -> tuple[RunData, list[Candidate]]:
    """Fit the comparator candidates that the stores lack. Return the data, and the candidates."""
    data = report.joined.data
    if not isinstance(report.study, SimulateSettings):
        return data, []
    resources = report.runner.resources
    search = ComparatorSearch(report.joined, report.study, list(data.learners), [], resources)
    return await search.finish(report.runner, data), search.candidates


def _inherit(given: ReportSettings, first: LoadedRun) -> tuple[ReportSettings, StudySettings]:
    """Fill the report's gaps from its first run, and apply the report to that run's settings."""
    study_type, stored = type(first.settings), first.study_file.options
    inherited = {name: stored[name] for name in RESCORING_OPTIONS if name in stored}
    if given.learners:  # The run's contrasts may name learners that are left out.
        inherited["contrast"] = []
    options = inherited | given.model_dump(exclude_unset=True, exclude_none=True)
    rescoring = {name: options[name] for name in RESCORING_OPTIONS if name in options}
    for name in rescoring:
        if name not in study_type.model_fields:
            raise InputError(
                f"{setting(name)} does not apply to a {study_type.command} run. Leave the option "
                "out."
            )
    where_to_fit: dict[str, Any] = {"workers": given.workers, "cluster": given.cluster}
    return ReportSettings(**options), study_type(**stored | rescoring | where_to_fit)


def _with_imports_and_hedge(run: LoadedRun, loss: Loss) -> SavedRun:
    """Add a run's imported predictions, and compute Hedge again if the loss has changed."""
    data = run.saved.data
    for name, info in data.learners.items():
        if info.origin == "hedge" and loss != run.settings.loss:
            data = with_derived_learner(data, name, info, loss)
    imports = load_imports(run.store, data, run.settings.prompt)
    return replace(run.saved, data=with_imports(data, imports))


def _chosen_learners(
    settings: ReportSettings, study: StudySettings, data: RunData
) -> Sequence[str] | None:
    """Return the report's `learners`, plus the online comparator if there is one."""
    online = study.online_comparator if isinstance(study, SimulateSettings) else None
    if settings.learners and online and online in data.learners:
        return [*settings.learners, online]
    return settings.learners


def _keep_new_fits(copy: Store) -> None:
    """Copy new comparator fits to the run's real store, unless it is in use or read-only."""
    with suppress(InputError), open_store(copy.folder) as store:
        copy.predictions.copy_added_to(store.predictions)
