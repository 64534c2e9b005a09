"""The `runs` and `progress` tables: each command that has run in a folder, and its progress."""

import hashlib
import os
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from analysis.report.text import printable
from regret.store.database import Database

RUNNING, KILLED = "running", "killed"
ELSEWHERE = "on another machine"
"""The state of an unfinished run that was started on another machine.

Its process cannot be inspected, so the time of its last update is the only sign that it is alive.
"""


@dataclass(frozen=True)
class JobProgress:
    """One learner's progress, counted in steps or, for a language model, in requests."""

    learner: str
    done: int
    left: int
    why: str = ""
    """The learner's error message, or an empty string if nothing went wrong."""
    purpose: str = ""
    """What the job is for, such as `comparator`. It is empty for the study's own learners."""


@dataclass(frozen=True)
class ListedRun:
    """One command that has run, or is running, in a folder."""

    command: str
    study: str
    """The text of the run's study.toml."""
    state: str
    """`running`, `killed`, `on another machine`, or the outcome that the run recorded."""
    error: str
    """The error message if the run failed, and otherwise an empty string."""
    started: float | None
    updated: float | None
    """The time of the last update, in seconds since 1970. Runs from format 1 have no times."""
    jobs: list[JobProgress]
    """The progress of each of the run's jobs."""


class Manifest:
    """The list of a folder's runs, which `regret status` shows."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, command: str, study: str) -> int:
        """Record that this process has started a run, and return the run's id for `update`."""
        with self._database.transaction():
            # This process has the store's lock, so any run without an outcome was killed.
            self._database.write("UPDATE runs SET outcome = ? WHERE outcome IS NULL", KILLED)
            statement = "INSERT INTO runs (command, study, process, started) VALUES (?, ?, ?, ?)"
            return self._database.write(
                statement, command, study, _process_id(os.getpid()), time.time()
            )

    def update(
        self,
        run: int,
        jobs: Iterable[JobProgress],
        *,
        outcome: str | None = None,
        error: str = "",
    ) -> None:
        """Replace a run's saved progress. Give `outcome` only when the run has ended."""
        rows = [(run, j.learner, j.purpose, j.done, j.left, printable(j.why)) for j in jobs]
        with self._database.transaction():
            self._database.write("DELETE FROM progress WHERE run = ?", run)
            self._database.write_many("INSERT INTO progress VALUES (?, ?, ?, ?, ?, ?)", rows)
            statement = "UPDATE runs SET updated = ?, outcome = ?, error = ? WHERE id = ?"
            self._database.write(statement, time.time(), outcome, printable(error), run)

    def runs(self) -> list[ListedRun]:
        """Return all the folder's runs, oldest first."""
        runs = self._database.read(
            """SELECT id, command, study, process, started, updated, outcome, error
            FROM runs ORDER BY id"""
        )
        query = "SELECT learner, done, remaining, why, purpose FROM progress WHERE run = ?"
        return [
            ListedRun(
                command=command,
                study=study,
                state=outcome or _state_of_unfinished_run(process),
                error=error,
                started=started,
                updated=updated,
                jobs=[JobProgress(*row) for row in self._database.read(query, run)],
            )
            for run, command, study, process, started, updated, outcome, error in runs
        ]


def _machine_id() -> str:
    """Return a hash of this machine's host name.

    Folders are shared with other people, so the name itself is not stored.
    """
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:16]


def _process_id(pid: int) -> str:
    """Return a string that identifies a process by its machine, PID and start time.

    The start time is needed because the system reuses PIDs.
    """
    return f"{_machine_id()} {pid} {_start_time(pid):.2f}"


def _start_time(pid: int) -> float:
    """Return when a process started, in seconds since boot, which a clock change cannot alter."""
    return psutil.Process(pid).create_time() - psutil.boot_time()


def _state_of_unfinished_run(process: str) -> str:
    """Return `RUNNING`, `KILLED` or `ELSEWHERE`, by looking for the process that began a run."""
    machine, pid, start = process.split()
    if machine != _machine_id():
        return ELSEWHERE
    with suppress(psutil.Error):
        same_start = abs(_start_time(int(pid)) - float(start)) < 2
        if same_start and psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
            return RUNNING
    return KILLED
