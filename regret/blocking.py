"""Running a coroutine to its end from ordinary code, inside Jupyter too."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_T = TypeVar("_T")


def block_on(coroutine: Coroutine[Any, Any, _T]) -> _T:
    if not _loop_is_running():
        return asyncio.run(coroutine)
    # A notebook's own loop is busy with this very call, so the work gets a thread and a loop.
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    try:
        with ThreadPoolExecutor(1) as thread:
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
