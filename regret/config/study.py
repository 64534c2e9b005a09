"""The options that every study has."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from analysis.facts import Design
from regret.config.base import (
    DATA,
    READING,
    REQUESTS,
    RUNNING,
    STREAMS,
    Flag,
    Locations,
    Names,
    Requirement,
    as_list,
    split_commas,
)
from regret.config.common import CommonOptions
from regret.config.llm import LLM, LLMOptions
from regret.config.prompt import Prompt
from regret.config.requirements import (
    NEEDS_DATA,
    NEEDS_DATA_FILE,
    NEEDS_MODEL,
    NEEDS_SYNTHETIC_DATA,
    NEEDS_TABLE,
)
from regret.config.specs import LearnerSpec, Spec
from streams import DIABETES, MAX_SEED, RECORDED
from streams.errors import InputError, setting

MAX_STEPS = 1_000_000
Size = Annotated[int, Field(ge=1, le=MAX_STEPS)]
"""A number of steps or examples."""

_MAX_FIRST_SEED = (MAX_SEED + 1) // 2
"""This leaves room for the seeds that follow it, of which the probes may use millions."""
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
    lambda: (
        f"{setting('shuffle')} and a table without groups, since rows in their own order and "
        "groups are streamed only once"
    ),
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
        raise ValueError(f"defines prompts. To choose one, see {setting('prompts')}")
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

    plain: Annotated[bool, Flag(section=RUNNING)] = Field(
        default=False,
        description=(
            "Refit each model with scikit-learn at every step, instead of using Regret's faster "
            "code for the same predictions."
        ),
    )
    step_timeout: Annotated[float | None, Flag("SECONDS", section=RUNNING), _NEEDS_LEARNERS] = (
        Field(
            default=None,
            gt=0,
            le=1e6,
            description=(
                "Stop a learner's step after this many seconds, and leave it for the next run. For "
                "language models, see `timeout`. By default there is no limit."
            ),
        )
    )
    reuse: Annotated[Locations, Flag("DIR", "repeated", section=RUNNING, position=1)] = Field(
        default=[],
        description=(
            "Copy matching answers from another run's folder, so that they are not computed or "
            "paid for again."
        ),
    )
    budget: Annotated[float | None, Flag("DOLLARS", position=7), NEEDS_MODEL] = Field(
        default=None,
        ge=0,
        description=(
            "Spend at most this many dollars, counting all runs in the output folder. A "
            "hosted model needs a budget, or your approval at the terminal."
        ),
    )
    retry_invalid: Annotated[bool, Flag(section=REQUESTS), NEEDS_MODEL] = Field(
        default=False,
        description=(
            "Repeat the requests whose reply was invalid, or whose prompt the server truncated."
        ),
    )

    datasets: Annotated[Any, AfterValidator(_parse_datasets), Flag("A,B", "list", position=2)] = (
        Field(
            default=None,
            description=(
                "Use these datasets. Each is a name or group from `regret list`, or your own "
                "package.module:function. The default is the paper's datasets, or none if you "
                "give `data`. From Python, you can also pass a function that returns a "
                "`Concept`, or a pair (name, function)."
            ),
        )
    )
    learners: Annotated[
        Any, AfterValidator(LearnerSpec.parse_list), Flag("A,B", "list", position=2)
    ] = Field(
        default=None,
        description=(
            "Run these learners. Each is a name or group from `regret list`, or your own "
            "package.module:name. Give `none` to run only language models. Without this "
            "option, the group `default` runs. From Python, you can also pass an estimator, "
            "a function, or a pair (name, learner)."
        ),
    )
    llm: Annotated[
        Any,
        AfterValidator(lambda given: [_parse_llm(each) for each in as_list(given)]),
        Flag("PROVIDER:MODEL", "repeated", position=6),
    ] = Field(
        default=[],
        description=(
            "Add a language model, such as ollama:llama3.2. Write NAME=PROVIDER:MODEL to "
            "give it a short name. `regret list` shows the providers. From Python, you can "
            "also pass an `LLM`, or a list of models."
        ),
    )
    prompt: Annotated[
        Any,
        AfterValidator(lambda given: [_parse_prompt(each) for each in as_list(given)]),
        Flag(form="none"),
    ] = Field(
        default=[],
        description=(
            "Define your own prompts, each as a `Prompt`. Use `prompts` to choose which ones run."
        ),
    )
    seeds: Annotated[int | None, Flag(position=3), _NEEDS_RANDOM_STREAMS] = Field(
        default=None,
        ge=1,
        le=10_000,
        description=(
            "Repeat the study with this many random seeds. The default is the paper's: 3 for "
            "`simulate`, 20 for `plateau` and 100 for `compare`."
        ),
    )
    first_seed: Annotated[int, Flag(section=STREAMS), _NEEDS_CHOSEN_SEEDS] = Field(
        default=1, ge=0, le=_MAX_FIRST_SEED, description="Number the seeds from this value."
    )
    decimals: Annotated[int | None, Flag(section=STREAMS)] = Field(
        default=None,
        ge=0,
        le=15,
        description=(
            "Round features and targets to this many decimal places. By default, synthetic data "
            "is rounded to 2 places, and tables are not rounded."
        ),
    )
    noise: Annotated[float, Flag("STD", section=STREAMS, position=1), NEEDS_SYNTHETIC_DATA] = Field(
        default=0.0,
        ge=0,
        le=1e30,
        description="Add Gaussian noise with this standard deviation to synthetic targets.",
    )

    data: Annotated[Any, Flag("FILE", position=4)] = Field(
        default=None,
        description=(
            "Use your own table, in a format such as CSV, Parquet, xlsx, ARFF or LIBSVM. From "
            "Python, you can also pass a polars or pandas frame, a dict of columns, or a pair of "
            "arrays (X, y)."
        ),
    )
    target: Annotated[
        str | None, BeforeValidator(_position_as_text), Flag("COLUMN", position=5), NEEDS_DATA
    ] = Field(
        default=None,
        description=(
            "Predict this column of your table. Give its name, its position counted from 1, "
            "or `last`."
        ),
    )
    features: Annotated[Names, _COLUMN_LIST, NEEDS_TABLE] = Field(
        default=[],
        description=(
            "Predict from only these columns. The default is all columns except the target."
        ),
    )
    exclude: Annotated[Names, _COLUMN_LIST, NEEDS_TABLE] = Field(
        default=[], description="Leave these columns out of the features."
    )
    missing: Annotated[_Values, _COLUMN_LIST, NEEDS_TABLE] = Field(
        default=[],
        description=(
            "Treat these words or numbers as missing values, in addition to the usual ones such "
            "as NA."
        ),
    )
    real: Annotated[_Values, _COLUMN_LIST, NEEDS_DATA] = Field(
        default=[],
        description=(
            "Treat these values, such as NA or -999, as real and not as missing. Give `all` to "
            "keep every number."
        ),
    )
    categorical: Annotated[Names, _COLUMN_LIST, NEEDS_TABLE] = Field(
        default=[],
        description="Treat these columns as categories, even if they hold numbers or dates.",
    )
    merge_spellings: Annotated[Names, _COLUMN_LIST, NEEDS_DATA] = Field(
        default=[],
        description=(
            "In these text columns, treat spellings such as `Port`, `port` and `Port.` as one "
            "value."
        ),
    )
    anonymous: Annotated[bool, Flag(section=DATA), NEEDS_TABLE, _NEEDS_PROMPTS] = Field(
        default=False,
        description=(
            "Hide the table's column names from language models, which then see Feature 0, "
            "Feature 1 and so on."
        ),
    )
    sheet: Annotated[
        str | None, BeforeValidator(_position_as_text), Flag(section=READING), NEEDS_DATA_FILE
    ] = Field(
        default=None,
        description=(
            "Read this sheet of a workbook. Give its name, or its position counted from 1. "
            "The default is the sheet that contains the target's name."
        ),
    )
    header_row: Annotated[int | None, Flag(section=READING), NEEDS_DATA_FILE] = Field(
        default=None,
        ge=1,
        le=1_000_000,
        description=(
            "Read the column names from this row, counted from 1. The default is the row that "
            "contains the target's name."
        ),
    )
    encoding: Annotated[str | None, Flag(section=READING), NEEDS_DATA_FILE] = Field(
        default=None,
        description=(
            "Read the file with this text encoding. UTF-8, UTF-16 and Windows-1252 are detected "
            "without it."
        ),
    )
    decimal_mark: Annotated[Literal[".", ","] | None, Flag(section=READING), NEEDS_DATA] = Field(
        default=None,
        description=(
            "Read numbers with this decimal mark. You need it only if a value such as 1,234 is "
            "ambiguous."
        ),
    )
    date_format: Annotated[str | None, Flag("FORMAT", section=READING), NEEDS_DATA] = Field(
        default=None,
        description=(
            "Read dates in this format, such as %d/%m/%Y. You need it only if the dates are "
            "ambiguous."
        ),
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
