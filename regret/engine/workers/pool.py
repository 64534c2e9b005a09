"""A run's pool of worker processes. Idle workers are kept for a while, in case more work comes."""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psutil

from regret.engine.workers import child, launch
from regret.engine.workers.launch import Connection, ForkServer
from regret.engine.workers.libraries import load_scikit_learn

_T = TypeVar("_T")
_IDLE_SECONDS = 30
_earlier_preloads: set[Callable[[], object]] = set()
"""What the fork servers of this process's finished runs had loaded."""


def available_cores() -> int:
    """Return the number of CPU cores that this process may use."""
    import loky  # It knows a container's limits. A run with no work does not load it.

    return int(loky.cpu_count())


def should_leave_scikit_learn_to_workers() -> bool:
    """Return whether scikit-learn is better imported by the fork server than by this process.

    That holds only for the first run that needs it. Each run has a new fork server, so a loop of
    small studies would wait for the import every time.
    """
    return "sklearn" not in sys.modules and load_scikit_learn not in _earlier_preloads


class WorkerDied(Exception):
    """A worker process died during a task, and none of the task's results came back."""


class Workers:
    """A pool of workers that grows on demand and empties after `_IDLE_SECONDS` without use."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self._server: ForkServer | None = None
        self._preloads: list[Callable[[], object]] = []
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def started(self) -> int:
        """The number of workers in the pool."""
        return len(self._workers)

    def preload(self, load_libraries: Callable[[], object]) -> None:
        """Start calling a function in the fork server, so that later workers need not.

        It must run no user's code. Where there is no fork server, nothing happens.
        """
        if launch.CAN_FORK and not self.has_preloaded(load_libraries):
            self._running_server().preload(load_libraries)
            self._preloads.append(load_libraries)

    def has_preloaded(self, load_libraries: Callable[[], object]) -> bool:
        """Return whether a new worker starts with this function's work done."""
        return load_libraries in self._preloads

    def new_worker(self) -> "Worker":
        """Return a worker that is not in the pool, and that the caller must stop."""
        return Worker(lambda: self._running_server().fork() if self._preloads else launch.spawn())

    @contextmanager
    def borrow(self, count: int) -> Iterator[list["Worker"]]:
        """Yield `count` workers, adding new ones to the pool if it has too few.

        If the block raises, all workers are stopped. Otherwise they wait for more work.
        """
        if self._idle_timer:
            self._idle_timer.cancel()
        self._workers += [self.new_worker() for _ in range(count - len(self._workers))]
        try:
            yield self._workers[:count]
        except BaseException:
            self.empty()
            raise
        self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.empty)

    def empty(self) -> None:
        """Kill all the pool's workers."""
        if self._idle_timer:
            self._idle_timer.cancel()
        while self._workers:
            self._workers.pop().stop()

    def stop(self) -> None:
        """Kill all the pool's workers, and the fork server."""
        self.empty()
        if self._server:
            self._server.stop()
        _earlier_preloads.update(self._preloads)
        self._server, self._preloads = None, []

    def _running_server(self) -> ForkServer:
        if self._server is None or not self._server.is_alive:
            self._server = ForkServer()
            for function in self._preloads:
                self._server.preload(function)
        return self._server


class Worker:
    """A worker whose process starts on first use, and again after it has died."""

    def __init__(self, connect: Callable[[], Connection] = launch.spawn) -> None:
        self._connect = connect
        self._process: _Process | None = None

    def submit(self, function: Callable[[], _T]) -> "Future[_T]":
        """Send a function to the process, and return the future of its result.

        The future raises `WorkerDied` if the process dies. The function must be picklable.
        """
        if self._process is None or self._process.has_died:
            self.stop()
            self._process = _Process(self._connect())
        return self._process.submit(function)

    async def call(self, function: Callable[[], _T]) -> _T:
        """Run a function in the process and return its result, or raise `WorkerDied`."""
        return await asyncio.wrap_future(self.submit(function))

    def stop(self) -> None:
        """Kill the process, if it is running."""
        if self._process:
            self._process.kill()
            self._process = None


class _Process:
    """One worker process, and the thread that waits for its replies."""

    def __init__(self, connection: Connection) -> None:
        self.has_died = False
        self._connection = connection
        self._handle: psutil.Process | None = None
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(self._read_greeting)
        self.submit(child.Setup(os.getpid(), list(sys.path), launch.environment()))

    def submit(self, function: Callable[[], _T]) -> "Future[_T]":
        return self._thread.submit(self._call, function)

    def _read_greeting(self) -> None:
        for line in self._connection.replies:
            if child.GREETING in line:
                self._handle = psutil.Process(int(line.split()[-1]))
                return

    def _call(self, function: Callable[[], Any]) -> Any:
        request = pickle.dumps(function)
        try:
            child.send(self._connection.requests, request)
            reply = pickle.load(self._connection.replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.has_died = True
            raise WorkerDied("its worker process died") from None
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result

    def kill(self) -> None:
        """Kill the process and any that a learner started from it, and close the connection."""
        doomed: list[psutil.Process] = []
        if self._handle:
            with suppress(psutil.Error):
                doomed = [self._handle, *self._handle.children(recursive=True)]
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        self._connection.hang_up()
        self._thread.shutdown(cancel_futures=True)
        for stream in (self._connection.requests, self._connection.replies):
            with suppress(OSError):
                stream.close()
