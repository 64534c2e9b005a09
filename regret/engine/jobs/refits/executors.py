"""The executors that run refit tasks: the main process, worker processes, or a Dask cluster."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from regret.engine.jobs.refits.tasks import Compilation, Task, TaskResult
from regret.engine.workers.pool import Worker, WorkerDied, Workers
from streams.errors import InputError, setting

Executor = Callable[[Task | Compilation], Awaitable[TaskResult]]
"""An async function that runs one task at a time, and raises `WorkerDied` if its process dies."""


@asynccontextmanager
async def in_process() -> AsyncIterator[list[Executor]]:
    """Yield a single executor, which runs tasks in a thread of the main process."""
    yield [_run_in_thread]


def _run_in_thread(task: Task | Compilation) -> Awaitable[TaskResult]:
    """Run a task in a thread, so that it does not block the event loop."""
    return asyncio.to_thread(task.run)


@asynccontextmanager
async def processes(
    workers: Workers, count: int, *, include_main: bool
) -> AsyncIterator[list[Executor]]:
    """Yield `count` executors that run tasks in worker processes.

    With `include_main`, one of them is the main process instead.
    """
    main: list[Executor] = [_run_in_thread] if include_main else []
    with workers.borrow(count - len(main)) as borrowed:
        yield [*main, *map(executor_for, borrowed)]


def executor_for(worker: Worker) -> Executor:
    """Return the executor that runs tasks in a worker."""
    return lambda task: worker.call(task.run)


@asynccontextmanager
async def cluster(address: str) -> AsyncIterator[list[Executor]]:
    """Connect to the Dask scheduler at `address`, wait for a worker, and yield executors for it.

    Dask itself moves a dead worker's tasks to another worker.
    """
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        remedy = "pip install 'regret-sim[cluster]'"
        raise InputError(f"{setting('cluster')} needs Dask. Install it with {remedy}") from None
    try:
        client = await Client(address, asynchronous=True, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check the address, and that "
            "the scheduler is running."
        ) from None

    async def run(task: Task | Compilation) -> TaskResult:
        try:
            result: TaskResult = await client.submit(_run_on_cluster, task, pure=False)
        except KilledWorker:
            raise WorkerDied from None
        return result

    async with client:
        await client.wait_for_workers(1)
        # Two tasks per thread hide the network latency, and give work to workers that join later.
        yield [run] * (2 * sum((await client.nthreads()).values()))


_of_this_thread = threading.local()


def _run_on_cluster(task: Task | Compilation) -> TaskResult:
    """Run a task in a Dask worker's thread or, if it has a timeout, in that thread's own process.

    A thread cannot be interrupted, and ending the Dask worker would send the step to the next one.
    """
    if task.step_timeout is None:
        return task.run()
    # Dask pickles this function by name, so the process is kept from one task to the next.
    worker: Worker = vars(_of_this_thread).setdefault("worker", Worker())
    return worker.submit(task.run).result()
