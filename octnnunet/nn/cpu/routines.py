"""Kernels that are called by address, with records of integers as their arguments.

Numba compiles a callee again inside each of its callers, and several times inside a threaded one. A routine is
compiled once.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cfunc, types
from numba.core import cgutils
from numba.extending import intrinsic

from octnnunet.nn.cpu.simd import INT64, emit_load, instruction


def routine(function: Callable[..., None]) -> Callable[[], int]:
    """Replace a function of integers by one that compiles it on first use and returns its address."""
    signature = types.void(*[types.int64] * function.__code__.co_argcount)

    @cache
    def compiled() -> Any:
        return cfunc(signature, cache=True, error_model="numpy")(function)

    return lambda: compiled().address


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Run the routine at an address on a tuple of integers."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [INT64] * len(arguments))
        function = builder.inttoptr(values[0], kind.as_pointer())
        builder.call(function, cgutils.unpack_tuple(builder, values[1]))
        return context.get_dummy_value()

    return types.void(types.int64, types.UniTuple(types.int64, len(arguments))), generate


def record(fields: tuple[int, ...]) -> np.ndarray:
    """Lay out a named tuple of integers in memory, where a routine can read it."""
    return np.array(fields, np.int64)


def reader(kind: Any) -> Any:
    """Make an instruction that reads a `record` of this named tuple from an address."""
    count = len(kind._fields)
    returned = types.NamedUniTuple(types.int64, count, kind)

    @instruction(returned(types.int64))
    def read(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        return emit_load(builder, address, ir.ArrayType(INT64, count))

    return read
