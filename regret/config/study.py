"""The options that every study has."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from analysis.facts import Design
from regret.config.base import Flag, Locations, Names, Requirement, as_list, split_commas
from regret.config.common import CommonOptions
from regret.config.llm import LLM, MODELS, LLMOptions
from regret.config.prompt import Prompt
from regret.config.requirements import (
    NEEDS_DATA,
    NEEDS_DATA_FILE,
    NEEDS_MODEL,
    NEEDS_SYNTHETIC_DATA,
    NEEDS_TABLE,
)
from regret.config.specs import LearnerSpec, Spec
from streams import DIABETES, RECORDED
from streams.errors import InputError, setting

MAX_STEPS = 1_000_000
Size = Annotated[int, Field(ge=1, le=MAX_STEPS)]
"""A number of steps or examples."""
DATA: Literal["Your own data"] = "Your own data"
"""The section of `--help` for tables."""

_COLUMN_LIST = Flag("A,B", "list", section=DATA)
_NEEDS_LEARNERS = Requirement(
    lambda study: study.has_refitted_learners or study.has_async_learners,
    lambda: f"one of {setting('learners')}",
)
_NEEDS_PROMPTS = Requirement(
    lambda study: study.settings.llm or study.settings.prompt, NEEDS_MODEL.describe
)
_NEEDS_RANDOM_STREAMS = Requirement(
    lambda study: (
        study.settings.seeds in (1, study.settings.default_seeds)
        or study.settings.has_synthetic_data
        or (study.settings.design.shuffle and not study.settings.has_groups)
    ),
    lambda: f"{setting('shuffle')}, since a table in its own order is streamed once, as a group is",
)
_NEEDS_CHOSEN_SEEDS = Requirement(
    lambda study: study.settings.datasets or not study.settings.has_groups,
    lambda: f"a dataset without {setting('group')}, whose groups are its seeds",
)


def _parse_datasets(given: Any) -> list[str | Spec] | None:
    """Convert the `datasets` option to a list, in which plain names stay text."""
    specs = Spec.parse_list(given)
    return None if specs is None else [spec.plain_name or spec for spec in specs]


def _parse_prompt(value: Any) -> Prompt:
    if isinstance(value, Prompt):
        return value
    if not isinstance(value, dict):
        raise ValueError(f"defines prompts; to choose one, see {setting('prompts')}")
    try:
        return Prompt(**value)
    except InputError as error:
        # A prompt's keys are not flags, even on the command line.
        problem = re.sub(r"^--(\w+)", r"`\1`", str(error))
        raise InputError(f"In the prompt {value.get('name', '')!r}: {problem}") from None


def _parse_llm(value: Any) -> LLM:
    if isinstance(value, LLM):
        return value
    if isinstance(value, dict):
        return LLM(**value)
    if not isinstance(value, str):
        raise ValueError("should be PROVIDER:MODEL, or a regret.LLM")
    name, equals, model = value.partition("=")
    return LLM(name=name, model=model) if equals and ":" not in name else LLM(model=value)


def _position_as_text(given: Any) -> Any:
    return str(given) if type(given) is int else given


def _numbers_as_text(given: Any) -> Any:
    values = as_list(split_commas(given))
    return [str(value) if type(value) in (int, float) else value for value in values]


_Values = Annotated[Sequence[str], BeforeValidator(_numbers_as_text)]


class StudySettings(LLMOptions, CommonOptions):
    """The options of every study. Those of `LLMOptions` are the defaults for its models."""

    default_datasets: ClassVar[str]
    default_seeds: ClassVar[int]
    protocol_options: ClassVar[tuple[str, ...]]
    """The study's own options that must be equal for two runs' predictions to be pooled."""

    plain: bool = Field(
        default=False, description="Refit with scikit-learn at every step: no fast paths."
    )
    step_timeout: Annotated[float | None, Flag("SECONDS"), _NEEDS_LEARNERS] = Field(
        default=None,
        gt=0,
        le=1e6,
        description="Most seconds for one step of any of `learners`.",
    )
    reuse: Annotated[Locations, Flag("DIR", "repeated", position=7)] = Field(
        default=[], description="Take answers from this other run's folder. Repeatable."
    )
    budget: Annotated[float | None, Flag("DOLLARS", section=MODELS, position=2), NEEDS_MODEL] = (
        Field(default=None, ge=0, description="Most dollars for this folder, in all.")
    )
    retry_invalid: Annotated[bool, Flag(section=MODELS), NEEDS_MODEL] = Field(
        default=False, description="Ask invalid and truncated steps again."
    )

    datasets: Annotated[Any, AfterValidator(_parse_datasets), Flag("A,B", "list", position=2)] = (
        Field(
            default=None,
            description="Names, groups or package.module:function; see `regret list`.",
        )
    )
    """From Python, also functions that return a `Concept`, and pairs of a name and a function."""
    learners: Annotated[
        Any, AfterValidator(LearnerSpec.parse_list), Flag("A,B", "list", position=3)
    ] = Field(default=None, description="Names, groups, `all`, `none` or package.module:name.")
    """From Python, also estimators, functions, and pairs of a name and one of those."""
    llm: Annotated[
        Any,
        AfterValidator(lambda given: [_parse_llm(each) for each in as_list(given)]),
        Flag("PROVIDER:MODEL", "repeated", section=MODELS, position=1),
    ] = Field(default=[], description="A language model, as [NAME=]PROVIDER:MODEL. Repeatable.")
    """From Python, also an `LLM`, or a list of either."""
    prompt: Annotated[
        Any,
        AfterValidator(lambda given: [_parse_prompt(each) for each in as_list(given)]),
        Flag(form="none"),
    ] = Field(default=[], description="Prompts of your own, each a `Prompt`, to name in `prompts`.")
    seeds: Annotated[int | None, Flag(position=4), _NEEDS_RANDOM_STREAMS] = Field(
        default=None, ge=1, le=10_000, description="How many. Default: the paper's."
    )
    first_seed: Annotated[int, Flag(position=5), _NEEDS_CHOSEN_SEEDS] = Field(
        default=1, ge=0, le=2**31, description="The first of the seeds."
    )
    decimals: int | None = Field(
        default=None, ge=0, le=15, description="Rounding. Default: 2, and none for your own data."
    )
    noise: Annotated[float, NEEDS_SYNTHETIC_DATA] = Field(
        default=0.0, ge=0, le=1e30, description="Standard deviation of noise on synthetic targets."
    )

    data: Annotated[Any, Flag("FILE", section=DATA)] = Field(
        default=None, description="Your own table, such as CSV, Parquet, xlsx, ARFF or LIBSVM."
    )
    """From Python, also a polars or pandas frame, a dict of columns, or a pair of arrays (X, y)."""
    target: Annotated[
        str | None, BeforeValidator(_position_as_text), Flag("COLUMN", section=DATA), NEEDS_DATA
    ] = Field(default=None, description="The column to predict: its name, its position, or `last`.")
    features: Annotated[Names, _COLUMN_LIST, NEEDS_TABLE] = Field(
        default=[], description="The columns to predict from. Default: all others."
    )
    exclude: Annotated[Names, _COLUMN_LIST, NEEDS_TABLE] = Field(
        default=[], description="Columns to leave out."
    )
    missing: Annotated[_Values, _COLUMN_LIST, NEEDS_TABLE] = Field(
        default=[], description="Further words or numbers that mean a missing value."
    )
    real: Annotated[_Values, _COLUMN_LIST, NEEDS_DATA] = Field(
        default=[],
        description="Values such as NA or -999 that do not mean missing; `all` for every number.",
    )
    categorical: Annotated[Names, _COLUMN_LIST, NEEDS_TABLE] = Field(
        default=[], description="Columns to take as text, whatever they hold."
    )
    merge_spellings: Annotated[Names, _COLUMN_LIST, NEEDS_DATA] = Field(
        default=[], description="Text columns in which `Port`, `port` and `Port.` are one value."
    )
    anonymous: Annotated[bool, Flag(section=DATA), NEEDS_TABLE, _NEEDS_PROMPTS] = Field(
        default=False, description="Show an LLM `Feature I`, not the column names."
    )
    sheet: Annotated[
        str | None, BeforeValidator(_position_as_text), Flag("NAME", section=DATA), NEEDS_DATA_FILE
    ] = Field(default=None, description="The workbook's sheet: its name, or its position from 1.")
    header_row: Annotated[int | None, Flag(section=DATA), NEEDS_DATA_FILE] = Field(
        default=None,
        ge=1,
        le=1_000_000,
        description="The row of the column names, from 1. Default: the row that names the target.",
    )
    encoding: Annotated[str | None, Flag(section=DATA), NEEDS_DATA_FILE] = Field(
        default=None, description="If not UTF-8, UTF-16 or Windows-1252."
    )
    decimal_mark: Annotated[Literal[".", ","] | None, Flag(section=DATA), NEEDS_DATA] = Field(
        default=None, description="If 1,234 is ambiguous."
    )
    date_format: Annotated[str | None, Flag("FORMAT", section=DATA), NEEDS_DATA] = Field(
        default=None, description="Such as %d/%m/%Y, if dates are ambiguous."
    )

    @property
    def design(self) -> Design:
        """How the study presents its datasets. By default it asks one held-out query."""
        return Design(has_llm=bool(self.llm))

    @property
    def tables(self) -> dict[str, Any]:
        """The user's own tables, each a path or a Python object, by the name of its option."""
        return {} if self.data is None else {"data": self.data}

    @property
    def has_table(self) -> bool:
        """True if any dataset is a table."""
        return self.data is not None or DIABETES in (self.datasets or [])

    @property
    def has_groups(self) -> bool:
        """True if the study divides its table into groups, which are then its seeds."""
        return False

    @property
    def has_synthetic_data(self) -> bool:
        """True if any of the `datasets` is synthetic."""
        uses = (each.use if isinstance(each, Spec) else each for each in self.datasets or [])
        return any(use not in (DIABETES, RECORDED) for use in uses)

    @property
    def fits_comparators(self) -> bool:
        """True if the study fits models to choose a comparator."""
        return False
