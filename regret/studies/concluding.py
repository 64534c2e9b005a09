"""From a record to its results and files."""

import os
import shlex
from collections.abc import Iterable

from analysis.results import Context, Results
from analysis.steps import score
from analysis.views import comparison, online, plateau
from regret.learners import catalog
from regret.outputs import Outputs
from regret.record import Record
from regret.studies.comparators import Comparators
from regret.studies.settings import Scoring
from regret.studies.toml import DATA_FILE
from streams.catalog import RANK_GROUPS
from streams.errors import unknown

_COLOUR_ORDER = list(dict.fromkeys([*catalog.GROUPS["default"], *catalog.CATALOG]))


def check_contrasts(settings: Scoring, learners: Iterable[str]) -> None:
    known = list(learners)
    for name in (name for pair in settings.contrast for name in pair if name not in known):
        raise unknown("learner in --contrast", name, known)


def conclude(record: Record, settings: Scoring, comparators: Comparators | None) -> Results:
    context = Context(
        record.learners,
        record.replies,
        settings.loss,
        drop_runs=settings.on_invalid == "drop-run",
        contrasts=settings.contrast,
        catalog=_COLOUR_ORDER,
        search=catalog.GROUPS["knn_search"],
    )
    questions, notes, problems = record.questions, list[str](), list[str]()
    steps = score(questions, record.predictions, settings.loss)
    if comparators:
        chosen, notes, problems = comparators.choose(questions, record.predictions, settings.loss)
        results = online.analyse(questions, steps, chosen, comparators.rules, context)
    elif record.command == "plateau":
        results = plateau.analyse(questions, steps, getattr(settings, "tolerance"), context)  # noqa: B009
    else:
        results = comparison.analyse(questions, steps, RANK_GROUPS, context)
    results.notes, results.problems = record.notes + notes, record.problems + problems
    return results


def publish(
    results: Results, command: str, study: str, outputs: Outputs, more: dict[str, bytes]
) -> None:
    path = shlex.quote(os.path.relpath(outputs.folder / "study.toml"))
    files = dict(results.files(f"python -m regret.{command} --study {path}", study))
    # Data saved from memory may be what this very run read, by way of its study.toml.
    outputs.write(files | more | {"study.toml": study.encode()}, keep=[DATA_FILE])
