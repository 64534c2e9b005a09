"""One SQLite file of everything that took time or money. `docs/outputs.md` gives the format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from regret.store.database import FILE, Database, StoreError, copied, opened
from regret.store.documents import Documents
from regret.store.ledger import Ledger
from regret.store.manifest import Manifest
from regret.store.predictions import Predictions
from regret.store.replies import Replies

__all__ = ["FILE", "Store", "open_store", "read_store", "require_store"]


class Store:
    predictions: Predictions
    replies: Replies

    def __init__(self, database: Database, reused: Sequence["Store"]) -> None:
        """Predictions and replies that this store lacks are taken from the `reused` ones."""
        self.folder, self.reused = database.path.parent, reused
        self.predictions = Predictions(database, [other.predictions for other in reused])
        self.replies = Replies(database, [other.replies for other in reused])
        self.ledger = Ledger(database, self.replies)
        self.documents = Documents(database)
        self.manifest = Manifest(database)


@contextmanager
def open_store(folder: Path, reused: Sequence[Store] = ()) -> Iterator[Store]:
    """For writing, which one process may do at a time."""
    with opened(folder) as database:
        yield Store(database, reused)


@contextmanager
def read_store(
    folder: Path, reused: Sequence[Store] = (), *, missing_ok: bool = False
) -> Iterator[Store]:
    """The store as it is now, with no lock and no write access. Writes to it are thrown away."""
    if not missing_ok:
        require_store(folder)
    with copied(folder) as database:
        yield Store(database, reused)


def require_store(folder: Path) -> None:
    try:
        found = (folder / FILE).is_file()
    except OSError as error:
        raise StoreError(f"Cannot read {folder}: {error.strerror}.") from None
    if not found:
        raise StoreError(f"{folder} is not a run's folder: it has no {FILE}.")
