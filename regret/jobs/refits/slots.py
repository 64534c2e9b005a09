"""Places where a task can run: this process, a worker process, or a Dask cluster."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import loky
import psutil

from regret.interrupts import SIGNALS
from regret.jobs.refits.tasks import Outcome, Task
from streams.errors import InputError, setting

Slot = Callable[[Task], Awaitable[Outcome]]
"""Runs one task at a time, and raises if its worker dies."""

_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")},
    "VECLIB_MAXIMUM_THREADS": "1",
    # Otherwise glibc returns an MLP's large temporaries to the system at every iteration.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


def cores() -> int:
    return int(loky.cpu_count())


@asynccontextmanager
async def in_process() -> AsyncIterator[list[Slot]]:
    yield [lambda task: asyncio.to_thread(task.run)]


@asynccontextmanager
async def processes(count: int) -> AsyncIterator[list[Slot]]:
    workers = [_Worker() for _ in range(count)]
    try:
        yield [worker.run for worker in workers]
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """A pool of one fresh interpreter, so that its death breaks no other's task."""

    def __init__(self) -> None:
        self._pool: Any = None

    async def run(self, task: Task) -> Outcome:
        if self._pool is None:
            # The first pool starts loky's helper process, and that lifts the block when it is done.
            with _interrupts_blocked():
                self._pool = loky.ProcessPoolExecutor(
                    1, initializer=_settle_in, initargs=(os.getpid(),), env=_ENVIRONMENT
                )
        try:
            with _interrupts_blocked():
                future = self._pool.submit(task.run)
            # Shielded, as loky cannot kill a worker whose future has been cancelled.
            waiting = asyncio.wrap_future(future)
            waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
            outcome: Outcome = await asyncio.shield(waiting)
        except loky.BrokenProcessPool:
            self.stop()
            raise RuntimeError("its worker process died") from None
        return outcome

    def stop(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A process started here inherits the block, so that no signal can end it as it starts."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _settle_in(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):  # A learner must be able to end processes of its own.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    os.dup2(2, 1)  # What a learner prints must not land among the results.
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _die_with(parent: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


@asynccontextmanager
async def cluster(address: str) -> AsyncIterator[list[Slot]]:
    """Dask itself gives a dead worker's tasks to another."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(f"{setting('cluster')} needs Dask: install the `cluster` extra.") from None
    try:
        client = await Client(address, asynchronous=True, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None

    async def run(task: Task) -> Outcome:
        outcome: Outcome = await client.submit(Task.run, task, pure=False)
        return outcome

    async with client:
        await client.wait_for_workers(1)
        # Two tasks for each thread hide the round trip, and feed workers that join late.
        yield [run] * (2 * sum((await client.nthreads()).values()))
