"""Identifying the catalog's estimators in a worker, so that scikit-learn is imported only once."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from regret.engine.workers.libraries import load_numba, load_scikit_learn
from regret.engine.workers.pool import WorkerDied, Workers, should_leave_scikit_learn_to_workers
from regret.learners.fast import is_compiled
from regret.learners.identity import facts_document, find_facts
from regret.learners.lazy import LazyEstimator
from regret.store import Store


def store_catalog_facts(learners: Iterable[object], store: Store, workers: Workers) -> None:
    """Have a worker find the facts that the store lacks about these learners' catalog estimators.

    This only saves time. A job finds any that are still missing, by importing scikit-learn here.
    """
    if not should_leave_scikit_learn_to_workers():
        return
    lazy = (learner for learner in learners if isinstance(learner, LazyEstimator))
    unknown = [learner for learner in lazy if not store.documents.get(facts_document(learner))]
    if not unknown:
        return
    workers.preload(load_scikit_learn)
    if workers.has_preloaded(load_scikit_learn):
        with workers.borrow(1) as (worker,), suppress(WorkerDied):
            store.documents.put(worker.submit(partial(find_facts, unknown)).result())
        workers.empty()  # Later workers are forked with more libraries loaded.
        if is_compiled():  # The fast paths will run, and numba can load while the jobs are made.
            workers.preload(load_numba)
