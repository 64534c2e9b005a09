"""Runs a user's async function on the event loop, several steps at a time."""

import asyncio

import numpy as np

from regret.engine.tasks import describe
from regret.engine.work import Work
from regret.learners.base import as_numbers, reveal
from regret.learners.own import AsyncFunction
from regret.progress import Counter, Progress


async def await_all(work: Work, concurrency: int, progress: Progress) -> None:
    learner = work.learner
    assert isinstance(learner, AsyncFunction)
    counter = Counter(progress, learner.name, work.missing)
    queue = ((n, np.array([question])) for n, which in work.pending() for question in which)

    async def ask() -> None:
        for number, which in queue:
            case = work.cases[number]
            try:
                answer = await learner.predict(*next(reveal(case.stream, case.questions[which])))
                numbers = as_numbers(answer, case.questions.count)
            except (Exception, SystemExit) as error:
                work.error = work.error or describe(error, case, which[0])
            else:
                work.record([(number, which)], [numbers[None]])
            counter.advance()

    async with asyncio.TaskGroup() as group:
        for _ in range(concurrency):
            group.create_task(ask())
