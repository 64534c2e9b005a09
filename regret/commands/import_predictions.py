"""`import`: add predictions made elsewhere to a run as learners, or make a new run of them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from analysis.report.results import Results
from analysis.stats.steps import to_parquet
from regret.commands.outputs import OutputFolder
from regret.commands.prediction_files import FEATURE_PREFIX, read_predictions
from regret.commands.prediction_matching import check_answers, matched_answers
from regret.commands.recorded_sequences import sequences_in, study_of
from regret.commands.report import load_with_settings, run_report
from regret.commands.run import run_study
from regret.config.commands import ImportSettings, ReportSettings
from regret.config.simulate import SimulateSettings
from regret.engine.imports import save_imports
from regret.engine.progress import Progress
from regret.engine.workers.pool import Workers
from regret.learners.catalog import CATALOG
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
        answers, more_notes = matched_answers(rows, data, run.settings.prompt, path)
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
    check_answers(rows.with_columns(query=0), path)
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
        answers, notes = matched_answers(rows, data, [], path)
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
