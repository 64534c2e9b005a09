"""Write docs/options.md and docs/api.md from the help texts and docstrings in the code.

Run `python tools/generate_reference.py` after changing any of those. A test fails until you do.
"""

import ast
import inspect
import re
import textwrap
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from pydantic.fields import FieldInfo

import regret
from regret.api import STUDY_TYPES
from regret.cli.commands import regret as cli
from regret.cli.examples import EXAMPLES
from regret.cli.options import FROM_PYTHON, place_of, sorted_options
from regret.config.base import HELP_SECTIONS, PARAMETERS, Settings, describe_field

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "<!-- Written by tools/generate_reference.py. To change this page, edit the code. -->"
STUDIES = [study.command for study in STUDY_TYPES]

OPTIONS_INTRODUCTION = """\
# Commands and options

`regret COMMAND --help` shows the same texts. Nearly every option is also a keyword argument in the
[Python API](api.md) and a key in a [study file](regret.md#study-files). The brackets after an
option give its Python name, type and default.

## Shell completion

Add the line for your shell to its start-up file. Tab then completes options, their values, paths,
and the names of datasets and learners. This works for `regret`, but not for `python -m regret`.
Only bash has been tested.

- bash 4.4 or newer: `eval "$(_REGRET_COMPLETE=bash_source regret)"`
- zsh: `eval "$(_REGRET_COMPLETE=zsh_source regret)"`
- fish: `_REGRET_COMPLETE=fish_source regret | source`"""

API_INTRODUCTION = """\
# Python API

Every name on this page is available after `import regret`. For a whole example, see
[Run a regret study](regret.md#from-python)."""


def type_name(annotation: Any) -> str:
    """Return a type as a user would write it, without its module or its validators."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return type_name(arguments[0])
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(type_name, arguments))
    if origin:
        return f"{origin.__name__}[{', '.join(map(type_name, arguments))}]"
    return "None" if annotation is types.NoneType else annotation.__name__


def declaration(name: str, field: FieldInfo) -> str:
    """Return a setting's name, type and default. A long default, such as a template, is elided."""
    text = f"{name}: {type_name(field.annotation)}"
    if field.is_required():
        return f"`{text}`"
    default = repr(field.default)
    return f"`{text} = {default if len(default) <= 70 else '...'}`"


def fields_of(command: str) -> dict[str, FieldInfo]:
    """Return the settings of a command's public class. `status` and `list` have none."""
    name = command.capitalize()
    return getattr(regret, name).model_fields if name in regret.__all__ else {}


def options_of(command: str) -> list[tuple[str, str]]:
    """Return the section and the list item of each of a command's options, as `--help` has them."""
    items = []
    for option in sorted_options(cli.commands[command].params):
        usage = option.opts[0] if option.is_flag else f"{option.opts[0]} {option.metavar}"
        item = f"- **`{usage}`**"
        if field := fields_of(command).get(option.name or ""):
            _, marker, python_only = describe_field(field).partition(FROM_PYTHON)
            item += (
                f" ({declaration(option.name or '', field)}). {option.help}{marker}{python_only}"
            )
        else:
            item += f". {option.help}"
        items.append((place_of(option).section, item))
    return items


def describe_command(name: str) -> Iterator[str]:
    """Yield the paragraphs on a command: its usage, its purpose and its examples."""
    command = cli.commands[name]
    yield f"## {name}"
    yield f"`regret {name} {' '.join(command.collect_usage_pieces(click.Context(command)))}`"
    yield inspect.cleandoc(command.help or "").strip()
    yield "\n".join(f"- {purpose} `{line}`" for purpose, line in EXAMPLES.get(name, {}).items())


def options_page() -> Iterator[str]:
    """Yield the paragraphs of docs/options.md. An option that commands share is listed once."""
    yield OPTIONS_INTRODUCTION
    studies_with: dict[tuple[str, str], list[str]] = {}
    for study in STUDIES:
        yield from describe_command(study)
        for option in options_of(study):
            studies_with.setdefault(option, []).append(f"`{study}`")
    yield "## Options of the studies"
    yield "An option applies to all three studies, unless its entry says otherwise."
    for heading in HELP_SECTIONS:
        yield f"### {heading}"
        yield "\n".join(
            item if len(studies) == len(STUDIES) else f"{item} *Only {' and '.join(studies)}.*"
            for (section, item), studies in studies_with.items()
            if section == heading
        )
    for name in [name for name in cli.commands if name not in STUDIES]:
        yield from describe_command(name)
        options = options_of(name)
        own = [option[1] for option in options if option not in studies_with]
        if own:
            yield "Its options are:"
            yield "\n".join(own)
        if shared := [option[1] for option in options if option in studies_with]:
            flags = ", ".join(f"`{re.findall(r'--[a-z-]+', item)[0]}`" for item in shared)
            yield f"It also takes these [options of the studies](#options-of-the-studies): {flags}."


