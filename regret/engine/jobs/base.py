"""The job interface. A job gets one learner's answers to some cases, and stores them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import polars as pl

from analysis.facts import LearnerInfo
from analysis.run_data import REPLIES
from regret.config.common import Confirm
from regret.config.study import StudySettings
from regret.engine.cases import Cases
from regret.engine.progress import Progress, StepCounter
from regret.engine.workers.pool import Workers
from regret.llm.client import Endpoints
from regret.llm.cost.budget import Budget
from regret.store import Store
from regret.store.manifest import JobProgress

_Learner = TypeVar("_Learner")

Purpose = Literal["", "comparator", "probes", "errors"]
"""What a job is for, as `status` shows it. It is empty for the study's own steps."""
STAGES: dict[Purpose, str] = {
    "": "steps",
    "comparator": "comparators",
    "probes": "probes",
    "errors": "held-back examples",
}
"""The name of each purpose in the display of progress."""
PlannedJobs = Callable[[], Sequence["Job[Any]"]]
"""Makes the billed jobs that a study may run later. That is slow, so it is done only on demand."""


@dataclass(kw_only=True)
class Resources:
    """What all the jobs of a run share."""

    store: Store
    settings: StudySettings
    progress: Progress
    confirm: Confirm | None = None
    workers: Workers = field(default_factory=Workers)
    has_billed_learners: bool = False
    """True if the event loop must stay free for requests, so that fits go to other processes."""

    def __post_init__(self) -> None:
        self.budget = Budget(self.settings.budget, self.store.ledger)
        self.endpoints = Endpoints()
        self.passed_checks: set[tuple[str, bool]] = set()
        """The fast paths that have passed their check in this run, each by its `CheckKey`."""


@dataclass(frozen=True, kw_only=True)
class LearnerEntry(Generic[_Learner]):
    """A learner in a study, with the kind of job that runs it and the facts that planning needs."""

    name: str
    learner: _Learner
    job_type: "type[Job[_Learner]]"
    info: LearnerInfo
    """What the learner is. Its job adds the identity."""
    in_catalog: bool = False
    """True if its code is the catalog's, even if its parameters are the user's."""
    refit_milliseconds: float | None = None
    """The catalog's estimate of the time for one refit."""
    is_called_per_query: bool = False
    """True if each query costs as much as a refit does, as for a user's function."""
    in_order: bool = False
    """True if it learns one example at a time, and is never refitted."""

    @property
    def is_billed(self) -> bool:
        """True if each answer may cost money."""
        return self.job_type.is_billed

    def make_job(
        self, cases: Cases, resources: Resources, purpose: Purpose = ""
    ) -> "Job[_Learner]":
        """Return a job that gets this learner's answers to the cases.

        Only a language model is asked a question with no examples.
        """
        asked = cases if self.info.model else cases.with_examples
        return self.job_type(self, asked, resources, purpose)


@dataclass(frozen=True)
class JobOutput:
    """What a job has finished so far."""

    predictions: pl.DataFrame
    """The columns of `PREDICTIONS`, and any distributions and token counts."""
    notes: list[str] = field(default_factory=list)
    replies: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=REPLIES))


class Job(ABC, Generic[_Learner]):
    """One learner's work on some cases. A new job loads the stored answers; `run` gets the rest."""

    is_billed: ClassVar[bool]
    """True if each answer may cost money, as a language model's or an async function's may."""
    unit = "steps"
    """What its progress counts."""
    may_be_fast = False
    """True if a fast path may answer in place of refits."""

    def __init__(
        self,
        entry: LearnerEntry[_Learner],
        cases: Cases,
        resources: Resources,
        purpose: Purpose = "",
    ) -> None:
        self.entry, self.name = entry, entry.name
        self.cases, self.resources, self.purpose = cases, resources, purpose

    def step_counter(self, total: int) -> StepCounter:
        """Return a counter that shows this job's progress, and its stage if that is a later one."""
        title = f"{self.name} ({STAGES[self.purpose]})" if self.purpose else self.name
        return StepCounter(self.resources.progress, title, total)

    @abstractmethod
    def info(self) -> LearnerInfo:
        """Return the entry's facts, with the identity and whatever else the job has found out."""

    @abstractmethod
    def progress(self) -> JobProgress:
        """Count the finished and the pending work. It may be called while the job runs."""

    @abstractmethod
    def output(self) -> JobOutput:
        """Return the answers so far. It may be called while the job runs."""

    def why_ended_early(self) -> str:
        """Return why the job has fewer answers than questions although nothing is pending."""
        return ""

    async def run(self) -> None:
        """Answer the pending questions, storing each answer as it comes. It may be cancelled."""

    @classmethod
    def prepare(cls, jobs: Sequence[Self], resources: Resources, planned: PlannedJobs) -> None:
        """Raise `InputError` if these jobs cannot run. It is called before any job starts."""

    @classmethod
    async def run_together(cls, jobs: Sequence[Self], resources: Resources) -> None:
        """Run jobs of this type concurrently. A type that shares workers schedules them here."""
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job.run())


AnyJob = Job[Any]
AnyEntry = LearnerEntry[Any]
