"""Match a file's predictions to a run's questions, and refuse any that are not answers to them."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from analysis.run_data import RunData
from analysis.stats.steps import QUESTION
from regret.commands.export import question_code, split_check_column
from regret.config.prompt import Prompt, built_in_prompts
from regret.engine.imports import differ, has_edited_prompt
from regret.questions import MAX_PREDICTION
from streams.errors import InputError, setting


def matched_answers(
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
    check_answers(matched, path)


def check_answers(rows: pl.DataFrame, path: Path) -> None:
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
