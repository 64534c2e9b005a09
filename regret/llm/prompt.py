"""The paper's prompt, cut into blocks that stay the same as the stream grows."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from regret.llm.spec import PromptStyle
from regret.questions import Case

_INSTRUCTION = (
    'The task is to provide your best estimate for "Output"{}. '
    "Please provide that and only that, without any additional text.\n\n\n\n\n"
)
# A provider reads its cache up to the last whole block, and Anthropic looks 20 blocks back.
_EXAMPLES_A_BLOCK = 10
_COULD_BREAK_OUT = re.compile(r"(?i)[\x00-\x1f\x7f-\x9f\u2028\u2029]|output\s*:|^\"|^output$")


class Prompt(NamedTuple):
    """Which prompt, with no text: a whole run's prompts would take quadratic memory."""

    question: int
    query: int
    digest: bytes
    size: int
    """In UTF-8 bytes."""


class Prompts:
    """All the prompts of one case."""

    def __init__(self, case: Case, style: PromptStyle, queries: int) -> None:
        stream, self._questions = case.stream, case.questions
        self._queries = min(queries, case.questions.count)
        about = [stream.target_name, stream.title] if style == "named" else [stream.target_name]
        aside = ", ".join(_one_line(part) for part in about if part)
        instruction = _INSTRUCTION.format(f" ({aside})" if aside else "")
        self._head = "" if style == "explain" else instruction
        columns = []
        for label, values in stream.shown:
            name, write = _one_line(label), repr if values.dtype == float else _one_line
            columns.append([f"{name}: {write(value)}\n" for value in values.tolist()])
        self._asked = ["".join(lines) + "Output:" for lines in zip(*columns, strict=True)]
        self._answered = [
            f"{text} {y!r}\n\n" for text, y in zip(self._asked, stream.y.tolist(), strict=True)
        ]

    def __iter__(self) -> Iterator[Prompt]:
        """Each prompt's SHA-256 and size, hashing what it shares with the one before only once."""
        start, stop, size, prefix = -1, 0, 0, hashlib.sha256()
        for question, (shown, asked) in enumerate(self._questions.spans()):
            fresh = ""
            if shown.start != start:
                start, stop, size, prefix = shown.start, shown.start, 0, hashlib.sha256()
                fresh = self._head
            added = (fresh + "".join(self._answered[stop : shown.stop])).encode()
            prefix.update(added)
            stop, size = shown.stop, size + len(added)
            for query in range(self._queries):
                whole, ending = prefix.copy(), self._asked[asked.start + query].encode()
                whole.update(ending)
                yield Prompt(question, query, whole.digest(), size + len(ending))

    def lasting_size(self, prompt: Prompt, *, whole_blocks: bool) -> int:
        """The bytes at its start that the case's next prompt will have too."""
        stop = int(self._questions.stop[prompt.question])
        if not self._shares_its_start(prompt):
            return 0
        return self._sizes[stop - stop % _EXAMPLES_A_BLOCK if whole_blocks else stop]

    @cached_property
    def _sizes(self) -> list[int]:
        """Of the instruction with none of the examples, with one, and so on."""
        sizes = (len(text.encode()) for text in self._answered)
        return list(itertools.accumulate(sizes, initial=len(self._head.encode())))

    def _shares_its_start(self, prompt: Prompt) -> bool:
        questions = self._questions
        return not questions.start[prompt.question] and len(questions) * self._queries > 1

    def blocks(self, prompt: Prompt) -> list[str]:
        """Pieces that join to the prompt. All but the last are worth a provider's caching."""
        questions, at = self._questions, prompt.question
        start, stop = int(questions.start[at]), int(questions.stop[at])
        reused = self._shares_its_start(prompt)
        edges = [*(range(0, stop + 1, _EXAMPLES_A_BLOCK) if reused else [start]), stop]
        blocks = ["".join(self._answered[a:b]) for a, b in itertools.pairwise(edges)]
        blocks[0] = self._head + blocks[0]
        blocks[-1] += self._asked[questions.row[at] + prompt.query]
        return blocks


def _one_line(text: str) -> str:
    """Quote any text that could pass for the prompt's own structure."""
    if not _COULD_BREAK_OUT.search(text):
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return re.sub(r"[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", quoted)
