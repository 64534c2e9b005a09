"""Scheduling refits: choosing where they run, and keeping every executor supplied with tasks."""

import asyncio
import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager

from regret.config.common import CommonOptions
from regret.engine.jobs.refits import executors
from regret.engine.jobs.refits.checks import CheckKey, FastPathChecker
from regret.engine.jobs.refits.executors import Executor
from regret.engine.jobs.refits.queue import MIN_TASK_SECONDS, RefitQueue
from regret.engine.jobs.refits.state import Refits
from regret.engine.jobs.refits.tasks import Task, TaskResult
from regret.engine.jobs.stored import AnsweredBatch, Batch, StoredAnswers
from regret.engine.jobs.timeout import GRACE_SECONDS, timeout_message
from regret.engine.progress import Progress
from regret.engine.workers.libraries import load_numba, load_scikit_learn
from regret.engine.workers.pool import WorkerDied, Workers, available_cores
from regret.learners.base import describe_question
from regret.learners.estimator import Estimator
from regret.learners.fast import is_compiled
from regret.learners.lazy import LazyEstimator
from streams.errors import describe, setting

_WORKER_START_SECONDS = 2.0
"""Starting a worker takes about this long, so less work than this runs in the main process."""
_COMPILING_SECONDS = 8.0
"""Compiling the fast paths is counted as this long: less than it takes, as later runs gain too."""
_MAX_TASK_SECONDS = 1.0
"""A task is planned to take at most this many seconds."""
_SLOW_TASK_SECONDS = 60


async def refit_all(
    learners: Sequence[Refits],
    options: CommonOptions,
    workers: Workers,
    progress: Progress,
    *,
    title: str,
    passed_checks: set[CheckKey],
    has_requests: bool = False,
) -> None:
    """Compute and store the learners' missing answers, giving priority to the first learners.

    A step that fails does not stop the others. Progress is shown under `title`. `has_requests` says
    that the event loop is also serving other jobs, such as requests to a language model.
    """
    learners = [refits for refits in learners if refits.answers.missing]
    if not learners:
        return
    _skip_compilation_if_little_work(learners)
    queues = [RefitQueue(refits) for refits in learners]
    checker = FastPathChecker(queues, passed_checks, progress)
    scheduler = _Scheduler(queues, checker, workers, progress, title)
    if options.cluster:
        progress.note(
            f"Refits will run on the cluster at {options.cluster}, as soon as it has a worker."
        )
        await scheduler.run(executors.cluster(options.cluster))
        return
    # A custom learner always runs in a worker, because it might crash the process or never return.
    safe_in_process = all(refits.in_catalog and not refits.step_timeout for refits in learners)
    # If the fork server has the libraries, a worker starts before this process could load them.
    use_main = safe_in_process and not workers.has_preloaded(load_scikit_learn)
    if use_main and not workers.started and scheduler.seconds_left < _WORKER_START_SECONDS:
        await scheduler.run(executors.in_process(), max_seconds_left=3 * _WORKER_START_SECONDS)
    if not scheduler.seconds_left:
        return
    estimators = [r for r in learners if isinstance(r.learner, LazyEstimator | Estimator)]
    if estimators:
        workers.preload(load_scikit_learn)
    if any(refits.fast for refits in estimators):
        workers.preload(load_numba)
    if use_main:
        useful_count = math.ceil(scheduler.seconds_left)
    else:  # Workers are cheap or the estimate may be far off, so allow one for each question.
        useful_count = sum(refits.answers.missing for refits in learners)
    count = min(options.workers or available_cores(), max(useful_count, workers.started))
    # The main process may have loaded the libraries, but its fits must not delay requests.
    is_loaded = use_main and (not estimators or "sklearn" in sys.modules)
    main_can_help = is_loaded and not has_requests and all(r.fast for r in learners)
    include_main = main_can_help and count > max(workers.started, 1)
    backend = executors.processes(workers, count, include_main=include_main)
    await scheduler.run(backend, may_add_workers=True)


def _skip_compilation_if_little_work(learners: Sequence[Refits]) -> None:
    """Switch catalog estimators to plain refits if that is quicker than compiling fast paths.

    Their answers are still stored under the fast path's key, since a refit is always a valid
    substitute for a fast answer.
    """
    compiled = [each for each in learners if each.fast and isinstance(each.learner, LazyEstimator)]
    milliseconds = sum(each.answers.missing * (each.milliseconds or 0) for each in compiled)
    if milliseconds < 1000 * _COMPILING_SECONDS and not is_compiled():
        for refits in compiled:
            refits.fast = False


