"""Running a coroutine from ordinary code, inside Jupyter too, until it ends or is interrupted."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from regret.interrupts import on_interrupt

_T = TypeVar("_T")


def block_on(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """An interrupt cancels the coroutine, and is a KeyboardInterrupt once that has wound up."""
    if _loop_is_running():
        return _in_a_thread(coroutine)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(coroutine)

        def cancel(signal: str) -> None:
            task.cancel(signal)
            loop.call_soon_threadsafe(lambda: None)  # The loop may be asleep.

        with on_interrupt(cancel):
            try:
                return loop.run_until_complete(task)
            except asyncio.CancelledError:
                raise KeyboardInterrupt from None


def _in_a_thread(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """A notebook's own loop is busy with this very call, so the work gets a thread and a loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    try:
        with on_interrupt(), ThreadPoolExecutor(1) as thread:
            result = thread.submit(loop.run_until_complete, task)
            try:
                return result.result()
            except KeyboardInterrupt:
                loop.call_soon_threadsafe(task.cancel)
                raise
    finally:
        if not loop.is_running():
            loop.close()


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
