"""`import`: add predictions made elsewhere to a run as learners, or make a new run of them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from analysis.report.results import Results
from analysis.run_data import RunData
from analysis.stats.steps import QUESTION, to_parquet
from regret.commands.export import question_code, split_check_column
from regret.commands.outputs import OutputFolder
from regret.commands.prediction_files import FEATURE_PREFIX, read_predictions
from regret.commands.recorded_sequences import sequences_in, study_of
from regret.commands.report import load_with_settings, run_report
from regret.commands.run import run_study
from regret.config.commands import ImportSettings, ReportSettings
from regret.config.prompt import Prompt, built_in_prompts
from regret.config.simulate import SimulateSettings
from regret.engine.imports import differ, has_edited_prompt, save_imports
from regret.engine.progress import Progress
from regret.engine.workers.pool import Workers
from regret.learners.catalog import CATALOG
from regret.questions import MAX_PREDICTION
from regret.store import FILE, open_store, read_store, require_store
from regret.studies.online.study import plan
from streams.errors import InputError, cannot_write, setting, unknown
from streams.files import table_name
from streams.recorded import SEQUENCES_FILE, recorded_features


async def run_import(settings: ImportSettings, *, progress: Progress, write: bool) -> Results:
    """Store a file's predictions in a folder, and report on its run, which is made if need be."""
    folders = [store.parent for store in Path("results").glob(f"*/{FILE}")]
    if settings.out:
        folders = [Path(settings.out).expanduser()]
    if len(folders) != 1:
        out = setting("out", placeholder="DIR")
        raise InputError(
            f"Give {out} to say where the predictions go. It can be an existing run's folder or a "
            "new one."
        )
    (folder,), path = folders, Path(settings.file).expanduser()
    rows = read_predictions(path, settings.features)
    own_rows, _ = _chosen_rows(rows, settings.models, keep_baselines=True)
    if "dataset" not in rows.columns:
        own_rows = own_rows.with_columns(dataset=pl.lit(table_name(path)))
    if "group" in rows.columns:
        own_rows = own_rows.with_columns(seed=pl.col("group").rank("dense").cast(pl.Int64))
    if not (folder / FILE).exists() or _is_unfinished_import(folder, own_rows, path):
        study, workers = _prepare_run(own_rows, path, folder, progress), Workers()
        try:
            return await run_study(study, workers, progress=progress, confirm=None, write=write)
        finally:
            workers.stop()

    require_store(folder)
    with open_store(folder) as store:
        run = load_with_settings(store)
        data = run.saved.data
        is_recorded = any(info.is_recorded for info in data.datasets.values())
        if settings.features:
            _check_same_features(rows, folder, is_recorded=is_recorded)
        rows, notes = _chosen_rows(rows, settings.models, keep_baselines=is_recorded)
        answers, more_notes = _answers(rows, data, run.settings.prompt, path)
        save_imports(store, data, answers)
    for note in [*notes, *more_notes]:
        progress.note(note)
    report = ReportSettings(runs=[folder], out=folder)
    return await run_report(report, progress=progress, write=write)


def _is_unfinished_import(folder: Path, rows: pl.DataFrame, path: Path) -> bool:
    """Return whether an import of these sequences began a folder's run, which is yet to finish."""
    if not (saved := folder / SEQUENCES_FILE).exists():
        return False
    with read_store(folder) as store:
        states = [run.state for run in store.manifest.runs()]
    if not states or "complete" in states:
        return not states
    with suppress(InputError):
        return to_parquet(sequences_in(rows, path)) == saved.read_bytes()
    return False


def _prepare_run(
    rows: pl.DataFrame, path: Path, folder: Path, progress: Progress
) -> SimulateSettings:
    """Save a file's sequences and predictions in a new folder. Return the study to run there."""
    saved = folder / SEQUENCES_FILE
    sequences = sequences_in(rows, path)
    _check_answers(rows.with_columns(query=0), path)
    study = study_of(sequences, rows["learner"].unique().to_list(), folder)

    OutputFolder(folder)  # It refuses a folder whose files would be overwritten.
    if saved.exists() and not (folder / FILE).exists():
        raise InputError(f"{saved} would be overwritten. Move it, or choose another folder.")
    with open_store(folder) as store:
        try:
            saved.write_bytes(to_parquet(sequences))
        except OSError as error:
            raise cannot_write(folder, error) from None
        data = plan(study).saved.data
        answers, notes = _answers(rows, data, [], path)
        save_imports(store, data, answers)
    for note in notes:
        progress.note(note)
    return study


