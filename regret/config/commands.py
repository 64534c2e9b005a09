"""The options of the commands that work on a finished run: report, import, export and verify."""

from typing import Annotated, Any

from pydantic import Field

from regret.config.base import Flag, Location, Locations, Names, Settings
from regret.config.common import CommonOptions
from regret.config.simulate import SimulateSettings

RESCORING_OPTIONS = ("loss", "on_invalid", "comparator", "tolerance", "contrast", "width")
"""The options of a study that a report inherits, and may change."""


class ReportSettings(CommonOptions):
    """The options of `report`."""

    command = "report"

    runs: Annotated[Locations, Flag("DIR...", "arguments")] = Field(
        min_length=1, description="The runs' folders."
    )
    learners: Annotated[Names | None, Flag("A,B", "list", position=3)] = Field(
        default=None, description="Only these learners or groups."
    )
    datasets: Annotated[Names | None, Flag("A,B", "list", position=2)] = Field(
        default=None, description="Only these datasets or groups."
    )
    comparator: str | None = Field(
        default=None, description=SimulateSettings.model_fields["comparator"].description
    )
    tolerance: float | None = Field(default=None, ge=0, description="For a plateau study.")


class ImportSettings(Settings):
    """The options of `import`."""

    out: Annotated[Location | None, Flag("DIR")] = Field(
        default=None, description="The run's folder, or a new one. Default: the one in results/."
    )
    file: Annotated[Location, Flag("FILE", "argument")] = Field(
        description="A table of predictions, or the paper's released JSON."
    )
    models: Annotated[Names | None, Flag("A,B", "list")] = Field(
        default=None,
        description="Only these. Default: all but the paper's copies of our own learners.",
    )
    features: Annotated[Names, Flag("A,B", "list")] = Field(
        default=[],
        description="For a new folder, the file's columns from which baselines predict the target.",
    )


class ExportSettings(Settings):
    """The options of `export`."""

    run: Annotated[Location, Flag("DIR", "argument")] = Field(description="The run's folder.")
    out: Annotated[Location | None, Flag("FILE")] = Field(
        default=None, description="A new file. Default: standard output."
    )
    name: str = Field(default="exported", min_length=1, description="The model's name in results.")
    prompts: Annotated[Names | None, Flag("A,B", "list")] = Field(
        default=None, description="Default: the run's own."
    )
    llm_queries: int | None = Field(
        default=None, ge=1, description="Of a plateau's held-out queries. Default: the run's."
    )
    study: Annotated[Any, Flag(form="none")] = Field(
        default=None, description="The study itself, if its data or functions were Python objects."
    )


class VerifySettings(Settings):
    """The options of `verify`."""

    folder: Annotated[Location, Flag("DIR", "argument")] = Field(
        description="That of a run, or of a report."
    )
    refits: int = Field(
        default=10, ge=1, description="Of each learner's steps, and as many of its probes."
    )
    run_code: bool = Field(
        default=False,
        description="Import and run the functions and learners that the folder names. Only if you "
        "trust it.",
    )
