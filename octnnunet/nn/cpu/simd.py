"""A SIMD register as a Numba type, with loads and stores at byte addresses. Nothing here checks bounds.

Kernels call the `instruction`s, and leave out their first argument. The `emit_` functions write the same LLVM IR from
inside other instructions.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

# Without AVX-512, eight lanes are one AVX register or a pair of NEON registers.
LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
FLOAT_BYTES = 4
INT32_BYTES = 4
ADDRESS_BYTES = 8
VECTOR_BYTES = LANES * FLOAT_BYTES

FLOAT = ir.FloatType()
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
REGISTER = ir.VectorType(FLOAT, LANES)
Vector = Any  # in kernels' annotations


class _VectorType(types.Type):
    """Numba's type for one register of floats."""


_vector = _VectorType(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, REGISTER)


def instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)`, which writes LLVM IR in place, callable from kernels."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> Any:
            result = emit(builder, *values)
            return context.get_dummy_value() if result is None else result

        # Numba reads the arity from the typing function's parameters.
        typers = [
            lambda _, a: (signature, generate),
            lambda _, a, b: (signature, generate),
            lambda _, a, b, c: (signature, generate),
            lambda _, a, b, c, d: (signature, generate),
        ]
        return intrinsic(typers[len(signature.args) - 1])

    return define


def emit_load(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type) -> ir.Value:
    """Load a value of any `kind` from an integer address."""
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=FLOAT_BYTES)


def emit_store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    """Store a value at an integer address."""
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=FLOAT_BYTES)


def emit_splat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int = LANES) -> ir.Value:
    """Repeat a scalar in every lane."""
    single = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(INT32, lanes)(None))


def _emit_call(builder: ir.IRBuilder, name: str, returns: ir.Type, *operands: ir.Value) -> ir.Value:
    """Call one of LLVM's intrinsics."""
    kind = ir.FunctionType(returns, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), operands)


def _emit_mask(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    """Make a mask of the first `count` lanes."""
    lanes = ir.VectorType(INT32, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, emit_splat(builder, builder.trunc(count, INT32)))


@instruction(_vector(types.int64, types.int64))
def load(builder: ir.IRBuilder, address: ir.Value, count: ir.Value) -> ir.Value:
    """Load up to `count` floats; the remaining lanes are zero."""
    result = cgutils.alloca_once(builder, REGISTER)
    with builder.if_else(builder.icmp_signed(">=", count, INT64(LANES))) as (whole, part):
        with whole:
            builder.store(emit_load(builder, address, REGISTER), result)
        with part:
            pointer = builder.inttoptr(address, REGISTER.as_pointer())
            operands = (pointer, INT32(FLOAT_BYTES), _emit_mask(builder, count), REGISTER(None))
            builder.store(_emit_call(builder, f"masked.load.v{LANES}f32.p0", REGISTER, *operands), result)
    return builder.load(result)


@instruction(types.void(types.int64, _vector, types.int64))
def store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value, count: ir.Value) -> None:
    """Store the first `count` lanes, at most."""
    with builder.if_else(builder.icmp_signed(">=", count, INT64(LANES))) as (whole, part):
        with whole:
            emit_store(builder, address, value)
        # Masked stores are slow on AMD, and FVD 4, 12 and 20 leave exactly half a register.
        with part, builder.if_else(builder.icmp_signed("==", count, INT64(LANES // 2))) as (half, other):
            with half:
                lanes = ir.VectorType(INT32, LANES // 2)(list(range(LANES // 2)))
                emit_store(builder, address, builder.shuffle_vector(value, value, lanes))
            with other:
                pointer = builder.inttoptr(address, REGISTER.as_pointer())
                operands = (value, pointer, INT32(FLOAT_BYTES), _emit_mask(builder, count))
                _emit_call(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), *operands)


splat = instruction(_vector(types.float32))(emit_splat)
store_address = instruction(types.void(types.int64, types.int64))(emit_store)


@instruction(types.int64(types.int64))
def load_address(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Load an address, or any other int64."""
    return emit_load(builder, address, INT64)


@instruction(types.int64(types.int64))
def load_int32(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Load an int32, and widen it to int64."""
    return builder.sext(emit_load(builder, address, INT32), INT64)


@instruction(types.float32(types.int64))
def load_float(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Load one float32."""
    return emit_load(builder, address, FLOAT)


@instruction(_vector(_vector, _vector, _vector, _vector))
def where_greater(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
    """Take `then` in the lanes where `a > b`, and `otherwise` in the rest, NaNs included."""
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _pick(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Iterable[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, LANES)(list(lanes)))


@instruction(_vector(_vector, _vector))
def sum_pairs(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    """Add adjacent lanes of two vectors, into one."""
    even = _pick(builder, first, second, range(0, 2 * LANES, 2))
    odd = _pick(builder, first, second, range(1, 2 * LANES, 2))
    return builder.fadd(even, odd)


@instruction(_vector(_vector))
def doubled(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Repeat each lane of the first half twice."""
    return _pick(builder, vector, vector, (lane // 2 for lane in range(LANES)))


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Start to bring an address into the cache."""
    pointer = builder.inttoptr(address, FLOAT.as_pointer())
    for_reading = INT32(0)
    keep_in_cache = INT32(3)
    is_data = INT32(1)
    _emit_call(builder, "prefetch.p0", ir.VoidType(), pointer, for_reading, keep_in_cache, is_data)


prefetch = instruction(types.void(types.int64))(emit_prefetch)


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    """Find where an array starts. The caller keeps the array alive."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, INT64)

    return types.int64(array), generate


def _define_operator(operation: Callable[..., Any], opcode: str) -> None:
    """Make a Python operator work on two vectors. LLVM may contract a product and a sum into one instruction."""

    @instruction(_vector(_vector, _vector))
    def apply(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return getattr(builder, opcode)(a, b, flags=["contract"])

    def implementation(a: Any, b: Any) -> Any:
        return apply(a, b)

    @overload(operation)
    def for_vectors(a: Any, b: Any) -> Any:
        return implementation if a == b == _vector else None


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
