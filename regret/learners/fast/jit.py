"""The decorators that compile kernels with numba. Arithmetic is strict IEEE, unless stated."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

from regret.learners.fast.stamp import source_stamp

EPS = float(np.finfo(np.float64).eps)

# In a kernel, `int` and `bool` keep an unsigned or literal type, for which numba would compile a
# subroutine once more. These give the ordinary types.
as_int = cast(Callable[[Any], int], np.int64)
as_bool = cast(Callable[[Any], bool], np.bool_)

_P = ParamSpec("_P")
_R = TypeVar("_R")


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap a function so that numba compiles it on first use and caches it on disk."""
    return _cached(function)


def in_place_kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap a kernel that creates no array.

    It then needs no reference counts, which slow both the compiler and every slice.
    """
    return _cached(function, _nrt=False)


def subroutine(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap a function that creates no array, and that only kernels call. Python cannot call it."""
    return _compiled(function, _nrt=False, no_cpython_wrapper=True)


def inlined_subroutine(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap a subroutine that is copied into its callers, as its records take long to pass."""
    return _compiled(function, _nrt=False, no_cpython_wrapper=True, forceinline=True)


def merged_subroutine(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap a subroutine that has one caller, and is compiled only as a part of it.

    numba compiles all that a function calls once more with that function, so each level saved
    above a large subroutine shortens the first run.
    """
    return _compiled(function, _nrt=False, no_cpython_wrapper=True, inline="always")


def unordered_subroutine(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap a subroutine whose sums may be added in any order, so that they can be vectorised."""
    return _compiled(function, _nrt=False, no_cpython_wrapper=True, fastmath={"reassoc"})


def allocating_subroutine(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap a subroutine that creates arrays, or that passes some to Python.

    Without reference counts, Python would be handed the whole of an array that was sliced.
    """
    return _compiled(function, _nrt=True, no_cpython_wrapper=True)


def _cached(function: Callable[_P, _R], **options: object) -> Callable[_P, _R]:
    function.__qualname__ += f"_{source_stamp()}"  # numba names the cache's files after this.
    return _compiled(function, cache=True, nogil=True, **options)


def _compiled(function: Callable[_P, _R], **options: object) -> Callable[_P, _R]:
    compiler = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)
    return cast(Callable[_P, _R], compiler(function))


def _define_select(context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return the signature of `select` for these types, and the generator of its code."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return if_true(numba.boolean, if_true, if_true), generate


select: Callable[[Any, _R, _R], _R] = intrinsic(_define_select)
"""In a kernel, `select(condition, a, b)` is `a if condition else b`, compiled with no branch.

The compiler would otherwise branch, and the processor would guess wrong about half of the time.
"""