class _Scheduler:
    """The loop that sends tasks from the learners' queues to executors, and stores the results."""

    def __init__(
        self,
        queues: list[RefitQueue],
        checker: FastPathChecker,
        workers: Workers,
        progress: Progress,
        title: str,
    ) -> None:
        self._queues, self._checker, self._workers = queues, checker, workers
        self._progress, self._title = progress, title
        self._executor_count = 1
        self._total = sum(queue.refits.answers.missing for queue in queues)
        self._done = 0
        self._reported_slow: set[RefitQueue] = set()
        self._stalled: list[RefitQueue] = []
        """The queue of each running task that may never end."""
        self._spares: asyncio.TaskGroup | None = None
        """Where spare workers run, if any may be added."""

    @property
    def seconds_left(self) -> float:
        """The estimated time that all the queued questions need on one core."""
        return sum(queue.seconds_left for queue in self._queues)

    async def run(
        self,
        backend: AbstractAsyncContextManager[list[Executor]],
        max_seconds_left: float = math.inf,
        *,
        may_add_workers: bool = False,
    ) -> None:
        """Run the checks of the fast paths, and the queued refits, on the backend's executors.

        Return early if the estimate of the remaining work rises above `max_seconds_left`.
        """
        async with backend as available, asyncio.TaskGroup() as group:
            self._executor_count = len(available)
            self._spares = group if may_add_workers else None
            for executor in available:
                group.create_task(self._keep_busy(executor, max_seconds_left))

    async def _keep_busy(self, executor: Executor, max_seconds_left: float) -> None:
        """Give one executor checks while any can start, and otherwise tasks of checked learners.

        A check may compile its kernels, so the other executors do not wait for it.
        """
        while True:
            if await self._checker.check_one(executor):
                continue
            if self.seconds_left > max_seconds_left:
                return
            if queue := self._next_queue(self._queues):
                await self._run_task(executor, queue)
            elif not await self._checker.wait_for_one():
                return

    def _next_queue(self, among: list[RefitQueue]) -> RefitQueue | None:
        """Return the queue from which to take the next task, or None if none is ready.

        Catalog learners go in order. Custom learners share the executors evenly, so that one that
        hangs cannot occupy them all.
        """
        waiting = [queue for queue in among if queue.has_work and self._checker.allows(queue)]
        if not waiting:
            return None
        if waiting[0].refits.in_catalog:
            return waiting[0]
        return min(waiting, key=lambda queue: queue.in_flight)

    async def _run_task(self, executor: Executor, queue: RefitQueue) -> None:
        """Run one task of a learner's questions, and store its answers or handle its failure."""
        # Tasks get shorter near the end, so that the cores finish at about the same time.
        seconds = self.seconds_left / self._executor_count / 4
        batches = queue.take(min(max(seconds, MIN_TASK_SECONDS), _MAX_TASK_SECONDS))
        refits, start_time = queue.refits, time.monotonic()
        task = Task(
            queue.pickled_learner,
            fast=refits.fast,
            cases=[refits.cases[batch.case].subset(batch.questions) for batch in batches],
            max_seconds=math.inf if refits.learner.in_order else 2 * _MAX_TASK_SECONDS,
            step_timeout=refits.step_timeout,
        )
        try:
            with self._in_flight(queue):
                result = await executor(task)
        except WorkerDied:
            _handle_dead_worker(queue, batches, seconds=time.monotonic() - start_time)
        except Exception as error:  # The worker could not load the learner.
            refits.answers.error = refits.answers.error or describe(error)
            refits.has_crashed = True
            queue.clear()
        else:
            queue.finish_task(batches, result)
            self._store_answers(refits.answers, batches, result)

    @contextmanager
    def _in_flight(self, queue: RefitQueue) -> Iterator[None]:
        """Count a task as running, and as stalled if it is slow and nothing would end it."""
        has_stalled = False

        def stall() -> None:
            nonlocal has_stalled
            if not queue.refits.step_timeout and not queue.refits.in_catalog:
                has_stalled = True
                self._handle_stall(queue)

        timer = asyncio.get_running_loop().call_later(_SLOW_TASK_SECONDS, stall)
        queue.in_flight += 1
        try:
            yield
        finally:
            timer.cancel()
            queue.in_flight -= 1
            if has_stalled:
                self._stalled.remove(queue)

    def _handle_stall(self, queue: RefitQueue) -> None:
        """Say once that a learner may hang, and add a worker if stalled tasks have all of them."""
        self._stalled.append(queue)
        if queue not in self._reported_slow:
            self._reported_slow.add(queue)
            self._progress.note(
                f"{queue.refits.learner.name} has given no answer for a minute. To stop a step "
                f"that hangs, give {setting('step_timeout', placeholder='SECONDS')}."
            )
        if self._spares and len(self._stalled) >= self._executor_count:
            self._spares.create_task(self._run_spare_worker())

    async def _run_spare_worker(self) -> None:
        """Run the other learners in one more worker, for as long as the rest are all stalled."""
        worker, stalled_at_first = self._workers.new_worker(), len(self._stalled)
        try:
            while len(self._stalled) >= stalled_at_first:
                others = [queue for queue in self._queues if queue not in self._stalled]
                if not (queue := self._next_queue(others)):
                    return
                await self._run_task(executors.executor_for(worker), queue)
        finally:
            worker.stop()

    def _store_answers(
        self, answers: StoredAnswers, batches: list[Batch], result: TaskResult
    ) -> None:
        """Save a task's answers and its first error, and update the progress display."""
        answers.error = answers.error or result.error
        finished = [
            AnsweredBatch(
                Batch(case, questions[case_result.done]),
                case_result.answers[case_result.done],
                {int(questions[index]): details for index, details in case_result.details.items()},
            )
            for (case, questions), case_result in zip(batches, result.cases, strict=True)
        ]
        answers.add(finished)
        self._done = min(self._done + sum(len(each.points) for each in finished), self._total)
        seconds_left = self.seconds_left / self._executor_count
        self._progress.update(self._title, self._done, self._total, seconds_left)


def _handle_dead_worker(queue: RefitQueue, batches: list[Batch], *, seconds: float) -> None:
    """Retry a task whose worker died in smaller parts or, if it was one step, record its failure.

    `seconds` is how long the task ran, which tells a timeout from a crash.
    """
    refits, batch = queue.refits, batches[0]
    if len(batches) > 1 or len(batch.questions) > 1:
        queue.retry_in_parts(batches)
        return
    timeout, place = (
        refits.step_timeout,
        describe_question(refits.cases[batch.case], batch.questions[0]),
    )
    timed_out = timeout is not None and seconds > timeout + GRACE_SECONDS
    reason = timeout_message(timeout) if timed_out else "its worker process died"
    refits.answers.error = refits.answers.error or f"{reason} ({place})"
    queue.count_crash()
