"""The `predictions` table: learners' answers, each stored under the hash of its question."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from regret.questions import Case, Keys
from regret.store.database import Database
from streams.stream import Floats

Form = Literal["point", "normal", "samples", "levels", "quantiles", "unfitted"]
"""The parts of an answer that are stored separately.

Every answer has a `point` prediction. It may also have `normal` (a mean and a standard deviation),
`samples` (draws), `levels` with their `quantiles`, or `unfitted` (a flag that the mean of the
targets was predicted because no fit was possible).
"""

_MAX_BLOB_BYTES = 16 << 20


@dataclass(frozen=True)
class Block:
    """One form of a learner's answers to some of one case's questions."""

    stream_key: bytes
    keys: Keys
    """The hash of each question, from `Case.keys`."""
    values: Floats
    """The answers, indexed by question, query and, for a distribution, parameter or draw."""
    form: Form = "point"


@dataclass(frozen=True)
class Answers:
    """The result of looking up a learner's answers to all of a case's questions."""

    values: Floats
    """The answers, indexed as in `Block.values`. Missing or shorter answers are padded with NaN."""
    found: NDArray[np.bool_]
    """True for each question that has a stored answer."""


class Predictions:
    """The cache of learners' answers.

    In every method, `learner` is the learner's store key (a hash), not its name.
    """

    def __init__(self, database: Database, reused: Sequence["Predictions"]) -> None:
        self._database, self._reused = database, reused
        [(last_row,)] = database.read("SELECT max(rowid) FROM predictions")
        self._last_old_row = last_row or 0

    def forms(self, learner: str) -> set[Form]:
        """Return which parts of a learner's answers are stored, here or in a reused store."""
        query = "SELECT DISTINCT form FROM predictions WHERE learner = ?"
        rows = self._database.read(query, learner)
        return {form for (form,) in rows}.union(*(other.forms(learner) for other in self._reused))

    def get(
        self,
        learner: str,
        cases: Sequence[Case],
        form: Form = "point",
        *,
        stream_keys: Sequence[bytes] = (),
    ) -> list[Answers]:
        """Look up a learner's stored answers to each case's questions.

        `stream_keys` default to the cases' own. Consecutive cases with the same key, such as the
        probes of one table, share one read.
        """
        keyed = zip(stream_keys or [case.stream_key for case in cases], cases, strict=True)
        answers = []
        for stream_key, group in groupby(keyed, key=itemgetter(0)):
            its_cases = [case for _, case in group]
            blocks = self._all_blocks(learner, its_cases[0], form, stream_key)
            answers += [_look_up(case, blocks, form) for case in its_cases]
        return answers

    def _all_blocks(self, learner: str, case: Case, form: Form, stream_key: bytes) -> list[Block]:
        """Return a learner's answers on one stream, after copying those of reused stores here."""
        blocks = list(self._read_blocks(learner, case, form, stream_key))
        for other in self._reused:
            for block in other._read_blocks(learner, case, form, stream_key):
                known_keys = np.concatenate([np.empty(0, np.uint64), *(b.keys for b in blocks)])
                is_new = ~np.isin(block.keys, known_keys)
                new_block = Block(stream_key, block.keys[is_new], block.values[is_new], form)
                blocks.append(new_block)
                self.add(learner, [new_block])
        return blocks

    def _read_blocks(
        self, learner: str, case: Case, form: Form, stream_key: bytes
    ) -> Iterator[Block]:
        """Yield a learner's stored answers on one stream, as blocks sorted by question key.

        There is one block for each width, which is the number of values per query.
        """
        query = "SELECT width, data FROM predictions WHERE learner = ? AND stream = ? AND form = ?"
        by_width = defaultdict(list)
        for width, data in self._database.read(query, learner, stream_key, form):
            by_width[width].append(self._database.decompress(data))
        for width, parts in sorted(by_width.items()):
            rows = np.frombuffer(b"".join(parts), _row_dtype(case.questions.count, width))
            order = rows["key"].argsort(kind="stable")
            yield Block(stream_key, rows["key"][order], rows["values"][order], form)

    def add(self, learner: str, blocks: Iterable[Block]) -> None:
        """Store blocks of a learner's answers, in one transaction."""
        stored = []
        for block in blocks:
            values = np.atleast_3d(block.values)
            _, count, width = values.shape
            rows = np.empty(len(values), _row_dtype(count, width))
            rows["key"], rows["values"] = block.keys, values
            max_rows = max(_MAX_BLOB_BYTES // rows.itemsize, 1)
            for first in range(0, len(rows), max_rows):
                data = zlib.compress(rows[first : first + max_rows].tobytes(), level=0)
                stored.append((learner, block.stream_key, block.form, width, data))
        if stored:
            self._database.write_many("INSERT INTO predictions VALUES (?, ?, ?, ?, ?)", stored)

    def rename_learner(self, old: str, new: str) -> None:
        """Move all the answers stored under the learner key `old` to the key `new`."""
        self._database.write("UPDATE predictions SET learner = ? WHERE learner = ?", new, old)

    def delete(self, learner: str) -> None:
        """Delete all of a learner's answers from this store."""
        self._database.write("DELETE FROM predictions WHERE learner = ?", learner)

    def copy_added_to(self, other: "Predictions") -> None:
        """Copy into `other` the answers that were added to this store since it was opened."""
        rows = self._database.read("SELECT * FROM predictions WHERE rowid > ?", self._last_old_row)
        other._database.write_many("INSERT INTO predictions VALUES (?, ?, ?, ?, ?)", rows)


def _look_up(case: Case, blocks: Sequence[Block], form: Form) -> Answers:
    """Return the answers to a case's questions that are in these blocks, which are sorted."""
    width = max((block.values.shape[2] for block in blocks), default=1)
    values = np.full((len(case.questions), case.questions.count, width), np.nan)
    found = np.zeros(len(values), dtype=bool)
    for block in blocks:
        if len(block.keys):
            nearest = np.searchsorted(block.keys, case.keys).clip(max=len(block.keys) - 1)
            matches = block.keys[nearest] == case.keys
            values[matches, :, : block.values.shape[2]] = block.values[nearest[matches]]
            found |= matches
    return Answers(values[..., 0] if form == "point" else values, found)


def _row_dtype(count: int, width: int) -> np.dtype[np.void]:
    """Return the binary layout of one stored answer: its key, then `count` × `width` floats."""
    return np.dtype([("key", "<u8"), ("values", "<f8", (count, width))])
