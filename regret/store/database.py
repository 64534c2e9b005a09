"""The SQLite file: opening it to write or to read, transactions, and what its errors mean."""

import sqlite3
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from regret.store.formats import FORMAT, upgrade
from regret.store.snapshot import copy_database
from streams.errors import InputError, cannot_write, setting

FILE = "store.sqlite"
# A reader's copy must start again when the log does, so the log is given 64 MB and not the usual 4.
_LOG_PAGES = 16_000

_being_written: dict[Path, sqlite3.Connection] = {}
"""This process's open stores. Were it to copy one as a file, POSIX would drop its lock on it."""


class StoreError(InputError):
    """The run's folder cannot be used. What it holds is left as it was."""


class Database:
    """One connection, which holds its file alone. A write that has returned survives a kill."""

    def __init__(self, file: Path, *, known_as: Path) -> None:
        """`known_as` is the user's file, of which `file` may be a copy."""
        self._file, self.path = file, known_as
        with self._explained():
            self.connection = sqlite3.connect(
                file, timeout=0.5, isolation_level=None, check_same_thread=False
            )
            try:
                self._open()
            except BaseException:
                self.connection.close()
                raise

    def _open(self) -> None:
        execute = self.connection.execute
        # The lock is kept until the connection closes or its process dies. It also lets the
        # write-ahead log work without shared memory, which network file systems lack.
        execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StoreError(
                f"{self.path} is in format {version}, from a newer Regret; this one reads up to "
                f"{FORMAT}. Upgrade Regret."
            )
        (health,) = execute("PRAGMA quick_check(1)").fetchone()
        if health != "ok":
            raise sqlite3.DatabaseError(health.splitlines()[-1])
        if version < 1 and execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DatabaseError("it is another program's database")
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")
        execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        with self.transaction():
            if version < FORMAT:
                upgrade(self.connection, version)

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the writes within, or none. One inside another is part of it."""
        if self.connection.in_transaction:
            yield
            return
        with self._explained(), self.connection:
            self.connection.execute("BEGIN EXCLUSIVE")
            yield

    def write(self, statement: str, *values: Any) -> int:
        """Returns the id of the row, if one was inserted."""
        with self.transaction():
            return self.connection.execute(statement, values).lastrowid or 0

    def write_many(self, statement: str, rows: Iterable[tuple[Any, ...]]) -> None:
        with self.transaction():
            self.connection.executemany(statement, rows)

    def read(self, query: str, *values: Any) -> list[Any]:
        with self._explained():
            return self.connection.execute(query, values).fetchall()

    def unpack(self, data: bytes) -> bytes:
        """Blobs are zlib streams, so that a damaged one fails its checksum."""
        try:
            return zlib.decompress(data)
        except zlib.error as error:
            raise self._damaged(error) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, zlib.error) as error:
            code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            if code.startswith(("BUSY", "LOCKED")):
                raise StoreError(
                    f"{self.path.parent} is in use by another run. Wait for it, or choose another "
                    f"{setting('out')}."
                ) from None
            if code.startswith(("FULL", "IOERR", "CANTOPEN", "READONLY", "PERM")):
                raise cannot_write(self._file.parent, error) from None
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> StoreError:
        return StoreError(
            f"{self.path} is damaged ({error}), and has been left as it is. Restore it from a "
            "copy, salvage it with sqlite3's .recover, or use another folder."
        )


@contextmanager
def opened(folder: Path) -> Iterator[Database]:
    """The folder's own file, made or migrated if need be."""
    file = folder / FILE
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from None
    with closing(Database(file, known_as=file)) as database:
        real = file.resolve()
        _being_written[real] = database.connection
        try:
            yield database
        finally:
            del _being_written[real]


@contextmanager
def copied(folder: Path) -> Iterator[Database]:
    """A temporary copy of the folder's file, in the current format. With no file, it is empty."""
    file = folder / FILE
    with tempfile.TemporaryDirectory(prefix="regret-") as temporary:
        copy = Path(temporary, FILE)
        try:
            if writer := _being_written.get(file.resolve()):
                with closing(sqlite3.connect(copy)) as target:
                    writer.backup(target)
            elif file.exists() and not copy_database(file, copy):
                raise StoreError(f"{file} is changing too fast to be read. Try again.")
        except OSError as error:
            raise StoreError(f"Cannot copy {file} to read it: {error.strerror}.") from None
        with closing(Database(copy, known_as=file)) as database:
            yield database
