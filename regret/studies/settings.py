"""Every setting of every command, declared once. Importing this loads nothing heavy."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from regret.blocking import block_on
from regret.llm.spec import LLM, LLMOptions
from regret.options import CommaSeparated, Options

if TYPE_CHECKING:
    from analysis.results import Results
    from regret.llm.forecast import Forecast

MAX_STEPS = 1_000_000
Names = Annotated[list[str], CommaSeparated]
Size = Annotated[int, Field(ge=1, le=MAX_STEPS)]
_COMPARATORS = (
    "hindsight, cross-fitted, truth, best-learner, a supervised learner's name, or none. "
    "Default: hindsight; cross-fitted on real or noisy data; truth under drift."
)


class LearnerSpec(Options):
    """A learner with a name or parameters of its own."""

    use: Any
    """A catalog name, `package.module:name`, or a Python object."""
    name: str = ""
    params: dict[str, Any] = Field(default={})
    min_examples: int = Field(default=1, ge=1)

    @property
    def bare(self) -> str | None:
        """The text of `use`, if that is all there is to this learner."""
        return self.use if isinstance(self.use, str) and self == LearnerSpec(use=self.use) else None


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _llm(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name, equals, model = value.partition("=")
    return {"name": name, "model": model} if equals and ":" not in name else {"model": value}


def _learner(value: Any) -> Any:
    if isinstance(value, tuple) and len(value) == 2:
        return {"name": value[0], "use": value[1]}
    return value if isinstance(value, dict | LearnerSpec) else {"use": value}


class Command(Options):
    """What every command can do."""

    command: ClassVar[str]
    out: Path | None = Field(
        default=None, description="The folder for results. Default: results/COMMAND."
    )

    @property
    def folder(self) -> Path:
        return (self.out or Path("results", self.command)).expanduser()

    def run(
        self,
        *,
        quiet: bool = False,
        report: bool = True,
        confirm: Callable[[str], bool] | None = None,
    ) -> "Results":
        """Run to the end, and write the output files unless `report` is false.

        `confirm` is asked before a hosted model starts with no `budget`.
        """
        return block_on(self.run_async(quiet=quiet, report=report, confirm=confirm))

    async def run_async(
        self,
        *,
        quiet: bool = False,
        report: bool = True,
        confirm: Callable[[str], bool] | None = None,
    ) -> "Results":
        """The same as `run`, to be awaited."""
        from regret.studies.running import execute

        return await execute(self, quiet, report, confirm)


class Scoring(Command):
    """Settings that a report can change without any learner running again."""

    loss: Literal["absolute", "squared"] = Field(
        default="absolute", description="The loss of an error."
    )
    on_invalid: Literal["average", "drop-run"] = Field(
        default="average",
        description="Charge an invalid step the running mean, or drop its whole seed.",
    )
    contrast: list[Annotated[tuple[str, str], CommaSeparated]] = Field(
        default=[],
        description="Two learners to contrast, as A,B. Repeatable. Default: each with the best.",
    )
    workers: int | None = Field(
        default=None, ge=1, description="Processes. Default: the cores available."
    )
    cluster: str | None = Field(
        default=None, description="A Dask scheduler's address, to refit there."
    )


class Study(LLMOptions, Scoring):
    default_datasets: ClassVar[str]
    default_seeds: ClassVar[int]

    datasets: Names | None = Field(default=None, description="Names or groups; see `regret list`.")
    learners: (
        Annotated[
            list[Annotated[LearnerSpec, BeforeValidator(_learner)]],
            BeforeValidator(_as_list),
            CommaSeparated,
        ]
        | None
    ) = Field(default=None, description="Names, groups, `all`, `none` or package.module:name.")
    llm: Annotated[
        list[Annotated[LLM, BeforeValidator(_llm)]],
        BeforeValidator(_as_list),
    ] = Field(default=[], description="A language model, as [NAME=]PROVIDER:MODEL. Repeatable.")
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
    plain: bool = Field(
        default=False, description="Refit with scikit-learn at every step: no fast paths."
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

    budget: float | None = Field(
        default=None, ge=0, description="Most dollars for this folder, in all."
    )
    retry_invalid: bool = Field(default=False, description="Ask invalid and truncated steps again.")

    @model_validator(mode="after")
    def _data_has_target(self) -> Self:
        if self.data is None and self.target:
            raise ValueError("--target needs --data FILE")
        if self.data is not None and not self.target and not isinstance(self.data, tuple):
            raise ValueError("--data needs --target COLUMN")
        return self

    @property
    def llm_query_count(self) -> int:
        return 1

    def dry_run(self, *, quiet: bool = False) -> "list[Forecast]":
        """The requests, tokens and cost still to come. Nothing is sent."""
        from regret.studies.running import dry_run

        return dry_run(self, quiet)


class Simulate(Study):
    """Stream examples to every learner, and measure how its regret grows."""

    command = "simulate"
    default_datasets = "online"
    default_seeds = 3

    if TYPE_CHECKING:  # Arguments are converted, so their types are wider than the fields'.

        def __init__(self, **settings: Any) -> None: ...

    steps: Size = Field(default=100, description="Online steps.")
    comparator: str | None = Field(default=None, description=_COMPARATORS)
    shuffle: bool = Field(
        default=False, description="Give a table's rows a new order for each seed."
    )
    delay: int = Field(default=0, ge=0, description="Labels arrive this many steps late.")
    window: int | None = Field(
        default=None, ge=1, description="Show only this many latest examples."
    )
    drift: Literal["abrupt", "gradual"] | None = Field(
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

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.delay >= self.steps:
            raise ValueError("--delay must be less than --steps")
        if (self.drift_at and not self.drift) or (self.drift_width and self.drift != "gradual"):
            raise ValueError("--drift-at needs --drift, and --drift-width needs --drift gradual")
        return self


class Plateau(Study):
    """Measure error against the number of examples, and find where it levels off."""

    command = "plateau"
    default_datasets = "plateau"
    default_seeds = 20

    if TYPE_CHECKING:

        def __init__(self, **settings: Any) -> None: ...

    sizes: Annotated[list[Size], CommaSeparated] = Field(
        default=[20, 50, 60, 70, 80, 90, 100, 150, 200, 250, 300, 400, 500],
        min_length=1,
        description="The numbers of examples.",
    )
    queries: int = Field(
        default=100, ge=1, le=10_000, description="Held-out queries, the same at each size."
    )
    llm_queries: int = Field(default=1, ge=1, description="How many of them an LLM is asked.")
    tolerance: float = Field(
        default=0.05, ge=0, description="The relative gain that counts as none."
    )
    redraw: bool = Field(
        default=False, description="As in the paper: a new draw and one query each size."
    )

    @field_validator("sizes")
    @classmethod
    def _ascending(cls, sizes: list[int]) -> list[int]:
        return sorted(set(sizes))

    @property
    def llm_query_count(self) -> int:
        return self.llm_queries


class Compare(Study):
    """Rank learners by their error after a fixed number of examples."""

    command = "compare"
    default_datasets = "comparison"
    default_seeds = 100

    if TYPE_CHECKING:

        def __init__(self, **settings: Any) -> None: ...

    examples: Size = Field(default=50, description="The examples before the one query.")


class Report(Scoring):
    """Rebuild tables and figures from one or several runs, repeating no step.

    What is not given is as in the first run.
    """

    command = "report"

    if TYPE_CHECKING:

        def __init__(self, **settings: Any) -> None: ...

    runs: Annotated[list[Path], BeforeValidator(_as_list)] = Field(min_length=1)
    learners: Names | None = Field(default=None, description="Only these learners or groups.")
    datasets: Names | None = Field(default=None, description="Only these datasets or groups.")
    comparator: str | None = Field(default=None, description=_COMPARATORS)
    tolerance: float | None = Field(default=None, ge=0, description="For a plateau study.")


class Import(Command):
    """Add predictions made elsewhere to a run, as learners."""

    command = "import"

    if TYPE_CHECKING:

        def __init__(self, **settings: Any) -> None: ...

    file: Path
    out: Path | None = Field(
        default=None, description="The run's folder. Default: the one in results/."
    )
    models: Names | None = Field(
        default=None,
        description="Only these. Default: all but the paper's copies of our own learners.",
    )
