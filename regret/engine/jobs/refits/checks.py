"""Checking each fast path against plain refits, before it answers anything."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from regret.engine.jobs.refits.executors import Executor
from regret.engine.jobs.refits.queue import FAST_BATCH_SIZE, RefitQueue
from regret.engine.jobs.refits.state import Refits
from regret.engine.jobs.refits.tasks import Compilation, Task
from regret.engine.progress import Progress
from regret.learners.warm_up import SHARED_TREE_KERNELS
from streams.errors import describe

_SLOW_CHECK_SECONDS = 6
_CHECK_HISTORY_SIZES = (6, 40, 200)
"""A fast path is checked on the questions whose numbers of examples are nearest to these."""

CheckKey = tuple[str, bool]


class FastPathChecker:
    """The checks that some learners' queues are waiting for."""

    def __init__(self, queues: list[RefitQueue], passed: set[CheckKey], progress: Progress) -> None:
        """Plan the checks. `passed` has those that the run has passed, and is added to."""
        self._passed, self._progress = passed, progress
        # The slowest learners take longest to compile, so they start first.
        self._waiting = sorted(
            (queue for queue in queues if not self.allows(queue)),
            key=lambda queue: -(queue.refits.milliseconds or 0),
        )
        has_trees = any(queue.refits.learner.is_tree_ensemble for queue in self._waiting)
        self._to_compile = list(SHARED_TREE_KERNELS) if has_trees else []
        self._compiling = 0
        """The number of those that an executor is compiling now."""
        self._running: list[RefitQueue] = []
        self._one_has_ended = asyncio.Event()
        self._has_noted_delay = False

    def allows(self, queue: RefitQueue) -> bool:
        """Return whether a queue's tasks may run: they are plain, or their path has passed."""
        return not queue.refits.fast or _check_key(queue.refits) in self._passed

    async def check_one(self, executor: Executor) -> bool:
        """Run one check on the executor, or return False if none can start now."""
        if self._to_compile:
            self._compiling += 1
            task = Compilation(self._to_compile.pop())
            # If that fails, so will the checks, and they report it.
            with self._noting_delay(), suppress(Exception):
                try:
                    await executor(task)
                finally:
                    self._compiling -= 1
            return True
        self._waiting = [queue for queue in self._waiting if not self.allows(queue)]
        if (queue := next(filter(self._can_start, self._waiting), None)) is None:
            return False
        self._waiting.remove(queue)
        self._running.append(queue)
        with self._noting_delay():
            try:
                await self._check(queue, executor)
            finally:
                self._running.remove(queue)
        return True

    def _can_start(self, queue: RefitQueue) -> bool:
        """Return whether a check would neither repeat another, nor compile the same kernels."""
        if not queue.refits.learner.is_tree_ensemble:
            return all(each.refits.learner.is_tree_ensemble for each in self._running)
        # A learner and a comparator candidate are the same ensemble.
        is_running = any(each.refits.identity == queue.refits.identity for each in self._running)
        return not self._compiling and not is_running

    @contextmanager
    def _noting_delay(self) -> Iterator[None]:
        """Tell the user if the block is slow, and wake the waiting executors when it ends."""
        timer = asyncio.get_running_loop().call_later(_SLOW_CHECK_SECONDS, self._note_delay)
        try:
            yield
        finally:
            timer.cancel()
            self._one_has_ended.set()
            self._one_has_ended = asyncio.Event()

    async def wait_for_one(self) -> bool:
        """Wait until a running check ends, or return False if none is running."""
        return bool(self._running or self._compiling) and await self._one_has_ended.wait()

    async def _check(self, queue: RefitQueue, executor: Executor) -> None:
        """Compare a fast path with plain refits, and disable it if it fails."""
        refits = queue.refits
        try:
            result = await executor(_check_task(queue))
        except Exception as error:
            # The check did not run, so the fast path must not answer anything.
            refits.answers.error = describe(error)
            queue.clear()
            return
        if result.fast_path_error:  # It is still unchecked, but may work in a later run.
            refits.suspend_fast_path(result.fast_path_error)
        elif result.fast_path_mismatch:
            refits.reject_fast_path(result.fast_path_mismatch)
        else:
            self._passed.add(_check_key(refits))
            if reason := result.fast_path_slowdown:
                note = f"{refits.learner.name} is slower than usual, because {reason}."
                self._progress.note(note)
                refits.notes.append(note)
            return
        self._progress.note(f"{refits.learner.name} will be slow: its fast path failed.")
        queue.reset()

    def _note_delay(self) -> None:
        if not self._has_noted_delay:
            self._has_noted_delay = True
            self._progress.note(
                "Still preparing the fast paths. Only their first use has to compile them."
            )


def _check_key(refits: Refits) -> CheckKey:
    """Return what one check of a fast path covers: a learner, with one query or with several."""
    return refits.identity, refits.cases[0].questions.count > 1


def _check_task(queue: RefitQueue) -> Task:
    """Return a task that compares a learner's fast path with refits on a few of its questions.

    The questions are spread over the cases, and are the same each time that a run is resumed.
    Each comes last in a batch, so that the path answers it as it does in a run.
    """
    cases, samples = queue.refits.cases, []
    for index, size in enumerate(_CHECK_HISTORY_SIZES):
        case = cases[index * (len(cases) - 1) // (len(_CHECK_HISTORY_SIZES) - 1)]
        nearest = abs(case.questions.stop - size).argmin()
        samples.append(case.subset(np.arange(nearest + 1)[-FAST_BATCH_SIZE:]))
    return Task(queue.pickled_learner, fast=True, cases=samples, check=True)
