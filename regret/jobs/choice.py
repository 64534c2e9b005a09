"""Which kind of job answers for a learner. Each module in this folder is found by itself."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import cache

from regret import jobs
from regret.jobs.base import Entrant, Job, Resources
from regret.jobs.cases import Cases


def make_job(entrant: Entrant, cases: Cases, resources: Resources) -> Job:
    """The kind whose `learner_type` is nearest to the learner's own."""
    _import_every_kind()
    kinds = {kind.learner_type: kind for kind in _kinds(Job)}  # type: ignore[type-abstract]
    nearest = next(base for base in type(entrant.learner).__mro__ if base in kinds)
    return kinds[nearest](entrant, cases, resources)


@cache
def _import_every_kind() -> None:
    for module in pkgutil.walk_packages(jobs.__path__, f"{jobs.__name__}."):
        importlib.import_module(module.name)


def _kinds(base: type[Job]) -> Iterator[type[Job]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _kinds(kind)
