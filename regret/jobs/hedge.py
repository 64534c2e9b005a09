"""Hedge, whose answers are mixed from those of the study's other learners."""

import polars as pl

from analysis.losses import loss_of
from analysis.steps import QUESTION, score
from regret.jobs.base import Collected, Entrant, Job, Resources
from regret.jobs.cases import Cases
from regret.learners.hedge import Hedge, hedge
from regret.store.manifest import Tally
from regret.store.record import PREDICTIONS


class HedgeJob(Job):
    """It has nothing to run or to store."""

    learner_type = Hedge
    is_stored = False

    def __init__(self, entrant: Entrant, cases: Cases, resources: Resources) -> None:
        super().__init__(entrant, cases, resources)
        self._hedge: Hedge = entrant.learner
        self._experts = list(resources.jobs)

    @property
    def identity(self) -> str:
        return repr((self._hedge.loss, sorted(job.identity for job in self._experts)))

    def tally(self) -> Tally:
        mixed = sum(steps.height for steps in self._shared_steps()) // len(self._experts)
        if not any(job.tally().left for job in self._experts):
            # It ends where the first of them does, as when a model runs out of context.
            return Tally(self.name, done=mixed, left=0)
        left = self.cases.frame.height - mixed
        return Tally(self.name, done=mixed, left=left, why="it waits for the learners it mixes")

    def collect(self) -> Collected:
        frames = [pl.DataFrame(schema=PREDICTIONS)]
        for steps in self._shared_steps():
            asked = steps.unique("step", maintain_order=True)
            values = steps["prediction"].to_numpy().reshape(asked.height, len(self._experts))
            losses = loss_of(values - asked["target"].to_numpy()[:, None], self._hedge.loss)
            mixed = pl.Series(hedge(values, losses, self._hedge.delay))
            frames.append(asked.select(*QUESTION, learner=pl.lit(self.name), prediction=mixed))
        return Collected(pl.concat(frames))

    def _shared_steps(self) -> list[pl.DataFrame]:
        """For each stream, the others' scored steps, up to the first that one of them lacks."""
        predictions = [job.collect().predictions.select(*PREDICTIONS) for job in self._experts]
        scored = score(self.cases.frame, pl.concat(predictions), self._hedge.loss)
        unbroken = pl.col("step") == pl.col("step").rank("dense") + self._hedge.delay
        return [
            steps.filter(pl.len().over("step") == len(self._experts))
            .filter(unbroken)
            .sort("step", "learner")
            for steps in scored.partition_by("dataset", "seed")
        ]
