"""`Run`: what a study's `collect` function works with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from analysis.facts import LearnerInfo
from analysis.run_data import RunData
from regret.engine.cases import Cases
from regret.engine.checkpoints import Checkpointer
from regret.engine.imports import Imports, load_imports, with_imports
from regret.engine.jobs.base import AnyEntry, AnyJob, PlannedJobs, Resources
from regret.engine.runner import Runner
from regret.engine.scoring import check_scorable, ready_to_score
from regret.engine.steps import StepJobs
from regret.store.saved_run import SavedRun


def check_learners(
    planned: RunData,
    entries: Sequence[AnyEntry],
    derived: Mapping[str, LearnerInfo],
    resources: Resources,
) -> tuple[list[str], Imports]:
    """Return the names of all a run's learners, and the predictions of the imported ones.

    Raise `InputError` if the run's loss cannot score one of them.
    """
    own = {entry.name: entry.info for entry in entries} | dict(derived)
    planned = replace(planned, learners=own)
    imports = load_imports(resources.store, planned, resources.settings.prompt)
    check_scorable(with_imports(planned, imports), resources.settings.loss)
    return [*own, *imports], imports


class Run:
    """One run of a study in an open store: its learners' jobs, a runner and a checkpointer."""

    def __init__(
        self,
        planned: SavedRun,
        cases: Cases,
        entries: Sequence[AnyEntry],
        derived: Mapping[str, LearnerInfo],
        resources: Resources,
    ) -> None:
        """Make the jobs, which load what is already stored. Nothing is asked yet."""
        self.resources = resources
        self._steps = steps = StepJobs(entries, derived, cases, resources)
        self.jobs = steps.jobs
        """For each learner that is asked, the job for the study's own cases."""
        self.learner_names, self._imports = check_learners(
            planned.data, entries, derived, resources
        )
        self.checkpointer = Checkpointer(planned, steps, self._imports, resources)
        self.runner = Runner(resources, self.checkpointer)

    async def answer_steps(
        self, *, alongside: Sequence[AnyJob] = (), planned: PlannedJobs = list
    ) -> RunData:
        """Get every learner's answers to the study's own cases, save them, and return the data.

        The jobs `alongside` run at the same time. `planned` is as in `Runner.execute`.
        """
        if stored := sum(job.progress().done for job in self.jobs):
            folder = self.resources.store.folder
            self.resources.progress.note(f"{stored:,} steps are already stored in {folder}.")
        await self.runner.execute([*self.jobs, *alongside], planned=planned)
        if error_jobs := self._steps.error_jobs():
            await self.runner.execute(error_jobs)
        data = self.checkpointer.save_steps(why_pending="interrupted")
        return ready_to_score(with_imports(data, self._imports), self.resources.settings.loss)
