"""Ask rounds of probes, until each verdict is settled or has reached its limit."""

import itertools
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from analysis.facts import Message
from analysis.run_data import PROBES, RunData
from analysis.stats.limit import comparator_limits
from analysis.stats.loss_array import MAX_INVALID_SHARE, largest_complete_block
from analysis.stats.probe_judges import has_dependent_examples, probe_judges
from analysis.stats.probe_judges.base import ProbeJudge
from analysis.stats.probes import WHOLE_STREAM, score_probes, usable_probes
from analysis.stats.steps import DISTRIBUTION, QUESTION, partition, score
from regret.config.simulate import SimulateSettings
from regret.engine.cases import Cases
from regret.engine.jobs.base import AnyJob
from regret.engine.run import Run
from regret.engine.scoring import streams_ready_to_score
from regret.questions import Case
from regret.studies.online.probe_cache import ProbeCache
from regret.studies.online.probe_designs import CasesByHistory, as_probes
from regret.studies.online.probe_schedule import ProbedCurve, ProbeSchedule
from streams.errors import InputError

_UNFINISHED = Message("The probes had not finished.")
_LONG_STREAM = 3000


async def run_probes(data: RunData, schedule: ProbeSchedule, run: Run) -> RunData:
    """Ask each learner further questions on each dataset, and return the data with the answers."""
    assert data.comparators
    settings, runner = schedule.settings, run.runner
    limits = comparator_limits(data.comparators, settings.loss)
    judges = probe_judges(data, limits, settings.loss)
    steps = partition(score(data.questions, data.predictions, settings.loss), "dataset", "learner")
    dependent = [
        Message(
            f"The examples of {name} are not independent, so its steps alone give its verdicts. If "
            "they should be, draw anything that they share, such as a covariance, outside the "
            "function `features`. Also compute each target from its own row alone."
        )
        for name, limit in limits.items()
        if name not in judges and has_dependent_examples(data.datasets[name], limit)
    ]
    data = replace(data, notes=data.notes + dependent + schedule.notes_on_unused_probes())

    curves = []
    for job in filter(_has_finished, run.jobs):
        for dataset in judges:
            if (dataset, job.name) in steps:
                length = _usable_steps(steps[dataset, job.name], settings.delay)
                if curve := schedule.curve(job, dataset, steps=length):
                    curves.append(curve)
    if not curves:
        return data

    cached = ProbeCache(run.resources.store, settings, data, curves, limits)
    if (probes := cached.load()) is not None:
        run.checkpointer.save_probes(probes, [])
        return replace(data, probes=probes)

    prober = _Prober(schedule, run, data)
    while curves and not runner.interrupted:
        # Free probes are soon asked again from the store, and saving many of them is slow.
        if not prober.probes or any(curve.job.is_billed for curve in curves):
            run.checkpointer.save_probes(prober.all_probes(), [_UNFINISHED])
        run.resources.progress.note(
            f"Making extra predictions (probes) for {len(curves):,} of the verdicts."
        )
        await prober.ask_round(curves)
        if runner.interrupted:
            break
        still_open = []
        for curve in (curve for curve in curves if curve.job not in prober.failed):
            key = curve.dataset, curve.job.name
            if (
                curve.rounds
                and key in prober.probes
                and _needs_more(
                    curve, judges[curve.dataset], prober.probes[key], steps[key], settings
                )
            ):
                still_open.append(curve)
            elif curve.job.is_billed:
                schedule.mark_settled(curve)
        curves = still_open

    probes = prober.all_probes()
    problems = [_UNFINISHED] if runner.interrupted else prober.problems
    run.checkpointer.save_probes(probes, problems)
    if not problems and not prober.notes:
        cached.save(probes)
    return replace(
        data, probes=probes, notes=data.notes + prober.notes, problems=problems + data.problems
    )


def _needs_more(
    curve: ProbedCurve,
    judge: ProbeJudge,
    probes: pl.DataFrame,
    steps: pl.DataFrame,
    settings: SimulateSettings,
) -> bool:
    """Return whether a curve should be asked another round.

    Money is spent only until the verdict is firm. Free probes go on until its word is stable.
    """
    scored, last_step = score_probes(probes, settings.loss), curve.design.horizon.last_step
    usable = usable_probes(scored, last_step, drop_runs=settings.on_invalid == "drop-run")
    # There is no judgement if the probes mislead, or too many were invalid or too long.
    if (judgement := judge.judge(usable, steps)) is None:
        return False
    return not (judgement.is_settled if curve.job.is_billed else judgement.is_stable)


