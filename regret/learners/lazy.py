"""Catalog estimators that are built only when they are needed.

Building one imports scikit-learn, which is the slowest part of a run whose results are all stored.
"""

import hashlib
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from regret.learners import catalog
from regret.learners.base import Learner
from regret.learners.fingerprint import fingerprint, numeric_versions
from regret.learners.least_squares import TABLE_VARIANT
from streams.stream import Stream


@dataclass(frozen=True)
class LazyEstimator(Learner):
    """A placeholder for a catalog estimator, which builds it on first use."""

    name: str

    @cached_property
    def built(self) -> Learner:
        """The real learner, built on first access."""
        return catalog.build(self.name)

    @property
    def cache_key(self) -> str:
        """A cache key for facts about the built learner, such as its fingerprint.

        It changes with the name, this package's source, and the versions of Python and libraries.
        """
        return fingerprint((self.name, _source_hash(), numeric_versions(), sys.version))

    @property
    def is_tree_ensemble(self) -> bool:
        return self.name in catalog.GROUPS["trees"]

    def variant(self, stream: Stream) -> str:
        """Return what the built learner would, without building it."""
        return TABLE_VARIANT if stream.is_table and self.name in ("linear", "poly") else ""


def lazy_learner(name: str) -> Learner:
    """Return the named catalog learner, as a `LazyEstimator` if it needs scikit-learn."""
    if name in (*catalog.HEURISTICS, catalog.BAYES):
        return catalog.build(name)
    return LazyEstimator(name)


@cache
def _source_hash() -> str:
    """Return a hash of all the source files of `regret.learners`."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
