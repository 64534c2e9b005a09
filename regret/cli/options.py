"""Make command-line options from the fields of a settings class, and read their values back."""

import re
import typing
from collections.abc import Container, Iterable
from typing import Any

import click
from pydantic.fields import FieldInfo

from regret.cli.completion import completer
from regret.cli.examples import EXAMPLES
from regret.config.base import HELP_SECTIONS, PARAMETERS, Flag, Settings, describe_field
from streams.errors import InputError, flag

FROM_PYTHON = " From Python, "
"""From these words on, a field's help is left out of `--help`."""


class SectionedOption(click.Option):
    """An option that knows its place in `--help`."""

    def __init__(self, names: list[str], place: Flag, **arguments: Any) -> None:
        super().__init__(names, **arguments)
        self.place = place


class SectionedCommand(click.Command):
    """A command whose `--help` shows examples, and then its options under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if examples := EXAMPLES.get(self.name or ""):
            with formatter.section("Examples"):
                for purpose, line in examples.items():
                    formatter.write_text(purpose)
                    formatter.write(f"    {line}\n")  # Not wrapped, so that it can be copied.
        options = sorted_options(self.get_params(ctx))
        for section in HELP_SECTIONS:
            rows = [p.get_help_record(ctx) for p in options if place_of(p).section == section]
            if shown := [row for row in rows if row]:
                with formatter.section(section):
                    formatter.write_dl(shown, col_max=24)


def place_of(option: click.Option) -> Flag:
    """Return an option's section and position in `--help`."""
    return option.place if isinstance(option, SectionedOption) else Flag()


def sorted_options(parameters: Iterable[click.Parameter]) -> list[click.Option]:
    """Return the options among these parameters, in the order of their positions in `--help`."""
    options = [each for each in parameters if isinstance(each, click.Option)]
    return sorted(options, key=lambda each: place_of(each).position)


def summary(settings_type: type[Settings]) -> str:
    """Return a class's docstring without its example and its parameters, which are for Python."""
    return (settings_type.__doc__ or "").partition(PARAMETERS)[0].partition(">>>")[0]


def parameters(settings_type: type[Settings]) -> list[click.Parameter]:
    """Return a click parameter for each field.

    None has a default, so that only what the user gives overrides a study file.
    """
    fields = settings_type.model_fields.items()
    flags = {name: field for name, field in fields if _flag_of(field).form != "none"}
    return [_parameter(name, field, _help(field, flags)) for name, field in flags.items()]


def _flag_of(field: FieldInfo) -> Flag:
    return next((each for each in field.metadata if isinstance(each, Flag)), Flag())


def _help(field: FieldInfo, options: Container[str]) -> str:
    """Return a field's help without what is only for Python, and with `options` named as flags."""
    text = describe_field(field).partition(FROM_PYTHON)[0]
    text = re.sub(r"`(\w+)`", lambda word: flag(word[1]) if word[1] in options else word[0], text)
    return f"{text} You can repeat this option." if _flag_of(field).form == "repeated" else text


def _parameter(name: str, field: FieldInfo, text: str) -> click.Parameter:
    spec = _flag_of(field)
    metavar = spec.metavar or _metavar(field.annotation)
    shown: dict[str, Any] = {"metavar": metavar, "shell_complete": completer(name, metavar)}
    if spec.form == "argument":
        return click.Argument([name], **shown)
    if spec.form == "arguments":
        return click.Argument([name], nargs=-1, required=False, **shown)
    if field.annotation is bool:
        on_or_off = f"{flag(name)}/{flag(f'no_{name}')}"
        return SectionedOption([on_or_off, name], spec, default=None, help=text)
    # Every flag is `multiple`. Otherwise click would silently keep the last of two values.
    return SectionedOption([flag(name), name], spec, multiple=True, help=text, **shown)


def _metavar(annotation: Any) -> str:
    """Return the placeholder for a value of this type: its choices, N or NAME."""
    for option in (annotation, *typing.get_args(annotation)):
        if typing.get_origin(option) is typing.Literal:
            return "|".join(typing.get_args(option))
        if option in (int, float):
            return "N"
    return "NAME"


def given_options(settings_type: type[Settings], values: dict[str, Any]) -> dict[str, Any]:
    """Turn what click has parsed into keyword arguments, leaving out what was not given."""
    return {
        name: _combine(name, value, _flag_of(settings_type.model_fields[name]))
        for name, value in values.items()
        if value not in (None, ())
    }


def _combine(name: str, value: Any, spec: Flag) -> Any:
    """Combine the values of a flag that may have been given several times."""
    if spec.parse_pair:
        return _as_dict(name, map(spec.parse_pair, value))
    if spec.form in ("repeated", "arguments") or not isinstance(value, tuple):
        return value
    if spec.form == "list":
        return ",".join(value)
    return only_value(name, value)


def only_value(name: str, values: tuple[str, ...]) -> str:
    """Return the value of a flag that takes one, or raise `InputError` if it was given two."""
    if len(set(values)) > 1:
        raise InputError(f"{flag(name)} was given twice with different values. Give it only once.")
    return values[0]


def _as_dict(option: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise InputError(
                f"{flag(option)} gives {name!r} two different values. Give it only one."
            )
    return values