class _Prober:
    """Asks each curve its next round of probes, and keeps the answers."""

    def __init__(self, schedule: ProbeSchedule, run: Run, data: RunData) -> None:
        self._schedule, self._run, self._data = schedule, run, data
        online = schedule.settings.online_comparator
        self._online_comparator = next((job for job in run.jobs if job.name == online), None)
        self.probes: dict[tuple[object, ...], pl.DataFrame] = {}
        """The answers so far, by dataset and learner."""
        self.failed: list[AnyJob] = []
        """The step jobs of the learners that could not answer a whole round."""
        self.notes: list[Message] = []
        self.problems: list[Message] = []

    def all_probes(self) -> pl.DataFrame:
        """Return the answers so far as one frame."""
        return pl.concat([pl.DataFrame(schema=PROBES), *self.probes.values()], how="diagonal")

    async def ask_round(self, curves: list[ProbedCurve]) -> None:
        """Ask each of these curves its next round."""
        for batch in _batches(curves):
            await self._ask_batch(batch)

    async def _ask_batch(self, batch: list[ProbedCurve]) -> None:
        """Draw and ask these curves' next rounds. Their streams are freed on return."""
        drawn = self._draw_next_rounds([each for each in batch if each.job not in self.failed])
        for history, cases in drawn.items():
            answers = await self._ask(batch, history, cases)
            if history == WHOLE_STREAM:
                answers = streams_ready_to_score(answers, self._data)
            for key, rows in partition(answers, "dataset", "learner").items():
                earlier = self.probes.get(key, rows.clear())
                self.probes[key] = pl.concat([earlier, rows], how="diagonal")

    async def _ask(
        self, curves: list[ProbedCurve], history: str, cases: dict[AnyJob, list[Case]]
    ) -> pl.DataFrame:
        """Ask each learner its cases, which have one kind of history, and return the probes."""
        runner = self._run.runner
        cases = {job: its_cases for job, its_cases in cases.items() if job not in self.failed}
        jobs = {job: self._probe_job(job, its_cases) for job, its_cases in cases.items()}
        await runner.execute(list(jobs.values()), planned=self._schedule.planned_jobs)

        frames = [pl.DataFrame(schema=PROBES)]
        for job, probe_job in jobs.items():
            last_steps = {c.dataset: c.design.horizon.last_step for c in curves if c.job is job}
            predictions = probe_job.output().predictions
            frames.append(as_probes(probe_job.cases, predictions, last_steps, history))
            progress = probe_job.progress()
            if progress.left and not runner.interrupted:
                self.failed.append(job)
                # Probes that the user did not ask for must not make a run incomplete.
                messages = self.problems if job.is_billed else self.notes
                text = f"{job.name}: its probes stopped early: {progress.why}."
                messages.append(Message(text, job.name))
        answers = pl.concat(frames, how="diagonal")
        if not self._online_comparator or not cases:
            return answers

        # An online comparator is asked all that any learner was. It goes last, because its own
        # probes are among these, and are stored by now.
        all_cases = list(dict.fromkeys(itertools.chain(*cases.values())))
        comparator_job = self._probe_job(self._online_comparator, all_cases)
        await runner.execute([comparator_job])
        return _with_online_answers(answers, comparator_job.output().predictions)

    def _draw_next_rounds(self, curves: list[ProbedCurve]) -> dict[str, dict[AnyJob, list[Case]]]:
        """Take each curve's next round. Return the cases by history and by the step job."""
        draw = cache(lambda design, units: design.cases(units))  # Learners share their cases.
        cases: dict[str, dict[AnyJob, list[Case]]] = defaultdict(lambda: defaultdict(list))
        for curve in curves:
            try:
                drawn: CasesByHistory = draw(curve.design, curve.rounds.pop(0))
            except InputError as error:  # A user's function may fail only on further seeds.
                curve.rounds.clear()
                if (note := Message(f"The probes stopped early. {error}")) not in self.notes:
                    self.notes.append(note)
            else:
                for history, its_cases in drawn.items():
                    cases[history][curve.job] += its_cases
        return cases

    def _probe_job(self, job: AnyJob, cases: list[Case]) -> AnyJob:
        return job.entry.make_job(Cases(cases), self._run.resources, "probes")


def _has_finished(job: AnyJob) -> bool:
    progress = job.progress()
    return not progress.left and not progress.why


def _batches(curves: list[ProbedCurve]) -> list[list[ProbedCurve]]:
    """Split a round by dataset if its streams are long, so that they are not all in memory."""
    if max(curve.design.examples for curve in curves) < _LONG_STREAM:
        return [curves]
    datasets = dict.fromkeys(curve.dataset for curve in curves)
    return [[curve for curve in curves if curve.dataset == dataset] for dataset in datasets]


def _with_online_answers(probes: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Add an online comparator's answers as the columns `online`, `online_name` and so on."""
    answers = predictions.unique(QUESTION)
    names = {"learner": "online_name", "prediction": "online"}
    names |= {column: f"online_{column}" for column in DISTRIBUTION if column in answers.columns}
    answers = answers.select(*QUESTION, *names).rename(names)
    return probes.join(answers, on=QUESTION, maintain_order="left")


def _usable_steps(steps: pl.DataFrame, delay: int) -> int:
    """Count a curve's steps up to its first gap. With too many invalid steps, it has none."""
    if (steps["status"] == "invalid").sum() > MAX_INVALID_SHARE * steps.height:
        return 0
    _, seed = np.unique(steps["seed"].to_numpy(), return_inverse=True)
    step = steps["step"].to_numpy() - delay - 1
    present = np.full((seed.max() + 1, step.max() + 1), np.nan)
    present[seed, step] = 0
    return largest_complete_block(present)[1]
