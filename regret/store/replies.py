"""Language models' raw replies, each under the hash of its request."""

import json
import zlib
from collections.abc import Sequence
from typing import Any

from regret.store.database import Database


class Replies:
    def __init__(self, database: Database, reused: Sequence["Replies"]) -> None:
        self._database, self._reused = database, reused

    def get(self, request: bytes) -> dict[str, Any] | None:
        """The latest reply. One that only a reused store holds is copied here, at no charge."""
        query = "SELECT data FROM replies WHERE request = ? ORDER BY rowid DESC LIMIT 1"
        if rows := self._database.read(query, request):
            return dict(json.loads(self._database.unpack(rows[0][0])))
        for other in self._reused:
            if reply := other.get(request):
                self.add(request, reply)
                return reply
        return None

    def add(self, request: bytes | None, reply: dict[str, Any]) -> None:
        """Without a request, the reply is kept for the record, and answers nothing."""
        data = zlib.compress(json.dumps(reply).encode())
        self._database.write("INSERT INTO replies VALUES (?, ?)", request, data)
