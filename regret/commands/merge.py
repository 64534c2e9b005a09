"""Join several runs into one, and select from a run. Things that only share a name stay apart."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from analysis.facts import LearnerInfo, Message
from analysis.run_data import RunData
from analysis.stats.steps import QUESTION
from regret.config.specs import expand_groups
from regret.engine.imports import differ
from regret.learners import catalog
from regret.store.saved_run import SavedRun
from streams.catalog import GROUPS
from streams.errors import InputError, unknown

NewNames = dict[str, str]
"""From each name that is kept to its new name."""


def join(runs: list[SavedRun], folders: list[Path]) -> SavedRun:
    """Pool the runs in these folders. Where they overlap, the earlier run's predictions count."""
    if len(studies := {run.data.study for run in runs}) > 1:
        raise InputError(
            f"One report cannot mix runs of {' and '.join(sorted(studies))}. Make a separate "
            "report for each kind of study."
        )
    if len(runs) == 1:
        return runs[0]
    run_names = [folder.resolve().name for folder in folders]
    if len(set(run_names)) < len(run_names):
        run_names = [str(folder) for folder in folders]
    datasets = _distinct_names(_dataset_keys(runs), run_names)
    learners = _distinct_names(_learner_keys([run.data for run in runs]), run_names)
    runs = [*map(_rename, runs, datasets, learners)]
    parts = [_tag(run.data, name) for run, name in zip(runs, run_names, strict=True)]

    def pool(frame_of: Callable[[RunData], pl.DataFrame], *keys: str) -> pl.DataFrame:
        rows = pl.concat([frame_of(part) for part in parts], how="diagonal")
        return rows.unique([*QUESTION, *keys], keep="first", maintain_order=True)

    data = RunData(
        study=parts[0].study,
        datasets={name: info for part in parts for name, info in part.datasets.items()},
        learners=_pool_learners(parts),
        questions=pool(lambda part: part.questions),
        predictions=pool(lambda part: part.predictions, "learner"),
        replies=pool(lambda part: part.replies, "learner", "sample"),
        probes=pool(lambda part: part.probes, "learner", "last_step", "history"),
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        problems=[problem for part in parts for problem in part.problems],
    )
    # Of two runs' versions of a stream, the shorter is a prefix of the longer.
    streams = sorted((stream for run in runs for stream in run.streams), key=lambda s: len(s.y))
    return SavedRun(
        data=data,
        study_file=runs[0].study_file,
        streams=list({(stream.dataset, stream.seed): stream for stream in streams}.values()),
        comparator_fits={n: key for run in runs[::-1] for n, key in run.comparator_fits.items()},
    )


def _distinct_names(keys: Sequence[Mapping[str, Hashable]], runs: Sequence[str]) -> list[NewNames]:
    """Return each run's new names. A name with several keys gains the first run that had each."""
    first_runs: dict[str, dict[Hashable, str]] = defaultdict(dict)
    for run, its_keys in zip(runs, keys, strict=True):
        for name, key in its_keys.items():
            first_runs[name].setdefault(key, run)
    return [
        {
            name: f"{name} ({first_runs[name][key]})" if len(first_runs[name]) > 1 else name
            for name, key in its_keys.items()
        }
        for its_keys in keys
    ]


def _dataset_keys(runs: Sequence[SavedRun]) -> list[dict[str, Hashable]]:
    """Return, for each run's datasets, a key that is equal only if they may be pooled.

    An identity covers only a sample of a function's data, so the runs' own data must agree too.
    """
    versions: dict[tuple[str, str], list[list[SavedRun]]] = defaultdict(list)
    keys: list[dict[str, Hashable]] = []
    for run in runs:
        keys.append({})
        for name, info in run.data.datasets.items():
            groups = versions[name, info.identity]
            fits = [all(_have_same_data(name, run, other) for other in group) for group in groups]
            version = [*fits, True].index(True)
            if version == len(groups):
                groups.append([])
            groups[version].append(run)
            keys[-1][name] = (info.identity, version)
    return keys


def _have_same_data(dataset: str, first: SavedRun, second: SavedRun) -> bool:
    """Return whether two runs agree on every example, question and probe that both have."""
    their_streams = {s.seed: s for s in second.streams if s.dataset == dataset}
    for stream in first.streams:
        if stream.dataset == dataset and (theirs := their_streams.get(stream.seed)):
            # A longer stream of a table may have further one-hot columns.
            shared = tuple(map(slice, np.minimum(stream.X.shape, theirs.X.shape)))
            if not np.allclose(stream.X[shared], theirs.X[shared], rtol=1e-9, atol=0):
                return False
    for frame, other, keys in [
        (first.data.questions, second.data.questions, QUESTION),
        (first.data.probes, second.data.probes, [*QUESTION, "last_step", "history", "examples"]),
    ]:
        both = frame.filter(dataset=dataset).unique(keys).join(other, on=keys)
        # The running mean stands for the history, which only an online study saves.
        differences = (differ(pl.col(c), pl.col(f"{c}_right")) for c in ("target", "average"))
        if not both.filter(pl.any_horizontal(differences)).is_empty():
            return False
    return True


