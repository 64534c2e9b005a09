"""The options of the commands that work on a finished run: report, import, export and verify."""

from typing import Annotated, Any

from pydantic import Field

from regret.config.base import SCORING, Flag, Location, Locations, Names, Settings
from regret.config.common import CommonOptions

RESCORING_OPTIONS = ("loss", "on_invalid", "comparator", "tolerance", "contrast", "width")
"""The options of a study that a report inherits, and may change."""


class ReportSettings(CommonOptions):
    """The options of `report`."""

    command = "report"

    runs: Annotated[Locations, Flag("DIR...", "arguments")] = Field(
        min_length=1, description="Report on the runs in these folders."
    )
    learners: Annotated[Names | None, Flag("A,B", "list", position=3)] = Field(
        default=None, description="Include only these learners, or groups of learners."
    )
    datasets: Annotated[Names | None, Flag("A,B", "list", position=2)] = Field(
        default=None, description="Include only these datasets, or groups of datasets."
    )
    comparator: Annotated[str | None, Flag(section=SCORING, position=2)] = Field(
        default=None,
        description=(
            "Measure regret against this comparator, which can be any that `simulate` accepts."
        ),
    )
    tolerance: Annotated[float | None, Flag("FRACTION", section=SCORING)] = Field(
        default=None,
        ge=0,
        description=(
            "The plateau starts where the loss is within this fraction of the loss at the "
            "largest size. This applies only to a plateau study."
        ),
    )


class ImportSettings(Settings):
    """The options of `import`."""

    out: Annotated[Location | None, Flag("DIR")] = Field(
        default=None,
        description=(
            "Add the predictions to the run in this folder, or analyse them in a new folder with "
            "this name. If results/ has exactly one run, that run is the default."
        ),
    )
    file: Annotated[Location, Flag("FILE", "argument")] = Field(
        description=(
            "Read the predictions from this table, or from one of the paper's released JSON files."
        )
    )
    models: Annotated[Names | None, Flag("A,B", "list")] = Field(
        default=None,
        description=(
            "Import only these learners from the file. The default is all of them. If the file "
            "is from the paper's release, the default leaves out Regret's built-in learners."
        ),
    )
    features: Annotated[Names, Flag("A,B", "list")] = Field(
        default=[],
        description=(
            "Let baselines predict the target from these columns of the file. This applies only "
            "to a new folder."
        ),
    )


class ExportSettings(Settings):
    """The options of `export`."""

    run: Annotated[Location, Flag("DIR", "argument")] = Field(
        description="Export the questions of the run in this folder."
    )
    out: Annotated[Location | None, Flag("FILE")] = Field(
        default=None,
        description=(
            "Write the questions to this new file. By default, they go to standard output."
        ),
    )
    name: str = Field(
        default="exported",
        min_length=1,
        description=(
            "Name the model. Its predictions will be imported under this name. The default is "
            "`exported`."
        ),
    )
    prompts: Annotated[Names | None, Flag("A,B", "list")] = Field(
        default=None,
        description=(
            "Write the questions with these prompts. The default is the run's own prompts."
        ),
    )
    llm_queries: int | None = Field(
        default=None,
        ge=1,
        description=(
            "For a plateau study, export only this many of the held-out queries. The default is "
            "the run's own setting."
        ),
    )
    study: Annotated[Any, Flag(form="none")] = Field(
        default=None,
        description=(
            "Pass the study itself if its data or functions were Python objects, which a folder "
            "cannot store."
        ),
    )


class VerifySettings(Settings):
    """The options of `verify`."""

    folder: Annotated[Location, Flag("DIR", "argument")] = Field(
        description="Check this folder, which a run or a report wrote."
    )
    refits: int = Field(
        default=10,
        ge=1,
        description="Refit this many steps of each learner, and as many of its extra predictions.",
    )
    run_code: bool = Field(
        default=False,
        description=(
            "Import and run the functions and learners that the folder names. Use this only if "
            "you trust the folder."
        ),
    )
