"""What every judge of probes does, whatever the kind of dataset."""

from abc import ABC, abstractmethod

import polars as pl
from polars.selectors import by_name

from analysis.facts import Design
from analysis.losses import Loss
from analysis.stats.learning_curve import LearningCurve
from analysis.stats.limit import Limit
from analysis.stats.steps import DISTRIBUTION
from analysis.stats.verdict import Judgement


class ProbeJudge(ABC):
    """Turns learners' probes on one dataset into verdicts and learning curves.

    Its methods take one learner's usable probes, and that learner's scored steps.
    """

    def __init__(self, limit: Limit, design: Design, loss: Loss, *, online: str) -> None:
        """`online` names the comparator if it is an online learner, which answers probes too."""
        self._limit, self._design, self._loss, self._online = limit, design, loss, online

    def judge(self, probes: pl.DataFrame, steps: pl.DataFrame) -> Judgement | None:
        """Return the verdict that the probes support, or None if they are too few or mislead."""
        probes = self._with_comparator(probes)
        return None if probes.is_empty() else self._judge(probes, steps)

    def learning_curve(self, probes: pl.DataFrame, steps: pl.DataFrame) -> LearningCurve:
        """Return the excess loss at each size that was probed, or else over the late steps."""
        probes = self._with_comparator(probes)
        return self._from_steps(steps) if probes.is_empty() else self._from_probes(probes, steps)

    def _with_comparator(self, probes: pl.DataFrame) -> pl.DataFrame:
        """Keep the probes that an online comparator has answered too, if there is one."""
        if not self._online:
            return probes
        if "online" not in probes.columns:
            return probes.clear()
        return probes.filter(online_name=self._online)

    def _late_steps(self, steps: pl.DataFrame) -> pl.DataFrame:
        """Return the last half of a learner's steps, with their questions and the limit."""
        late = steps.filter(pl.col("step") > (pl.max("step") + self._design.delay) / 2)
        late = late.select(
            "seed", "step", "prediction", "loss", by_name(DISTRIBUTION, require_all=False)
        )
        return late.join(self._limit.steps, on=["seed", "step"], maintain_order="left")

    def _examples_shown(self) -> pl.Expr:
        """Return an expression for the number of examples in a step's history."""
        return (pl.col("step") - self._design.delay).clip(upper_bound=self._design.window)

    @abstractmethod
    def max_probes(self, steps: int, seeds: int) -> int | None:
        """Return the maximum number of probes that a verdict can use, or None for no limit."""

    @abstractmethod
    def _judge(self, probes: pl.DataFrame, steps: pl.DataFrame) -> Judgement | None: ...

    @abstractmethod
    def _from_probes(self, probes: pl.DataFrame, steps: pl.DataFrame) -> LearningCurve: ...

    @abstractmethod
    def _from_steps(self, steps: pl.DataFrame) -> LearningCurve: ...
