"""The job for a learner that is a user's async function."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from analysis.facts import LearnerInfo
from regret.engine.cases import Cases
from regret.engine.jobs.base import Job, JobOutput, LearnerEntry, Purpose, Resources
from regret.engine.jobs.guarded_calls import GuardedCalls
from regret.engine.jobs.stored import AnsweredBatch, Batch, StoredAnswers, store_key
from regret.engine.jobs.timeout import StepTimeout, timeout_message
from regret.engine.progress import StepCounter
from regret.learners.adapters import AsyncFunction
from regret.learners.base import describe_question
from regret.learners.identity import identity_of
from regret.store.manifest import JobProgress
from streams.errors import describe


class AsyncFunctionJob(Job[AsyncFunction]):
    """A job that awaits a user's async function on the event loop, several steps at a time."""

    is_billed = True

    def __init__(
        self,
        entry: LearnerEntry[AsyncFunction],
        cases: Cases,
        resources: Resources,
        purpose: Purpose = "",
    ) -> None:
        super().__init__(entry, cases, resources, purpose)
        self._identity, self._notes = identity_of(entry.learner)
        self._answers = StoredAnswers(store_key(self._identity), cases, resources.store)
        self._calls = GuardedCalls(resources.settings.step_timeout)

    def info(self) -> LearnerInfo:
        return replace(self.entry.info, identity=self._identity)

    def progress(self) -> JobProgress:
        return self._answers.progress(self.name)

    def output(self) -> JobOutput:
        return JobOutput(self._answers.predictions(self.name), self._notes)

    async def run(self) -> None:
        """Answer the pending questions, with up to `concurrency` calls in flight."""
        counter = self.step_counter(self._answers.missing)
        queue = (
            Batch(batch.case, np.array([question]))
            for batch in self._answers.pending()
            for question in batch.questions
        )
        async with asyncio.TaskGroup() as group:
            for _ in range(self.resources.settings.concurrency):
                group.create_task(self._answer_from_queue(queue, counter))

    async def _answer_from_queue(self, queue: Iterator[Batch], counter: StepCounter) -> None:
        """Take questions from the shared queue until it is empty, and store each answer.

        A call that raises or times out leaves only its own question unanswered.
        """
        answers, limit = self._answers, self.resources.settings.step_timeout
        for batch in queue:
            case, (question,) = self.cases[batch.case], batch.questions
            try:
                answer = await self._calls.run(self.entry.learner.answer_one(case, question))
            except (Exception, SystemExit, StepTimeout) as error:
                timed_out = isinstance(error, StepTimeout)
                reason = timeout_message(limit) if timed_out else describe(error)
                answers.error = answers.error or f"{reason} ({describe_question(case, question)})"
            else:
                details = {int(question): answer.details}
                answers.add([AnsweredBatch(batch, answer.points[None], details)])
            counter.advance()
