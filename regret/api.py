"""The public classes: each is a command's settings, with the methods that run it.

The command line is built from these classes. So that `--help` stays quick, each method imports
its command only when it is called.
"""

import os
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regret.config import user_code
from regret.config.commands import ExportSettings, ImportSettings, ReportSettings, VerifySettings
from regret.config.common import Confirm
from regret.config.compare import CompareSettings
from regret.config.llm import ADDRESS_OPTIONS
from regret.config.plateau import PlateauSettings
from regret.config.simulate import SimulateSettings
from regret.config.specs import Spec
from regret.config.study import StudySettings
from regret.config.study_file import PYTHON_ONLY, read_study_file
from streams.errors import InputError, unknown

if TYPE_CHECKING:
    from analysis.report.results import Results
    from regret.commands.verify.findings import Verification
    from regret.engine.progress import Progress
    from regret.llm.cost.estimate import CostEstimate
    from regret.studies.plan import Plan


class Runnable:
    """Gives `run` and `run_async` to a command that returns `Results`."""

    def run(
        self, *, quiet: bool = False, report: bool = True, confirm: Confirm | None = None
    ) -> "Results":
        """Run the command to its end, and return its `Results`. This also works in a notebook.

        Parameters
        ----------
        quiet
            If true, print no progress and no notes.
        report
            If false, store the answers but write no tables, figures or other files.
        confirm
            If a hosted model has no `budget`, Regret calls this function for approval.
            It takes the question's text, and returns True to go on.
        """
        from regret.engine.blocking import block_on

        return block_on(self.run_async(quiet=quiet, report=report, confirm=confirm))

    async def run_async(
        self, *, quiet: bool = False, report: bool = True, confirm: Confirm | None = None
    ) -> "Results":
        """Run the command as a coroutine. The parameters and the result are those of `run`."""
        from regret.engine.progress import Progress

        with Progress(quiet) as progress:
            return await self._run(progress, confirm, write=report)

    @abstractmethod
    async def _run(
        self, progress: "Progress", confirm: Confirm | None, write: bool
    ) -> "Results": ...


class Study(StudySettings, Runnable):
    """The methods that `Simulate`, `Plateau` and `Compare` share."""

    async def _run(self, progress: "Progress", confirm: Confirm | None, write: bool) -> "Results":
        from regret.engine.workers.libraries import load_scikit_learn
        from regret.engine.workers.pool import Workers, should_leave_scikit_learn_to_workers

        workers = Workers()
        try:
            needs_fits = self.learners is None or self.fits_comparators
            is_new = not any(self.folder.glob("*.sqlite"))
            if needs_fits and is_new and should_leave_scikit_learn_to_workers():
                workers.preload(load_scikit_learn)  # On another core, beside the import below.
            from regret.commands.run import run_study

            return await run_study(self, workers, progress=progress, confirm=confirm, write=write)
        finally:
            workers.stop()

    def dry_run(self, *, quiet: bool = False) -> "list[CostEstimate]":
        """Estimate each language model's remaining requests, tokens and cost. Nothing is sent."""
        from regret.commands.run import estimate_costs
        from regret.engine.progress import Progress

        return estimate_costs(self, Progress(quiet))

    def plan(self) -> "Plan[Any]":
        """Load the datasets and the learners and draw the cases, without running anything."""
        from regret.studies.catalog import STUDIES

        return STUDIES[self.command].plan(self)


class Simulate(SimulateSettings, Study):
    """Run learners on a stream, and measure how their regret grows.

    At each step, a learner predicts the next target from the earlier examples. Its regret is its
    total loss minus that of a comparator, such as the best model in hindsight. The verdict says
    whether regret grows linearly or more slowly. The defaults repeat the study in the paper "From
    Words to Numbers" (Vacareanu et al., 2024).

    >>> Simulate(datasets="friedman1", learners=["linear", "knn_v5"], steps=200).steps
    200
    """


class Plateau(PlateauSettings, Study):
    """Find the number of examples at which learners stop improving.

    This measures a learning curve: the error on held-out queries, for each number of examples.

    >>> Plateau(learners="linear", sizes=[100, 20, 50]).sizes
    [20, 50, 100]
    """


class Compare(CompareSettings, Study):
    """Rank learners by their error after a fixed number of examples.

    >>> Compare(datasets="friedman1", learners="linear,knn_v5", examples=20).examples
    20
    """


STUDY_TYPES: tuple[type[Study], ...] = (Simulate, Plateau, Compare)
"""Each of these becomes a command, and can be named in a study file."""


