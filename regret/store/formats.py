"""The store's tables, and the migrations that bring each released format up to them."""

import io
import json
import re
import sqlite3
import zlib
from typing import Any

FORMAT = 2

_TABLES = (
    """CREATE TABLE predictions (
        learner TEXT NOT NULL, stream BLOB NOT NULL, form TEXT NOT NULL, width INTEGER NOT NULL,
        data BLOB NOT NULL)""",
    "CREATE INDEX predictions_by_stream ON predictions (learner, stream)",
    "CREATE TABLE replies (request BLOB, data BLOB NOT NULL)",
    "CREATE INDEX replies_by_request ON replies (request)",
    """CREATE TABLE ledger (
        id INTEGER PRIMARY KEY, learner TEXT, request BLOB, held REAL NOT NULL, settled REAL)""",
    """CREATE TABLE documents (
        name TEXT NOT NULL, part INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (name, part))""",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY, command TEXT NOT NULL, study TEXT NOT NULL, process TEXT,
        started REAL, updated REAL, outcome TEXT, error TEXT NOT NULL DEFAULT '')""",
    """CREATE TABLE progress (
        run INTEGER NOT NULL, learner TEXT NOT NULL, purpose TEXT NOT NULL, done INTEGER NOT NULL,
        remaining INTEGER NOT NULL, why TEXT NOT NULL)""",
)


def upgrade(connection: sqlite3.Connection, version: int) -> None:
    """Bring a store to `FORMAT`. The caller's one transaction makes this all or nothing."""
    if version == 1:
        _from_format_1(connection)
    else:
        _create_tables(connection)
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def _create_tables(connection: sqlite3.Connection) -> None:
    for statement in _TABLES:
        connection.execute(statement)


def _from_format_1(connection: sqlite3.Connection) -> None:
    for table in ("predictions", "replies", "documents"):
        connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    _create_tables(connection)
    for statement in (
        """INSERT INTO predictions
            SELECT learner, shelf, 'point', 1, data FROM old_predictions ORDER BY rowid""",
        "DROP TABLE old_predictions",
        "INSERT INTO replies SELECT request, data FROM old_replies ORDER BY rowid",
        # Format 1 does not say for which learner it paid.
        """INSERT INTO ledger (request, held, settled)
            SELECT request, dollars, dollars FROM old_replies ORDER BY rowid""",
        "DROP TABLE old_replies",
        "INSERT INTO documents SELECT name, 0, data FROM old_documents",
        "DROP TABLE old_documents",
    ):
        connection.execute(statement)
    _list_format_1_run(connection)


def _list_format_1_run(connection: sqlite3.Connection) -> None:
    """Format 1 has no manifest, but the record of its latest run says how far that got."""

    def document(name: str) -> bytes:
        row = connection.execute("SELECT data FROM documents WHERE name = ?", (name,)).fetchone()
        return zlib.decompress(row[0]) if row else b""

    if not (text := document("record/facts")):
        return
    import polars as pl

    facts: dict[str, Any] = json.loads(text)
    predictions = pl.read_parquet(io.BytesIO(document("record/predictions")), columns=["learner"])
    done = dict(predictions["learner"].value_counts().rows())
    run = connection.execute(
        "INSERT INTO runs (command, study, outcome) VALUES (?, ?, ?)",
        (facts["command"], facts["study"], "incomplete" if facts["problems"] else "complete"),
    ).lastrowid
    for learner in facts["learners"]:
        remaining, why = 0, ""
        pattern = rf"(?s){re.escape(learner)}: (?:([\d,]+) (?:steps|requests) remain: )?(.*)"
        for problem in facts["problems"]:
            if found := re.fullmatch(pattern, problem):
                remaining, why = int((found[1] or "0").replace(",", "")), found[2].rstrip(".")
        if learner == "hedge" and facts["problems"]:  # It had no problem of its own.
            remaining = max(done.values(), default=0) - done.get(learner, 0)
        connection.execute(
            "INSERT INTO progress VALUES (?, ?, '', ?, ?, ?)",
            (run, learner, done.get(learner, 0), remaining, why),
        )
