"""The queue of one learner's pending refits, with an estimate of how long they will take."""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from regret.engine.jobs.refits.state import Refits
from regret.engine.jobs.refits.tasks import TaskResult
from regret.engine.jobs.stored import Batch
from regret.learners.pickling import pickled
from streams.errors import InputError, describe
from streams.stream import Floats

MIN_TASK_SECONDS = 0.1
_MAX_TASK_BYTES = 16 << 20
"""A task takes no further case once its streams are this large, because sending copies them."""
_MAX_RETRY_PARTS = 200
"""A task that crashed is split into about this many parts at most."""
_MAX_CONSECUTIVE_CRASHES = 5
FAST_BATCH_SIZE = 16
"""A fast path shares work among consecutive steps, so a case is split only at multiples of this."""

# First guesses of a learner's speed, which are used until one of its tasks has been timed.
_DEFAULT_REFIT_MILLISECONDS = 20
_INCREMENTAL_STEP_SECONDS = 1.5e-6
_TREE_PATH_SPEEDUP = 100


class RefitQueue:
    """One learner's pending questions, with a running estimate of the time they need.

    Work is measured in units. One unit is a refit on 250 examples, or one incremental update.
    """

    def __init__(self, refits: Refits) -> None:
        self.refits = refits
        try:
            self.pickled_learner = pickled(refits.learner)
        except Exception as error:
            message = f"{refits.learner.name} cannot be sent to a worker: {describe(error)}"
            raise InputError(message) from None
        self.in_flight = 0
        """The number of this learner's tasks that are running."""
        self._consecutive_crashes = 0
        self.reset()

    def reset(self) -> None:
        """Fill the queue with every unanswered question, and restart the estimate of speed."""
        refits = self.refits
        pending = refits.answers.pending()
        if refits.learner.in_order:  # Its state must be rebuilt from the first step.
            pending = [
                Batch(case, np.arange(len(refits.cases[case].questions))) for case, _ in pending
            ]
        self._pending = deque(pending)
        self._retries: deque[Batch] = deque()
        """The parts of crashed tasks. Each runs alone, to find the step that caused the crash."""
        refit_seconds = (refits.milliseconds or _DEFAULT_REFIT_MILLISECONDS) / 1000
        self._is_incremental = refits.fast and not refits.learner.is_tree_ensemble
        if self._is_incremental:
            self._seconds_per_unit = _INCREMENTAL_STEP_SECONDS
        elif refits.fast:
            self._seconds_per_unit = refit_seconds / _TREE_PATH_SPEEDUP
        else:
            self._seconds_per_unit = refit_seconds
        self._is_timed = False
        self._units_left = self._total_units(self._pending)

    def _units(self, batch: Batch) -> Floats:
        """Return the estimated cost of each question in a batch, in units of work."""
        if self._is_incremental:
            return np.ones(len(batch.questions))
        questions = self.refits.cases[batch.case].questions
        examples = questions.stop[batch.questions] - questions.start[batch.questions]
        # A refit has a fixed overhead that is worth about 100 examples.
        return (100 + examples) / 350

    def _total_units(self, batches: Iterable[Batch]) -> float:
        return float(sum(self._units(batch).sum() for batch in batches))

    @property
    def seconds_left(self) -> float:
        """The estimated time that the queued questions need on one core."""
        return float(self._units_left * self._seconds_per_unit) if self.has_work else 0.0

    @property
    def has_work(self) -> bool:
        """True if any question is waiting in the queue."""
        return bool(self._pending or self._retries)

    def clear(self) -> None:
        """Drop all queued questions, which then stay unanswered in this run."""
        self._pending.clear()
        self._retries.clear()

    def take(self, seconds: float) -> list[Batch]:
        """Remove and return the questions for one task of about `seconds`.

        Parts of crashed tasks come first, one at a time. Until the learner has been timed, tasks
        have the minimum length. A case is never split if its learner must see the steps in order.
        """
        if self._retries:
            batch = self._retries.popleft()
            self._units_left -= self._total_units([batch])
            return [batch]
        units_wanted = (seconds if self._is_timed else MIN_TASK_SECONDS) / self._seconds_per_unit
        taken, units_taken, bytes_taken = [], 0.0, 0
        while self._pending and units_taken < units_wanted and bytes_taken < _MAX_TASK_BYTES:
            batch = self._pending.popleft()
            cumulative_units = self._units(batch).cumsum()
            count = int(np.searchsorted(cumulative_units, units_wanted - units_taken)) + 1
            if self.refits.fast:
                count += -count % FAST_BATCH_SIZE
            if count < len(batch.questions) and not self.refits.learner.in_order:
                self._pending.appendleft(Batch(batch.case, batch.questions[count:]))
                batch = Batch(batch.case, batch.questions[:count])
            taken.append(batch)
            bytes_taken += self.refits.cases[batch.case].stream.X.nbytes
            units_taken += cumulative_units[len(batch.questions) - 1]
        self._units_left -= units_taken
        return taken

    def finish_task(self, batches: list[Batch], result: TaskResult) -> None:
        """Requeue the questions that a task postponed, and update the estimate of speed."""
        units_attempted = 0.0
        # In reverse, so that the postponed questions keep their order at the front of the queue.
        for batch, case_result in reversed([*zip(batches, result.cases, strict=True)]):
            units, postponed = self._units(batch), case_result.postponed
            units_attempted += units[~postponed].sum()
            if postponed.any():
                self._pending.appendleft(Batch(batch.case, batch.questions[postponed]))
                self._units_left += units[postponed].sum()
        if any(case_result.done.any() for case_result in result.cases):
            self._consecutive_crashes = 0
        if result.was_aborted:
            self.count_crash()
            return
        measured = max(result.seconds / units_attempted, 1e-9)
        if self._is_timed:
            self._seconds_per_unit = (self._seconds_per_unit + measured) / 2
        else:
            self._seconds_per_unit, self._is_timed = measured, True

    def retry_in_parts(self, batches: list[Batch]) -> None:
        """Requeue a crashed task as single steps or, if it has many steps, as smaller tasks."""
        size = math.ceil(sum(len(batch.questions) for batch in batches) / _MAX_RETRY_PARTS)
        parts = [
            Batch(batch.case, batch.questions[first : first + size])
            for batch in batches
            for first in range(0, len(batch.questions), size)
        ]
        self._retries.extendleft(reversed(parts))
        self._units_left += self._total_units(batches)

    def count_crash(self) -> None:
        """Count a step that crashed or timed out, and clear the queue after several in a row.

        Each such step costs a new worker or a long wait, so the learner is not tried indefinitely.
        """
        self.refits.has_crashed = True
        self._consecutive_crashes += 1
        if self._consecutive_crashes >= _MAX_CONSECUTIVE_CRASHES:
            self.clear()
