"""Cuts the pending refits into tasks by their cost, and keeps every slot busy with them."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

import numpy as np

from regret.engine import slots
from regret.engine.tasks import Outcome, Task, describe
from regret.engine.work import Piece, Work
from regret.learners.fingerprint import pickled
from regret.progress import Progress
from streams.errors import InputError
from streams.stream import Floats

_WORKER_START_SECONDS = 2.0
_SHORTEST_TASK, _LONGEST_TASK = 0.1, 1.0
_CHECKED_SIZES = (6, 40, 200)
_MOST_CRASHES = 3


class _Backlog:
    """A learner's pending questions, with a running estimate of what they cost."""

    def __init__(self, work: Work) -> None:
        self.work = work
        try:
            self.learner = pickled(work.learner)
        except Exception as error:
            message = f"{work.learner.name} cannot be sent to a worker: {describe(error)}"
            raise InputError(message) from None
        self.refill()

    def refill(self) -> None:
        work = self.work
        self.pieces = deque(work.pending())
        self.pace = (work.milliseconds or 20) / 1000
        """Seconds for each unit."""
        # Updating costs the same at any step. The tree paths gain about 25 times.
        self._flat = work.fast and self.pace < 0.01
        if work.fast:
            self.pace = 1.5e-6 if self._flat else self.pace / 25
        self.units = sum(self._units(piece).sum() for piece in self.pieces)
        self.measured = False

    def _units(self, piece: Piece) -> Floats:
        """What each question costs, beside one with 250 examples."""
        questions = self.work.cases[piece[0]].questions
        examples = questions.stop[piece[1]] - questions.start[piece[1]]
        return np.ones(len(examples)) if self._flat else (100 + examples) / 350

    @property
    def seconds(self) -> float:
        return float(self.units * self.pace) if self.pieces else 0.0

    def take(self, seconds: float) -> list[Piece]:
        allowance = (seconds if self.measured else _SHORTEST_TASK) / self.pace
        taken, spent = [], 0.0
        while self.pieces and spent < allowance:
            number, which = piece = self.pieces.popleft()
            costs = self._units(piece).cumsum()
            count = int(np.searchsorted(costs, allowance - spent)) + 1
            if count < len(which) and not self.work.learner.in_order:
                self.pieces.appendleft((number, which[count:]))
                which = which[:count]
            taken.append((number, which))
            spent += costs[len(which) - 1]
        self.units -= spent
        return taken

    def settle(self, pieces: list[Piece], outcome: Outcome) -> None:
        """Take back what a task postponed, and learn from what the rest of it cost."""
        units = 0.0
        for (number, which), later in reversed([*zip(pieces, outcome.postponed, strict=True)]):
            costs = self._units((number, which))
            units += costs[~later].sum()
            if later.any():
                self.pieces.appendleft((number, which[later]))
                self.units += costs[later].sum()
        pace = max(outcome.seconds / units, 1e-9)
        self.pace, self.measured = (self.pace + pace) / 2 if self.measured else pace, True

    def check(self) -> Task:
        """A few of the run's own questions, the same ones at every resumption."""
        cases, samples = self.work.cases, []
        for turn, size in enumerate(_CHECKED_SIZES):
            case = cases[turn * (len(cases) - 1) // (len(_CHECKED_SIZES) - 1)]
            samples.append(case.part(abs(case.questions.stop - size).argsort(kind="stable")[:1]))
        return Task(self.learner, True, samples, check=True)


class _Scheduler:
    def __init__(self, backlogs: list[_Backlog], progress: Progress) -> None:
        self._backlogs, self._progress, self._width = backlogs, progress, 1
        self._unchecked = [backlog for backlog in backlogs if backlog.work.fast]
        self._total = sum(backlog.work.missing for backlog in backlogs)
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
                backlog.work.error = describe(error)
                backlog.pieces.clear()
            else:
                self._distrusts(backlog, outcome)

    async def _answer(self, slot: slots.Slot, most_seconds: float) -> None:
        while 0 < (left := self.seconds) <= most_seconds:
            backlog = next(backlog for backlog in self._backlogs if backlog.pieces)
            work = backlog.work
            # Tasks shrink as the end nears, so that no core is left waiting for another.
            seconds = min(max(left / self._width / 4, _SHORTEST_TASK), _LONGEST_TASK)
            pieces = backlog.take(seconds)
            cases = [work.cases[number].part(which) for number, which in pieces]
            limit = math.inf if work.learner.in_order else 2 * _LONGEST_TASK
            task = Task(backlog.learner, work.fast, cases, seconds=limit)
            try:
                outcome = await slot(task)
            except Exception as error:
                work.error, work.crashes = work.error or describe(error), work.crashes + 1
                if work.crashes >= _MOST_CRASHES:
                    backlog.pieces.clear()
                continue
            if task.fast == work.fast and not self._distrusts(backlog, outcome):
                backlog.settle(pieces, outcome)
                self._record(work, pieces, outcome)

    def _distrusts(self, backlog: _Backlog, outcome: Outcome) -> bool:
        """If the fast path has a fault, start again without it."""
        if fault := outcome.fast_path_fault:
            self._progress.note(f"{backlog.work.learner.name} will be slow: its fast path failed.")
            backlog.work.distrust(fault)
            backlog.refill()
        return bool(fault)

    def _record(self, work: Work, pieces: list[Piece], outcome: Outcome) -> None:
        work.error = work.error or outcome.error
        finished = [(n, which[ok]) for (n, which), ok in zip(pieces, outcome.done, strict=True)]
        work.record(finished, [a[ok] for a, ok in zip(outcome.answers, outcome.done, strict=True)])
        self._done = min(self._done + sum(len(which) for _, which in finished), self._total)
        self._progress.update("Fits", self._done, self._total, self.seconds / self._width)


async def _in_each(
    available: list[slots.Slot], job: Callable[[slots.Slot], Coroutine[Any, Any, None]]
) -> None:
    async with asyncio.TaskGroup() as group:
        for slot in available:
            group.create_task(job(slot))


async def refit_all(
    works: Sequence[Work], workers: int | None, cluster: str | None, progress: Progress
) -> None:
    """Answer all that the works lack, in their order. A failure costs only its own task's steps."""
    works = [work for work in works if work.missing]
    if not works:
        return
    scheduler = _Scheduler([*map(_Backlog, works)], progress)
    # A user's learner always gets a worker: it might crash the process, or never return.
    ours = all(work.milliseconds for work in works)
    if ours and not cluster and scheduler.seconds < _WORKER_START_SECONDS:
        await scheduler.run(slots.in_process(), 3 * _WORKER_START_SECONDS)
    if cluster:
        progress.note(f"Refitting at {cluster}, as soon as it has a worker.")
    if scheduler.seconds:
        worthwhile = math.ceil(scheduler.seconds) if ours else sum(work.missing for work in works)
        count = min(workers or slots.cores(), worthwhile)
        await scheduler.run(slots.cluster(cluster) if cluster else slots.processes(count))
