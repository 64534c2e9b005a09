"""A consistent copy of a SQLite database that another process may be writing, taken with no lock.

SQLite's own readers need write access, and memory shared with the writer. A read-only folder has
neither, and nor has a cluster's login node, which sees a running job's folder over the network.
"""

import shutil
from contextlib import suppress
from pathlib import Path

_TRIES = 20
_LOG_HEADER_BYTES = 32


def copy_database(source: Path, target: Path) -> bool:
    """Copy the file and its write-ahead log. False means that it never kept still for long enough.

    A writer changes the file only by moving pages into it from the log, and keeps them in the log
    until it restarts that, under a new header. So if the header is the same before and after, the
    log, which is copied second, repairs whatever changed while the file was being copied.
    """
    for _ in range(_TRIES):
        before = _generation(source)
        shutil.copyfile(source, target)
        _log(target).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(_log(source), _log(target))
        if _generation(source) == before:
            return True
    return False


def _log(database: Path) -> Path:
    # SQLite keeps the log beside the file that a link points to.
    return Path(f"{database.resolve()}-wal")


def _generation(database: Path) -> object:
    with suppress(FileNotFoundError), _log(database).open("rb") as log:
        if header := log.read(_LOG_HEADER_BYTES):
            return header
    # With no log, a whole run might have come and gone.
    status = database.stat()
    return status.st_size, status.st_mtime_ns
