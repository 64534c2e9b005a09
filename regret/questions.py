"""Questions, which are the unit of work in every study: predict a target from some examples."""

import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streams.stream import Floats, Ints, Stream

Keys = NDArray[np.uint64]
MAX_PREDICTION = 1e100
"""A prediction of greater magnitude is invalid, because sums of squared losses could overflow."""


@dataclass(frozen=True, eq=False)
class Questions:
    """A batch of prediction tasks on one stream, held as parallel arrays.

    Question i shows the rows `start[i]:stop[i]` as its history, and asks for the targets of `count`
    consecutive rows (its queries), beginning at `row[i]`. Answers are an array with one row per
    question and `count` columns.
    """

    step: Ints
    start: Ints
    stop: Ints
    row: Ints
    count: int = 1

    @classmethod
    def online(cls, steps: int, delay: int = 0, window: int | None = None) -> "Questions":
        """Return the questions of progressive validation: predict each example from earlier ones.

        Labels arrive `delay` steps late, and a history has at most `window` examples. The first
        question is the first step that has a labelled example before it.
        """
        step = np.arange(1 + delay, steps + 1)
        stop = step - delay
        return cls(step, (stop - (window or steps)).clip(0), stop, step)

    @classmethod
    def recorded(cls, steps: Ints, delay: int = 0, window: int | None = None) -> "Questions":
        """Return a question for each example of a recorded sequence, under its own step number.

        Unlike in `online`, the first is asked too, although its history is empty.
        """
        row = np.arange(len(steps))
        stop = (row - delay).clip(0)
        return cls(steps, (stop - (window or len(steps))).clip(0), stop, row)

    @classmethod
    def prefixes(cls, sizes: ArrayLike, row: int, count: int) -> "Questions":
        """Return a learning curve's questions: one for each history length in `sizes`.

        Each history begins at row 0, and each question asks for the same `count` rows from `row`
        on.
        """
        stop = np.asarray(sizes, dtype=np.int64)
        return cls(stop, np.zeros_like(stop), stop, np.full_like(stop, row), count)

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, which: NDArray[Any] | slice) -> "Questions":
        parts = (self.step, self.start, self.stop, self.row)
        step, start, stop, row = (part[which] for part in parts)
        return Questions(step, start, stop, row, self.count)

    def spans(self) -> Iterator[tuple[slice, slice]]:
        """Yield, for each question, the slice of history rows and the slice of query rows."""
        columns = (self.start.tolist(), self.stop.tolist(), self.row.tolist())
        for start, stop, row in zip(*columns, strict=True):
            yield slice(start, stop), slice(row, row + self.count)

    @property
    def query_rows(self) -> Ints:
        """The stream's row index of each query, with one row per question and `count` columns."""
        return self.row[:, None] + np.arange(self.count)

    def empty_answers(self) -> Floats:
        """Return an array of NaN in the shape of the answers."""
        return np.full((len(self), self.count), np.nan)


@dataclass(frozen=True, eq=False)
class Case:
    """A stream and the questions that a study asks about it, in order of growing history."""

    stream: Stream
    questions: Questions

    def subset(self, which: Ints) -> "Case":
        """Return a case with only the questions at indices `which`, to send to a worker.

        Its stream is trimmed to the rows and fields that a learner needs for those questions.
        """
        stream, questions = self.stream, self.questions[which]
        end = max(questions.stop.max(), questions.row.max() + questions.count)
        X, y, known = stream.X[:end], stream.y[:end], stream.known[:end]
        text = {name: cells[:end] for name, cells in stream.text.items()}
        trimmed = replace(
            stream, X=X, y=y, known=known, shown=(), text=text, truth=None, rows=None, times=None
        )
        return Case(trimmed, questions)

    @cached_property
    def stream_key(self) -> bytes:
        """The hash under which the store groups this case's answers.

        It covers only the seed, the number of queries and the first example, so it stays the same
        when the stream is extended.
        """
        stream = self.stream
        first = (stream.seed, self.questions.count, stream.X[0, : stream.known[0]].tolist())
        return hashlib.sha256(repr((first, float(stream.y[0]))).encode()).digest()[:16]

    @cached_property
    def keys(self) -> Keys:
        """The cache key of each question: a 64-bit hash of all data that can affect its answer."""
        stream, questions = self.stream, self.questions
        question_bytes, question_offsets = self._serialize_questions()
        example_bytes, example_offsets = _serialize_rows([stream.y, stream.X], 1 + stream.known)
        history_ends = example_offsets[questions.stop].tolist()
        question_spans = pairwise(question_offsets.tolist())
        # Histories only grow, so one running hash reads each example once.
        history_hash, hashed_up_to, digests = hashlib.sha256(), 0, []
        for history_end, (start, stop) in zip(history_ends, question_spans, strict=True):
            history_hash.update(example_bytes[hashed_up_to:history_end])
            hashed_up_to = history_end
            question_hash = history_hash.copy()
            question_hash.update(question_bytes[start:stop])
            digests.append(question_hash.digest())
        # A digest is four 64-bit words, and the key is the first.
        return np.frombuffer(b"".join(digests), dtype="<u8")[::4].copy()

    def _serialize_questions(self) -> tuple[bytes, Ints]:
        """Return each question's position, column names and queries as bytes, with offsets.

        Only the columns that appear in a question's history are included.
        """
        stream, questions = self.stream, self.questions
        widths = stream.known[questions.stop - 1]
        distinct_widths, width_index = np.unique(widths, return_inverse=True)
        name_hashes = np.array(
            [zlib.crc32(repr(stream.columns[:width]).encode()) for width in distinct_widths]
        )
        header = [questions.step, questions.start, questions.stop, name_hashes[width_index]]
        # Order the values column by column, so that the included columns come first.
        queries = stream.X[questions.query_rows].transpose(0, 2, 1).reshape(len(questions), -1)
        return _serialize_rows([*header, queries], len(header) + widths * questions.count)


def _serialize_rows(columns: list[NDArray[Any]], lengths: Ints) -> tuple[bytes, Ints]:
    """Stack columns into a table, and return the first `lengths[i]` values of each row as bytes.

    Also return the byte offset at which each row starts, followed by the total length.
    """
    table = np.column_stack(columns).astype("<f8")
    kept = table[np.arange(table.shape[1]) < lengths[:, None]]
    return kept.tobytes(), 8 * np.concatenate([[0], np.cumsum(lengths)])
