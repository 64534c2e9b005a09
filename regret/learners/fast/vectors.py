"""A numba type for vectors of `LANES` numbers, which stay in the processor's vector registers.

Kernels use `+`, `-`, `*`, `/`, `<`, `>` and `==` on two vectors of one type, and `&` on the masks
that comparisons give. LLVM picks the instructions, so the results are the same on any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LANES = 16
_CACHE_LINE_BYTES = 64

Vector = Any
"""In a kernel, this is a number for each lane. It has no counterpart in Python."""
Vectors = NDArray[Any]
"""This is an array of vectors, indexed by row and lane."""


def zero_vectors(rows: int, dtype: DTypeLike) -> Vectors:
    """Return an array of vectors, in which none straddles more cache lines than it must."""
    size = rows * LANES * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(rows, LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    """numba's type for a vector of one kind of element."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(name=f"vector({element})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """How LLVM holds a vector."""

    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


# numba calls each of the next functions with the types of its arguments. It returns the signature,
# and a function that generates the code from the values of the arguments.


def _address(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    """Generate a pointer to one row of an array of vectors."""
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(_VectorType(array_type.dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row], source_etype=vector)


def _define_load(_: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, *values), align=1, typ=vector)

    return _VectorType(array.dtype)(array, types.uint64), generate


def _define_store(_: Any, array: Any, row: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=1)
        return context.get_dummy_value()

    return types.void(array, types.uint64, _VectorType(array.dtype)), generate


def _define_fill(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)(None)
        vector = builder.insert_element(vector, values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANES)(None))

    return _VectorType(number)(number), generate


def _define_where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*values)

    return if_true(mask, if_true, if_true), generate


def _define_convert(_: Any, vector: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        instruction = builder.sitofp if vector.element in types.integer_domain else builder.fptosi
        return instruction(values[0], context.get_value_type(signature.return_type))

    return _VectorType(dtype.instance_type)(vector, dtype), generate


load: Callable[[Vectors, Any], Vector] = intrinsic(_define_load)
"""`load(array, row)` is the vector in that row."""
store: Callable[[Vectors, Any, Vector], None] = intrinsic(_define_store)
"""`store(array, row, vector)` writes the vector to that row."""
fill: Callable[[Any], Vector] = intrinsic(_define_fill)
"""`fill(number)` has the number in every lane."""
where: Callable[[Vector, Vector, Vector], Vector] = intrinsic(_define_where)
"""`where(mask, a, b)` is as NumPy's."""
convert: Callable[[Vector, type], Vector] = intrinsic(_define_convert)
"""`convert(vector, dtype)` turns integers into floats, or floats into integers by truncation."""


def _define_operator(function: Any, on_integers: str, on_floats: str, comparison: str = "") -> None:
    """Let kernels apply an operator to two vectors, by one of these methods of LLVM's builder."""

    def result_type(left: Any, right: Any) -> Any:
        if not (isinstance(left, _VectorType) and left == right):
            return None
        return _VectorType(types.boolean) if comparison else left

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_float = signature.args[0].element in types.real_domain
        instruction = getattr(builder, on_floats if is_float else on_integers)
        return instruction(comparison, *values) if comparison else instruction(*values)

    type_callable(function)(lambda context: result_type)
    lower_builtin(function, _VectorType, _VectorType)(generate)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.truediv, "sdiv", "fdiv")
_define_operator(operator.and_, "and_", "and_")
_define_operator(operator.lt, "icmp_signed", "fcmp_ordered", "<")
_define_operator(operator.gt, "icmp_signed", "fcmp_ordered", ">")
_define_operator(operator.eq, "icmp_signed", "fcmp_ordered", "==")
