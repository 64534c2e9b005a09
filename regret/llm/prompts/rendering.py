"""Render one case's prompts, in blocks that a provider can cache from one step to the next."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from regret.config.prompt import Prompt
from regret.llm.parsing import MARKER_TARGET, ExampleFormat, ReplyFormat
from regret.llm.prompts import controls
from regret.llm.prompts.passages import Continuation, continued
from regret.llm.prompts.templates import Features, template
from regret.llm.prompts.turns import as_turns
from regret.questions import Case
from streams.errors import InputError, setting
from streams.stream import feature_names

# A provider reads its cache up to the last whole block, and Anthropic looks 20 blocks back.
_EXAMPLES_PER_BLOCK = 10
_NEEDS_QUOTING = re.compile(r"(?i)[\x00-\x1f\x7f-\x9f\u2028\u2029]|output\s*:|^\"|^output$")
_DEFAULT_EXAMPLE = Prompt.model_fields["example"].default
_PLACEHOLDER = "\0target\0"
"""This stands in for a target. No value can hold it, since control characters are quoted."""


class PromptId(NamedTuple):
    """A reference to one prompt, without its text, which over a run would take quadratic memory."""

    question: int
    query: int
    digest: bytes
    """The SHA-256 of the prompt, with any system message."""
    size: int
    """The prompt's length in UTF-8 bytes, with any system message."""