def _check_same_features(rows: pl.DataFrame, folder: Path, *, is_recorded: bool) -> None:
    """Raise `InputError` unless the folder's run was made from an import with these features."""
    given = {name for name in rows.columns if name.startswith(FEATURE_PREFIX)}
    if not is_recorded or given != {FEATURE_PREFIX + name for name in recorded_features(folder)}:
        raise InputError(
            f"The run in {folder} has its features already. Leave out {setting('features')}, or "
            f"give a new folder as {setting('out')}."
        )


def _chosen_rows(
    rows: pl.DataFrame, models: Sequence[str] | None, *, keep_baselines: bool
) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows of the `models`, and notes. By default the paper's baselines are left out."""
    present, notes = rows["learner"].unique(maintain_order=True).to_list(), []
    if models is None:
        ours = set() if keep_baselines else {entry.title for entry in CATALOG.values()}
        models = [name for name in present if name not in ours]
        if copies := len(present) - len(models):
            notes.append(
                f"Left out {copies} of the paper's own baselines. To import them, name them in "
                f"{setting('models')}."
            )
    for name in models:
        if name not in present:
            raise unknown("model", name, present)
    return rows.filter(pl.col("learner").is_in(list(models))), notes


def _answers(
    rows: pl.DataFrame, data: RunData, prompts: Sequence[Prompt], path: Path
) -> tuple[pl.DataFrame, list[str]]:
    """Check a file's rows against a run. Return those that answer its questions, and notes."""
    for name in rows["learner"].unique(maintain_order=True):
        if name in data.learners:
            raise InputError(
                f"The run already has a learner called {name!r}. Rename the one in {path}."
            )
    rows = _with_question_columns(rows, data, path)
    matched = rows.join(data.questions, on=QUESTION, suffix="_here", maintain_order="left")
    if "check" in matched.columns:
        matched = split_check_column(matched)
    _check_rows(matched, data, prompts, path)
    if "target_here" in matched.columns:
        matched = matched.with_columns(target="target_here")
    if "check" in matched.columns:
        matched = _in_target_units(matched, prompts, path)
    # A learner that has no prediction until it has an example has not failed to give one.
    has_no_examples = pl.col("average").is_nan()
    predicts_unaided = (has_no_examples & pl.col("prediction").is_not_null()).any().over("learner")
    was_asked = ~has_no_examples | predicts_unaided | ("check" in matched.columns)
    added = matched.filter(was_asked)
    valid = pl.col("prediction").abs() <= MAX_PREDICTION
    added = added.with_columns(pl.when(valid).then("prediction").otherwise(float("nan")))
    names = ", ".join(added["learner"].unique(maintain_order=True))
    notes = [f"Imported {added.height:,} predictions of {names}."]
    if outside := rows.height - matched.height:
        notes.append(f"Left out {outside:,} rows for datasets, seeds or steps that the run lacks.")
    return added, notes


def _with_question_columns(rows: pl.DataFrame, data: RunData, path: Path) -> pl.DataFrame:
    """Add those of the `QUESTION` columns that a file lacks, where the run leaves no doubt."""
    if "dataset" not in rows.columns:
        if len(data.datasets) > 1:
            raise InputError(f"{path} needs a column `dataset`, since the run has several.")
        rows = rows.with_columns(dataset=pl.lit(next(iter(data.datasets))))
    if "group" in rows.columns:
        rows = _with_seeds_of_groups(rows, data, path)
    for name, meaning in [("seed", ""), ("step", " (examples seen)")]:
        if name not in rows.columns:
            values = data.questions.select("dataset", name).unique()
            if values["dataset"].is_duplicated().any():
                raise InputError(
                    f"{path} needs a column `{name}`{meaning}, since the run has several."
                )
            rows = rows.join(values, on="dataset", how="left", maintain_order="left")
    if "query" in rows.columns:
        return rows
    # A step's rows are taken to be in the order of its queries, which their targets then confirm.
    in_order = pl.int_range(pl.len()).over("learner", "dataset", "seed", "step")
    has_queries = (data.questions["query"] > 0).any()
    return rows.with_columns(query=in_order if has_queries else pl.lit(0, pl.Int64))


def _with_seeds_of_groups(rows: pl.DataFrame, data: RunData, path: Path) -> pl.DataFrame:
    """Give each row the seed of the run's group that it names, or null if there is none."""
    if data.groups.is_empty():
        raise InputError(
            f"{path} has names in `seed`, but the run has no groups. Give each row's seed as a "
            "whole number."
        )
    rows = rows.drop("seed", strict=False)
    return rows.join(data.groups, on=["dataset", "group"], how="left", maintain_order="left")


