"""Make an online study out of a file of predictions, for `import` with no earlier run."""

from pathlib import Path

import polars as pl

from analysis.stats.steps import STEP
from regret.commands.prediction_files import FEATURE_PREFIX
from regret.config.simulate import SimulateSettings
from regret.config.specs import LearnerSpec, Spec, expand_groups
from regret.engine.imports import differ
from regret.learners import catalog
from streams import MAX_SEED, RECORDED
from streams.errors import InputError, setting
from streams.recorded import GROUP, KEYS, TARGET
from streams.stream import MAX_MAGNITUDE

_FOR_TABLES = ["default", "knn_scaled"]


def sequences_in(rows: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Return the examples behind a file's predictions: each step's features and target, in order.

    Raise `InputError` unless the rows are predictions of sequences, on which all learners agree.
    """
    if rows.is_empty():
        raise InputError(f"{path} has no predictions.")
    for name in ("seed", "step", "target"):
        if name not in rows.columns:
            raise InputError(
                f"{path} needs a column {name!r}. If the predictions belong to an existing run, "
                f"give its folder as {setting('out')} instead."
            )
    if "query" in rows.columns and (rows["query"] != 0).any():
        raise InputError(
            f"{path} has several queries for a step, so it does not hold online sequences. Run "
            f"`plateau` on its data, with {setting('test')} for a given split, and import it into "
            "that folder."
        )
    features = [name for name in rows.columns if name.startswith(FEATURE_PREFIX)]
    problems = {
        "needs a target": pl.col("target").is_null(),
        f"has a value over the limit of {MAX_MAGNITUDE:g}": pl.any_horizontal(
            (pl.selectors.by_name(*features, "target") & pl.selectors.float()).abs() > MAX_MAGNITUDE
        ),
        "has a step below 0": pl.col("step") < 0,
        f"needs a seed from 0 to {MAX_SEED}": ~pl.col("seed").is_between(0, MAX_SEED),
    }
    for problem, is_faulty in problems.items():
        if len(faulty := rows.filter(is_faulty)["file_row"]):
            raise InputError(f"Row {faulty[0]} of {path} {problem}. Nothing was imported.")

    if "group" not in rows.columns:
        rows = rows.with_columns(group=pl.col("seed").cast(pl.String))
    for name in ["target", *features]:
        _check_learners_agree(rows, name, path)
    examples = rows.group_by(STEP).agg(pl.col("group", *features, "target").drop_nulls().first())
    if examples.select(pl.len().over("dataset", "seed").max().over("dataset").min()).item() < 2:
        raise InputError(
            f"No seed in {path} has more than one step, so it does not hold online sequences. Run "
            "`compare` on its data, and import it into that folder."
        )
    for name in features:
        if not examples[name].count():
            raise InputError(
                f"Column {name.removeprefix(FEATURE_PREFIX)!r} of {path} is empty. Take it out of "
                f"{setting('features')}."
            )
    names = {name: name.removeprefix(FEATURE_PREFIX) for name in features}
    names |= dict(zip([*STEP, "group", "target"], [*KEYS, GROUP, TARGET], strict=True))
    return examples.sort(STEP).rename(names)


def _check_learners_agree(rows: pl.DataFrame, column: str, path: Path) -> None:
    """Raise `InputError` if two rows for one step have different values. An empty cell is none."""
    given = rows.drop_nulls(column)
    value, first = pl.col(column), pl.col(column).first().over(STEP)
    given = given.with_columns(first_row=pl.first("file_row").over(STEP))
    wrong = given.filter(differ(value, first) if given[column].dtype.is_float() else value != first)
    if not wrong.is_empty():
        row = wrong.row(0, named=True)
        raise InputError(
            f"Rows {row['first_row']} and {row['file_row']} of {path} are both for seed "
            f"{row['group']}, step {row['step']}, but differ in "
            f"{column.removeprefix(FEATURE_PREFIX)!r}. Nothing was imported. Make the two rows "
            "agree, or give them different seeds."
        )


def study_of(sequences: pl.DataFrame, imported: list[str], folder: Path) -> SimulateSettings:
    """Return the study that runs the baselines on these sequences, beside the imported learners.

    With no features only the heuristics can run, and no comparator can be fitted.
    """
    has_features = sequences.width > len([*KEYS, GROUP, TARGET])
    wanted = _FOR_TABLES if has_features else ["heuristics"]
    # An imported learner keeps its name, even if that is one of the catalog's.
    learners = [
        LearnerSpec(use=name, name=f"{name} (baseline)" if name in imported else "")
        for name in expand_groups(wanted, catalog.GROUPS)
    ]
    dataset, seed, _ = KEYS
    return SimulateSettings(
        out=folder,
        datasets=[Spec(use=RECORDED, name=name) for name in sequences[dataset].unique().sort()],
        steps=sequences.select(pl.len().over(dataset, seed).max()).item() - 1,
        learners=learners,
        comparator=None if has_features else "best-learner",
    )
