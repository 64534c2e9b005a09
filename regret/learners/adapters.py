"""Adapters that turn a user's estimator, River regressor or function into a learner."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from analysis.facts import LearnerKind
from regret.config import user_code
from regret.config.secrets import blanked, resolved
from regret.learners import catalog
from regret.learners.answers import Answer, as_answer
from regret.learners.base import History, Learner, iter_histories
from regret.learners.estimator import Estimator
from regret.learners.river_adapter import Incremental, fresh_clone
from regret.questions import Case
from streams.errors import InputError, unknown
from streams.stream import Floats


@dataclass(frozen=True)
class Function(Learner):
    """A learner that calls a user's `function(history, query)` once for each query.

    Each call gets its own copy of the arguments, so the function may change them.
    """

    function: Callable[[History, Floats], Any]
    name: str

    def predict(self, history: History, queries: Floats) -> ArrayLike:
        return [self.function(copy.deepcopy(history), query.copy()) for query in queries]


@dataclass(frozen=True)
class AsyncFunction:
    """A learner that awaits a user's async `function(history, query)` once for each query.

    Like a language model it runs on the event loop, not in a worker, so that its waits overlap.
    """

    function: Callable[[History, Floats], Awaitable[Any]]
    name: str
    kind: ClassVar[LearnerKind] = "supervised"
    in_order = False

    async def answer_one(self, case: Case, question: int) -> Answer:
        """Return the function's answer to the case's question with this index."""
        history, queries = next(
            iter_histories(case.stream, case.questions[question : question + 1])
        )
        answer = [await self.function(copy.deepcopy(history), query.copy()) for query in queries]
        return as_answer(answer, len(queries))


AnyLearner = Learner | AsyncFunction


def resolve(
    use: Any, name: str = "", params: Mapping[str, Any] | None = None, min_examples: int = 1
) -> AnyLearner:
    """Return the learner for a catalog name, a `package.module:name`, or a Python object.

    `params` go to a class's constructor, an estimator's `set_params`, a River model's `clone`, or
    a function as keyword arguments. Raise `InputError` if `use` cannot be made into a learner.
    """
    obj, shown, params = use, blanked(params or {}), resolved(params or {})
    if isinstance(use, str):
        obj = _load_by_name(use)
        name = name or user_code.name_with_params(use, shown)
    try:
        if inspect.isclass(obj):
            obj, params = obj(**params), {}
        learner = _adapt(obj, params)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use {name or use!r} as a learner: {error}") from None
    if min_examples > 1:
        if not isinstance(learner, Estimator):
            raise InputError(
                f"`min_examples` is for estimators, and {name or use!r} is not one. Leave it out."
            )
        learner = replace(learner, min_examples=min_examples)
    default_name = getattr(learner, "name", "") or type(obj).__name__
    return renamed(learner, name or default_name)


def renamed(learner: AnyLearner, name: str) -> AnyLearner:
    """Return a shallow copy of a learner with another name."""
    duplicate = copy.copy(learner)
    object.__setattr__(duplicate, "name", name)
    return duplicate


def _load_by_name(text: str) -> Any:
    """Build the catalog's learner with this name, or import the object at `package.module:name`."""
    if text in catalog.CATALOG:
        return catalog.build(text)
    if ":" not in text:
        known = [*catalog.CATALOG, *catalog.GROUPS, catalog.HEDGE]
        raise unknown("learner", text, known, "See `regret list`, or give package.module:name.")
    return user_code.load(text)


def _adapt(obj: Any, params: dict[str, Any]) -> AnyLearner:
    """Wrap a River model, an estimator or a function as a learner, with `params` applied.

    Raise `TypeError` if the object is none of these, and is not a learner already.
    """
    if hasattr(obj, "learn_one") and hasattr(obj, "predict_one"):
        return Incremental(fresh_clone(obj, params), "")
    if hasattr(obj, "fit") and hasattr(obj, "predict"):
        obj = Estimator(obj)
    if isinstance(obj, Estimator) and params:
        return replace(obj, estimator=copy.deepcopy(obj.estimator).set_params(**params))
    if isinstance(obj, Learner) and not params:
        return obj
    if not callable(obj):
        raise TypeError(
            "it needs `fit` and `predict`, or `learn_one` and `predict_one`, "
            "or to be a function of (history, query)"
        )
    try:
        inspect.signature(obj).bind("history", "query", **params)
    except TypeError as error:
        raise TypeError(f"a function must take (history, query): {error}") from None
    function, name = partial(obj, **params), getattr(obj, "__name__", "")
    if inspect.iscoroutinefunction(obj) or inspect.iscoroutinefunction(type(obj).__call__):
        return AsyncFunction(function, name)
    return Function(function, name)
