"""Pickling of learners for workers, which must run exactly the code that was fingerprinted."""

import pickle
import sys
from typing import Any, NamedTuple

import cloudpickle

from regret.learners.fingerprint import examine, fingerprint

_verified_digests: set[str] = set()


def pickled(obj: object) -> bytes:
    """Pickle an object for a worker, including the user's own code as it is now in memory.

    A worker that imported that code would miss changes made in memory, and would see later edits
    to the file. If the code cannot be pickled, the worker imports it and checks the fingerprint.
    """
    examined, registered = examine(obj), cloudpickle.list_registry_pickle_by_value()
    own_modules = [sys.modules[name] for name in examined.own_modules if name not in registered]
    try:
        for module in own_modules:
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(obj))
    except Exception as error:  # Code that refers to a lock or a connection can only be imported.
        why = str(error)
    finally:
        for module in own_modules:
            cloudpickle.unregister_pickle_by_value(module)
    return pickle.dumps(_PickledByReference(cloudpickle.dumps(obj), examined.digest, why))


class _PickledByReference(NamedTuple):
    """A pickle that refers to the user's code by name, and checks that code when it is loaded."""

    data: bytes
    digest: str
    why: str
    """This is the error that prevented pickling the code itself."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_and_verify, tuple(self)


def _load_and_verify(data: bytes, digest: str, why: str) -> object:
    """Unpickle an object, and raise `RuntimeError` if its fingerprint is not `digest`."""
    obj = pickle.loads(data)
    # Check only once per process: later, the code may have filled a cache of its own.
    if digest not in _verified_digests and fingerprint(obj) != digest:
        raise RuntimeError(
            f"a worker has to import it from its file ({why}), and the file's version differs "
            "from the one in memory. Make the change in the file, or pass it as a parameter"
        )
    _verified_digests.add(digest)
    return obj
