"""The options of the online study, `simulate`."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from analysis.facts import Design
from regret.config.base import CommaSeparated, Flag, Names, Requirement
from regret.config.llm import MODELS
from regret.config.requirements import NEEDS_DATA, NEEDS_SYNTHETIC_DATA, data_option
from regret.config.study import DATA, Size, StudySettings
from streams.errors import setting

MIN_PROBES = 20
ONLINE_PREFIX = "online:"
"""A `comparator` that starts with this names one of the run's own learners."""
_NEEDS_ORDER = Requirement(
    lambda study: not study.settings.shuffle, lambda: f"rows in order, and not {setting('shuffle')}"
)


class SimulateSettings(StudySettings):
    """The options of the online study, `simulate`."""

    command = "simulate"
    default_datasets = "online"
    default_seeds = 3
    protocol_options = ("delay", "window")

    steps: Annotated[Size, Flag(position=1)] = Field(default=100, description="Online steps.")
    comparator: str | None = Field(
        default=None,
        description=(
            "hindsight, cross-fitted, truth, best-learner, online:LEARNER, a supervised learner's "
            "name, or none. Default: hindsight; cross-fitted on real or noisy data; truth under "
            "drift."
        ),
    )
    probes: int | None = Field(
        default=None,
        ge=0,
        le=1_000_000,
        description=(
            "Most further predictions that settle a free learner's verdict on a dataset; 0 for "
            "none. Default: 50,000, or fewer for a slow learner."
        ),
    )
    settle: Annotated[int | None, Flag(section=MODELS, position=3)] = Field(
        default=None,
        ge=MIN_PROBES,
        le=100_000,
        description="Most further requests to settle a verdict, by model, prompt and dataset.",
    )
    shuffle: Annotated[
        bool,
        Flag(section=DATA),
        Requirement(lambda study: study.settings.has_table, lambda: "a table"),
    ] = Field(default=False, description="Give a table's rows a new order for each seed.")
    time: Annotated[
        Names,
        Flag("COLUMN", "list", section=DATA),
        NEEDS_DATA,
        _NEEDS_ORDER,
    ] = Field(
        default=[],
        description=(
            "The column that puts the rows in time order, or DATE,HOUR; `none` keeps the file's "
            "order. Default: the table's dates, if they run backwards or there are lags or a delay."
        ),
    )
    group: Annotated[Names, Flag("COLUMN", "list", section=DATA), NEEDS_DATA] = Field(
        default=[],
        description="Make a stream of each value of this column, such as a shop or a patient.",
    )
    lags: Annotated[
        Sequence[Size],
        CommaSeparated,
        Flag("N,N", "list", section=DATA),
        Requirement(NEEDS_DATA.is_met, lambda: f"a series, as with {data_option()}"),
        _NEEDS_ORDER,
    ] = Field(
        default=[], description="Give a table's targets from so many periods before as features."
    )
    delay: int = Field(default=0, ge=0, description="Labels arrive this many steps late.")
    window: int | None = Field(
        default=None, ge=1, description="Show only this many latest examples."
    )
    drift: Annotated[Literal["abrupt", "gradual"] | None, NEEDS_SYNTHETIC_DATA] = Field(
        default=None, description="Move synthetic data to a second concept."
    )
    drift_at: int | None = Field(
        default=None, ge=1, description="Where it begins. Default: half-way."
    )
    drift_width: int | None = Field(
        default=None,
        ge=1,
        description="The steps that gradual drift takes. Default: a quarter of all.",
    )

    @field_validator("lags")
    @classmethod
    def _sort_lags(cls, lags: Sequence[int]) -> list[int]:
        return sorted(set(lags))

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.delay >= self.steps:
            raise ValueError(f"{setting('delay')} must be less than {setting('steps')}")
        if self.lags and self.lags[0] <= self.delay:
            raise ValueError(
                f"With {setting('delay', self.delay)}, the target at lag {self.lags[0]} has not "
                f"arrived yet: the shortest of {setting('lags')} can be {self.delay + 1}"
            )
        if self.drift_at and not self.drift:
            raise ValueError(f"{setting('drift_at')} needs {setting('drift')}")
        if self.drift_width and self.drift != "gradual":
            raise ValueError(f"{setting('drift_width')} needs {setting('drift', 'gradual')}")
        if 0 < (self.probes or 0) < MIN_PROBES:
            raise ValueError(f"{setting('probes')} must be 0, or at least {MIN_PROBES}")
        return self

    @property
    def design(self) -> Design:
        drift_at = drift_width = None
        if self.drift:
            drift_at = self.drift_at or max(self.steps // 2, 1)
        if self.drift == "gradual":
            drift_width = self.drift_width or max(self.steps // 4, 1)
        return Design(
            is_online=True,
            delay=self.delay,
            window=self.window,
            shuffle=self.shuffle,
            lags=tuple(self.lags),
            drift_at=drift_at,
            drift_width=drift_width,
            has_llm=bool(self.llm),
            max_llm_probes=self.settle,
        )

    @property
    def has_groups(self) -> bool:
        return bool(self.group)

    @property
    def online_comparator(self) -> str | None:
        """The NAME in `comparator="online:NAME"`, or None for any other comparator."""
        if self.comparator and self.comparator.startswith(ONLINE_PREFIX):
            return self.comparator.removeprefix(ONLINE_PREFIX) or None
        return None

    @property
    def fits_comparators(self) -> bool:
        needs_no_fit = self.comparator in ("none", "truth", "best-learner")
        return not needs_no_fit and not self.online_comparator
