"""The settings that every study has. Importing this loads nothing heavy."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from analysis.losses import LOSSES
from regret.jobs.options import JobOptions, WorkerOptions
from regret.llm.spec import LLM
from regret.options import CommaSeparated, Names, Options, as_list, split_commas
from streams.errors import setting

MAX_STEPS = 1_000_000
FEWEST_PROBES = 20
Size = Annotated[int, Field(ge=1, le=MAX_STEPS)]
if TYPE_CHECKING:
    LossName = str
else:  # A type checker cannot read the names from the table.
    LossName = Literal[*LOSSES]


class LearnerSpec(Options):
    """A learner with a name or parameters of its own."""

    use: Any = Field(description="A catalog name, package.module:name, or a Python object.")
    name: str = Field(default="", description="Its name in the results.")
    params: dict[str, Any] = Field(default={}, description="Arguments to make or call it with.")
    min_examples: int = Field(default=1, ge=1, description="With fewer, it predicts the mean.")

    @property
    def bare(self) -> str | None:
        """The text of `use`, if that is all there is to this learner."""
        return self.use if isinstance(self.use, str) and self == LearnerSpec(use=self.use) else None


def _learner_specs(given: Any) -> list[LearnerSpec] | None:
    def spec(value: Any) -> LearnerSpec:
        if isinstance(value, LearnerSpec):
            return value
        if isinstance(value, dict):
            return LearnerSpec(**value)
        if isinstance(value, tuple) and len(value) == 2:
            return LearnerSpec(name=value[0], use=value[1])
        return LearnerSpec(use=value)

    if given is None:
        return None
    return [*map(spec, split_commas(given) if isinstance(given, str) else as_list(given))]


def _llms(given: Any) -> list[LLM]:
    def llm(value: Any) -> LLM:
        if isinstance(value, LLM):
            return value
        if isinstance(value, dict):
            return LLM(**value)
        if not isinstance(value, str):
            raise ValueError("should be PROVIDER:MODEL, or a regret.LLM")
        name, equals, model = value.partition("=")
        return LLM(name=name, model=model) if equals and ":" not in name else LLM(model=value)

    return [*map(llm, as_list(given))]


class Scoring(WorkerOptions):
    """Settings that a report can change without any learner running again."""

    loss: LossName = Field(default="absolute", description="The loss of an error.")
    on_invalid: Literal["average", "drop-run"] = Field(
        default="average",
        description="Charge an invalid step the running mean, or drop its whole seed.",
    )
    contrast: list[Annotated[tuple[str, str], CommaSeparated]] = Field(
        default=[],
        description="Two learners to contrast, as A,B. Repeatable. Default: each with the best.",
    )


class StudySettings(JobOptions, Scoring):
    datasets: Names | None = Field(default=None, description="Names or groups; see `regret list`.")
    learners: Annotated[Any, AfterValidator(_learner_specs)] = Field(
        default=None, description="Names, groups, `all`, `none` or package.module:name."
    )
    """From Python, also estimators, functions, and pairs of a name and one of those."""
    llm: Annotated[Any, AfterValidator(_llms)] = Field(
        default=[], description="A language model, as [NAME=]PROVIDER:MODEL. Repeatable."
    )
    """From Python, also an `LLM`, or a list of either."""
    seeds: int | None = Field(
        default=None, ge=1, le=10_000, description="How many. Default: the paper's."
    )
    first_seed: int = Field(default=1, ge=0, le=2**31, description="The first of the seeds.")
    decimals: int | None = Field(
        default=None, ge=0, le=15, description="Rounding. Default: 2, and none for your own data."
    )
    noise: float = Field(
        default=0.0, ge=0, le=1e30, description="Standard deviation of noise on synthetic targets."
    )

    data: Any = Field(
        default=None, description="Your own table: CSV, TSV, Parquet, JSON Lines or xlsx."
    )
    """From Python, also a polars or pandas frame, a dict of columns, or a pair of arrays (X, y)."""
    target: str | None = Field(default=None, description="The column to predict.")
    features: Names = Field(
        default=[], description="The columns to predict from. Default: all others."
    )
    exclude: Names = Field(default=[], description="Columns to leave out.")
    missing: Names = Field(default=[], description="Further words that mean a missing value.")
    categorical: Names = Field(
        default=[], description="Columns to take as text, whatever they hold."
    )
    anonymous: bool = Field(
        default=False, description="Show an LLM `Feature I`, not the column names."
    )
    encoding: str | None = Field(default=None, description="If not UTF-8, UTF-16 or Windows-1252.")
    decimal_mark: Literal[".", ","] | None = Field(
        default=None, description="If 1,234 is ambiguous."
    )
    date_format: str | None = Field(
        default=None, description="Such as %d/%m/%Y, if dates are ambiguous."
    )

    @model_validator(mode="after")
    def _data_has_target(self) -> Self:
        if self.data is None and self.target:
            raise ValueError(f"{setting('target')} needs {setting('data', placeholder='FILE')}")
        if self.data is not None and not self.target and not isinstance(self.data, tuple):
            raise ValueError(f"{setting('data')} needs {setting('target', placeholder='COLUMN')}")
        return self
