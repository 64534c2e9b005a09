"""`import`: predictions made elsewhere, added to a run as learners."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from regret.options import Location, Names
from regret.studies.command import Command
from regret.studies.report import Report
from streams.errors import InputError, setting

if TYPE_CHECKING:
    from analysis.results import Results
    from regret.llm.money import Confirm
    from regret.progress import Progress


class Import(Command):
    """Add predictions made elsewhere to a run, as learners.

    >>> Import(file="predictions.csv", out="results/simulate", models="a,b").models
    ['a', 'b']
    """

    command = "import"

    file: Location = Field(description="A table of predictions, or the paper's released JSON.")
    out: Location | None = Field(
        default=None, description="The run's folder. Default: the one in results/."
    )
    models: Names | None = Field(
        default=None,
        description="Only these. Default: all but the paper's copies of our own learners.",
    )

    async def _execute(
        self, *, progress: "Progress", confirm: "Confirm | None", write: bool
    ) -> "Results":
        from regret.store import FILE, open_store, require_store
        from regret.studies.import_files import import_file

        found = [self.folder] if self.out else [p.parent for p in Path("results").glob(f"*/{FILE}")]
        if len(found) != 1:
            out = setting("out", placeholder="DIR")
            raise InputError(f"Say which run the predictions belong to, with {out}.")
        (folder,) = found
        require_store(folder)
        with open_store(folder) as store:
            for note in import_file(Path(self.file), self.models, store):
                progress.note(note)
        report = Report(runs=[folder], out=folder)
        return await report._execute(progress=progress, confirm=confirm, write=write)
