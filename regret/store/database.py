"""The connection to the SQLite file: locking, transactions, and error messages for users."""

import ctypes
import sqlite3
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from regret.store.formats import FORMAT, upgrade
from regret.store.lock import FolderLock, has_file_locks
from regret.store.snapshot import copy_database
from streams.errors import InputError, cannot_write, setting

FILE = "store.sqlite"
_WAL_PAGES = 16_000
"""The write-ahead log restarts at this many pages: 64 MB, in place of SQLite's default of 4 MB.

A reader must begin its copy again whenever the log restarts, so restarts should be rare.
"""

_open_for_writing: dict[Path, sqlite3.Connection] = {}
"""The connection to each store that this process has open for writing, by resolved path.

These stores must be copied through their connection. If the process opened and closed one as an
ordinary file, POSIX would release its lock.
"""


class StoreError(InputError):
    """The run's folder cannot be used. Its contents are left unchanged."""


class Database:
    """A SQLite connection with an exclusive lock on its file.

    A write that has returned is kept even if the process is then killed.
    """

    def __init__(self, file: Path, *, original: Path, lock: FolderLock | None = None) -> None:
        """Open the user's file `original` under its folder's `lock`, or a temporary copy of it."""
        self._file, self.path, self._lock = file, original, lock
        # SQLite's own lock is still taken where it exists, as it also keeps other programs out.
        name = file if has_file_locks(file.parent) else f"{file.absolute().as_uri()}?vfs=unix-none"
        with self._translate_errors():
            self.connection = sqlite3.connect(
                name, uri=name != file, timeout=0.5, isolation_level=None, check_same_thread=False
            )
            try:
                self._open()
            except BaseException:
                self.connection.close()
                raise

    def _open(self) -> None:
        """Lock the file, check that it is an undamaged store, and upgrade it to `FORMAT`."""
        execute = self.connection.execute
        # The lock is kept until the connection closes or its process dies. It also lets the
        # write-ahead log work without shared memory, which network file systems lack.
        execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StoreError(
                f"{self.path} is in format {version}, from a newer Regret. This version reads "
                f"formats up to {FORMAT}. Upgrade Regret."
            )
        (health,) = execute("PRAGMA quick_check(1)").fetchone()
        if health != "ok":
            raise sqlite3.DatabaseError(health.splitlines()[-1])
        if version < 1 and execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DatabaseError("it is another program's database")
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")
        execute(f"PRAGMA wal_autocheckpoint = {_WAL_PAGES}")
        with self.transaction():
            if version < FORMAT:
                upgrade(self.connection, version)

    def close(self) -> None:
        """Close the connection, unless the folder's lock has been lost."""
        if self._has_lost_lock():
            # Closing would move our stale log into a file that another run may be writing. Python
            # closes a connection when it frees it, so this one must never be freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.connection))
        else:
            self.connection.close()

    def _has_lost_lock(self) -> bool:
        return self._lock is not None and not self._lock.is_held

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all the writes in the block together, or none of them if it raises.

        A nested transaction is part of the outer one.
        """
        if self.connection.in_transaction:
            yield
            return
        if self._has_lost_lock():
            raise StoreError(
                f"This run has lost its lock on {self.path.parent}, so another may be writing "
                "there. What it had stored is kept. Give the same command again to resume."
            )
        with self._translate_errors(), self.connection:
            self.connection.execute("BEGIN EXCLUSIVE")
            yield

    def write(self, statement: str, *values: Any) -> int:
        """Execute one SQL statement, and return the id of the inserted row, if there is one."""
        with self.transaction():
            return self.connection.execute(statement, values).lastrowid or 0

    def write_many(self, statement: str, rows: Iterable[tuple[Any, ...]]) -> None:
        """Execute one SQL statement for each of `rows`, in a single transaction."""
        with self.transaction():
            self.connection.executemany(statement, rows)

    def read(self, query: str, *values: Any) -> list[Any]:
        """Execute a SQL query and return all its rows."""
        with self._translate_errors():
            return self.connection.execute(query, values).fetchall()

    def decompress(self, data: bytes) -> bytes:
        """Decompress a stored blob, or raise `StoreError` if it is damaged.

        Every blob is a zlib stream, whose checksum detects damage.
        """
        try:
            return zlib.decompress(data)
        except zlib.error as error:
            raise self._damage_error(error) from None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn SQLite and zlib errors into messages: in use, cannot be written, or damaged."""
        try:
            yield
        except (sqlite3.Error, zlib.error) as error:
            code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            if code.startswith(("BUSY", "LOCKED")):
                raise _in_use_error(self.path.parent) from None
            if code.startswith(("FULL", "IOERR", "CANTOPEN", "READONLY", "PERM")):
                raise cannot_write(self._file.parent, error) from None
            raise self._damage_error(error) from None

    def _damage_error(self, error: Exception) -> StoreError:
        """Return the error that tells the user that the store is damaged, and how to recover it."""
        return StoreError(
            f"{self.path} is damaged ({error}), and has been left as it is. Restore it from a "
            "copy, salvage it with sqlite3's .recover, or use another folder."
        )


def _in_use_error(folder: Path) -> StoreError:
    return StoreError(
        f"{folder} is in use by another run. Wait for it, or choose another {setting('out')}."
    )


@contextmanager
def open_database(folder: Path) -> Iterator[Database]:
    """Open a folder's database for writing, and create or migrate it if necessary."""
    file = folder / FILE
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = FolderLock(folder.resolve())
            if not lock.acquire():
                raise _in_use_error(folder)
            stack.callback(lock.release)
            database = stack.enter_context(closing(Database(file, original=file, lock=lock)))
        except OSError as error:
            raise cannot_write(folder, error) from None
        _open_for_writing[file.resolve()] = database.connection
        stack.callback(_open_for_writing.pop, file.resolve())
        yield database


@contextmanager
def open_copy(folder: Path) -> Iterator[Database]:
    """Open a temporary copy of a folder's database, migrated to the current format.

    If the folder has no database, the copy is empty.
    """
    file = folder / FILE
    with tempfile.TemporaryDirectory(prefix="regret-") as temporary:
        copy = Path(temporary, FILE)
        try:
            if writer := _open_for_writing.get(file.resolve()):
                with closing(sqlite3.connect(copy)) as target:
                    writer.backup(target)
            elif file.exists() and not copy_database(file, copy):
                raise StoreError(f"{file} is changing too fast to be read. Try again.")
        except OSError as error:
            raise StoreError(f"Cannot copy {file} to read it: {error.strerror}.") from None
        with closing(Database(copy, original=file)) as database:
            yield database
