"""Run a study: plan it, collect its data, analyse that and write the files. Also `--dry-run`."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from analysis.analyse import analyse, warm_up
from analysis.facts import Message
from analysis.report.results import Results
from analysis.stats.steps import to_parquet
from regret.commands.drift import with_earlier_drift
from regret.commands.empty_columns import excluding, still_empty_columns
from regret.commands.outputs import OutputFolder
from regret.commands.rendering import FigureRenderer
from regret.commands.report_options import report_options
from regret.config.base import as_paths
from regret.config.common import Confirm
from regret.config.simulate import SimulateSettings
from regret.config.study import StudySettings
from regret.config.study_file import TABLE_FILES, has_data_in_memory
from regret.engine.checkpoints import as_recorded
from regret.engine.jobs.base import Resources
from regret.engine.jobs.llm import LLMJob
from regret.engine.jobs.refits.catalog_facts import store_catalog_facts
from regret.engine.progress import Progress
from regret.engine.run import Run, check_learners
from regret.engine.workers.libraries import load_scikit_learn
from regret.engine.workers.pool import Workers
from regret.learners.catalog import CATALOG
from regret.learners.lazy import lazy_learner
from regret.llm.cost.estimate import CostEstimate
from regret.store import Store, open_store, read_store
from regret.studies.catalog import STUDIES
from regret.studies.online.comparators import ComparatorSearch, possible_comparators
from regret.studies.online.probe_schedule import ProbeSchedule
from regret.studies.plan import Plan
from streams.errors import InputError, setting
from streams.frames import as_frame


async def run_study(
    settings: StudySettings,
    workers: Workers,
    *,
    progress: Progress,
    confirm: Confirm | None,
    write: bool,
) -> Results:
    """Run a study and return its results, writing the output files if `write` is true.

    An interrupted run writes what it has, and then raises `CancelledError`.
    """
    study, plan = STUDIES[settings.command], _plan(settings, progress)
    settings, planned = plan.settings, plan.saved
    outputs = OutputFolder(settings.folder)
    with _open_run(plan, workers, progress, confirm) as (run, renderer):
        options = report_options(settings, run.learner_names, planned.data.datasets)
        if write and any(job.progress().left for job in run.jobs):  # The figures will change.
            renderer.warm_up_soon()

        data = as_recorded(await study.collect(plan, run), run.resources)
        results = analyse(data, options)
        for note in results.notes[len(planned.data.notes) :]:
            progress.note(note)
        if write:
            extra_files = _data_files(settings)
            for note in outputs.write(
                results, data.study, planned.study_file, renderer, extra_files
            ):
                progress.note(note)

        ending = "complete" if results.complete else "incomplete"
        run.checkpointer.save_progress(outcome=run.runner.interrupted or ending)
    if run.runner.interrupted:
        if write:
            progress.note(f"{results.steps.height:,} predictions are in {settings.folder}.")
        raise asyncio.CancelledError
    return results


def estimate_costs(settings: StudySettings, progress: Progress) -> list[CostEstimate]:
    """Estimate the requests that the study's models have left.

    The learners, the comparator and the probes are checked as for a run. The folder is only read.
    """
    plan = _plan(settings, progress)
    with (
        _reused_stores(settings) as reused,
        read_store(settings.folder, reused, missing_ok=True) as store,
    ):
        planned, entries = plan.saved.data, plan.learners.entries
        resources = Resources(store=store, settings=plan.settings, progress=progress)
        names, _ = check_learners(planned, entries, plan.learners.derived, resources)
        report_options(plan.settings, names, planned.datasets)  # To check them.
        jobs = [entry.make_job(plan.cases, resources) for entry in entries if entry.info.model]
        if isinstance(plan.settings, SimulateSettings):
            # The search fits nothing yet, but it checks the comparator.
            ComparatorSearch(plan.saved, plan.settings, names, entries, resources)
            jobs += ProbeSchedule(plan, list(jobs)).planned_jobs()
        return [job.cost_estimate() for job in jobs if isinstance(job, LLMJob)]


def _plan(settings: StudySettings, progress: Progress) -> Plan[Any]:
    """Plan the study, and show the notes on how its data was read."""
    settings, notes = with_earlier_drift(settings)
    study = STUDIES[settings.command]
    plan = study.plan(settings)
    if columns := still_empty_columns(plan):
        plan = study.plan(excluding(settings, columns))
        notes += [
            f"The column {column} is still empty in the rows used, and is left out as before."
            for column in columns
        ]
    data = replace(plan.saved.data, notes=[*map(Message, notes), *plan.saved.data.notes])
    plan = replace(plan, saved=replace(plan.saved, data=data))
    for note in plan.saved.data.notes:
        progress.note(note.text)
    return plan


@contextmanager
def _open_run(
    plan: Plan[Any], workers: Workers, progress: Progress, confirm: Confirm | None
) -> Iterator[tuple[Run, FigureRenderer]]:
    """Open the store and make the jobs. On exit, record any failure."""
    settings, learners = plan.settings, plan.learners
    with _reused_stores(settings) as reused, open_store(settings.folder, reused) as store:
        resources = Resources(
            store=store,
            settings=settings,
            progress=progress,
            confirm=confirm,
            workers=workers,
            has_billed_learners=any(entry.is_billed for entry in learners.entries),
        )
        if workers.has_preloaded(load_scikit_learn):  # This core would only wait for that.
            warm_up()
        store_catalog_facts(_refitted_learners(plan), store, workers)
        run = Run(plan.saved, plan.cases, learners.entries, learners.derived, resources)
        renderer = FigureRenderer(settings.folder, workers, max_processes=settings.workers)
        try:
            yield run, renderer
        except Exception as error:
            with suppress(InputError):  # The store itself may be what failed.
                run.checkpointer.save_progress(outcome="failed", error=str(error))
            raise
        finally:
            renderer.stop()


def _refitted_learners(plan: Plan[Any]) -> list[object]:
    """Return the study's learners, and the catalog's candidates for its comparator."""
    names = possible_comparators(plan.settings) if plan.settings.fits_comparators else []
    candidates = [lazy_learner(name) for name in names if name in CATALOG]
    return [*(entry.learner for entry in plan.learners.entries), *candidates]


@contextmanager
def _reused_stores(settings: StudySettings) -> Iterator[list[Store]]:
    """Open a copy of the store of each folder that `reuse` names."""
    folders = as_paths(settings.reuse)
    if settings.folder.resolve() in [folder.resolve() for folder in folders]:
        raise InputError(
            f"{setting('reuse')} names this run's own folder, whose answers are always used. "
            "Leave it out."
        )
    with ExitStack() as stack:
        yield [stack.enter_context(read_store(folder)) for folder in folders]


def _data_files(settings: StudySettings) -> dict[str, bytes]:
    """Return the tables that were given from memory as files, so that study.toml can name them."""
    return {
        TABLE_FILES[option]: to_parquet(as_frame(table, settings.target))
        for option, table in settings.tables.items()
        if has_data_in_memory(settings, option)
    }
