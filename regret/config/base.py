"""The base class of all settings, and the metadata that their fields carry.

One field defines an option in all three places: as a Python argument, as a key of a study file
and as a command-line flag. Its `Flag` says how the command line takes it, and each `Requirement`
says what it needs in order to have an effect.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from streams.errors import InputError, setting, unknown

PARAMETERS = "Parameters\n----------"
"""The heading under which a class's docstring lists its fields."""

_MAX_INTEGER = 10**18
"""Sums of a few such numbers still fit the 64 bits of an array's elements."""

BASICS: Final = "Main options"
SCORING: Final = "Scoring and verdicts"
STREAMS: Final = "Changing the examples"
DATA: Final = "Your own data"
READING: Final = "Reading an unusual file"
MODELS: Final = "Language models"
REQUESTS: Final = "Cost, rate limits and retries"
LAYOUT: Final = "Tables and figures"
RUNNING: Final = "Speed and reuse"
HELP_SECTIONS = (BASICS, SCORING, STREAMS, DATA, READING, MODELS, REQUESTS, LAYOUT, RUNNING)
"""The headings of `--help`, in order."""


@dataclass(frozen=True)
class Flag:
    """How the command line takes an option. A field without one gets these defaults."""

    metavar: str = ""
    """The placeholder for its value in `--help`. By default it follows from the field's type."""
    form: Literal["value", "list", "repeated", "argument", "arguments", "none"] = "value"
    """One value; a list with commas; a flag to repeat; one or more positional; or no flag."""
    parse_pair: Callable[[str], tuple[str, Any]] | None = None
    """For a dict, splits the text of each repeated flag into a key and a value."""
    section: str = BASICS
    position: int = 100
    """Within a section, `--help` sorts by this, and then by the order of the fields."""


@dataclass(frozen=True)
class StudyContents:
    """A study's settings, with what is known only once its learners have been loaded."""

    settings: Any
    has_refitted_learners: bool
    has_async_learners: bool


@dataclass(frozen=True)
class Requirement:
    """Something that an option needs. Without it, giving the option is an error."""

    is_met: Callable[[StudyContents], object]
    describe: Callable[[], str]
    """Completes "it needs ...". It is a function, as flags and arguments are spelled apart."""


def split_commas(value: Any) -> Any:
    """Turn `"a,b"`, or any iterable but a mapping, into a list. Return other values unchanged."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return list(value)
    return value


def as_list(value: Any) -> list[Any]:
    """Return a list or a tuple as a list, and any other value as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def in_form(pattern: str, form: str) -> AfterValidator:
    """Return a validator that refuses text unless it matches, saying that it must be `form`."""

    def check(text: str | None) -> str | None:
        if text is not None and not re.fullmatch(pattern, text):
            raise ValueError(f"must be {form}")
        return text

    return AfterValidator(check)


CommaSeparated = BeforeValidator(split_commas)
"""Lets a list be written as `a,b`."""

# A field's type is what an editor lets a caller pass, so these are as wide as what is accepted.
Names = Annotated[Sequence[str], CommaSeparated]
Location = Annotated[str | Path, AfterValidator(lambda location: Path(location))]
Locations = Annotated[Sequence[Location] | Path, BeforeValidator(as_list)]


def as_paths(locations: Sequence[str | Path] | Path) -> list[Path]:
    """Return the value of a `Locations` field as a list of paths, with `~` expanded."""
    return [Path(location).expanduser() for location in as_list(locations)]


def describe_field(field: FieldInfo) -> str:
    """Return an option's help text, with its default unless that is empty or already given."""
    text = field.description or ""
    if field.is_required() or field.default in (None, "", [], {}) or field.annotation is bool:
        return text
    default = ", ".join(map(str, as_list(field.default)))
    return text if "The default is" in text else f"{text} The default is {default}."


class Settings(BaseModel):
    """Immutable, validated options. A mistake raises `InputError`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(_explain(error)) from None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, settings: Any) -> Any:
        if isinstance(settings, dict):
            for key in settings:
                if key not in cls.model_fields:
                    raise unknown("setting", key, cls.model_fields)
        return settings

    @field_validator("*")
    @classmethod
    def _refuse_huge_integers(cls, value: Any) -> Any:
        if isinstance(value, int) and abs(value) > _MAX_INTEGER:
            raise ValueError(f"is too large: the limit is {_MAX_INTEGER:,}")
        return value

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        """List the fields in the docstring, since `help()` would show only `**settings`."""
        lines = [
            f"{name}\n{textwrap.indent(textwrap.fill(describe_field(field), 88), '    ')}"
            for name, field in cls.model_fields.items()
        ]
        summary = inspect.cleandoc(cls.__doc__ or "")
        cls.__doc__ = "\n".join([summary, "", PARAMETERS, *lines])
        cls.__pydantic_on_complete__()

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        """Replace the signature that pydantic makes, which is cluttered with validators."""
        cls.__signature__ = inspect.Signature(
            [
                inspect.Parameter(
                    name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=inspect.Parameter.empty if field.is_required() else field.default,
                )
                for name, field in cls.model_fields.items()
            ]
        )


def refuse_unused(settings: Settings, names: Iterable[str], *, needs: str) -> None:
    """Raise `InputError` if any of these options was given, saying what it `needs`.

    An option at its default does not count as given, since a saved study file lists them all.
    """
    for name in names:
        if getattr(settings, name) != type(settings).model_fields[name].default:
            raise InputError(
                f"{setting(name)} does not apply: it needs {needs}. Leave it out, or change the "
                "other options."
            )


def _explain(error: ValidationError) -> str:
    """Return pydantic's first complaint as one sentence that names the option."""
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return str(cause)
    message = first["msg"].removeprefix("Value error, ")
    names = [part for part in first["loc"] if isinstance(part, str)]
    if not names:
        return f"{message}."
    if first["type"] == "missing":
        message = "is required" if len(first["loc"]) == 1 else "has too few values"
    # The option replaces pydantic's subject, as in "Input should be", and its jargon is dropped.
    message = re.sub(r"^[A-Z][a-z]+ (?=should)| after validation|, unable to parse.*", "", message)
    return f"{setting(names[0])}{' ' if message[0].islower() else ': '}{message}."
