"""Ending a run early: by Ctrl-C, a scheduler's SIGTERM, or a closed terminal's SIGHUP."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def _raise(*_: object) -> NoReturn:
    raise KeyboardInterrupt


@dataclass
class _Handler:
    stop: Callable[[str], object]
    stop_at_once: Callable[[], object]
    interrupted: bool = False

    def __call__(self, number: int, frame: object) -> None:
        if not self.interrupted:
            self.interrupted = True
            self.stop("Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name)
        # One hang-up or termination often arrives twice: for the process, and for its group.
        elif number == signal.SIGINT:
            self.stop_at_once()


@contextmanager
def on_interrupt(
    stop: Callable[[str], object] = _raise, *, stop_at_once: Callable[[], object] | None = None
) -> Iterator[None]:
    """Call `stop` with the name of the first signal, and `stop_at_once` on a Ctrl-C after it.

    Both raise KeyboardInterrupt by default, but an enclosing `stop_at_once` still holds. A signal
    that the program handles itself is left alone, and so is one that is ignored, as under `nohup`.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.getsignal(number) for number in SIGNALS}
    enclosing = next((each for each in before.values() if isinstance(each, _Handler)), None)
    handler = _Handler(stop, stop_at_once or (enclosing.stop_at_once if enclosing else _raise))
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    taken = {n: old for n, old in before.items() if old in defaults or isinstance(old, _Handler)}
    try:
        for number in taken:
            signal.signal(number, handler)
        yield
    finally:
        if enclosing and handler.interrupted:
            enclosing.interrupted = True
        for number, old in taken.items():
            signal.signal(number, old)
