"""The store: one SQLite file that holds every result that took time or money to get.

`docs/outputs.md` describes the format.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from regret.store.database import FILE, Database, StoreError, open_copy, open_database
from regret.store.documents import Documents
from regret.store.ledger import Ledger
from regret.store.manifest import Manifest
from regret.store.predictions import Predictions
from regret.store.replies import Replies

__all__ = ["FILE", "Store", "open_store", "read_store", "require_store"]


class Store:
    """A run folder's predictions, replies, ledger, documents and list of runs."""

    predictions: Predictions
    replies: Replies

    def __init__(self, database: Database, reused: Sequence["Store"]) -> None:
        """Wrap an open database. Missing predictions and replies are looked up in `reused`."""
        self.folder, self.reused = database.path.parent, reused
        self.predictions = Predictions(database, [other.predictions for other in reused])
        self.replies = Replies(database, [other.replies for other in reused])
        self.ledger = Ledger(database, self.replies)
        self.documents = Documents(database)
        self.manifest = Manifest(database)


@contextmanager
def open_store(folder: Path, reused: Sequence[Store] = ()) -> Iterator[Store]:
    """Open a folder's store for writing, and create it if it does not exist.

    Only one process can write to a store at a time.
    """
    with open_database(folder) as database:
        yield Store(database, reused)


@contextmanager
def read_store(
    folder: Path, reused: Sequence[Store] = (), *, missing_ok: bool = False
) -> Iterator[Store]:
    """Open a temporary copy of a folder's store, without locking the original.

    This works on a folder that is running or read-only. Writes to the copy are discarded. With
    `missing_ok`, a folder that has no store gives an empty one.
    """
    if not missing_ok:
        require_store(folder)
    with open_copy(folder) as database:
        yield Store(database, reused)


def require_store(folder: Path) -> None:
    """Raise `StoreError` if the folder has no store file or cannot be read."""
    try:
        found = (folder / FILE).is_file()
    except OSError as error:
        raise StoreError(f"Cannot read {folder}: {error.strerror}.") from None
    if not found:
        raise StoreError(
            f"{folder} is not a run's folder: it has no {FILE}. Give the folder that a run wrote, "
            "such as results/simulate."
        )
