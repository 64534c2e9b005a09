"""`regret simulate`, `plateau`, `compare`, `report`, `import` and `list`."""

import shutil
import signal
import sys
from typing import Any

import click

from regret.cli.options import Command, given, parameters
from regret.studies import settings
from streams.errors import InputError

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


@click.group(context_settings=_SETTINGS)
@click.version_option(package_name="regret-sim")
def regret() -> None:
    """Online-learning regret of LLMs, scikit-learn models and heuristics."""


def _width() -> int:
    return shutil.get_terminal_size().columns


def _say(text: str) -> None:
    from analysis.text import printable

    click.echo(printable(text), err=True)


def _confirm(question: str) -> bool:
    # asyncio's handler only asks the task to stop, which it cannot do while it waits here.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        return False
    finally:
        signal.signal(signal.SIGINT, handler)


def _execute(kind: type[settings.Command], values: dict[str, Any]) -> int:
    path, dry_run = values.pop("study", None), values.pop("dry_run", False)
    command: settings.Command
    if path:
        from regret.studies.toml import load_study

        command = load_study(path, command=kind.command, **values)
    elif kind is settings.Report and "runs" not in values:
        raise InputError("Name the folder of at least one run, such as results/simulate.")
    else:
        command = kind(**values)
    if dry_run and isinstance(command, settings.Study):
        from regret.llm.forecast import as_table

        forecasts = command.dry_run()
        click.echo(as_table(forecasts).text(_width()) if forecasts else "No --llm, so no requests.")
        return 0
    results = command.run(confirm=_confirm if sys.stdin and sys.stdin.isatty() else None)
    click.echo(results.text(_width()))
    if command.out or not isinstance(command, settings.Import):
        _say(f"\nReport: {command.folder / 'report.html'}")
    for problem in results.problems:
        _say(problem)
    if results.problems:
        _say(
            "The run is incomplete. What is done is kept, and its command will try the rest again."
        )
    return 1 if results.problems else 0


def _add(kind: type[settings.Command]) -> None:
    def callback(**values: Any) -> None:
        try:
            sys.exit(_execute(kind, given(values)))
        except InputError as error:
            _say(f"Error: {error}")
            sys.exit(2)
        except KeyboardInterrupt:
            sys.exit(130)

    params = list(parameters(kind))
    if issubclass(kind, settings.Scoring):
        text = "Settings from a TOML file, which options override."
        params.append(click.Option(["--study"], metavar="FILE", help=text))
    if issubclass(kind, settings.Study):
        text = "Show the requests, tokens and cost still to come; send nothing."
        params.append(click.Option(["--dry-run"], is_flag=True, help=text))
    regret.add_command(Command(kind.command, _SETTINGS, callback, params, kind.__doc__))


for _kind in (
    settings.Simulate,
    settings.Plateau,
    settings.Compare,
    settings.Report,
    settings.Import,
):
    _add(_kind)


@regret.command("list")
def list_catalogs() -> None:
    """Show the datasets, learners and providers."""
    from analysis.tables import Table
    from regret.learners import catalog as learners
    from regret.llm.providers import PROVIDERS
    from streams import catalog as datasets

    def groups(name: str, among: dict[str, tuple[str, ...]]) -> str:
        return ", ".join(group for group in among if name in among[group] and group != "all")

    tables = [
        Table(
            "Datasets",
            ["name", "groups"],
            [
                [name, groups(name, datasets.GROUPS)]
                for name in [*datasets.CATALOG, datasets.DIABETES]
            ],
            "The group `all` is the paper's 17, which are synthetic. diabetes is real.",
        ),
        Table(
            "Learners",
            ["name", "title", "groups"],
            [
                [name, entry.title, groups(name, learners.GROUPS)]
                for name, entry in learners.CATALOG.items()
                if name not in learners.KNN_SEARCH
            ]
            + [[learners.HEDGE, "Mixes the run's others", ""]],
            "The group `all` is the paper's 26, and `knn_search` its 70 KNN variants, with names "
            f"such as {next(iter(learners.KNN_SEARCH))}.",
        ),
        Table(
            "Providers",
            ["name", "key"],
            [[name, " or ".join(each.key_variables) or "none"] for name, each in PROVIDERS.items()],
        ),
    ]
    click.echo("\n\n".join(table.text(_width()) for table in tables))
