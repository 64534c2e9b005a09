"""The job for a learner that is refitted at each step."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from analysis.facts import LearnerInfo
from regret.engine.cases import Cases
from regret.engine.jobs.base import STAGES, Job, JobOutput, LearnerEntry, Purpose, Resources
from regret.engine.jobs.refits.scheduler import refit_all
from regret.engine.jobs.refits.state import Refits
from regret.learners.base import Learner
from regret.store.manifest import JobProgress

_MIN_FAST_CANDIDATE_MILLISECONDS = 30
"""A candidate is fitted only a few times, so a quicker one would not repay a fast path's check."""


class RefitJob(Job[Learner]):
    """A job that computes a `Learner`'s answers by refitting it, or by its fast path.

    A comparator candidate's job is scheduled before the study's learners, and has no step timeout.
    It uses a fast path only if it is one of the catalog's slow learners.
    """

    is_billed = False

    def __init__(
        self,
        entry: LearnerEntry[Learner],
        cases: Cases,
        resources: Resources,
        purpose: Purpose = "",
    ) -> None:
        super().__init__(entry, cases, resources, purpose)
        is_comparator = purpose == "comparator"
        is_slow = (entry.refit_milliseconds or 0) >= _MIN_FAST_CANDIDATE_MILLISECONDS
        gains_from_fast_path = not is_comparator or (entry.in_catalog and is_slow)
        self.refits = Refits(
            entry.learner,
            cases,
            resources.store,
            fast=gains_from_fast_path and not resources.settings.plain,
            in_catalog=entry.in_catalog,
            milliseconds=entry.refit_milliseconds,
            step_timeout=None if is_comparator else resources.settings.step_timeout,
            # A report must find a custom comparator's fits without loading the user's code.
            has_variants=not is_comparator or entry.in_catalog,
            prefers_refits=is_comparator,
        )
        self.may_be_fast = self.refits.may_be_fast

    def info(self) -> LearnerInfo:
        return replace(self.entry.info, identity=self.refits.identity)

    @classmethod
    async def run_together(cls, jobs: Sequence[Self], resources: Resources) -> None:
        """Run all the refit jobs through one scheduler, so that they share the workers."""
        purposes = {job.purpose for job in jobs if job.refits.answers.missing}
        stages = " and ".join(stage for purpose, stage in STAGES.items() if purpose in purposes)
        await refit_all(
            [job.refits for job in sorted(jobs, key=cls._priority)],
            resources.settings,
            resources.workers,
            resources.progress,
            title=f"Fits ({stages})",
            passed_checks=resources.passed_checks,
            has_requests=resources.has_billed_learners,
        )

    def _priority(self) -> float:
        """Return the job's sort key: comparators, slowest first, and then learners, fastest first.

        With this order, an interrupted run has as many results as possible.
        """
        milliseconds = self.entry.refit_milliseconds
        if self.purpose == "comparator":
            return -(milliseconds or 0)
        return milliseconds or math.inf

    def progress(self) -> JobProgress:
        return self.refits.answers.progress(self.name)

    def output(self) -> JobOutput:
        """Return the predictions so far, with notes on unfitted steps and a failed fast path."""
        notes = list(self.refits.notes)
        if any(unfitted := self.refits.answers.unfitted_counts):
            notes.append(
                f"{self.name} could not be fitted at {sum(unfitted):,} of its steps (at most "
                f"{max(unfitted):,} in one stream), because there were too few examples. It "
                "predicts the mean there."
            )
        if self.refits.fast_path_failure:
            notes.append(
                f"{self.name} is refitted plainly, which is slower, because its fast path "
                f"failed its check: {self.refits.fast_path_failure}."
            )
        return JobOutput(self.refits.answers.predictions(self.name), notes)