def describe_docstring(docstring: str) -> Iterator[str]:
    """Yield a NumPy-style docstring's paragraphs as Markdown."""
    for paragraph in docstring.strip().split("\n\n"):
        body = re.sub(r"\A\w+\n-+\n", "", paragraph)
        if body.startswith(">>>"):
            yield f"```pycon\n{body}\n```"
        elif body != paragraph:
            entries = re.findall(r"^(\S.*)\n((?: .*\n?)+)", body, re.MULTILINE)
            yield "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in entries)
        else:
            yield paragraph


def signature(name: str, definition: Any) -> str:
    """Return the signature of a function or a dataclass, with its types as the source has them."""
    node = ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]
    if isinstance(node, ast.ClassDef):
        fields = [ast.unparse(each) for each in node.body if isinstance(each, ast.AnnAssign)]
        return f"`{name}({', '.join(fields).replace('_: KW_ONLY', '*')})`" if fields else ""
    assert isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    assert node.returns
    arguments = re.sub(r"^self(, )?", "", ast.unparse(node.args))
    prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    return f"`{prefix}{name}({arguments}) -> {ast.unparse(node.returns)}`".replace("'", "")


def describe_settings(kind: type[Settings]) -> Iterator[str]:
    """Yield the paragraphs on a class's parameters. Those that are options are only linked."""
    name = kind.__name__.lower()
    command = name if name in cli.commands else "simulate"
    flags = {each.name for each in cli.commands[command].params if isinstance(each, click.Option)}
    options = {key: field for key, field in fields_of(command).items() if key in flags}
    own = {
        key: field
        for key, field in kind.model_fields.items()
        if key not in options or options[key].description != field.description
    }
    yield "\n".join(f"- {declaration(key, own[key])}. {describe_field(own[key])}" for key in own)
    link = "options.md#" + ("options-of-the-studies" if command in STUDIES else command)
    if name == command:
        yield f"Each [option of `regret {command}`]({link}) is a keyword argument too."
    elif shared := [f"`{key}`" for key in kind.model_fields if key not in own]:
        yield f"It also takes these [options]({link}): {', '.join(shared)}."


# The other public attributes of these classes are for Regret's own use.
METHODS = {
    "Simulate": ["run", "run_async", "dry_run"],
    "Export": ["questions", "lines", "write"],
    "Verify": ["run"],
    "Results": ["complete", "findings", "figure", "text"],
}


def describe_methods(kind: type) -> Iterator[str]:
    """Yield the paragraphs on a class's methods. Those that `Simulate` has too are only linked."""
    for name in METHODS.get(kind.__name__, []):
        member = getattr(kind, name)
        yield f"### {kind.__name__}.{name}"
        if not isinstance(member, property):
            yield signature(name, member)
        yield from describe_docstring(inspect.getdoc(member) or "")
    shared = [f"`{name}`" for name in METHODS["Simulate"] if hasattr(kind, name)]
    if shared and kind.__name__ not in METHODS:
        yield f"It has these methods of [`Simulate`](#simulate): {', '.join(shared)}."


def api_page() -> Iterator[str]:
    """Yield the paragraphs of docs/api.md."""
    yield API_INTRODUCTION
    for name in regret.__all__:
        definition = getattr(regret, name)
        docstring = inspect.getdoc(definition) or ""
        yield f"## {name}"
        if inspect.isclass(definition) and issubclass(definition, Settings):
            yield from describe_docstring(docstring.partition(PARAMETERS)[0])
            yield from describe_settings(definition)
        else:
            if definition is not regret.Results:  # Only Regret makes one.
                yield signature(name, definition)
            yield from describe_docstring(docstring)
        if inspect.isclass(definition):
            yield from describe_methods(definition)


def pages() -> dict[Path, str]:
    """Return the text of each generated page, by its path."""
    paragraphs = {"options.md": options_page(), "api.md": api_page()}
    return {
        DOCS / name: "\n\n".join(filter(None, [*page, NOTICE])) + "\n"
        for name, page in paragraphs.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
