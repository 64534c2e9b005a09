"""Make a run's data ready for one loss, or refuse it if its answers cannot be scored that way."""

from dataclasses import replace

import polars as pl

from analysis.facts import DatasetInfo
from analysis.losses import LOSSES, Loss
from analysis.run_data import RunData
from analysis.stats.log_scoring import cell_widths, is_point, with_earlier_errors
from analysis.stats.probes import WHOLE_STREAM
from analysis.stats.steps import EARLIER_ERRORS, QUESTION, join_on_question, partition
from regret.config.model_checks import as_conformal
from streams.errors import InputError, setting

_MIN_SHARE_AT_LAST_PLACE = 0.25
_MAX_SIGNIFICANT_DIGITS = 13


def ready_to_score(data: RunData, loss: Loss) -> RunData:
    """Return the data with the columns that the loss needs, and the probes that it can use."""
    is_code_length = LOSSES[loss].is_code_length
    probes = data.probes.filter((pl.col("history") == WHOLE_STREAM) == is_code_length)
    check_scorable(data, loss)
    if not is_code_length:
        predictions = data.predictions.drop(EARLIER_ERRORS, strict=False)
        return replace(data, predictions=predictions, probes=probes)

    data = replace(
        data,
        questions=data.questions.with_columns(cell=_cell(data)),
        probes=streams_ready_to_score(probes, data),
    )
    if not data.is_online:
        _require_held_back_errors(data, loss)
        return data
    questions = with_earlier_errors(data.questions, _delays(data), of="average")
    targets = questions.select(*QUESTION, "target", "average")
    by_learner = [
        with_earlier_errors(join_on_question(targets, rows), _delays(data))
        for rows in partition(data.predictions, "learner").values() or [data.predictions]
    ]
    scorable = pl.concat(by_learner).drop("target", "average")
    return replace(data, questions=questions, predictions=scorable)


def check_scorable(data: RunData, loss: Loss) -> None:
    """Raise `InputError` if a model or an import cannot have this loss. It needs no answers."""
    if not LOSSES[loss].is_code_length:
        _require_numbers(data, loss)
        return
    _require_probabilities(data, loss)
    if not data.is_online:
        _require_imported_distributions(data, loss)


def streams_ready_to_score(probes: pl.DataFrame, data: RunData) -> pl.DataFrame:
    """Add the columns that the log loss needs to probes that are whole streams."""
    learners = []
    for rows in partition(probes, "learner").values() or [probes]:
        for column in ("prediction", "average", "online"):
            if column in rows.columns:
                rows = with_earlier_errors(rows, _delays(data), of=column)
        learners.append(rows)
    return pl.concat(learners).with_columns(cell=_cell(data))


def _delays(data: RunData) -> dict[str, int]:
    return {name: info.design.delay for name, info in data.datasets.items()}


def _cell(data: RunData) -> pl.Expr:
    cells = cell_widths(data.datasets, data.questions)
    return pl.col("dataset").replace_strict(cells, return_dtype=pl.Float64)


def _require_numbers(data: RunData, loss: Loss) -> None:
    for name, info in data.learners.items():
        if info.model and info.model.is_scored:
            raise InputError(
                f"{name} gave each target's probability and no number, so it has no "
                f"{LOSSES[loss].title}. Run the study again with {setting('loss', loss)}, or leave "
                f"it out with {setting('learners')}."
            )


def _require_probabilities(data: RunData, loss: Loss) -> None:
    """Raise if a model was asked for numbers, unless that was for a conformal learner."""
    bases = [info.made_from[0] for info in data.learners.values() if info.origin == "conformal"]
    for name, info in data.learners.items():
        if info.model and info.model.is_scored:
            for dataset, facts in data.datasets.items():
                _require_rounded_targets(dataset, facts, data.questions)
        elif info.model and name not in bases:
            raise InputError(
                f"{name} was asked for numbers, which do not show its {LOSSES[loss].title}. Run "
                f"the study again with {setting('loss', loss)}, or leave it out with "
                f"{setting('learners')}. {as_conformal(name)}."
            )


def _require_rounded_targets(name: str, info: DatasetInfo, questions: pl.DataFrame) -> None:
    """Raise if a table's targets have no common rounding, unless the user has chosen one.

    Densities would be charged for digits that a model is not asked to write.
    """
    if info.decimals is not None or not info.table or not info.table.target_places:
        return
    places = info.table.target_places
    last = max(places)
    largest = abs(questions.filter(dataset=name)["target"].to_numpy()).max()
    is_rare = places[last] < _MIN_SHARE_AT_LAST_PLACE * sum(places.values())
    if is_rare or largest > 10.0 ** (_MAX_SIGNIFICANT_DIGITS - last):
        raise InputError(
            f"The targets of {name} are not all rounded alike, so a model's log loss could not be "
            f"compared with another learner's. Give {setting('decimals', placeholder='N')}."
        )


def _require_imported_distributions(data: RunData, loss: Loss) -> None:
    imported = [name for name, info in data.learners.items() if info.origin == "imported"]
    points = data.predictions.filter(pl.col("learner").is_in(imported))
    if not (points := points.filter(is_point(points.columns))).is_empty():
        raise InputError(
            f"The imported {points['learner'][0]} has only point predictions, and no earlier "
            f"errors to make a distribution from, so it has no {LOSSES[loss].title}. Import it "
            "with a `std` column."
        )


def _require_held_back_errors(data: RunData, loss: Loss) -> None:
    """Raise if a held-out study lacks the errors that only a run under this loss asks for."""
    points = data.predictions.filter(is_point(data.predictions.columns))
    for rows, column in [(data.questions, "average_error_rms"), (points, "error_rms")]:
        if rows.height and (column not in rows.columns or rows[column].has_nulls()):
            raise InputError(
                f"The {LOSSES[loss].title} of a held-out query needs each learner's errors on its "
                f"examples. Run the study again with {setting('loss', loss)}. The stored answers "
                "will be reused."
            )
