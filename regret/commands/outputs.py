"""Write a run's files: each whole or not at all, and never over a file that is not ours."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter

from analysis.report.files import LAYOUT_VERSION, PAPER, Render, build_files
from analysis.report.results import Results
from analysis.stats.verdict import RULES_VERSION
from regret.config.study_file import STUDY_FILE, TABLE_FILES
from streams.errors import InputError, cannot_write, setting

LISTING_FILE, HASHES_FILE = "files.json", "hashes.json"
OLD_HASHES_FILE = f"{PAPER}/.written.json"
"""Regret 0.2 kept hashes here, and only of the paper's text files."""
_MAIN_FILES = (
    STUDY_FILE,
    "summary.csv",
    "steps.parquet",
    "report.html",
    LISTING_FILE,
    HASHES_FILE,
    f"{PAPER}/main.tex",
)


@dataclass(frozen=True, kw_only=True)
class FileHashes:
    """The contents of hashes.json: what wrote a folder's files, and each file's hash."""

    regret_version: str
    rules_version: int
    layout_version: int
    sha256: dict[str, str]


class OutputFolder:
    """The folder to which a command writes its results."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._refuse_to_overwrite(_MAIN_FILES)  # Now, and not after an hour's work.

    def write(
        self,
        results: Results,
        command: str,
        study_file: str,
        render: Render,
        extra_files: Mapping[str, bytes],
    ) -> list[str]:
        """Replace the last command's files with these results. Return notes for the user."""
        files = build_files(
            results, command=repeat_command(command), study=study_file, render=render
        )
        files |= {**extra_files, STUDY_FILE: study_file.encode()}
        hashes = FileHashes(
            regret_version=version("regret-sim"),
            rules_version=RULES_VERSION,
            layout_version=LAYOUT_VERSION,
            sha256={name: sha256(content) for name, content in files.items()},
        )
        files[HASHES_FILE] = json.dumps(asdict(hashes), indent=1).encode()
        self._refuse_to_overwrite(files)
        ours = {LISTING_FILE, *listed_files(self.folder), *files}
        # Data saved from memory may be what this very run read, by way of its study.toml.
        stale = ours - {LISTING_FILE, *files, *TABLE_FILES.values()}
        try:
            notes = self._set_edits_aside(hashes.sha256)
            # List the new files before they exist, so that they are known as ours after a crash.
            self._write_file(LISTING_FILE, json.dumps(sorted(ours)).encode())
            for name, content in files.items():
                self._write_file(name, content)
            for name in stale:
                (self.folder / name).unlink(missing_ok=True)
            self._write_file(LISTING_FILE, json.dumps(sorted(ours - stale)).encode())
        except OSError as error:
            raise cannot_write(self.folder, error) from None
        return notes

    def _refuse_to_overwrite(self, names: Iterable[str]) -> None:
        """Raise `InputError` if any of these files exists and was not written by a run."""
        ours = listed_files(self.folder)
        for name in names:
            with suppress(OSError):
                if name not in ours and (self.folder / name).exists():
                    raise InputError(
                        f"{self.folder / name} would be overwritten, and {LISTING_FILE} does not "
                        "list it as a file that Regret wrote. Move it, or choose another "
                        f"{setting('out')}."
                    )

    def _set_edits_aside(self, new_hashes: dict[str, str]) -> list[str]:
        """Rename each of the paper's text files that the user has edited. Return notes."""
        old_hashes, notes = file_hashes(self.folder), []
        for name in sorted(listed_files(self.folder) & {*old_hashes, *new_hashes}):
            path = self.folder / name
            if not name.startswith(f"{PAPER}/") or name.endswith(".pdf") or not path.is_file():
                continue
            if sha256(path.read_bytes()) not in (old_hashes.get(name), new_hashes.get(name)):
                names = (path.with_stem(f"{path.stem}-edited-{n}") for n in itertools.count(1))
                aside = path.rename(next(each for each in names if not each.exists()))
                notes.append(f"{path} had been edited. That version is kept as {aside.name}.")
        return notes

    def _write_file(self, name: str, content: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def listed_files(folder: Path) -> set[str]:
    """Return the relative paths of the files that the folder's latest command wrote."""
    try:
        listed = map(Path, json.loads((folder / LISTING_FILE).read_text("utf-8")))
        return {p.as_posix() for p in listed if not p.anchor and ".." not in p.parts}
    except (OSError, ValueError, TypeError):
        return set()


def read_hashes(folder: Path) -> FileHashes:
    """Read the folder's hashes.json. Raise `OSError` or `ValueError` if that fails."""
    return TypeAdapter(FileHashes).validate_json((folder / HASHES_FILE).read_bytes())


def file_hashes(folder: Path) -> dict[str, str]:
    """Return whatever hashes the folder has of its files, whichever release wrote them."""
    with suppress(OSError, ValueError):
        return read_hashes(folder).sha256
    return read_old_hashes(folder)


def read_old_hashes(folder: Path) -> dict[str, str]:
    """Return the hashes that Regret 0.2 kept of the paper's text files, if there are any."""
    try:
        return dict(json.loads((folder / OLD_HASHES_FILE).read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def repeat_command(command: str) -> str:
    """Return the command line that repeats a run, wherever its folder has been moved to."""
    return f"regret {command} --study DIR/{STUDY_FILE}"


def sha256(content: bytes) -> str:
    """Return the hash of a file's content, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()