class Prompts:
    """All the prompts of one case. Iterating gives their ids, and a text is rendered on demand."""

    def __init__(
        self,
        case: Case,
        prompt: Prompt,
        queries: int,
        read_answer: Callable[[str], str | None] | None = None,
    ) -> None:
        self._stream, self._questions, self._prompt = case.stream, case.questions, prompt
        self._queries = min(queries, case.questions.count)
        shown = [case.stream.shown[at] for at in controls.shown_features(prompt, case.stream)]
        names = feature_names(len(shown)) if prompt.anonymous else [label for label, _ in shown]
        self._names, self._cells = names, [values for _, values in shown]
        target_name = "" if prompt.anonymous else case.stream.target_name
        self._dataset_values = {
            "names": tuple(map(_escaped, names)),
            "target_name": _escaped(target_name),
            "dataset": _escaped(case.stream.title),
        }
        self._head = template(prompt.name, "head", prompt.head).render(self._dataset_values)
        is_target_alone = prompt.turns and prompt.example == _DEFAULT_EXAMPLE
        example = "{{ target }}" if is_target_alone else prompt.example
        self._example = template(prompt.name, "example", example)
        self._query = template(prompt.name, "query", prompt.query)
        self._with_placeholder: dict[int, str] = {}
        """Each row's example with a placeholder as its target, for labels that keep changing."""
        self._shows_all = prompt.examples is None and prompt.example != ""
        self._grows = self._shows_all and (prompt.order, prompt.labels) == ("stream", "true")
        """True if each prompt has the examples of the one before, and then new ones."""
        self._reply_format = ReplyFormat(
            prompt.explain,
            features=frozenset(names),
            target=target_name,
            example_format=self._example_format(),
            scale=prompt.scale,
            shift=prompt.shift,
            read_answer=read_answer,
        )
        if prompt.decimals is not None:
            self._check_rounding()

    def _values(self, row: int) -> dict[str, Any]:
        """Return the variables that a template sees for one row, other than the target."""
        cells = (column.item(row) for column in self._cells)
        features = Features(
            _escaped(cell) if isinstance(cell, str) else controls.rounded(self._prompt, cell)
            for cell in cells
        )
        features.names = self._names
        columns = tuple(zip(self._dataset_values["names"], features, strict=True))
        return self._dataset_values | {"features": features, "columns": columns}

    def _example_text(self, row: int, label: float) -> str:
        """Render one row as an example, with `label` as its target."""
        target = controls.shown_target(self._prompt, label)
        if self._prompt.labels == "true" or not self._example.only_writes_target:
            return self._render_example(row, target)
        # Shuffling gives a row another label at each step, and rendering it again would be slow.
        if row not in self._with_placeholder:
            self._with_placeholder[row] = self._render_example(row, _PLACEHOLDER)
        return self._with_placeholder[row].replace(_PLACEHOLDER, repr(target))

    def _render_example(self, row: int, target: float | str) -> str:
        values = self._values(row)
        text = self._example.render(values | {"target": target})
        if self._prompt.turns and text:
            return as_turns(self._query.render(values), text)
        return text

    def _query_text(self, question: int, query: int) -> str:
        return self._query.render(self._values(int(self._questions.row[question]) + query))

    def continuation(self, question: int, query: int) -> Continuation:
        """Return a prompt's query with its target after it, or raise if that cannot be scored."""
        row, prompt = int(self._questions.row[question]) + query, self._prompt
        target = self._stream.y.item(row)
        shown = controls.shown_target(prompt, target)
        found = continued(
            self._query_text(question, query), partial(self._render_example, row), shown
        )
        if not self._example.has_target or found.target.stop == len(found.text):
            raise InputError(
                f"Under the log loss, the `example` of the prompt {prompt.name!r} must write its "
                "target and then end it, as with a line break."
            )
        if _as_float(found.number) != controls.rescaled(prompt, target):
            raise InputError(
                f"The prompt {prompt.name!r} writes the target {target} as {found.number!r}. "
                "Under the log loss it must write each target once and in full, so that all "
                "learners are scored on the same values. To round the data, give "
                f"{setting('decimals', placeholder='N')}."
            )
        return found

    def is_next_step(self, earlier: PromptId, later: PromptId) -> bool:
        """Return whether a prompt shows an earlier one's examples, and then that one's own row."""
        questions, first, second = self._questions, earlier.question, later.question
        return bool(
            self._grows
            and questions.start[first] == questions.start[second]
            and questions.stop[first] == questions.row[first] + earlier.query
            and questions.stop[second] == questions.stop[first] + 1
        )

    def before_query(self, prompt: PromptId) -> str:
        """Return a prompt's head and its examples."""
        return self._head + "".join(self._examples(prompt.question, prompt.query))

    @cached_property
    def _true_examples(self) -> list[str]:
        """The text of every example that any prompt shows, with its true target."""
        targets = self._stream.y[: self._questions.stop.max()].tolist()
        return [self._example_text(row, target) for row, target in enumerate(targets)]

    def _examples(self, question: int, query: int) -> list[str]:
        """Return the texts of one prompt's examples, in the order in which it shows them."""
        prompt, stream, questions = self._prompt, self._stream, self._questions
        history = slice(int(questions.start[question]), int(questions.stop[question]))
        if self._grows:
            return self._true_examples[history]
        rows, step = controls.shown_rows(prompt, history), int(questions.step[question])
        labels = controls.labels(prompt, stream, rows, step)
        asked = int(questions.row[question]) + query
        indices = controls.order(prompt, stream, rows, labels=labels, step=step, query=asked)
        if prompt.labels == "true":
            return [self._true_examples[rows[at]] for at in indices.tolist()]
        return [self._example_text(rows[at], labels.item(at)) for at in indices.tolist()]

    def __iter__(self) -> Iterator[PromptId]:
        """Yield the id of each prompt. A prefix that prompts share is hashed only once."""
        system = self._prompt.system.encode()
        opening = hashlib.sha256(b"\0%d\0%b" % (len(system), system) if system else b"")
        opening.update(head := self._head.encode())
        start, stop, size, prefix = -1, 0, 0, opening
        for question, (shown, _) in enumerate(self._questions.spans()):
            for query in range(self._queries):
                if self._grows and shown.start == start:
                    examples = self._true_examples[stop : shown.stop]
                else:
                    start, size, prefix = shown.start, len(system) + len(head), opening.copy()
                    examples = self._examples(question, query)
                prefix.update(added := "".join(examples).encode())
                stop, size = shown.stop, size + len(added)
                whole, ending = prefix.copy(), self._query_text(question, query).encode()
                whole.update(ending)
                yield PromptId(question, query, whole.digest(), size + len(ending))

    def has_all_earlier_examples(self, question: int) -> bool:
        """Return whether a question's prompt shows every example from the start of the stream."""
        return self._shows_all and not self._questions.start[question]

    def shared_prefix_size(self, prompt: PromptId, *, whole_blocks: bool) -> int:
        """Return how many bytes at the start of a prompt the next prompt will have too."""
        stop = int(self._questions.stop[prompt.question])
        if not self.shares_prefix(prompt):
            return 0
        return self._prefix_sizes[stop - stop % _EXAMPLES_PER_BLOCK if whole_blocks else stop]

    @cached_property
    def _prefix_sizes(self) -> list[int]:
        """The size in bytes of the prompt's start with no examples, with one, and so on."""
        sizes = (len(text.encode()) for text in self._true_examples)
        opening = self._prompt.system + self._head
        return list(itertools.accumulate(sizes, initial=len(opening.encode())))

    def shares_prefix(self, prompt: PromptId) -> bool:
        """Return whether other prompts of the case start with this prompt's examples."""
        has_others = len(self._questions) * self._queries > 1
        return self._grows and has_others and self.has_all_earlier_examples(prompt.question)

    def blocks(self, prompt: PromptId) -> list[str]:
        """Return a prompt's text in pieces, of which all but the last are worth caching."""
        examples = self._examples(prompt.question, prompt.query)
        is_reused = self.shares_prefix(prompt)
        edges = [*(range(0, len(examples) + 1, _EXAMPLES_PER_BLOCK) if is_reused else [0]), None]
        blocks = ["".join(examples[a:b]) for a, b in itertools.pairwise(edges)]
        blocks[0] = self._head + blocks[0]
        blocks[-1] += self._query_text(prompt.question, prompt.query)
        return [block for block in blocks if block] or [""]

    def text(self, prompt: PromptId) -> str:
        """Return the whole text of a prompt, without the system message."""
        return "".join(self.blocks(prompt))

    def reply_format(self, prompt: PromptId) -> ReplyFormat:
        """Return the options with which the reply to a prompt is parsed."""
        example_format = self._reply_format.example_format
        if example_format is None:
            return self._reply_format
        last_line = self._query_text(prompt.question, prompt.query).rpartition("\n")[2]
        return replace(self._reply_format, example_format=replace(example_format, query=last_line))

    def _example_format(self) -> ExampleFormat | None:
        """Return the format of a custom prompt's examples, or raise if they hide their target."""
        prompt, example = self._prompt, self._example
        if prompt.example == _DEFAULT_EXAMPLE or not example.has_target:
            return None
        text = example.render(self._values(0) | {"target": MARKER_TARGET})
        example_format = ExampleFormat.from_example(text, prompt.example)
        if example_format or prompt.answer:
            return example_format
        raise InputError(
            f"The `example` of the prompt {prompt.name!r} must write its target as a plain number, "
            "or no reply could be read. To change its units, give `scale` and `shift`."
        )

    def _check_rounding(self) -> None:
        """Raise if the prompt's `decimals` rounds many different targets to one number."""
        targets = self._stream.y[:100].tolist()
        shown = {controls.shown_target(self._prompt, target) for target in targets}
        if len(shown) == 1 and len(set(targets)) > 9:
            raise InputError(
                f"The prompt {self._prompt.name!r} rounds every target of {self._stream.dataset} "
                f"to {shown.pop()}. Give it more `decimals`."
            )


def _as_float(number: str) -> float | None:
    """Return the value of a number that may have thousands separators, or None if it is none."""
    try:
        return float(number.replace(",", ""))
    except ValueError:
        return None


def _escaped(text: str) -> str:
    """Return a name or value, quoted if it could be mistaken for the prompt's own structure."""
    if not _NEEDS_QUOTING.search(text):
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return re.sub(r"[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", quoted)
