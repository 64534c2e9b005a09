"""The options of the online study, `simulate`."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from analysis.facts import Design
from regret.config.base import DATA, SCORING, STREAMS, CommaSeparated, Flag, Names, Requirement
from regret.config.requirements import NEEDS_DATA, NEEDS_SYNTHETIC_DATA, data_option
from regret.config.study import Size, StudySettings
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

    steps: Annotated[Size, Flag(position=1)] = Field(
        default=100,
        description=(
            "Run this many steps. At each step, a learner predicts one new example from the "
            "earlier ones."
        ),
    )
    comparator: Annotated[str | None, Flag(section=SCORING, position=2)] = Field(
        default=None,
        description=(
            "Measure regret against this comparator. `hindsight` is the best model fitted to the "
            "whole stream, and `cross-fitted` is the best by cross-validation. `truth` is the "
            "function that generated the data. `best-learner` is the run's best learner. "
            "`online:NAME` is the learner NAME, which sees only the past. NAME without "
            "`online:` fits that estimator to the whole stream. With `none`, only losses are "
            "reported. The default is `truth` with drift, `cross-fitted` for real or noisy data, "
            "and otherwise `hindsight`."
        ),
    )
    probes: Annotated[int | None, Flag(section=SCORING, position=3)] = Field(
        default=None,
        ge=0,
        le=1_000_000,
        description=(
            "Make at most this many extra predictions per learner and dataset, to settle "
            "verdicts that would be inconclusive. Give 0 for none. For language models, see "
            "`settle`. The default is 50,000, or fewer for a learner that takes long to fit or has "
            "no fast path."
        ),
    )
    settle: Annotated[int | None, Flag(section=SCORING, position=4)] = Field(
        default=None,
        ge=MIN_PROBES,
        le=100_000,
        description=(
            "Send at most this many extra requests per language model, prompt and dataset, to "
            "settle verdicts that would be inconclusive. By default, none are sent. With "
            "--samples, each sample counts as a request. Under log loss, this counts whole "
            "streams, and a stream may need several requests. For a learner of your own that has "
            "no fast path, this limits the extra fits or calls."
        ),
    )
    shuffle: Annotated[
        bool,
        Flag(section=DATA),
        Requirement(lambda study: study.settings.has_table, lambda: "a table"),
    ] = Field(
        default=False, description="Shuffle the table's rows, in a different order for each seed."
    )
    time: Annotated[
        Names,
        Flag("COLUMN", "list", section=DATA),
        NEEDS_DATA,
        _NEEDS_ORDER,
    ] = Field(
        default=[],
        description=(
            "Sort the rows by this column, or by two columns such as date,hour. Give `none` "
            "to keep the file's order. By default, the rows are reversed if their dates run "
            "backwards, and unsorted rows are sorted only with `lags` or `delay`."
        ),
    )
    group: Annotated[Names, Flag("COLUMN", "list", section=DATA), NEEDS_DATA] = Field(
        default=[],
        description=(
            "Make a separate stream for each value of this column, such as each shop or patient."
        ),
    )
    lags: Annotated[
        Sequence[Size],
        CommaSeparated,
        Flag("N,N", "list", section=DATA),
        Requirement(NEEDS_DATA.is_met, lambda: f"a series, as with {data_option()}"),
        _NEEDS_ORDER,
    ] = Field(
        default=[],
        description=(
            "Add earlier targets as features. For example, 1,7 adds the targets from 1 and 7 "
            "periods before."
        ),
    )
    delay: Annotated[int, Flag(section=STREAMS, position=2)] = Field(
        default=0, ge=0, description="Reveal each target to the learners this many steps late."
    )
    window: Annotated[int | None, Flag(section=STREAMS, position=2)] = Field(
        default=None,
        ge=1,
        description=(
            "Show learners only this many of the latest examples. By default they see all of them."
        ),
    )
    drift: Annotated[
        Literal["abrupt", "gradual"] | None, Flag(section=STREAMS, position=3), NEEDS_SYNTHETIC_DATA
    ] = Field(
        default=None,
        description=(
            "Change a synthetic dataset's function during the run, either at once or gradually."
        ),
    )
    drift_at: Annotated[int | None, Flag(section=STREAMS, position=3)] = Field(
        default=None,
        ge=1,
        description="Start the drift at this step. The default is half of `steps`.",
    )
    drift_width: Annotated[int | None, Flag(section=STREAMS, position=3)] = Field(
        default=None,
        ge=1,
        description=(
            "Spread gradual drift over this many steps. The default is a quarter of `steps`."
        ),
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
                f"arrived yet. Make the shortest of {setting('lags')} at least {self.delay + 1}"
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
