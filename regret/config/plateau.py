"""The options of the `plateau` study."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from analysis.facts import Design
from regret.config.base import MODELS, SCORING, STREAMS, CommaSeparated, Flag, Requirement
from regret.config.held_out import Examples, HeldOutSettings
from streams.errors import setting

_NEEDS_SHARED_QUERIES = Requirement(
    lambda study: not study.settings.redraw or study.settings.queries == 1,
    lambda: f"a study without {setting('redraw')}, which always uses one query",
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
        description="Measure the error with each of these numbers of examples.",
    )
    queries: Annotated[int | None, Flag(position=3), _NEEDS_SHARED_QUERIES] = Field(
        default=100,
        ge=1,
        le=10_000,
        description=(
            "Ask this many held-out queries at each size. The default is 100, or every row of "
            "the test file with `test`."
        ),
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
        description=(
            "Ask language models only this many of the queries. The default is 1, or every "
            "row of the test file with `test`."
        ),
    )
    tolerance: Annotated[float, Flag("FRACTION", section=SCORING)] = Field(
        default=0.05,
        ge=0,
        description=(
            "The plateau starts where the loss is within this fraction of the loss at the "
            "largest size."
        ),
    )
    redraw: Annotated[bool, Flag(section=STREAMS)] = Field(
        default=False,
        description="Draw new examples and a single query for each size, as the paper does.",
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
            raise ValueError(
                f"{setting('redraw')} cannot be used with {setting('test')}, whose queries are "
                "fixed. Leave one of them out"
            )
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
