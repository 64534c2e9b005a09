"""`export`: write a run's open questions and prompts, for a model that Regret cannot call."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from analysis.run_data import RunData
from analysis.stats.steps import QUESTION
from regret.commands.report import LoadedRun, load_with_settings
from regret.config.base import refuse_unused
from regret.config.commands import ExportSettings
from regret.config.models import default_prompt_names, find_prompts
from regret.config.prompt import Prompt
from regret.config.study import MAX_STEPS, StudySettings
from regret.config.study_file import PYTHON_ONLY, TABLE_FILES
from regret.engine.cases import Cases
from regret.engine.imports import differ, load_imports
from regret.llm.learner import name_with
from regret.llm.prompts.rendering import Prompts
from regret.llm.prompts.turns import as_messages
from regret.questions import Case
from regret.store import read_store
from regret.studies.catalog import STUDIES
from regret.studies.datasets import dataset_specs, identity_of, load_sources
from regret.studies.plan import with_defaults
from regret.studies.rereading import for_rereading
from streams.errors import InputError, cannot_write, setting


def open_questions(settings: ExportSettings) -> Iterator[dict[str, Any]]:
    """Yield each of the run's questions that has no imported prediction under this name."""
    folder = Path(settings.run).expanduser()
    with read_store(folder) as store:
        run = load_with_settings(store)
        data = run.saved.data
        imported = load_imports(store, data, run.settings.prompt)
    study: StudySettings = settings.study or _saved_study(run, folder)
    identities = {name: info.identity for name, info in data.datasets.items()}
    cases = _draw_cases(study, data, folder)
    if study.command != "plateau":
        refuse_unused(settings, ["llm_queries"], needs="a plateau run")
    queries = settings.llm_queries or study.design.llm_queries or MAX_STEPS

    runs_prompts = [*default_prompt_names(study), *(prompt.name for prompt in study.prompt)]
    chosen = find_prompts(settings.prompts or runs_prompts, study)
    prompts = {name_with(settings.name, prompt): prompt for prompt in chosen}
    if taken := prompts.keys() & data.learners.keys():
        raise InputError(
            f"The run already has a learner called {min(taken)!r}. Choose another "
            f"{setting('name')}."
        )
    for name, prompt in prompts.items():
        answered = set(imported[name].select(QUESTION).iter_rows() if name in imported else ())
        for case in cases:
            for question in _questions(case, prompt, queries, identities[case.stream.dataset]):
                if tuple(question[key] for key in QUESTION) not in answered:
                    yield {"learner": name} | question


def json_lines(settings: ExportSettings) -> Iterator[str]:
    """Yield each open question as a line of JSON."""
    return (json.dumps(question) + "\n" for question in open_questions(settings))


def write_questions(settings: ExportSettings) -> int:
    """Write the open questions to the new file `out`, and return how many there are."""
    if settings.out is None:
        raise InputError(f"Say which file to write, with {setting('out')}.")
    path, count = Path(settings.out).expanduser(), 0
    if path.exists():  # It may hold predictions by now.
        raise InputError(f"{path} already exists. Choose another {setting('out')}.")
    try:
        with path.open("x", encoding="utf-8") as file:
            for line in json_lines(settings):
                file.write(line)
                count += 1
    except OSError as error:
        raise cannot_write(path.parent, error) from None
    except InputError:
        path.unlink()
        raise
    return count


def _saved_study(run: LoadedRun, folder: Path) -> StudySettings:
    """Return the run's settings without its learners, if its datasets can be loaded from them."""
    study = run.settings.model_copy(update={"learners": [], "llm": []})
    copies = [folder / name for name in TABLE_FILES.values()]
    lacks_data = any(str(copy) in study.tables.values() and not copy.exists() for copy in copies)
    if lacks_data or any(spec and spec.use == PYTHON_ONLY for spec in dataset_specs(study)):
        raise InputError(
            f"The run in {folder} took its data or a function from Python. Export it from Python, "
            "with regret.Export(run=folder, study=study)."
        )
    return study


def _draw_cases(study: StudySettings, data: RunData, folder: Path) -> Cases:
    """Draw the study's cases again. They must still have the run's identities and targets."""
    study = with_defaults(study)
    sources = load_sources(for_rereading(study, data.datasets), notes=[])
    changed = InputError(
        f"The data has changed since the run in {folder}. Run the study again, and then export it."
    )
    identities = {name: info.identity for name, info in data.datasets.items()}
    if {source.name: identity_of(source, study) for source in sources} != identities:
        raise changed
    draw_cases = STUDIES[study.command].draw_cases
    cases = Cases(case for source in sources for case in draw_cases(study, source, []))
    both = cases.frame.join(data.questions, on=QUESTION)
    if not both.filter(differ(pl.col("target"), pl.col("target_right"))).is_empty():
        raise changed
    return cases


def _questions(case: Case, prompt: Prompt, queries: int, identity: str) -> Iterator[dict[str, Any]]:
    """Yield the fields of a line for each of one case's prompts."""
    dataset, seed = case.stream.dataset, case.stream.seed
    prompts, extra = Prompts(case, prompt, queries), dict[str, Any]()
    if prompt.system:
        extra["system"] = prompt.system
    if prompt.scale != 1 or prompt.shift:
        extra |= {"scale": prompt.scale, "shift": prompt.shift}
    for which in prompts:
        step, query = int(case.questions.step[which.question]), which.query
        target = case.stream.y[case.questions.row[which.question] + query]
        check = f"{question_code(identity, seed, step, query, target)} {prompt.identity}"
        place = {"dataset": dataset, "seed": seed, "step": step, "query": query}
        text = prompts.text(which)
        asked = as_messages(text) if prompt.turns else text
        yield place | {"check": check, **extra, "prompt": asked}


def question_code(
    dataset_identity: str, seed: int, step: int, query: int, target: float | None
) -> str:
    """Return a hash by which `import` recognises a question without being told its target.

    With no `target`, it is the hash in the exports of Regret 0.2.
    """
    text = repr((dataset_identity, seed, step, query)) + ("" if target is None else f"{target:.9g}")
    digest = hashlib.sha256(text.encode())
    return "q" + digest.hexdigest()[:12]


def split_check_column(rows: pl.DataFrame) -> pl.DataFrame:
    """Split an export's `check` field, `CODE NAME[:HASH]`, into check, prompt and prompt_name."""
    parts = pl.col("check").str.splitn(" ", 2).struct.rename_fields(["check", "prompt"])
    rows = rows.with_columns(parts.struct.unnest())
    return rows.with_columns(prompt_name=pl.col("prompt").str.split(":").list.first())