def _learner_keys(runs: Sequence[RunData]) -> list[dict[str, Hashable]]:
    """Return, for each run's learners, a key that is equal only if they may be pooled.

    Unknown weights, as in Regret 0.1, count as a difference only if several others are known.
    """
    keys = [_keys_without_weights(run) for run in runs]
    known_weights = defaultdict(set)
    for run, its_keys in zip(runs, keys, strict=True):
        for name, key in its_keys.items():
            if weights := run.learners[name].weights:
                known_weights[key].add(weights)
    return [
        {
            name: (key, run.learners[name].weights if len(known_weights[key]) > 1 else "")
            for name, key in its_keys.items()
        }
        for run, its_keys in zip(runs, keys, strict=True)
    ]


def _keys_without_weights(run: RunData) -> dict[str, Hashable]:
    """Add what only replies show to each identity: which model answered, and at what settings."""
    answered = run.replies.filter(pl.col("model") != "").group_by("learner")
    shown = answered.agg(
        pl.col("model").unique().sort(), pl.col("sent").str.contains('"temperature"').any()
    )
    facts = {name: (tuple(models), had_one) for name, models, had_one in shown.iter_rows()}
    # The keys' order becomes the report's, in which a run's imports follow its own learners.
    names = sorted(run.learners, key=lambda name: run.learners[name].origin == "imported")
    return {name: (run.learners[name].identity, facts.get(name)) for name in names}


def _tag(data: RunData, run: str) -> RunData:
    """Put the run's name on what holds only within it: its problems, and shared replies."""
    learners = dict(data.learners)
    for name, info in data.learners.items():
        if model := info.model:
            model = replace(model, replies_key=f"{run} {model.replies_key}")
            learners[name] = replace(info, model=model)
    problems = [replace(problem, text=f"{run}: {problem.text}") for problem in data.problems]
    return replace(data, learners=learners, problems=problems)


def _pool_learners(runs: Sequence[RunData]) -> dict[str, LearnerInfo]:
    """Return each learner's facts from its last run. It ran out of context if it did in any."""
    pooled: dict[str, LearnerInfo] = {}
    for run in runs:
        for name, info in run.learners.items():
            ran_out = info.ran_out_of_context or pooled.get(name, info).ran_out_of_context
            pooled[name] = replace(info, ran_out_of_context=ran_out)
    return pooled


def _rename(run: SavedRun, datasets: NewNames, learners: NewNames) -> SavedRun:
    """Return the run with only these datasets and learners, under their new names."""

    def frame(rows: pl.DataFrame) -> pl.DataFrame:
        for column, names in [("dataset", datasets), ("learner", learners)]:
            if column in rows.columns:
                rows = rows.filter(pl.col(column).is_in(list(names)))
                rows = rows.with_columns(pl.col(column).replace(names))
        return rows

    def messages(given: list[Message]) -> list[Message]:
        kept = [each for each in given if each.learner is None or each.learner in learners]
        return [Message(each.text, each.learner and learners[each.learner]) for each in kept]

    data = replace(
        run.data,
        datasets={new: run.data.datasets[old] for old, new in datasets.items()},
        learners={new: run.data.learners[old] for old, new in learners.items()},
        questions=frame(run.data.questions),
        predictions=frame(run.data.predictions),
        replies=frame(run.data.replies),
        probes=frame(run.data.probes),
        notes=messages(run.data.notes),
        problems=messages(run.data.problems),
    )
    streams = [
        replace(s, dataset=datasets[s.dataset]) for s in run.streams if s.dataset in datasets
    ]
    return replace(run, data=data, streams=streams)


def select(
    run: SavedRun, *, datasets: Sequence[str] | None, learners: Sequence[str] | None
) -> SavedRun:
    """Return the run with only these names and groups. None selects all."""
    return _rename(
        run,
        _selected("dataset", datasets, list(run.data.datasets), GROUPS),
        _selected("learner", learners, list(run.data.learners), catalog.GROUPS),
    )


def _selected(
    kind: str, asked: Sequence[str] | None, present: list[str], groups: Mapping[str, Sequence[str]]
) -> NewNames:
    groups = {group: members for group, members in groups.items() if group not in present}
    groups["all"] = present
    for name in asked or ():
        if name not in present and name not in groups:
            raise unknown(kind, name, present)
    names = [name for name in expand_groups(asked or ["all"], groups) if name in present]
    if not names:
        raise InputError(
            f"The runs have no {kind} among {', '.join(asked or [])}. Choose from "
            f"{', '.join(present)}."
        )
    return {name: name for name in names}
