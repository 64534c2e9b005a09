"""The options that `plateau` and `compare` share, whose queries are held out from the examples."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from analysis.facts import Design
from regret.config.base import DATA, Flag, Requirement
from regret.config.requirements import NEEDS_DATA
from regret.config.study import MAX_STEPS, StudySettings
from streams.errors import setting

Examples = Annotated[int, Field(ge=0, le=MAX_STEPS)]
"""A number of examples. With none, only a language model is asked."""


class HeldOutSettings(StudySettings):
    """The options of a study whose queries are held out from its examples."""

    test: Annotated[
        Any,
        Flag("FILE", section=DATA, position=1),
        NEEDS_DATA,
        Requirement(
            lambda study: not study.settings.datasets,
            lambda: f"{setting('data')} alone, without {setting('datasets')}",
        ),
    ] = Field(
        default=None,
        description=(
            "Use the rows of this table as the queries. The examples are then the first rows "
            "of `data`, in order. From Python, it can take any form that `data` can."
        ),
    )

    @model_validator(mode="after")
    def _refuse_seeds_with_a_test_file(self) -> Self:
        if self.test is not None and self.seeds not in (None, 1, self.default_seeds):
            raise ValueError(
                f"{setting('seeds')} cannot be used with {setting('test')}, which gives only one "
                "split. Leave one of them out"
            )
        return self

    @property
    def tables(self) -> dict[str, Any]:
        return super().tables | ({} if self.test is None else {"test": self.test})

    @property
    def design(self) -> Design:
        has_test_file = self.test is not None
        return Design(
            has_llm=bool(self.llm), shuffle=not has_test_file, has_test_file=has_test_file
        )
