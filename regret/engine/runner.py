"""Run a batch of jobs together, until they finish or the user interrupts them."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext

from regret.engine.checkpoints import Checkpointer
from regret.engine.jobs.base import AnyJob, PlannedJobs, Resources
from streams.errors import InputError


class Runner:
    """Runs batches of jobs. After an interrupt it runs no more, so that its caller can finish."""

    def __init__(self, resources: Resources, checkpointer: Checkpointer | None = None) -> None:
        self.resources, self._checkpointer = resources, checkpointer
        self.interrupted = ""
        """How the run was interrupted, or an empty string."""
        self.had_work = False
        """True once any job has had something left to do."""

    async def execute(self, jobs: Sequence[AnyJob], *, planned: PlannedJobs = list) -> None:
        """Run these jobs to their end. Their answers are then in the jobs and in the store.

        If the user is asked to confirm a cost, it includes that of the `planned` jobs.
        """
        if self.interrupted:
            return
        by_type: dict[type[AnyJob], list[AnyJob]] = defaultdict(list)
        for job in jobs:
            by_type[type(job)].append(job)
        for job_type, of_that_type in by_type.items():
            job_type.prepare(of_that_type, self.resources, planned)
        self.had_work = self.had_work or any(job.progress().left for job in jobs)

        saving = self._checkpointer.saving(jobs) if self._checkpointer else nullcontext()
        try:
            async with saving, asyncio.TaskGroup() as group:
                for job_type, of_that_type in by_type.items():
                    group.create_task(job_type.run_together(of_that_type, self.resources))
        except asyncio.CancelledError as cancelled:
            self.interrupted = f"interrupted by {cancelled}" if cancelled.args else "interrupted"
        except BaseExceptionGroup as errors:
            if input_error := _first_input_error(errors):
                raise input_error from None
            raise
        finally:
            self.resources.progress.end_batch()
        if self.interrupted and self._checkpointer:
            self.resources.progress.note(
                "Interrupted. Saving the results so far. Run the same command again to resume."
            )


def _first_input_error(errors: BaseExceptionGroup[BaseException]) -> BaseException | None:
    """Return the first `InputError` in a group of exceptions, at any depth."""
    error: BaseException | None = errors.subgroup(InputError)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
