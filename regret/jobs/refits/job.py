"""The job of a learner that is refitted at each step."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from regret.jobs.base import Collected, Entrant, Job, Resources
from regret.jobs.cases import Cases
from regret.jobs.refits.backlog import Refits
from regret.jobs.refits.scheduler import refit_all
from regret.learners.base import Learner
from regret.store.manifest import Tally


class RefitJob(Job):
    learner_type = Learner

    def __init__(
        self, entrant: Entrant, cases: Cases, resources: Resources, *, comparator: bool = False
    ) -> None:
        """A `comparator` is a candidate for one: it is fitted plainly, before the learners are."""
        super().__init__(entrant, cases, resources)
        self.purpose = "comparator" if comparator else ""
        self._comparator = comparator
        self.refits = Refits(
            entrant.learner,
            cases,
            resources.store,
            fast=not (comparator or resources.options.plain),
            milliseconds=entrant.milliseconds,
        )

    @property
    def identity(self) -> str:
        return self.refits.identity

    @classmethod
    async def run_together(cls, jobs: Sequence[Self], resources: Resources) -> None:
        refits = [job.refits for job in sorted(jobs, key=cls._turn)]
        await refit_all(refits, resources.options, resources.workers, resources.progress)

    def _turn(self) -> float:
        """Comparators first, and then the cheap learners, so that an interrupted run says most."""
        milliseconds = self.entrant.milliseconds
        return -(milliseconds or 0) if self._comparator else milliseconds or math.inf

    def tally(self) -> Tally:
        tally, done = self.refits.answers.tally(self.name), self.refits.answers.done[0]
        if tally.why and not self.purpose and not self.refits.crashes and not done[0] and done[-1]:
            hint = "If it needs N examples to fit, wrap it: regret.Estimator(model, min_examples=N)"
            return replace(tally, why=f"{tally.why}. {hint}")
        return tally

    def collect(self) -> Collected:
        notes = []
        if self.refits.distrusted:
            notes.append(
                f"{self.name} is refitted plainly, which is slower, because its fast path "
                f"failed its check: {self.refits.distrusted}."
            )
        return Collected(self.refits.answers.predictions(self.name), notes)
