"""Learners' identities, under which their answers are stored.

A new worker finds those of the catalog while the run waits, so this imports little.
"""

import json
import uuid
from typing import NamedTuple

from regret.learners.adapters import AnyLearner, renamed
from regret.learners.fingerprint import examine
from regret.learners.lazy import LazyEstimator


class Identity(NamedTuple):
    """A hash that identifies a learner, with notes for the user if it cannot be reproduced."""

    digest: str
    notes: list[str]


def identity_of(learner: AnyLearner) -> Identity:
    """Return a hash of a learner's code and parameters, which does not depend on its name.

    A learner that holds an object that cannot be hashed gets a random identity, so that its results
    are never reused, and a note that says so.
    """
    digest, opaque, _ = examine(renamed(learner, ""))
    if not opaque:
        return Identity(digest, [])
    note = (
        f"{learner.name} holds a {opaque[0]}, whose contents cannot be compared, so its results "
        "are never reused. To make it resumable, create that object inside the learner's "
        "function."
    )
    return Identity(uuid.uuid4().hex, [note])


def facts_document(learner: LazyEstimator) -> str:
    """Return the name of the store's document that has a catalog estimator's facts."""
    return f"listed/{learner.cache_key}"


def find_facts(learners: list[LazyEstimator]) -> dict[str, bytes]:
    """Return the document for each estimator: its identity, and whether it has a fast path."""
    return {
        facts_document(learner): json.dumps(
            [identity_of(learner.built).digest, learner.built.fast_path() is not None]
        ).encode()
        for learner in learners
    }
