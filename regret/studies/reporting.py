"""A report from stored runs. Streams and learners that merely share a name are kept apart."""

import tomllib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import polars as pl

from analysis.results import Results
from analysis.steps import QUESTION
from regret.engine.refits import refit_all
from regret.learners import catalog
from regret.outputs import Outputs
from regret.progress import Progress
from regret.record import Record
from regret.store import FILE, Store
from regret.studies import toml
from regret.studies.comparators import Comparators
from regret.studies.concluding import check_contrasts, conclude, publish
from regret.studies.imports import add_import, with_imports
from regret.studies.plan import expand
from regret.studies.settings import Import, Report
from streams.catalog import GROUPS
from streams.errors import InputError, unknown

_INHERITED = ("loss", "on_invalid", "comparator", "tolerance", "contrast")


async def run_import(command: Import, progress: Progress, write: bool) -> Results:
    folders = (
        [command.folder] if command.out else [p.parent for p in Path("results").glob(f"*/{FILE}")]
    )
    if len(folders) != 1:
        raise InputError("Say which run the predictions belong to, with --out DIR.")
    with _open(folders[0]) as store:
        for note in add_import(command.file, command.models, store):
            progress.note(note)
    return await run_report(Report(runs=folders, out=folders[0]), progress, write)


async def run_report(report: Report, progress: Progress, write: bool) -> Results:
    folders = {run.expanduser().resolve(): run for run in report.runs}
    in_place = report.folder.resolve() in folders
    if not in_place and (report.folder / FILE).exists():
        raise InputError(f"{report.folder} holds another run: choose another --out.")
    outputs = Outputs(report.folder)
    with ExitStack() as stack:
        stores = [stack.enter_context(_open(folder)) for folder in folders]
        records = [with_imports(Record.load(store), store) for store in stores]
        first = tomllib.loads(records[0].study)
        inherited = {key: first[key] for key in _INHERITED if key in first}
        if report.learners:
            inherited.pop("contrast", None)
        report = Report(**inherited | report.model_dump(exclude_unset=True, exclude_none=True))
        record = _select(_merge(records, [*folders.values()]), report)
        check_contrasts(report, record.learners)
        told = len(record.notes)
        if catalog.HEDGE in record.learners and report.loss != first["loss"]:
            note = (
                f"hedge's predictions are as its run made them, weighing by {first['loss']} loss."
            )
            record.notes.append(note)
        comparators = None
        if record.command == "simulate":
            choices = {d: report.comparator or record.comparators[d] for d in record.datasets}
            comparators = Comparators(record.streams, choices, stores, record.own_comparators)
            await refit_all(comparators.works, report.workers, report.cluster, progress)
        results = conclude(record, report, comparators)
        for note in results.notes[told:]:
            progress.note(note)
        if write and in_place:  # The folder's study.toml must go on repeating its run.
            own = records[list(folders).index(report.folder.resolve())]
            publish(results, own.command, own.study, outputs, {})
        elif write:
            publish(results, report.command, toml.dumps(report), outputs, {})
    return results


def _open(folder: Path) -> Store:
    if not (folder / FILE).is_file():
        raise InputError(f"{folder} is not a run's folder: it has no {FILE}.")
    return Store(folder)


def _labels(identities: Sequence[Mapping[str, str]], runs: Sequence[str]) -> list[dict[str, str]]:
    """For each run, new names: a name with several meanings says in which run each first came."""
    meanings: dict[str, dict[str, str]] = {}
    for run, names in zip(runs, identities, strict=True):
        for name, identity in names.items():
            meanings.setdefault(name, {}).setdefault(identity, run)
    return [
        {
            name: f"{name} ({meanings[name][identity]})" if len(meanings[name]) > 1 else name
            for name, identity in names.items()
        }
        for names in identities
    ]


def _merge(records: list[Record], folders: list[Path]) -> Record:
    if len(kinds := {record.command for record in records}) > 1:
        raise InputError(f"One report cannot mix runs of {' and '.join(sorted(kinds))}.")
    if len(records) == 1:
        return records[0]
    runs = [folder.resolve().name for folder in folders]
    runs = runs if len(set(runs)) == len(runs) else [*map(str, folders)]
    datasets = _labels([record.datasets for record in records], runs)
    learners = _labels([record.identities for record in records], runs)
    parts = [*map(_renamed, records, datasets, learners)]

    def pooled(name: str, keys: list[str]) -> pl.DataFrame:
        frames: pl.DataFrame = pl.concat([getattr(part, name) for part in parts], how="diagonal")
        return frames.unique(keys, keep="first", maintain_order=True)

    def joined(name: str) -> dict[str, str]:
        return {key: value for part in parts for key, value in getattr(part, name).items()}

    # Of two runs' versions of a stream, the shorter is a prefix of the longer.
    streams = sorted((s for part in parts for s in part.streams), key=lambda s: len(s.y))
    return Record(
        parts[0].command,
        parts[0].study,
        joined("datasets"),
        joined("comparators"),
        joined("learners"),
        joined("identities"),
        pooled("questions", QUESTION),
        pooled("predictions", [*QUESTION, "learner"]),
        pooled("replies", [*QUESTION, "learner", "sample"]),
        list({(stream.dataset, stream.seed): stream for stream in streams}.values()),
        list(dict.fromkeys(note for part in parts for note in part.notes)),
        [f"{run}: {problem}" for run, p in zip(runs, parts, strict=True) for problem in p.problems],
        {name: key for part in reversed(parts) for name, key in part.own_comparators.items()},
    )


def _renamed(record: Record, datasets: dict[str, str], learners: dict[str, str]) -> Record:
    """The record with only the datasets and learners in these mappings, under their new names."""

    def frame(rows: pl.DataFrame) -> pl.DataFrame:
        for column, names in [("dataset", datasets), ("learner", learners)]:
            if column in rows.columns:
                rows = rows.filter(pl.col(column).is_in(list(names)))
                rows = rows.with_columns(pl.col(column).replace(names))
        return rows

    return replace(
        record,
        datasets={new: record.datasets[old] for old, new in datasets.items()},
        comparators={new: record.comparators[old] for old, new in datasets.items()},
        learners={new: record.learners[old] for old, new in learners.items()},
        identities={new: record.identities[old] for old, new in learners.items()},
        questions=frame(record.questions),
        predictions=frame(record.predictions),
        replies=frame(record.replies),
        streams=[
            replace(s, dataset=datasets[s.dataset]) for s in record.streams if s.dataset in datasets
        ],
    )


def _select(record: Record, report: Report) -> Record:
    def chosen(
        kind: str,
        asked: list[str] | None,
        present: Mapping[str, str],
        groups: Mapping[str, Sequence[str]],
    ) -> dict[str, str]:
        groups = {group: members for group, members in groups.items() if group not in present}
        groups["all"] = list(present)
        for name in asked or ():
            if name not in present and name not in groups:
                raise unknown(kind, name, present)
        names = [name for name in expand(asked or ["all"], groups) if name in present]
        if not names:
            raise InputError(f"The runs have no {kind} among {', '.join(asked or [])}.")
        return {name: name for name in names}

    return _renamed(
        record,
        chosen("dataset", report.datasets, record.datasets, GROUPS),
        chosen("learner", report.learners, record.learners, catalog.GROUPS),
    )
