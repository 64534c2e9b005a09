"""What every command has: a folder, and a way to run."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from regret.options import Location, Options

if TYPE_CHECKING:
    from analysis.results import Results
    from regret.llm.money import Confirm
    from regret.progress import Progress


class Command(Options):
    command: ClassVar[str]
    """Its name on the command line, and in a study file."""
    out: Location | None = Field(
        default=None, description="The folder for results. Default: results/COMMAND."
    )

    @property
    def folder(self) -> Path:
        return Path(self.out or Path("results", self.command)).expanduser()

    def run(
        self,
        *,
        quiet: bool = False,
        report: bool = True,
        confirm: Callable[[str], bool] | None = None,
    ) -> "Results":
        """Run to the end, and write the output files unless `report` is false.

        `confirm` is asked before a hosted model starts with no `budget`.
        """
        from regret.blocking import block_on

        return block_on(self.run_async(quiet=quiet, report=report, confirm=confirm))

    async def run_async(
        self,
        *,
        quiet: bool = False,
        report: bool = True,
        confirm: Callable[[str], bool] | None = None,
    ) -> "Results":
        """The same as `run`, to be awaited."""
        from regret.progress import Progress

        with Progress(quiet) as progress:
            return await self._execute(progress=progress, confirm=confirm, write=report)

    @abstractmethod
    async def _execute(
        self, *, progress: "Progress", confirm: "Confirm | None", write: bool
    ) -> "Results": ...
