"""Showing notes and progress on standard error: bars on a terminal, and plain lines elsewhere."""

import asyncio
import math
import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from typing import Self

import rich.progress
from rich.console import Console

from analysis.report.text import printable
from regret.config.secrets import scrubbed
from streams.errors import InputError

_SECONDS_BETWEEN_LINES = 10
_MAX_TITLE_LENGTH = 40
_MIN_STEPS_FOR_ESTIMATE = 4
_MIN_SECONDS_FOR_ESTIMATE = 2


class _Console(Console):
    """A Rich console that stops printing when its pipe is closed."""

    def on_broken_pipe(self) -> None:
        self.quiet = True  # By default, Rich would exit the process.


class Progress:
    """The display of a run's notes and progress.

    Write errors are ignored, because a run must still finish after its terminal has been closed.
    """

    def __init__(self, quiet: bool = False) -> None:
        self._console = _Console(
            stderr=True,
            quiet=quiet,
            markup=False,
            highlight=False,
            emoji=False,
            force_jupyter=False,
        )
        self._shows_bars = self._console.is_terminal and not quiet
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
        )
        self._bar_ids: dict[str, rich.progress.TaskID] = {}
        self._last_line_time: dict[str, float] = {}
        self._earlier_batches = Counter[str]()
        """For each name, the number of batches that have shown a count under it."""
        self.batch = 0
        """This rises whenever a batch of jobs ends."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end_batch()
        if isinstance(error, InputError):  # It is shown next, and may quote a learner's error.
            error.args = (scrubbed(str(error)),)

    def end_batch(self) -> None:
        """Remove the progress bars. A name that is shown again gets the number of its batch."""
        if self._bar_ids:
            with suppress(OSError):
                self._bars.stop()
        for bar in self._bar_ids.values():
            self._bars.remove_task(bar)
        self._earlier_batches.update([*self._bar_ids, *self._last_line_time])
        self._bar_ids, self._last_line_time = {}, {}
        self.batch += 1

    def note(self, text: str) -> None:
        """Print a message on standard error, without secrets, unless the display is quiet."""
        with suppress(OSError):
            self._console.print(printable(scrubbed(text)), soft_wrap=True)

    def update(self, name: str, done: int, total: int, seconds_left: float | None) -> None:
        """Show how many of `name`'s steps are done, and the estimated time left, if there is one.

        Without a terminal, this prints a line at most every `_SECONDS_BETWEEN_LINES`, and one at
        the end.
        """
        status, earlier = f"{done:,} of {total:,}", self._earlier_batches[name]
        title = f"{name}, batch {earlier + 1}" if earlier else name
        if seconds_left is not None and seconds_left >= 1:
            status += f", {timedelta(seconds=round(seconds_left))} left"
        now = time.monotonic()
        if self._shows_bars:
            with suppress(OSError):
                if name not in self._bar_ids:
                    self._bars.start()
                    shown = printable(title)[-_MAX_TITLE_LENGTH:]
                    self._bar_ids[name] = self._bars.add_task(shown, status=status)
                self._bars.update(self._bar_ids[name], completed=done, total=total, status=status)
            return
        seconds_since_last_line = now - self._last_line_time.get(name, -math.inf)
        if done == total or seconds_since_last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line_time[name] = now
            self.note(f"{title}: {status}")


class StepCounter:
    """A counter of finished steps that shows progress, assuming that all steps take equal time."""

    def __init__(self, progress: Progress, name: str, total: int) -> None:
        self._progress, self._name, self._total = progress, name, total
        self._done, self._batch = 0, progress.batch
        self._untimed_steps, self._start_time = 0, 0.0
        self._update_is_scheduled = False

    def advance(self) -> None:
        """Count one finished step, and schedule an update of the display."""
        self._done += 1
        if self._done == self._total:
            self._progress.update(self._name, self._done, self._total, 0)
        elif self._done >= _MIN_STEPS_FOR_ESTIMATE and not self._update_is_scheduled:
            # Steps often finish in bursts. Wait until the whole burst is counted, or the time per
            # step would be overestimated.
            self._update_is_scheduled = True
            asyncio.get_running_loop().call_later(0.1, self._show_if_unfinished)

    def _show_if_unfinished(self) -> None:
        self._update_is_scheduled = False
        if self._done < self._total and self._batch == self._progress.batch:
            self._progress.update(self._name, self._done, self._total, self._seconds_left())

    def _seconds_left(self) -> float | None:
        """Estimate the time left from the mean time per step, or return None if it is too soon."""
        if not self._untimed_steps:
            # Do not time the first burst, which may have waited for a model to load.
            self._untimed_steps, self._start_time = self._done, time.monotonic()
        steps, seconds = self._done - self._untimed_steps, time.monotonic() - self._start_time
        if steps < _MIN_STEPS_FOR_ESTIMATE or seconds < _MIN_SECONDS_FOR_ESTIMATE:
            return None
        return seconds / steps * (self._total - self._done)
