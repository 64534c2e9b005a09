"""Users' learners: estimators, River regressors, and plain or async functions."""

import copy
import inspect
import pkgutil
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from regret.credentials import blanked, resolved
from regret.learners import catalog
from regret.learners.base import History, Learner, as_numbers, reveal
from regret.learners.estimator import Estimator
from regret.questions import Case
from streams.errors import InputError, unknown
from streams.stream import Floats


@dataclass(frozen=True)
class Function(Learner):
    function: Callable[[History, Floats], float]
    name: str

    def predict(self, history: History, queries: Floats) -> ArrayLike:
        return [self.function(copy.deepcopy(history), query.copy()) for query in queries]


@dataclass(frozen=True)
class AsyncFunction:
    """Awaited on the event loop, like an LLM, where it can overlap its waits."""

    function: Callable[[History, Floats], Awaitable[float]]
    name: str
    kind = "supervised"
    in_order = False

    async def answer_one(self, case: Case, question: int) -> Floats:
        history, queries = next(reveal(case.stream, case.questions[question : question + 1]))
        answer = [await self.function(copy.deepcopy(history), query.copy()) for query in queries]
        return as_numbers(answer, len(queries))


@dataclass(frozen=True)
class Incremental(Learner):
    """Anything with River's `learn_one` and `predict_one`. It learns each example once."""

    model: Any
    name: str
    in_order = True

    def answer(self, case: Case) -> Iterator[ArrayLike | Exception]:
        stream, model, start, learnt = case.stream, None, -1, 0

        def features(row: int, latest: int) -> dict[str, float]:
            return dict(zip(stream.columns, stream.X[row, : stream.known[latest]].tolist()))  # noqa: B905

        for shown, asked in case.questions.spans():
            try:
                if model is None or shown.start != start:  # A window has moved on.
                    model, start, learnt = copy.deepcopy(self.model), shown.start, shown.start
                for row in range(learnt, shown.stop):
                    model.learn_one(features(row, row), float(stream.y[row]))
                    learnt = row + 1
                rows = range(asked.start, asked.stop)
                yield [model.predict_one(features(row, shown.stop - 1)) for row in rows]
            except Exception as error:
                yield error


AnyLearner = Learner | AsyncFunction


def resolve(
    use: Any, name: str = "", params: Mapping[str, Any] | None = None, min_examples: int = 1
) -> AnyLearner:
    """The learner for a catalog name, a `package.module:name`, or a Python object."""
    thing, params = use, resolved(params or {})
    if isinstance(use, str):
        # Changed, a catalog learner must not pass for the original in a table.
        changes = " ".join(f"{key}={value}" for key, value in blanked(params).items())
        thing = _find(use)
        name = name or (f"{use}({changes})" if params else use)
    try:
        if inspect.isclass(thing):
            thing, params = thing(**params), {}
        learner = _adapt(thing, params)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use {name or use!r} as a learner: {error}") from None
    if min_examples > 1 and isinstance(learner, Estimator):
        learner = replace(learner, min_examples=min_examples)
    return renamed(learner, name or getattr(learner, "name", "") or type(thing).__name__)


def renamed(learner: AnyLearner, name: str) -> AnyLearner:
    twin = copy.copy(learner)
    object.__setattr__(twin, "name", name)
    return twin


def _find(text: str) -> Any:
    if text in catalog.CATALOG:
        return catalog.build(text)
    if ":" not in text:
        known = [*catalog.CATALOG, *catalog.GROUPS, catalog.HEDGE]
        raise unknown("learner", text, known, "See `regret list`, or give package.module:name.")
    # `python -m` can import from the current folder, and so should the `regret` script.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(text.replace(".py:", ":"))
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {text}: {type(error).__name__}: {error}") from None


def _adapt(thing: Any, params: dict[str, Any]) -> AnyLearner:
    if hasattr(thing, "learn_one") and hasattr(thing, "predict_one"):
        return Incremental(thing.clone(params) if params else thing, "")
    if hasattr(thing, "fit") and hasattr(thing, "predict"):
        thing = Estimator(thing)
    if isinstance(thing, Estimator) and params:
        return replace(thing, estimator=copy.deepcopy(thing.estimator).set_params(**params))
    if isinstance(thing, Learner) and not params:
        return thing
    if not callable(thing):
        raise TypeError(
            "it needs `fit` and `predict`, or `learn_one` and `predict_one`, "
            "or to be a function of (history, query)"
        )
    try:
        inspect.signature(thing).bind("history", "query", **params)
    except TypeError as error:
        raise TypeError(f"a function must take (history, query): {error}") from None
    function, name = partial(thing, **params), getattr(thing, "__name__", "")
    if inspect.iscoroutinefunction(thing) or inspect.iscoroutinefunction(type(thing).__call__):
        return AsyncFunction(function, name)
    return Function(function, name)
