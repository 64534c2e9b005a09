"""The options that a study and a report have in common."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from analysis.losses import LOSSES
from analysis.report.widths import WidthName
from regret.config.base import LAYOUT, RUNNING, SCORING, CommaSeparated, Flag, Location, Settings
from streams.errors import InputError

if TYPE_CHECKING:
    LossName = str
else:  # A type checker cannot read the names from the table.
    LossName = Literal[*LOSSES]
Confirm = Callable[[str], bool]
"""A function that asks the user a question. A yes is needed to spend money with no budget."""


def _parse_label(text: str) -> tuple[str, str]:
    """Split NAME=TEXT at the first `=` that is not inside brackets.

    >>> _parse_label("ridge(alpha=10)=Ridge, α=10")
    ('ridge(alpha=10)', 'Ridge, α=10')
    """
    parts = re.fullmatch(r"((?:[^=(]|\(.*?\))+)=(.*)", text, re.DOTALL)
    if not parts:
        raise InputError("--label needs NAME=TEXT, such as knn_v4=1-NN.")
    return parts[1].strip(), parts[2].strip()


class CommonOptions(Settings):
    """Where results go, where fits run, and how predictions are scored and shown."""

    command: ClassVar[str]
    """The command's name, on the command line and in a study file."""

    out: Annotated[Location | None, Flag("DIR", position=9)] = Field(
        default=None,
        description=(
            "Write the results to this folder. The default is results/COMMAND. If the folder "
            "already has a run, `simulate`, `plateau` and `compare` resume or extend that run."
        ),
    )
    workers: Annotated[int | None, Flag(section=RUNNING)] = Field(
        default=None,
        ge=1,
        description=(
            "Fit models in this many processes. The default is one for each available core."
        ),
    )
    cluster: Annotated[str | None, Flag("ADDRESS", section=RUNNING)] = Field(
        default=None,
        description=(
            "Fit models on the Dask cluster whose scheduler has this address, such as "
            "tcp://HOST:8786."
        ),
    )
    loss: Annotated[LossName, Flag(section=SCORING, position=1)] = Field(
        default="absolute",
        description=(
            "Score predictions with this loss. `absolute` and `squared` score a number, and "
            "`crps` and `log` score a distribution. The default is `absolute`, but `report` "
            "keeps the run's loss."
        ),
    )
    on_invalid: Annotated[Literal["average", "drop-run"], Flag(section=SCORING)] = Field(
        default="average",
        description=(
            "Choose how to score a step that has no usable prediction. `average` predicts the "
            "running mean there, and `drop-run` leaves out all of that learner's steps on that "
            "seed. The default is `average`, but `report` keeps the run's choice."
        ),
    )
    contrast: Annotated[
        list[Annotated[tuple[str, str], CommaSeparated]], Flag("A,B", "repeated", section=SCORING)
    ] = Field(
        default=[],
        description=(
            "Test whether these two learners differ in loss. By default, each learner is "
            "compared with the best one."
        ),
    )
    width: Annotated[WidthName, Flag(section=LAYOUT)] = Field(
        default="page",
        description=(
            "Size the tables and figures for one column of a two-column paper, or for a full "
            "page. The default is `page`, but `report` keeps the run's width."
        ),
    )
    label: Annotated[
        dict[str, str], Flag("NAME=TEXT", "repeated", _parse_label, section=LAYOUT)
    ] = Field(
        default={},
        description=(
            "Show a learner or dataset under another name in tables and figures, as in knn_v4=1-NN."
        ),
    )

    @property
    def folder(self) -> Path:
        """The folder for results: `out`, or its default."""
        return Path(self.out or Path("results", self.command)).expanduser()
