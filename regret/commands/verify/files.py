"""Check a folder's files against the results that its runs give, and against their hashes.

Frames are always compared with the results. Tables and prose are compared too, if this version
lays them out as the version that wrote them did. Any other file must match its stored hash.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from analysis.analyse import analyse
from analysis.report.figures.figure_spec import RenderedFigure
from analysis.report.files import LAYOUT_VERSION, PAPER, build_files
from analysis.report.results import Results
from analysis.report.text import counted
from analysis.run_data import RunData
from analysis.stats.verdict import RULE_COLUMNS, RULES_VERSION
from regret.commands import outputs
from regret.commands.outputs import HASHES_FILE, FileHashes, listed_files
from regret.commands.report import LoadedReport
from regret.commands.verify import comparing
from regret.commands.verify.findings import Verification
from regret.config.base import as_paths
from regret.config.commands import ReportSettings
from regret.config.study_file import (
    REPORT_FILE,
    STUDY_FILE,
    TABLE_FILES,
    StudyFile,
    read_study_file,
)
from regret.store import FILE, Store, require_store
from regret.store.manifest import ELSEWHERE, KILLED, RUNNING
from streams.errors import InputError, describe

_BOOKKEEPING = {outputs.LISTING_FILE, HASHES_FILE, outputs.OLD_HASHES_FILE}
_PAGE = "report.html"
_SUDDEN_ENDINGS = {
    KILLED: "was killed",
    RUNNING: "is still running",
    ELSEWHERE: "has not ended on another machine",
    "failed": "failed",
}

Check = Callable[[bytes], list[str]]
"""From a file's content, a clause for each way in which it is wrong."""


def report_settings_for(folder: Path) -> ReportSettings:
    """Return the folder's saved report settings, or the default ones for a run's own folder."""
    file = _report_file(folder)
    if file is None:
        require_store(folder)
        return ReportSettings(runs=[folder])
    report = ReportSettings(**file.options).model_copy(update={"workers": None, "cluster": None})
    for run in as_paths(report.runs):
        if not run.exists():
            raise InputError(f"{folder} is a report of the run in {run}, which is missing.")
    return report


def _report_file(folder: Path) -> StudyFile | None:
    """Read the folder's report settings, if its files were written by `report`."""
    if (folder / REPORT_FILE).is_file():
        return read_study_file(folder / REPORT_FILE)
    if not (folder / FILE).exists() and (folder / STUDY_FILE).is_file():
        file = read_study_file(folder / STUDY_FILE)
        return file if file.command == ReportSettings.command else None
    return None


def check_files(folder: Path, report: LoadedReport, data: RunData) -> Verification:
    """Check the files that were written, and say what else might explain a difference."""
    found, listed = Verification(), listed_files(folder)
    own_run = report.runs.get(folder.resolve())
    if not listed and not (folder / STUDY_FILE).exists():
        found.unchecked.append("The folder has no tables or figures.")
    elif own_run and own_run.saved.data.problems and report.runner.had_work:
        found.unchecked.append(
            "The folder's files were not checked, because the run stopped before it had a "
            "comparator. Resume it first."
        )
        found.verdicts_checked = False
    else:
        written = _check_written_files(folder, report, data)
        if written.differences and own_run and (ending := _sudden_ending(own_run.store)):
            written = _check_earlier_files(folder, ending)
        found.include(written)

    patterns = ("tables/*", "figures/*", f"{PAPER}/**/*.tex", f"{PAPER}/**/*.pdf")
    present = {path.relative_to(folder).as_posix() for p in patterns for path in folder.glob(p)}
    if added := sorted(present - listed):
        found.unchecked.append(f"Files that the run did not write: {', '.join(added)}.")
    if imported := [name for name, info in data.learners.items() if info.origin == "imported"]:
        found.unchecked.append(
            f"The origin of the imported predictions of {', '.join(imported)} cannot be checked."
        )
    if data.problems:
        found.unchecked.append("The run is not complete, so only its finished steps were checked.")
    if found.differences and list(report.runs) != [folder.resolve()]:
        found.unchecked.append(
            "The report's runs may have changed since it was written. If so, write the report "
            "again."
        )
    if found.differences and report.runner.had_work:
        versions = next(iter(report.runs.values())).study_file.versions
        pins = (f"{name}=={versions.get(name)}" for name in ("numpy", "scipy", "scikit-learn"))
        found.unchecked.append(
            "The comparators had to be fitted again, which may explain differences in regret. To "
            f"use any stored fits, install {' '.join(pins)}."
        )
    return found


def _sudden_ending(store: Store) -> str:
    """Say how the store's latest run came to write no files, or return "" if it ended in order."""
    runs = store.manifest.runs()
    return _SUDDEN_ENDINGS.get(runs[-1].state, "") if runs else ""


def _check_earlier_files(folder: Path, ending: str) -> Verification:
    """Check files by their hashes alone, since a later run has replaced what they came from."""
    found = Verification(verdicts_checked=False)
    found.unchecked.append(
        f"The tables and verdicts come from an earlier command, because the latest run {ending}. "
        "Resume it, or write its files with `regret report DIR --out DIR`."
    )
    hashes = outputs.file_hashes(folder)
    for name in sorted(listed_files(folder) & hashes.keys()):
        found.differences += _check_file(folder, name, [partial(_check_hash, hashes[name])])
    return found