def _in_target_units(rows: pl.DataFrame, own_prompts: Sequence[Prompt], path: Path) -> pl.DataFrame:
    """Undo the `scale` and `shift` that each row's prompt applied to the targets.

    They are those of the run's prompt. The file's own count only if the run has lost that prompt.
    """
    prompts = [*built_in_prompts().values(), *own_prompts]
    for name in ("scale", "shift"):
        values = {prompt.identity: float(getattr(prompt, name)) for prompt in prompts}
        ours = pl.col("prompt").replace_strict(values, default=None)
        given = pl.col(name) if name in rows.columns else pl.lit(None, pl.Float64)
        if not (wrong := rows.filter(differ(given, ours))).is_empty():
            raise InputError(
                f"Row {wrong['file_row'][0]} of {path} has a `{name}` of {wrong[name][0]:g}, "
                "which differs from its prompt's. Nothing was imported. Restore the value that "
                "was exported."
            )
        rows = rows.with_columns(pl.coalesce(ours, given).alias(name))
        if not (unknown_units := rows.filter(pl.col(name).is_null())).is_empty():
            raise InputError(
                f"The run no longer has the prompt {unknown_units['prompt_name'][0]!r}, and row "
                f"{unknown_units['file_row'][0]} of {path} has no `{name}`. Run the study again "
                "with that prompt, or give each row its `scale` and `shift`."
            )
    scale, shift = pl.col("scale"), pl.col("shift")
    return rows.with_columns(
        (pl.col("^(prediction|samples)$") - shift) / scale, pl.col("^std$") / scale.abs()
    )


def _check_rows(
    matched: pl.DataFrame, data: RunData, prompts: Sequence[Prompt], path: Path
) -> None:
    """Raise `InputError` unless the file's rows are valid answers to the run's questions.

    If the file has targets, `matched` has the run's own beside them, as `target_here`.
    """
    if matched.is_empty():
        raise InputError(
            f"No row of {path} is for a dataset, seed and step that the run has. Check that the "
            "file belongs to this run."
        )
    if "check" in matched.columns:
        _check_prompts(matched, prompts, path)
        _check_questions(matched, data, path)
    if "target_here" in matched.columns:
        _check_targets(matched, path)
    _check_answers(matched, path)


def _check_answers(rows: pl.DataFrame, path: Path) -> None:
    """Raise `InputError` if a row has an impossible `std`, or answers a question again."""
    if "std" in rows.columns:
        faulty = rows.filter(~pl.col("std").is_between(0, MAX_PREDICTION))
        if not faulty.is_empty():
            raise InputError(
                f"Row {faulty['file_row'][0]} of {path} has an impossible `std`. It must be a "
                "finite number, and not negative."
            )
    repeats = rows.filter(~pl.struct(*QUESTION, "learner").is_first_distinct())
    if not repeats.is_empty():
        row = repeats.row(0, named=True)
        raise InputError(
            f"Row {row['file_row']} of {path} repeats a step of {row['learner']}. Keep one row "
            "for each question."
        )


def _check_prompts(matched: pl.DataFrame, prompts: Sequence[Prompt], path: Path) -> None:
    edited = matched.filter(has_edited_prompt(prompts))
    if not edited.is_empty():
        raise InputError(
            f"The prompt {edited['prompt_name'][0]!r} has been edited since {path} was exported. "
            "Nothing was imported. Restore the prompt, or export the questions again."
        )


def _check_questions(matched: pl.DataFrame, data: RunData, path: Path) -> None:
    target = "target_here" if "target_here" in matched.columns else "target"
    rows = matched.select("file_row", "check", *QUESTION, target).iter_rows()
    for number, check, dataset, seed, step, query, ours in rows:
        question = (data.datasets[dataset].identity, seed, step, query)
        if check not in (question_code(*question, ours), question_code(*question, None)):
            raise InputError(
                f"Row {number} of {path} does not match this run's dataset {dataset}: it was "
                "exported from another run, or has been changed. Nothing was imported. Export "
                "the questions again."
            )


def _check_targets(matched: pl.DataFrame, path: Path) -> None:
    wrong = matched.filter(differ(pl.col("target"), pl.col("target_here")).fill_null(True))
    if not wrong.is_empty():
        row = wrong.row(0, named=True)
        raise InputError(
            f"Row {row['file_row']} of {path} ({row['learner']}, {row['dataset']}, seed "
            f"{row['seed']}, step {row['step']}) has the target {row['target']}, but the run's is "
            f"{row['target_here']}. Nothing was imported. Check that the predictions were made "
            f"for the same study, with the same {setting('decimals')}."
        )
