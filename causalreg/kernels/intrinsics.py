"""The LLVM instructions for the functions of `vectors`. Importing this registers them."""

# mypy: allow-untyped-calls

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from causalreg.kernels import vectors
from causalreg.kernels.vectors import LANE_COUNT

_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_SUFFIX = f"v{LANE_COUNT}f64"
_LLVM_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"causalreg_float64x{LANE_COUNT}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_VECTOR = _VectorType()

type_callable(vectors.load_vector)(lambda _: lambda array, offset: _VECTOR)
type_callable(vectors.load_transposed)(
    lambda _: lambda values, column, row: types.UniTuple(_VECTOR, LANE_COUNT)
)
type_callable(vectors.store_vector)(lambda _: lambda array, offset, vector: types.none)
type_callable(vectors.fill_vector)(lambda _: lambda value: _VECTOR)
type_callable(vectors.multiply_vectors)(lambda _: lambda left, right: _VECTOR)
type_callable(vectors.multiply_add)(lambda _: lambda left, right, addend: _VECTOR)
type_callable(vectors.sum_lanes)(lambda _: lambda vector: types.float64)
type_callable(vectors.stream_vector)(lambda _: lambda address, distance: _VECTOR)
type_callable(vectors.read_memory)(lambda _: lambda address, index, dtype: dtype.instance_type)


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type = signature.args[0]
    assert array_type.layout == "C" and array_type.dtype == types.float64
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _LLVM_VECTOR.as_pointer())


def _shuffle_lanes(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_LLVM_INDEX, LANE_COUNT)(lanes))


def _broadcast_value(builder: Any, value: Any) -> Any:
    vector = ir.VectorType(value.type, LANE_COUNT)(None)
    vector = builder.insert_element(vector, value, _LLVM_INDEX(0))
    return _shuffle_lanes(builder, vector, vector, [0] * LANE_COUNT)


def _call_intrinsic(builder: Any, name: str, return_type: Any, operands: Any) -> Any:
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, operands)


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_get_vector_pointer(context, builder, signature, arguments), align=8)


def _emit_load_transposed(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values, column, row = arguments
    shape = context.make_array(signature.args[0])(context, builder, values).shape
    width, row_count = cgutils.unpack_tuple(builder, shape)
    lanes = ir.VectorType(row.type, LANE_COUNT)(list(range(LANE_COUNT)))
    square = []
    for step in range(LANE_COUNT):
        index = builder.add(column, column.type(step))
        is_inside = builder.icmp_signed("<", index, width)
        count = builder.select(is_inside, builder.sub(row_count, row), row.type(0))
        mask = builder.icmp_signed("<", lanes, _broadcast_value(builder, count))
        # A masked load reads nothing, but is slow if its address is invalid.
        offset = builder.add(builder.mul(builder.select(is_inside, index, column), row_count), row)
        pointer = _get_vector_pointer(context, builder, signature, (values, offset))
        operands = [pointer, _LLVM_INDEX(8), mask, _LLVM_VECTOR([0.0] * LANE_COUNT)]
        square.append(_call_intrinsic(builder, f"masked.load.{_SUFFIX}.p0", _LLVM_VECTOR, operands))
    half = LANE_COUNT // 2
    low = [lane // 2 + lane % 2 * LANE_COUNT for lane in range(LANE_COUNT)]
    for _ in range(half.bit_length()):  # each perfect shuffle rotates the bits of an entry's index
        square = [
            _shuffle_lanes(builder, first, second, [lane + shift for lane in low])
            for first, second in zip(square[:half], square[half:])
            for shift in (0, half)
        ]
    return context.make_tuple(builder, signature.return_type, square)


def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _get_vector_pointer(context, builder, signature, arguments)
    builder.store(arguments[2], pointer, align=8)
    return context.get_dummy_value()


def _emit_fill(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _broadcast_value(builder, arguments[0])


def _emit_multiply(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fmul(*arguments)


def _emit_multiply_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _call_intrinsic(builder, f"fmuladd.{_SUFFIX}", _LLVM_VECTOR, arguments)


def _emit_sum_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (vector,) = arguments
    distance = LANE_COUNT // 2
    while distance:
        partners = [lane ^ distance for lane in range(LANE_COUNT)]
        vector = builder.fadd(vector, _shuffle_lanes(builder, vector, vector, partners))
        distance //= 2
    return builder.extract_element(vector, _LLVM_INDEX(0))


def _emit_stream(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer_type = _LLVM_VECTOR.as_pointer()
    later = builder.inttoptr(builder.add(*arguments), pointer_type)
    options = map(_LLVM_INDEX, (0, 2, 1))  # for reading, into the L2 cache, as data
    _call_intrinsic(builder, "prefetch.p0", ir.VoidType(), [later, *options])
    return builder.load(builder.inttoptr(arguments[0], pointer_type), align=8)


def _emit_read_memory(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    element_type = context.get_data_type(signature.return_type)
    pointer = builder.inttoptr(arguments[0], element_type.as_pointer())
    return builder.load(builder.gep(pointer, [arguments[1]]))


lower_builtin(vectors.load_vector, types.Array, types.intp)(_emit_load)
lower_builtin(vectors.store_vector, types.Array, types.intp, _VectorType)(_emit_store)
lower_builtin(vectors.fill_vector, types.float64)(_emit_fill)
lower_builtin(vectors.multiply_vectors, _VectorType, _VectorType)(_emit_multiply)
lower_builtin(vectors.multiply_add, _VectorType, _VectorType, _VectorType)(_emit_multiply_add)
lower_builtin(vectors.sum_lanes, _VectorType)(_emit_sum_lanes)
lower_builtin(vectors.read_memory, types.intp, types.intp, types.NumberClass)(_emit_read_memory)
lower_builtin(vectors.stream_vector, types.intp, types.intp)(_emit_stream)
lower_builtin(vectors.load_transposed, types.Array, types.intp, types.intp)(_emit_load_transposed)
