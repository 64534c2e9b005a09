"""Cuts the pending refits into tasks by their cost, and keeps every slot busy with them."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from regret.jobs.options import WorkerOptions
from regret.jobs.refits import slots
from regret.jobs.refits.backlog import SHORTEST_TASK, Backlog, Refits
from regret.jobs.refits.tasks import Outcome, Task
from regret.jobs.stored import Piece, StoredAnswers
from regret.jobs.workers import Workers
from regret.progress import Progress
from streams.errors import describe

_WORKER_START_SECONDS = 2.0
_LONGEST_TASK = 1.0
_MOST_CRASHES = 3


class _Scheduler:
    def __init__(self, backlogs: list[Backlog], workers: Workers, progress: Progress) -> None:
        self._backlogs, self._progress, self._width = backlogs, progress, 1
        self._unchecked = [
            b for b in backlogs if b.refits.fast and b.check_key not in workers.checked
        ]
        self._checked = workers.checked
        self._total = sum(backlog.refits.answers.missing for backlog in backlogs)
        self._done = 0

    @property
    def seconds(self) -> float:
        """What is left, on one core."""
        return sum(backlog.seconds for backlog in self._backlogs)

    async def run(
        self, place: AbstractAsyncContextManager[list[slots.Slot]], most_seconds: float = math.inf
    ) -> None:
        """Work until nothing is left, or until what is left proves to be over `most_seconds`."""
        async with place as available:
            self._width = len(available)
            note = "Still preparing the fast paths. Only their first use has to compile them."
            reminder = asyncio.get_running_loop().call_later(6, self._progress.note, note)
            try:
                await _in_each(available, self._check)
            finally:
                reminder.cancel()
            await _in_each(available, partial(self._answer, most_seconds=most_seconds))

    async def _check(self, slot: slots.Slot) -> None:
        while self._unchecked:
            backlog = self._unchecked.pop()
            try:
                outcome = await slot(backlog.check())
            except Exception as error:
                # Nothing was learnt of the path, so nothing is answered by it.
                backlog.refits.answers.error = describe(error)
                backlog.pieces.clear()
                continue
            if outcome.fast_path_error:  # Unchecked, it must not answer in this run.
                name = backlog.refits.learner.name
                self._progress.note(f"{name} will be slow: its fast path failed.")
                backlog.refits.use_refits(outcome.fast_path_error)
                backlog.refill()
            elif not self._distrusts(backlog, outcome):
                self._checked.add(backlog.check_key)

    async def _answer(self, slot: slots.Slot, most_seconds: float) -> None:
        while 0 < (left := self.seconds) <= most_seconds:
            backlog = next(backlog for backlog in self._backlogs if backlog.pieces)
            refits = backlog.refits
            # Tasks shrink as the end nears, so that no core is left waiting for another.
            seconds = min(max(left / self._width / 4, SHORTEST_TASK), _LONGEST_TASK)
            pieces = backlog.take(seconds)
            cases = [refits.cases[number].part(which) for number, which in pieces]
            limit = math.inf if refits.learner.in_order else 2 * _LONGEST_TASK
            task = Task(backlog.learner, fast=refits.fast, cases=cases, seconds=limit)
            try:
                outcome = await slot(task)
            except Exception as error:
                refits.answers.error = refits.answers.error or describe(error)
                refits.crashes += 1
                if refits.crashes >= _MOST_CRASHES:
                    backlog.pieces.clear()
                continue
            if task.fast == refits.fast and not self._distrusts(backlog, outcome):
                backlog.settle(pieces, outcome)
                self._record(refits.answers, pieces, outcome)

    def _distrusts(self, backlog: Backlog, outcome: Outcome) -> bool:
        """If the fast path has a fault, start again without it."""
        if fault := outcome.fast_path_fault:
            self._progress.note(
                f"{backlog.refits.learner.name} will be slow: its fast path failed."
            )
            backlog.refits.distrust(fault)
            backlog.refill()
        return bool(fault)

    def _record(self, answers: StoredAnswers, pieces: list[Piece], outcome: Outcome) -> None:
        answers.error = answers.error or outcome.error
        finished, values = [], []
        for piece, done, all_values in zip(pieces, outcome.done, outcome.answers, strict=True):
            finished.append(Piece(piece.case, piece.questions[done]))
            values.append(all_values[done])
        answers.add(finished, values)
        self._done = min(self._done + sum(map(len, values)), self._total)
        self._progress.update("Fits", self._done, self._total, self.seconds / self._width)


async def _in_each(
    available: list[slots.Slot], job: Callable[[slots.Slot], Coroutine[Any, Any, None]]
) -> None:
    async with asyncio.TaskGroup() as group:
        for slot in available:
            group.create_task(job(slot))


async def refit_all(
    learners: Sequence[Refits], options: WorkerOptions, workers: Workers, progress: Progress
) -> None:
    """Answer all that the learners lack, in their order. A failure costs only its task's steps."""
    learners = [refits for refits in learners if refits.answers.missing]
    if not learners:
        return
    scheduler = _Scheduler([*map(Backlog, learners)], workers, progress)
    # A user's learner always gets a worker: it might crash the process, or never return.
    ours = all(refits.milliseconds for refits in learners)
    if options.cluster:
        progress.note(f"Refitting at {options.cluster}, as soon as it has a worker.")
        await scheduler.run(slots.cluster(options.cluster))
        return
    if ours and not workers.started and scheduler.seconds < _WORKER_START_SECONDS:
        await scheduler.run(slots.in_process(), 3 * _WORKER_START_SECONDS)
    if scheduler.seconds:
        missing = sum(refits.answers.missing for refits in learners)
        worthwhile = math.ceil(scheduler.seconds) if ours else missing
        count = min(options.workers or slots.cores(), max(worthwhile, workers.started))
        await scheduler.run(slots.processes(workers, count))
