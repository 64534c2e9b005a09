"""The options of the `plateau` study."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from analysis.facts import Design
from regret.config.base import CommaSeparated, Flag, Requirement
from regret.config.held_out import Examples, HeldOutSettings
from regret.config.llm import MODELS
from streams.errors import setting

_NEEDS_SHARED_QUERIES = Requirement(
    lambda study: not study.settings.redraw or study.settings.queries == 1,
    lambda: f"held-out queries, where {setting('redraw')} has one",
)


class PlateauSettings(HeldOutSettings):
    """The options of the `plateau` study."""

    command = "plateau"
    default_datasets = "plateau"
    default_seeds = 20
    protocol_options = ("redraw",)

    sizes: Annotated[Sequence[Examples], CommaSeparated, Flag("N,N", "list", position=1)] = Field(
        default=[20, 50, 60, 70, 80, 90, 100, 150, 200, 250, 300, 400, 500],
        min_length=1,
        description="The numbers of examples.",
    )
    queries: Annotated[int | None, _NEEDS_SHARED_QUERIES] = Field(
        default=100,
        ge=1,
        le=10_000,
        description="Held-out queries, the same at each size. With `test`, all of it by default.",
    )
    llm_queries: Annotated[
        int | None,
        Flag(section=MODELS, position=5),
        Requirement(
            lambda study: study.settings.llm or not study.settings.llm_queries,
            lambda: "a language model",
        ),
        Requirement(
            lambda study: (study.settings.llm_queries or 0) <= (study.settings.queries or math.inf),
            lambda: f"more {setting('queries')}",
        ),
        _NEEDS_SHARED_QUERIES,
    ] = Field(
        default=1,
        ge=1,
        description="How many of them an LLM is asked. With `test`, all by default.",
    )
    tolerance: float = Field(
        default=0.05, ge=0, description="The relative gain that counts as none."
    )
    redraw: bool = Field(
        default=False, description="As in the paper: a new draw and one query each size."
    )

    @model_validator(mode="before")
    @classmethod
    def _ask_all_of_a_test_file(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("test") is not None:
            return {"queries": None, "llm_queries": None} | given
        return given

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.test is not None and self.redraw:
            raise ValueError(f"{setting('redraw')} cannot be used with {setting('test')}")
        if self.test is None and None in (self.queries, self.llm_queries):
            raise ValueError(f"Without {setting('test')}, the number of queries must be given")
        return self

    @field_validator("sizes")
    @classmethod
    def _sort_sizes(cls, sizes: Sequence[int]) -> list[int]:
        return sorted(set(sizes))

    @property
    def design(self) -> Design:
        return replace(super().design, redraw=self.redraw, llm_queries=self.llm_queries)
