"""Language models' raw replies, each under the hash of its request."""

import json
import zlib
from collections.abc import Sequence
from typing import Any

from regret.store.database import Database


class Replies:
    def __init__(self, database: Database, reused: Sequence["Replies"]) -> None:
        self._database, self._reused = database, reused

    def own(self, request: bytes) -> list[dict[str, Any]]:
        """The latest first."""
        query = "SELECT data FROM replies WHERE request = ? ORDER BY rowid DESC"
        rows = self._database.read(query, request)
        return [json.loads(self._database.unpack(data)) for (data,) in rows]

    def reused(self, request: bytes) -> list[dict[str, Any]]:
        return [reply for other in self._reused for reply in other.own(request)]

    def add(self, request: bytes | None, reply: dict[str, Any]) -> None:
        """Without a request, the reply is kept for the record, and answers nothing."""
        data = zlib.compress(json.dumps(reply).encode())
        self._database.write("INSERT INTO replies VALUES (?, ?)", request, data)