class Report(ReportSettings, Runnable):
    """Rebuild the tables and figures of one or more runs.

    This uses the predictions that are stored in the runs' folders, so no step is run again. A
    scoring or layout option that you leave out keeps its value from the first run.

    >>> Report(runs=["results/simulate"], loss="squared").loss
    'squared'
    """

    async def _run(self, progress: "Progress", confirm: Confirm | None, write: bool) -> "Results":
        from regret.commands.report import run_report

        return await run_report(self, progress=progress, write=write)


class Import(ImportSettings, Runnable):
    """Analyse predictions that were made elsewhere.

    The predictions can join an existing run, or be analysed in a new folder. The file needs
    the columns `learner`, `step`, `target` and `prediction`. It also needs `seed` if the run
    has several seeds, and `dataset` if the run has several datasets. For `compare`, `step` is
    optional. In any file, `samples` can replace `prediction`. Lines from `export` need no `target`.

    >>> Import(file="predictions.csv", out="results/simulate", models="a,b").models
    ['a', 'b']
    """

    async def _run(self, progress: "Progress", confirm: Confirm | None, write: bool) -> "Results":
        from regret.commands.import_predictions import run_import

        return await run_import(self, progress=progress, write=write)


class Export(ExportSettings):
    """Write a run's questions and prompts as JSON Lines.

    Use this for a model that Regret cannot call. Add a `prediction` to each line, and then import
    the file. Questions whose predictions are already imported are left out.

    >>> Export(run="results/simulate", name="my model").name
    'my model'
    """

    def questions(self) -> Iterator[dict[str, Any]]:
        """Yield each question that has no imported prediction from the model `name`."""
        from regret.commands.export import open_questions

        return open_questions(self)

    def lines(self) -> Iterator[str]:
        """Yield each of the `questions` as a line of JSON."""
        from regret.commands.export import json_lines

        return json_lines(self)

    def write(self) -> int:
        """Write the `lines` to the new file `out`, and return how many there are."""
        from regret.commands.export import write_questions

        return write_questions(self)


class Verify(VerifySettings):
    """Check that a folder's results follow from its data and replies.

    This draws the data again, reads the stored replies, refits a sample of the steps, and compares
    the outcome with the folder's files. It sends no request and changes nothing.

    >>> Verify(folder="results/simulate", refits=50).run_code
    False
    """

    def run(self, *, quiet: bool = False) -> "Verification":
        """Run every check, and return what was checked, what differs and what was not checked."""
        from regret.commands.verify.command import run_verify
        from regret.engine.blocking import block_on
        from regret.engine.progress import Progress

        with Progress(quiet) as progress:
            return block_on(run_verify(self, progress))


def load_study(path: str | os.PathLike[str], **changes: Any) -> Study | Report:
    """Read a study file, and return the study or report that it describes.

    Parameters
    ----------
    path
        The TOML file, such as the `study.toml` in a run's folder. Paths in the file are relative
        to the file's folder.
    **changes
        Options that override those in the file.
    """
    path = Path(path)
    file = read_study_file(path)
    types: dict[str, type[Study | Report]] = {kind.command: kind for kind in STUDY_TYPES}
    types[Report.command] = Report
    wanted = changes.pop("command", None)
    command = file.command or wanted or Simulate.command
    if command not in types:
        raise unknown("command", command, types)
    if wanted and wanted != command:
        raise InputError(
            f"{path} is for `regret {command}`, not `regret {wanted}`. Run it with `regret "
            f"{command}`."
        )
    options = file.options
    if "llm" in changes:  # The file's address and key were meant for the file's models.
        options = {name: value for name, value in options.items() if name not in ADDRESS_OPTIONS}
    study = types[command](**options | changes)
    if isinstance(study, Report):
        return study
    _refuse_python_objects(study, path)
    user_code.add_to_import_path(Path.cwd())
    user_code.add_to_import_path(path.parent)
    if "prompts" in changes:  # That chooses among the file's own prompts, so drop the others.
        used = {name for each in [study, *study.llm] for name in each.prompts}
        study = study.model_copy(update={"prompt": [p for p in study.prompt if p.name in used]})
    return study


def _refuse_python_objects(study: Study, path: Path) -> None:
    for kind, specs in [("learner", study.learners), ("dataset", study.datasets)]:
        for spec in specs or []:
            if isinstance(spec, Spec) and isinstance(spec.use, str) and spec.use == PYTHON_ONLY:
                raise InputError(
                    f"The {kind} {spec.name!r} was given as a Python object. Run that code again, "
                    f"or put its package.module:name after `use` in {path}."
                )
