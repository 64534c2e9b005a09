"""`RunData`: everything that a run collected, which is all that the analysis reads."""

from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from analysis.facts import DatasetInfo, LearnerInfo, Message

Schema = dict[str, Any]
_QUESTION: Schema = {"dataset": pl.String, "seed": pl.Int64, "step": pl.Int64, "query": pl.Int64}
PREDICTIONS: Schema = _QUESTION | {"learner": pl.String, "prediction": pl.Float64}
REPLIES: Schema = {
    **_QUESTION,
    "learner": pl.String,
    "sample": pl.Int64,
    "reply": pl.String,
    "number": pl.Float64,
    "finish_reason": pl.String,
    "model": pl.String,
    "sent": pl.String,
    **dict.fromkeys(["input_tokens", "cached_tokens", "output_tokens"], pl.Int64),
    "cost": pl.Float64,
    "reasoning": pl.String,
    "reasoning_tokens": pl.Int64,  # They are among the output tokens.
}
PROBES: Schema = PREDICTIONS | {
    "examples": pl.Int64,
    "history": pl.String,  # On a table, a `ShortHistory` as text. Otherwise it is empty.
    "last_step": pl.Int64,  # The last step of the curve that the probes judge.
    **dict.fromkeys(["target", "truth", "truth_std", "average", "spread"], pl.Float64),
}

RuleKind = Literal[
    "hindsight", "cross-fitted", "truth", "best-learner", "none", "online", "in-sample"
]


@dataclass(frozen=True)
class ComparatorRule:
    """How a dataset's comparator is chosen."""

    kind: RuleKind
    learner: str = ""
    """For the kinds `online` and `in-sample`, the learner that the user named."""

    def __str__(self) -> str:
        return f"{self.kind} {self.learner}" if self.learner else self.kind


@dataclass(frozen=True, kw_only=True)
class Comparators:
    """What an online study's regret is measured against."""

    rules: dict[str, ComparatorRule]
    """The rule for each dataset."""
    losses: pl.DataFrame
    """For each step, the `comparator` and its `comparator_loss`. A dataset may have no rows."""
    truth: pl.DataFrame
    """The run's questions, with the generating function's `truth` and `truth_std`.

    `rounding_error` is how far from `truth` the rounding of the data may put a perfect learner.
    `feature` is the query's only feature, for figures. It is NaN if there are several.
    """
    flexible: frozenset[str]
    """The datasets whose comparator would reach the true function, given enough data."""
    local: frozenset[str]
    """The datasets whose comparator predicts from nearby examples, as a KNN or an SVM does.

    More data would lower even its in-sample loss, so that is no lower bound on its limit.
    """
    opposite_losses: pl.DataFrame
    """Like `losses`, but in sample for a cross-fitted comparator, and the reverse.

    Only a comparator that is fitted, and is not flexible, has these.
    """
    can_judge_probes: bool
    """False if the comparator's loss on a probe can be neither measured nor inferred."""


@dataclass(frozen=True, kw_only=True)
class RunData:
    """The frames and facts of one run, or of several that a report has joined."""

    study: str
    """The study's command, such as `simulate`."""
    datasets: dict[str, DatasetInfo]
    questions: pl.DataFrame
    """A row for each prediction to be made, with its `target`, table `row` and `average`."""
    learners: dict[str, LearnerInfo] = field(default_factory=dict)
    """The learners, in the order in which reports list them."""
    predictions: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=PREDICTIONS))
    """A row for each finished prediction. An invalid one is NaN."""
    replies: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=REPLIES))
    probes: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=PROBES))
    comparators: Comparators | None = None
    """Only an online study has them. They depend on the loss, so they are never stored."""
    notes: list[Message] = field(default_factory=list)
    problems: list[Message] = field(default_factory=list)
    """The reasons why the run is incomplete."""

    @property
    def is_online(self) -> bool:
        """True if each example is predicted in turn, and false if the queries are held out."""
        return any(info.design.is_online for info in self.datasets.values())

    @property
    def probe_seeds(self) -> int | None:
        """The number of seeds that the probes use, or None if the steps use at least as many."""
        count = self.probes["seed"].n_unique()
        return count if count > self.questions["seed"].n_unique() else None

    @property
    def groups(self) -> pl.DataFrame:
        """The `dataset`, the `seed` and the name, as `group`, of each group of the run's tables."""
        names = [
            (dataset, seed, name)
            for dataset, info in self.datasets.items()
            for seed, name in (info.table.groups if info.table else {}).items()
        ]
        return pl.DataFrame(names, schema=["dataset", "seed", "group"], orient="row")
