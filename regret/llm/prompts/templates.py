"""Compile a prompt's Jinja templates in a sandbox. Values put into them are never run as code."""

import re
import traceback
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal

import jinja2
from jinja2 import meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from streams.errors import InputError, describe

Part = Literal["head", "example", "query"]
_DATASET_VARIABLES = ("names", "target_name", "dataset")
_VARIABLES: dict[Part, tuple[str, ...]] = {
    "head": _DATASET_VARIABLES,
    "query": ("features", "columns", *_DATASET_VARIABLES),
    "example": ("features", "columns", "target", *_DATASET_VARIABLES),
}
_MAX_TEXT_BYTES = 1_000_000
_SINGLE_BRACES = re.compile(r"(?<!\{)\{ *(features|target|names|columns)\b")
_OBJECT_REPR = re.compile(r"<(?:[\w.-]+ ){0,3}(?:object|method|function) [^\n]{0,99}at 0x\w+>")
"""This matches the repr of a Python object, whose address would differ from run to run."""


class Features(tuple[Any, ...]):
    """A row's feature values, which a template can look up by position or by name."""

    names: Sequence[str] = ()

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, str):
            return dict(zip(self.names, self, strict=True))[which]
        return super().__getitem__(which)

    def __repr__(self) -> str:
        return repr(list(self))


class _Sandbox(ImmutableSandboxedEnvironment):
    """A Jinja sandbox that also refuses huge repetitions and powers, which could exhaust memory."""

    intercepted_binops = frozenset(["*", "**"])

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        numbers = [each for each in (left, right) if isinstance(each, int | float)]
        is_repeat = operator == "*" and len(numbers) == 1
        if is_repeat and numbers[0] > _MAX_TEXT_BYTES:
            raise SecurityError("it repeats something too often")
        if operator == "**" and len(numbers) == 2 and abs(right) > 1000:
            raise SecurityError("its exponent is too large")
        return super().call_binop(context, operator, left, right)


@cache
def _sandbox() -> _Sandbox:
    """Return the shared Jinja environment, which has no source of randomness."""
    sandbox = _Sandbox(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    # A prompt that differs each time could never be found in the store.
    del sandbox.filters["random"], sandbox.globals["lipsum"]
    sandbox.globals["zip"] = zip
    return sandbox


class Template:
    """One compiled part of a prompt. Any error in it is reported with its line."""

    def __init__(self, prompt: str, part: Part, source: str) -> None:
        self._prompt, self._part, self._source = prompt, part, source
        try:
            tree = _sandbox().parse(source)
            self._compiled = _sandbox().from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise self._error(
                error.lineno, error.message or "it is not a valid Jinja template"
            ) from None
        if single := _SINGLE_BRACES.search(source):
            line = source.count("\n", 0, single.start()) + 1
            raise self._error(line, f"a value needs two braces, as in {{{{ {single[1]} }}}}")
        unknown = meta.find_undeclared_variables(tree) - {*_VARIABLES[part]}
        names = list(tree.find_all(nodes.Name))
        for name in names:
            if name.name in unknown:
                raise self._error(
                    name.lineno,
                    f"it cannot see {name.name!r}. It can use only {', '.join(_VARIABLES[part])}",
                )
        self.has_target = any(name.name == "target" for name in names)
        written = [n for top in tree.body if isinstance(top, nodes.Output) for n in top.nodes]
        self.only_writes_target = all(
            any(name is node for node in written) for name in names if name.name == "target"
        )
        """True if `target` is used only as `{{ target }}`, so that its text can be replaced."""

    def render(self, values: Mapping[str, Any]) -> str:
        """Return the template's text for these variables, or raise `InputError` if it fails."""
        try:
            text = self._compiled.render(values)
            if len(text.encode()) > _MAX_TEXT_BYTES:
                raise ValueError(f"it comes to over {_MAX_TEXT_BYTES:,} bytes")
            if " at 0x" in text and _OBJECT_REPR.search(text):
                raise TypeError("it writes a function or a generator: call it, or add `| join`")
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
            raise self._error((lines or [1])[-1] or 1, describe(error)) from None
        return text

    def _error(self, line: int, problem: str) -> InputError:
        """Return an error that quotes a line of the template and says what is wrong with it."""
        lines = self._source.splitlines() or [""]
        text = lines[min(line, len(lines)) - 1][:80]
        return InputError(
            f"The prompt {self._prompt!r} has a fault in line {line} of its `{self._part}` "
            f"({text!r}): {problem.rstrip('.')}."
        )


template = cache(Template)
"""Return a `Template`, which is compiled once however many streams use it."""
