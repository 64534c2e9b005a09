"""The commands. Each parses its flags, calls the Python API and prints the result."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from analysis.report.text import printable
from regret.api import STUDY_TYPES, Export, Import, Report, Runnable, Study, Verify, load_study
from regret.cli.completion import complete_file, complete_folder
from regret.cli.options import (
    SectionedCommand,
    SectionedOption,
    given_options,
    only_value,
    parameters,
    summary,
)
from regret.config.base import Flag
from regret.engine.signals import on_interrupt
from streams.errors import ON_COMMAND_LINE, InputError

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
_STUDY_OPTION = click.Option(
    ["--study"],
    multiple=True,
    metavar="FILE",
    help="Read settings from a TOML file. Options on the command line override them.",
    shell_complete=complete_file,
)
_DRY_RUN_OPTION = SectionedOption(
    ["--dry-run"],
    Flag(position=8),
    is_flag=True,
    help="Estimate the remaining requests, tokens and cost, and show a prompt. Nothing is sent.",
)


@click.group(context_settings=_SETTINGS)
@click.version_option(package_name="regret-sim")
def regret() -> None:
    """Measure how well language models and classical models learn from a stream of examples.

    Start with `regret simulate --help`.
    """


regret.command_class = SectionedCommand


def _width() -> int:
    return shutil.get_terminal_size().columns


def _print_note(text: str) -> None:
    click.echo(printable(text), err=True)


def _confirm(question: str) -> bool:
    try:
        # The run's own handler only asks it to stop, which it cannot do while it waits here.
        with on_interrupt():
            return click.confirm(question, err=True)
    except click.Abort:
        return False


@contextmanager
def _exit_codes() -> Iterator[None]:
    """Make errors name flags, and turn bad input and interrupts into exit codes."""
    before = ON_COMMAND_LINE.set(True)
    try:
        yield
    except InputError as error:
        _print_note(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        ON_COMMAND_LINE.reset(before)


def _run_and_print(command: Runnable, folder: Path | None) -> None:
    """Run a command and print its results. Exit with status 1 if they are incomplete."""
    results = command.run(confirm=_confirm if sys.stdin and sys.stdin.isatty() else None)
    # click drops the colours if the output is not a terminal.
    click.echo(results.text(_width(), colour=not os.environ.get("NO_COLOR")))
    if folder:
        _print_note(f"\nReport: {folder / 'report.html'}")
        _print_note(f"LaTeX: {folder / 'paper' / 'main.tex'}")
    if results.problems:
        for problem in results.problems:
            _print_note(problem)
        _print_note(
            "The run is incomplete. The finished steps are kept. Run the same command again to "
            "continue."
        )
        sys.exit(1)


def _print_costs(study: Study) -> None:
    """Print what `--dry-run` shows: each model's estimate, and a sample of each prompt."""
    from regret.llm.cost.estimate import as_table

    estimates = study.dry_run()
    click.echo(
        as_table(estimates).text(_width())
        if estimates
        else "The study has no language model, so it sends no requests. Add one with --llm."
    )
    for preview in dict.fromkeys(each.preview for each in estimates if each.preview):
        click.echo("\n" + printable(str(preview)))


def _make_settings(
    kind: type[Study | Report], study_files: tuple[str, ...], values: dict[str, Any]
) -> Study | Report:
    """Build a study or a report from its flags, on top of the file that `--study` names."""
    options = given_options(kind, values)
    if study_files:
        return load_study(only_value("study", study_files), command=kind.command, **options)
    return kind(**options)


def _add_study_command(kind: type[Study]) -> None:
    def callback(study: tuple[str, ...], dry_run: bool, **values: Any) -> None:
        with _exit_codes():
            settings = _make_settings(kind, study, values)
            assert isinstance(settings, Study)
            if dry_run:
                _print_costs(settings)
            else:
                _run_and_print(settings, settings.folder)

    params = [*parameters(kind), _STUDY_OPTION, _DRY_RUN_OPTION]
    regret.add_command(SectionedCommand(kind.command, _SETTINGS, callback, params, summary(kind)))


for _study_type in STUDY_TYPES:
    _add_study_command(_study_type)


@regret.command(
    "report",
    context_settings=_SETTINGS,
    params=[*parameters(Report), _STUDY_OPTION],
    help=summary(Report),
)
def _report(study: tuple[str, ...], **values: Any) -> None:
    with _exit_codes():
        if not study and not values["runs"]:
            raise InputError("Name the folder of at least one run, such as results/simulate.")
        settings = _make_settings(Report, study, values)
        _run_and_print(settings, settings.folder)


@regret.command(
    "import", context_settings=_SETTINGS, params=parameters(Import), help=summary(Import)
)
def _import(**values: Any) -> None:
    with _exit_codes():
        settings = Import(**given_options(Import, values))
        _run_and_print(settings, Path(settings.out).expanduser() if settings.out else None)


@regret.command(
    "export", context_settings=_SETTINGS, params=parameters(Export), help=summary(Export)
)
def _export(**values: Any) -> None:
    with _exit_codes():
        export = Export(**given_options(Export, values))
        if export.out:
            _print_note(f"Wrote {export.write():,} questions to {export.out}.")
        else:
            sys.stdout.writelines(export.lines())


@regret.command(
    "verify", context_settings=_SETTINGS, params=parameters(Verify), help=summary(Verify)
)
def _verify(**values: Any) -> None:
    with _exit_codes():
        found = Verify(**given_options(Verify, values)).run()
    click.echo(found.text(_width()))
    if not found.passed:
        sys.exit(1)
    sys.exit(0 if found.verdicts_checked else 3)


@regret.command(context_settings=_SETTINGS)
@click.argument("folder", metavar="DIR", shell_complete=complete_folder)
def status(folder: str) -> None:
    """Show a run's progress and spending, even while it is running."""
    from regret.commands.status import load_status

    with _exit_codes():
        click.echo(load_status(folder).text(_width()))


@regret.command("list")
def list_catalogs() -> None:
    """List the built-in datasets, learners and providers."""
    from analysis.report.tables import Table
    from regret.config.providers import PROVIDERS
    from regret.learners import catalog as learners
    from streams import catalog as datasets
    from streams.built_in import DATASET_NAMES

    def groups(name: str, among: dict[str, tuple[str, ...]]) -> str:
        return ", ".join(group for group in among if name in among[group] and group != "all")

    tables = [
        Table(
            "Datasets",
            ["name", "groups"],
            [[name, groups(name, datasets.GROUPS)] for name in DATASET_NAMES],
            "The group `all` has the paper's 17 datasets. Only diabetes is real data.",
        ),
        Table(
            "Learners",
            ["name", "title", "groups"],
            [
                [name, entry.title, groups(name, learners.GROUPS)]
                for name, entry in learners.CATALOG.items()
                if name not in learners.KNN_SEARCH
            ]
            + [[learners.HEDGE, "A weighted mix of the run's other learners", ""]]
            + [["conformal:NAME", "NAME, with its own errors as a distribution", ""]],
            "The group `all` has the paper's 26 learners. The group `knn_search` has its 70 KNN "
            f"variants, with names such as {next(iter(learners.KNN_SEARCH))}.",
        ),
        Table(
            "Providers",
            ["name", "key"],
            [[name, " or ".join(each.key_variables) or "none"] for name, each in PROVIDERS.items()],
        ),
    ]
    click.echo("\n\n".join(table.text(_width()) for table in tables))
