"""The studies that have run in a folder, and how far each got."""

import hashlib
import os
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from analysis.text import printable
from regret.store.database import Database

RUNNING, KILLED = "running", "killed"
ELSEWHERE = "on another machine"
"""Whether it still runs there can be told only by when it was last heard from."""


@dataclass(frozen=True)
class Tally:
    """How far one learner has got, in steps or, for a language model, in requests."""

    learner: str
    done: int
    left: int
    why: str = ""
    """What went wrong, if anything did."""
    purpose: str = ""
    """Empty for the study's own learners. Otherwise what it is asked for, such as `comparator`."""


@dataclass(frozen=True)
class ListedRun:
    command: str
    study: str
    """The text of its study.toml."""
    state: str
    """That it is running, or how it ended."""
    error: str
    """If it failed, the message."""
    started: float | None
    updated: float | None
    """When it was last heard from, in seconds since 1970. Format 1 kept no times."""
    tallies: list[Tally]


class Manifest:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, command: str, study: str) -> int:
        """List a run by this process. Returns its number, for `update`."""
        with self._database.transaction():
            # This process holds the store, so no other is still running in it.
            self._database.write("UPDATE runs SET outcome = ? WHERE outcome IS NULL", KILLED)
            statement = "INSERT INTO runs (command, study, process, started) VALUES (?, ?, ?, ?)"
            return self._database.write(
                statement, command, study, _process(os.getpid()), time.time()
            )

    def update(
        self, run: int, tallies: Iterable[Tally], *, outcome: str | None = None, error: str = ""
    ) -> None:
        """A run has no `outcome` until it ends."""
        rows = [(run, t.learner, t.purpose, t.done, t.left, printable(t.why)) for t in tallies]
        with self._database.transaction():
            self._database.write("DELETE FROM progress WHERE run = ?", run)
            self._database.write_many("INSERT INTO progress VALUES (?, ?, ?, ?, ?, ?)", rows)
            statement = "UPDATE runs SET updated = ?, outcome = ?, error = ? WHERE id = ?"
            self._database.write(statement, time.time(), outcome, printable(error), run)

    def runs(self) -> list[ListedRun]:
        """Oldest first."""
        runs = self._database.read(
            """SELECT id, command, study, process, started, updated, outcome, error
            FROM runs ORDER BY id"""
        )
        tallies = "SELECT learner, done, remaining, why, purpose FROM progress WHERE run = ?"
        return [
            ListedRun(
                command=command,
                study=study,
                state=outcome or _state_of(process),
                error=error,
                started=started,
                updated=updated,
                tallies=[Tally(*row) for row in self._database.read(tallies, run)],
            )
            for run, command, study, process, started, updated, outcome, error in runs
        ]


def _machine() -> str:
    """A hash, since folders are passed around and a host's name is nobody else's business."""
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:16]


def _process(pid: int) -> str:
    # Process numbers are used again, so the start is part of the name. It is counted from the
    # boot, which a change of the clock does not move.
    age = psutil.Process(pid).create_time() - psutil.boot_time()
    return f"{_machine()} {pid} {age:.2f}"


def _state_of(process: str) -> str:
    machine, pid, age = process.split()
    if machine != _machine():
        return ELSEWHERE
    with suppress(psutil.Error):
        same_start = abs(float(_process(int(pid)).split()[-1]) - float(age)) < 2
        if same_start and psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
            return RUNNING
    return KILLED
