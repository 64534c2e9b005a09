"""Cuts the pending refits into tasks by their cost, and keeps every slot busy with them."""

import asyncio
import math
from collections import deque
from collections.abc import Sequence

import cloudpickle
import numpy as np

from regret.engine import slots
from regret.engine.tasks import Outcome, Task, describe
from regret.engine.work import Piece, Work
from regret.progress import Progress
from regret.questions import Case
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
            self.learner: bytes = cloudpickle.dumps(work.learner)
        except Exception as error:
            message = f"{work.learner.name} cannot be sent to a worker: {describe(error)}"
            raise InputError(message) from None
        self.refill()

    def refill(self) -> None:
        work = self.work
        self.pieces = deque(work.pending())
        self.units = sum(self._units(piece).sum() for piece in self.pieces)
        self.pace = (work.milliseconds or 20) / 1000
        """Seconds for each unit."""
        if work.fast:  # Roughly what the paths gain on trees, and on the rest.
            self.pace /= 25 if self.pace > 0.01 else 200
        self.measured = False

    def _units(self, piece: Piece) -> Floats:
        questions = self.work.cases[piece[0]].questions
        return (100 + questions.stop[piece[1]] - questions.start[piece[1]]) / 350

    @property
    def seconds(self) -> float:
        return float(self.units * self.pace) if self.pieces else 0.0

    def take(self, seconds: float) -> tuple[list[Piece], float]:
        allowance = (seconds if self.measured else _SHORTEST_TASK) / self.pace
        taken, spent = [], 0.0
        while self.pieces and spent < allowance:
            number, which = piece = self.pieces.popleft()
            costs = self._units(piece).cumsum()
            count = int(np.searchsorted(costs, allowance - spent)) + 1
            if count < len(which) and not getattr(self.work.learner, "in_order", False):
                self.pieces.appendleft((number, which[count:]))
                which = which[:count]
            taken.append((number, which))
            spent += costs[len(which) - 1]
        self.units -= spent
        return taken, spent

    def measure(self, units: float, seconds: float) -> None:
        pace = max(seconds / units, 1e-9)
        self.pace, self.measured = (self.pace + pace) / 2 if self.measured else pace, True

    def check(self) -> Task:
        """A few of the run's own questions, the same ones at every resumption."""
        cases, samples = self.work.cases, []
        for turn, size in enumerate(_CHECKED_SIZES):
            case = cases[turn * (len(cases) - 1) // (len(_CHECKED_SIZES) - 1)]
            samples.append(case.part(abs(case.questions.stop - size).argsort(kind="stable")[:1]))
        return Task(self.learner, True, samples, check=True)


class _Scheduler:
    def __init__(self, backlogs: list[_Backlog], progress: Progress, width: int) -> None:
        self._backlogs, self._progress, self._width = backlogs, progress, width
        self._unchecked = [backlog for backlog in backlogs if backlog.work.fast]
        self._total = sum(backlog.work.missing for backlog in backlogs)
        self._done = 0

    async def check(self, slot: slots.Slot) -> None:
        while self._unchecked:
            backlog = self._unchecked.pop()
            try:
                fault = (await slot(backlog.check())).fast_path_fault
            except Exception as error:
                # Nothing was learnt of the path, so nothing is answered by it.
                backlog.work.error, fault = describe(error), ""
                backlog.pieces.clear()
            if fault:
                backlog.work.distrust(fault)
                backlog.refill()

    async def answer(self, slot: slots.Slot) -> None:
        while backlog := next((backlog for backlog in self._backlogs if backlog.pieces), None):
            work = backlog.work
            # Tasks shrink as the end nears, so that no core is left waiting for another.
            seconds = min(max(self._seconds_left() / 4, _SHORTEST_TASK), _LONGEST_TASK)
            pieces, units = backlog.take(seconds)
            cases: list[Case] = [work.cases[number].part(which) for number, which in pieces]
            task = Task(backlog.learner, work.fast, cases)
            try:
                outcome = await slot(task)
            except Exception as error:
                work.error, work.crashes = work.error or describe(error), work.crashes + 1
                if work.crashes >= _MOST_CRASHES:
                    backlog.pieces.clear()
                continue
            if task.fast == work.fast:
                backlog.measure(units, outcome.seconds)
                self._record(backlog, pieces, outcome)

    def _record(self, backlog: _Backlog, pieces: list[Piece], outcome: Outcome) -> None:
        work = backlog.work
        if outcome.fast_path_fault:
            work.distrust(outcome.fast_path_fault)
            backlog.refill()
            return
        work.error = work.error or outcome.error
        finished = [(n, which[ok]) for (n, which), ok in zip(pieces, outcome.done, strict=True)]
        work.record(finished, [a[ok] for a, ok in zip(outcome.answers, outcome.done, strict=True)])
        self._done = min(self._done + sum(len(which) for _, which in finished), self._total)
        self._progress.update("Fitting", self._done, self._total, self._seconds_left())

    def _seconds_left(self) -> float:
        return sum(backlog.seconds for backlog in self._backlogs) / self._width


async def refit_all(
    works: Sequence[Work], workers: int | None, cluster: str | None, progress: Progress
) -> None:
    """Answer all that the works lack, in their order. A failure costs only its own task's steps."""
    backlogs = [_Backlog(work) for work in works if work.missing]
    if not backlogs:
        return
    seconds = sum(backlog.seconds for backlog in backlogs)
    # A user's learner always gets a worker: it might crash the process, or never return.
    ours = all(backlog.work.milliseconds for backlog in backlogs)
    if cluster:
        place = slots.cluster(cluster)
    elif ours and seconds < _WORKER_START_SECONDS:
        place = slots.in_process()
    else:
        worthwhile = math.ceil(seconds) if ours else sum(work.missing for work in works)
        place = slots.processes(min(workers or slots.cores(), worthwhile))
    async with place as available:
        scheduler = _Scheduler(backlogs, progress, len(available))
        for phase in (scheduler.check, scheduler.answer):
            async with asyncio.TaskGroup() as group:
                for slot in available:
                    group.create_task(phase(slot))
