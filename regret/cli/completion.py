"""Tell click's shell completion what the values of options can be."""

from collections.abc import Callable

import click
from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def complete_file(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    """Let the shell complete the path of a file."""
    return [CompletionItem(typed, type="file")]


def complete_folder(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    """Let the shell complete the path of a folder."""
    return [CompletionItem(typed, type="dir")]


def completer(option: str, metavar: str) -> Completer:
    """Return the function that completes an option's value, given its placeholder in `--help`."""

    def complete_name(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
        earlier, comma, last = typed.rpartition(",")
        names = _names(option, metavar)
        return [CompletionItem(earlier + comma + name) for name in names if name.startswith(last)]

    if metavar == "FILE":
        return complete_file
    return complete_folder if metavar.startswith("DIR") else complete_name


def _names(option: str, metavar: str) -> list[str]:
    """Return an option's choices, or its catalog's names. A catalog is loaded only if needed."""
    if option == "learners":
        from regret.learners.catalog import CATALOG, GROUPS, HEDGE

        return [*CATALOG, *GROUPS, HEDGE]
    if option == "datasets":
        from streams import built_in, catalog

        return [*built_in.DATASET_NAMES, *catalog.GROUPS]
    return metavar.split("|") if "|" in metavar or metavar.islower() else []
