"""The options of the `compare` study."""

from typing import Annotated

from pydantic import Field

from regret.config.base import Flag
from regret.config.held_out import Examples, HeldOutSettings


class CompareSettings(HeldOutSettings):
    """The options of the `compare` study."""

    command = "compare"
    default_datasets = "comparison"
    default_seeds = 100
    protocol_options = ("examples",)

    examples: Annotated[Examples, Flag(position=1)] = Field(
        default=50, description="Show each learner this many examples before it predicts."
    )
