"""Running a study: everything that its store lacks, and then its record and its files."""

import asyncio
from collections.abc import Coroutine, Iterable
from os import PathLike
from typing import Any

import numpy as np

from analysis.results import Results
from analysis.steps import to_parquet
from regret.engine.awaited import await_all
from regret.engine.refits import refit_all
from regret.engine.work import Work
from regret.learners import catalog
from regret.learners.base import Learner
from regret.learners.own import AsyncFunction
from regret.llm.client import Shared
from regret.llm.forecast import Confirm, Forecast, authorise, forecast
from regret.llm.learner import LLMLearner
from regret.llm.money import Budget
from regret.outputs import Outputs
from regret.progress import Progress
from regret.store import FILE, Store
from regret.studies import toml
from regret.studies.comparators import Comparators
from regret.studies.concluding import check_contrasts, conclude, publish
from regret.studies.imports import imported_names, with_imports
from regret.studies.plan import Plan, make_plan, require_distinct
from regret.studies.recording import make_record
from regret.studies.reporting import run_import, run_report
from regret.studies.settings import Command, Import, Report, Simulate, Study
from streams.errors import InputError
from streams.frames import as_frame


async def execute(command: Command, quiet: bool, report: bool, confirm: Confirm | None) -> Results:
    with Progress(quiet) as progress:
        try:
            if isinstance(command, Import):
                return await run_import(command, progress, report)
            if isinstance(command, Report):
                return await run_report(command, progress, report)
            assert isinstance(command, Study)
            return await _run(command, progress, report, confirm)
        except* InputError as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
        raise error from None


def dry_run(study: Study, quiet: bool) -> list[Forecast]:
    plan = _announced(study, Progress(quiet))
    with Store(study.folder if (study.folder / FILE).exists() else None) as store:
        return [forecast(llm) for llm in _llms(plan, store, Budget(None, store))]


def _announced(study: Study, progress: Progress) -> Plan:
    plan = make_plan(study)
    for note in plan.notes:
        progress.note(note)
    return plan


def _llms(plan: Plan, store: Store, budget: Budget) -> list[LLMLearner]:
    shared = Shared(budget)
    llms = [
        LLMLearner(model, style, plan.cases, plan.study.llm_query_count, store, shared)
        for model in plan.models
        for style in dict.fromkeys(model.prompts)
    ]
    for llm in llms if plan.study.retry_invalid else ():
        llm.forget_invalid()
    return llms


async def _run(study: Study, progress: Progress, report: bool, confirm: Confirm | None) -> Results:
    plan, outputs = _announced(study, progress), Outputs(study.folder)
    study = plan.study
    with Store(study.folder) as store:
        works = []
        for spec, learner in plan.learners:
            entry = catalog.CATALOG.get(spec.use) if isinstance(spec.use, str) else None
            cost = entry.milliseconds if entry else None
            works.append(Work(learner, plan.cases, store, fast=not study.plain, milliseconds=cost))
        budget = Budget(study.budget, store)
        llms = _llms(plan, store, budget)
        names = [llm.name for llm in llms] + [work.learner.name for work in works]
        names += [catalog.HEDGE] * plan.hedge
        require_distinct(names, "learners")
        comparators = None
        if isinstance(study, Simulate):
            choices = {name: study.comparator or rule for name, rule in plan.comparators.items()}
            own = {
                learner.name: learner
                for spec, learner in plan.learners
                if isinstance(learner, Learner) and spec.bare not in catalog.CATALOG
            }
            comparators = Comparators([case.stream for case in plan.cases], choices, [store], own)
        check_contrasts(study, [*names, *imported_names(store)])
        for llm in llms:
            llm.connect()
        authorise(llms, budget, confirm)

        if stored := sum(work.stored for work in works) + sum(llm.stored for llm in llms):
            progress.note(f"{stored:,} steps are already stored in {study.folder}.")

        # Comparators first, and then the cheap learners, so that an interrupted run says most.
        refits = sorted(
            comparators.works if comparators else [], key=lambda w: -(w.milliseconds or 0)
        )
        refits += sorted(
            (work for work in works if isinstance(work.learner, Learner)),
            key=lambda work: work.milliseconds or np.inf,
        )
        interrupted = await _until_interrupted(
            [
                refit_all(refits, study.workers, study.cluster, progress),
                *(llm.run(progress) for llm in llms),
                *(
                    await_all(work, study.concurrency, progress)
                    for work in works
                    if isinstance(work.learner, AsyncFunction)
                ),
            ]
        )
        progress.clear()
        if interrupted:
            progress.note("Interrupted. Writing what there is; the same command will resume.")
        record = make_record(plan, works, llms, budget)
        record.own_comparators = comparators.keys if comparators else {}
        record.save(store)
        results = conclude(with_imports(record, store), study, comparators)
        for note in results.notes[len(plan.notes) :]:
            progress.note(note)
        if report:
            data = {}
            if not isinstance(study.data, str | PathLike | None):
                data = {toml.DATA_FILE: to_parquet(as_frame(study.data, study.target))}
            publish(results, record.command, record.study, outputs, data)
            if interrupted:
                progress.note(f"{results.steps.height:,} predictions are in {study.folder}.")
    if interrupted:
        raise asyncio.CancelledError
    return results


async def _until_interrupted(jobs: Iterable[Coroutine[Any, Any, None]]) -> bool:
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except asyncio.CancelledError:
        return True
    return False