def _check_written_files(folder: Path, report: LoadedReport, data: RunData) -> Verification:
    found, listed = Verification(), listed_files(folder)
    own_run, report_file = report.runs.get(folder.resolve()), _report_file(folder)
    # A report in a run's own folder leaves the run's study.toml in place.
    study_file = own_run.study_file if own_run else report_file
    assert study_file
    try:
        hashes = _stored_hashes(folder, report_file or study_file, report, data)
    except (OSError, ValueError) as error:
        found.differences.append(f"{HASHES_FILE} cannot be read: {describe(error)}")
        return found
    has_same_rules = hashes.rules_version == RULES_VERSION
    has_same_layout = has_same_rules and hashes.layout_version == LAYOUT_VERSION
    results = analyse(data, replace(report.options, regret_version=hashes.regret_version))

    derived: dict[str, Check] = {STUDY_FILE: partial(comparing.texts, study_file.text.encode())}
    if has_same_layout:
        expected = _expected_files(results, study_file)
        derived = {n: partial(comparing.texts, c) for n, c in expected.items() if c} | derived
        for name in sorted(
            listed - {*expected, *_BOOKKEEPING, STUDY_FILE, *TABLE_FILES.values(), REPORT_FILE}
        ):
            found.differences.append(f"{name}: it is listed, but the run gives no such file.")
    for name, frame in _frames(results).items():
        if has_same_layout or name in listed:
            frame = frame if has_same_rules else frame.drop(RULE_COLUMNS, strict=False)
            derived[name] = partial(comparing.frames, frame, all_columns=has_same_layout)

    # The page's notes cannot be derived, so it needs its hash as well.
    wholly_derived = derived.keys() - {_PAGE} if has_same_layout else set()
    hashed = (listed & hashes.sha256.keys()) - wholly_derived
    for name in [*derived, *sorted(hashed - derived.keys())]:
        checks = [derived[name]] if name in derived else []
        if name in hashed:
            checks.append(partial(_check_hash, hashes.sha256[name]))
        found.differences += _check_file(folder, name, checks)

    found.checked.append(f"{counted(len(derived), 'file')}, derived again.")
    if only_hashed := hashed - derived.keys():
        found.checked.append(
            f"The stored hashes were checked for {counted(len(only_hashed), 'file')}."
        )
    writer = f"Regret {hashes.regret_version}"
    if not has_same_rules:
        found.verdicts_checked = False
        found.unchecked.append(
            f"Any verdicts, exponents and ranks were not checked, because {writer} had other "
            "rules for them. `regret report` computes them by the current rules."
        )
    if not has_same_layout:
        found.unchecked.append(
            f"The tables and the prose were not derived again, because {writer} wrote them "
            "differently."
        )
    if unhashed := listed - {*derived, *hashed, *_BOOKKEEPING, *TABLE_FILES.values(), REPORT_FILE}:
        found.unchecked.append(
            f"{writer} stored no hashes for {counted(len(unhashed), 'file')}, such as "
            f"{min(unhashed)}."
        )
    return found


def _stored_hashes(
    folder: Path, written_with: StudyFile, report: LoadedReport, data: RunData
) -> FileHashes:
    """Read hashes.json, or work out its contents for the two releases that did not write one."""
    if HASHES_FILE in listed_files(folder):
        return outputs.read_hashes(folder)
    release = written_with.versions.get("regret-sim", "?")
    rules_version = layout_version = 1 if release == "0.1.0" else 2
    if data.problems or any(run.saved.data.problems for run in report.runs.values()):
        layout_version = 0  # Regret 0.2 had other conditions for calling a table incomplete.
    return FileHashes(
        regret_version=release,
        rules_version=rules_version,
        layout_version=layout_version,
        sha256=outputs.read_old_hashes(folder),
    )


def _expected_files(results: Results, study_file: StudyFile) -> dict[str, bytes]:
    """Return the files that these results give. Pictures are not drawn, and so are empty."""

    def skip_drawing(figures: Mapping[str, object]) -> dict[str, RenderedFigure]:
        return dict.fromkeys(figures, RenderedFigure(b"", b""))

    command = outputs.repeat_command(str(study_file.command))
    return build_files(results, command=command, study=study_file.text, render=skip_drawing)


def _frames(results: Results) -> dict[str, pl.DataFrame]:
    frames = {
        "summary.csv": results.summary,
        "steps.parquet": results.steps,
        "replies.parquet": results.replies,
        "probes.parquet": results.probes,
    }
    return {name: frame for name, frame in frames.items() if frame is not None}


def _check_hash(expected: str, content: bytes) -> list[str]:
    return [] if outputs.sha256(content) == expected else ["it has changed since it was written"]


def _check_file(folder: Path, name: str, checks: list[Check]) -> list[str]:
    """Return a sentence for each difference that the first failing check finds in a file."""
    if not (folder / name).is_file():
        return [f"{name} is missing."]
    try:
        content = (folder / name).read_bytes()
        clauses = next(filter(None, (check(content) for check in checks)), [])
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        return [f"{name} cannot be read: {describe(error)}"]
    return [f"{name}: {clause}." for clause in clauses]
