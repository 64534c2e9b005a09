"""One SQLite file of everything that took time or money. `docs/outputs.md` gives the format.

Blobs are zlib streams, so that a damaged one fails its checksum and never passes for a result.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from regret.questions import Case, Keys
from streams.errors import InputError
from streams.stream import Floats

FILE = "store.sqlite"
FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE predictions (learner TEXT NOT NULL, shelf BLOB NOT NULL, data BLOB NOT NULL);
CREATE INDEX shelves ON predictions (learner, shelf);
CREATE TABLE replies (request BLOB, dollars REAL NOT NULL, data BLOB NOT NULL);
CREATE INDEX requests ON replies (request);
CREATE TABLE documents (name TEXT PRIMARY KEY, data BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class StoreError(InputError):
    """The run's folder cannot be used. What it holds is left as it was."""


class Store:
    """Held by one process at a time. A write that has returned survives that process's death."""

    def __init__(self, folder: Path | None) -> None:
        """Without a folder, the store is empty and in memory."""
        self.path = folder / FILE if folder else Path(":memory:")
        with self._explained():
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self.path, timeout=0.5, check_same_thread=False)
            try:
                self._open()
            except BaseException:
                self._db.close()
                raise

    def _open(self) -> None:
        # The lock is kept until the connection closes or its process dies. It also lets the
        # write-ahead log work without shared memory, which network file systems lack.
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StoreError(
                f"{self.path} is in format {version}, from a newer Regret; this one reads up to "
                f"{FORMAT}. Upgrade, or choose another --out."
            )
        (health,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if health != "ok":
            raise sqlite3.DatabaseError(health.splitlines()[-1])
        if version < 1 and self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DatabaseError("it is another program's database")
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; COMMIT;"
        )
        if version < 1:
            self._db.executescript(_SCHEMA)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        folder = self.path.parent
        try:
            yield
        except OSError as error:
            raise cannot_write(folder, error) from None
        except (sqlite3.Error, zlib.error) as error:
            code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            if code.startswith(("BUSY", "LOCKED")):
                raise StoreError(
                    f"{folder} is in use by another run. Wait for it, or choose another --out."
                ) from None
            if code.startswith(("FULL", "IOERR", "CANTOPEN", "READONLY", "PERM")):
                raise cannot_write(folder, error) from None
            raise StoreError(
                f"{self.path} is damaged ({error}), and has been left as it is. Restore it from "
                "a copy, salvage it with sqlite3's .recover, or choose another --out."
            ) from None

    def _write(self, statement: str, rows: Iterable[tuple[Any, ...]]) -> None:
        with self._explained(), self._db:
            self._db.executemany(statement, rows)

    def _blobs(self, query: str, *values: Any) -> list[bytes]:
        with self._explained():
            return [zlib.decompress(data) for (data,) in self._db.execute(query, values)]

    def answers(self, learner: str, case: Case) -> tuple[Floats, NDArray[np.bool_]]:
        """A learner's stored answers to a case, and which questions have them."""
        query = "SELECT data FROM predictions WHERE learner = ? AND shelf = ?"
        answers, layout = case.questions.blank(), _layout(case.questions.count)
        stored = np.frombuffer(b"".join(self._blobs(query, learner, case.shelf)), layout)
        if not len(stored):
            return answers, np.zeros(len(answers), dtype=bool)
        stored = stored[stored["key"].argsort(kind="stable")]
        match = stored[np.searchsorted(stored["key"], case.keys).clip(max=len(stored) - 1)]
        found = match["key"] == case.keys
        answers[found] = match["answers"][found]
        return answers, found

    def add_answers(self, learner: str, batches: Iterable[tuple[bytes, Keys, Floats]]) -> None:
        rows = []
        for shelf, keys, answers in batches:
            block = np.empty(len(keys), _layout(answers.shape[1]))
            block["key"], block["answers"] = keys, answers
            rows.append((learner, shelf, zlib.compress(block.tobytes(), level=0)))
        self._write("INSERT INTO predictions VALUES (?, ?, ?)", rows)

    def drop_answers(self, learner: str) -> None:
        self._write("DELETE FROM predictions WHERE learner = ?", [(learner,)])

    def reply(self, request: bytes) -> dict[str, Any] | None:
        """The latest reply to a request."""
        query = "SELECT data FROM replies WHERE request = ? ORDER BY rowid DESC LIMIT 1"
        return next(map(json.loads, self._blobs(query, request)), None)

    def add_reply(self, request: bytes | None, dollars: float, reply: dict[str, Any]) -> None:
        """Without a request, this is a charge that bought no answer."""
        data = zlib.compress(json.dumps(reply).encode())
        self._write("INSERT INTO replies VALUES (?, ?, ?)", [(request, dollars, data)])

    def dollars_spent(self) -> float:
        with self._explained():
            return float(self._db.execute("SELECT total(dollars) FROM replies").fetchone()[0])

    def document(self, name: str) -> bytes | None:
        return next(iter(self._blobs("SELECT data FROM documents WHERE name = ?", name)), None)

    def put_documents(self, documents: dict[str, bytes]) -> None:
        """Replace all of these, or none."""
        rows = [(name, zlib.compress(data, level=0)) for name, data in documents.items()]
        self._write("INSERT OR REPLACE INTO documents VALUES (?, ?)", rows)


def _layout(count: int) -> np.dtype[np.void]:
    return np.dtype([("key", "<u8"), ("answers", "<f8", (count,))])


def cannot_write(folder: Path, error: Exception) -> StoreError:
    reason = getattr(error, "strerror", None) or error
    return StoreError(
        f"Cannot write to {folder}: {reason}. Check that it is a writable folder on a disk with "
        "free space, then run again: what is already stored is kept."
    )
