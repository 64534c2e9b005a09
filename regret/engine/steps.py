"""All of a run's learners on the study's own cases: their jobs, progress and predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from analysis.facts import LearnerInfo, Message
from analysis.losses import LOSSES
from analysis.run_data import RunData
from analysis.stats.log_scoring import is_point
from regret.engine.cases import Cases
from regret.engine.derived import shared_steps, with_derived_learner
from regret.engine.held_back import held_back_cases, with_held_back_errors
from regret.engine.jobs.base import AnyEntry, AnyJob, Resources
from regret.store.manifest import JobProgress


class StepJobs:
    """A job for each learner that is asked, and the learners that are derived from those."""

    def __init__(
        self,
        entries: Sequence[AnyEntry],
        derived: Mapping[str, LearnerInfo],
        cases: Cases,
        resources: Resources,
    ) -> None:
        self.jobs = [entry.make_job(cases, resources) for entry in entries]
        self._derived, self._cases, self._settings = derived, cases, resources.settings
        needs_errors = LOSSES[self._settings.loss].is_code_length
        self._held_back: Cases | None = None
        """Under the log loss, the cases that show a held-out study's learners' errors."""
        if needs_errors and not self._settings.design.is_online:
            self._held_back = held_back_cases(cases)
        self._error_jobs: dict[str, AnyJob] = {}

    def error_jobs(self) -> list[AnyJob]:
        """Make a job on any held-back examples for each learner that has answered with points."""
        if not self._held_back:
            return []
        for job in self.jobs:
            answers = job.output().predictions
            if answers.select(is_point(answers.columns).any()).item():
                self._error_jobs[job.name] = job.entry.make_job(
                    self._held_back, job.resources, "errors"
                )
        return list(self._error_jobs.values())

    def progress(self) -> list[JobProgress]:
        """Return the progress of each learner, the derived ones included."""
        progress = {job.name: job.progress() for job in self.jobs}
        for name, info in self._derived.items():
            if info.origin == "hedge":
                is_waiting = any(progress[expert].left for expert in info.made_from)
                progress[name] = self._hedge_progress(name, is_waiting=is_waiting)
            else:
                base = progress[info.made_from[0]]
                why = f"it waits for {base.learner}" if base.left else ""
                progress[name] = replace(base, learner=name, why=why)
        return list(progress.values())

    def _hedge_progress(self, name: str, *, is_waiting: bool) -> JobProgress:
        # A conformal expert has the same steps as its base, so only the jobs need counting.
        predictions = pl.concat((job.output().predictions for job in self.jobs), how="diagonal")
        experts = len(self.jobs)
        done = shared_steps(predictions, experts, self._settings.design.delay).height // experts
        if not is_waiting:
            # Hedge ends where its first expert does, as when a model runs out of context.
            return JobProgress(name, done=done, left=0)
        left = self._cases.frame.height - done
        return JobProgress(name, done=done, left=left, why="it waits for the learners it mixes")

    def add_to(self, data: RunData, *, why_pending: str) -> RunData:
        """Return the data with every learner's facts, answers, notes and problems so far.

        `why_pending` is the reason to give for steps that remain although nothing has failed.
        """
        outputs = {job.name: job.output() for job in self.jobs}
        answers = {name: output.predictions for name, output in outputs.items()}
        if self._held_back is not None:
            data, answers = self._with_held_back_errors(data, answers, self._held_back)
        predictions = [data.predictions, *answers.values()]
        notes = [Message(text, name) for name, output in outputs.items() for text in output.notes]
        data = replace(
            data,
            learners={job.name: job.info() for job in self.jobs},
            predictions=pl.concat(predictions, how="diagonal"),
            replies=pl.concat([data.replies, *(output.replies for output in outputs.values())]),
            notes=data.notes + notes,
            problems=data.problems + self._problems(why_pending),
        )
        for name, info in self._derived.items():
            data = with_derived_learner(data, name, info, self._settings.loss)
        return data

    def _with_held_back_errors(
        self, data: RunData, answers: dict[str, pl.DataFrame], held_back: Cases
    ) -> tuple[RunData, dict[str, pl.DataFrame]]:
        """Add the errors to the questions and the points. Leave out points that still lack them."""
        scorable, problems = {}, []
        for name, rows in answers.items():
            job, needs_errors = self._error_jobs.get(name), is_point(rows.columns).fill_null(False)
            on_examples = job.output().predictions if job else rows.clear()
            rows = with_held_back_errors(rows, self._cases, held_back, on_examples)
            scorable[name] = rows.filter(~needs_errors | pl.col("error_rms").is_not_null())
            if waiting := rows.height - scorable[name].height:
                why = (job.progress().why if job else "") or "the run had not finished"
                text = (
                    f"{name}: {waiting:,} predictions cannot be scored until its errors on the "
                    f"examples are known: {why}."
                )
                problems.append(Message(text, name))
        questions = with_held_back_errors(data.questions, self._cases, held_back)
        return replace(data, questions=questions, problems=data.problems + problems), scorable

    def _problems(self, why_pending: str) -> list[Message]:
        """Return a problem for each learner that has work left, or has failed."""
        units = {job.name: job.unit for job in self.jobs}
        for name, info in self._derived.items():
            units[name] = "steps" if info.origin == "hedge" else units[info.made_from[0]]
        problems = []
        for progress in self.progress():
            name, why = progress.learner, progress.why
            if progress.left:
                text = f"{name}: {progress.left:,} {units[name]} remain: {why or why_pending}."
                problems.append(Message(text, name))
            elif why:
                problems.append(Message(f"{name}: {why}", name))
        return problems
