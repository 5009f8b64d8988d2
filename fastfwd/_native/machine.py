"""What the target CPU offers, and the LLVM building blocks that the intrinsics share."""

from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BYTE, INT16, INT32, INT64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
CACHE_LINE = 64

_features = numba.config.CPU_FEATURES
if _features is None:
    _features = llvmlite.binding.get_host_cpu_features().flatten()
FEATURES = {name[1:] for name in _features.split(",") if name.startswith("+")}
IS_X86 = llvmlite.binding.get_process_triple().startswith("x86_64")
IS_ARM = llvmlite.binding.get_process_triple().startswith(("aarch64", "arm64"))
REGISTER_BYTES = 64 if "avx512bw" in FEATURES else 32 if "avx2" in FEATURES else 16
N_REGISTERS = 16 if IS_X86 and REGISTER_BYTES < 64 else 32


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def pointer(builder: Any, address: Any, pointee: Any) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


def shuffle(builder: Any, first: Any, second: Any, positions: Any) -> Any:
    positions = list(positions)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(positions)), positions))


def broadcast(builder: Any, scalar: Any, n_lanes: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, n_lanes)(ir.Undefined), scalar, INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, n_lanes)(None))


def first_lanes(builder: Any, count: Any, n_lanes: int) -> Any:
    numbers = ir.Constant(ir.VectorType(INT64, n_lanes), list(range(n_lanes)))
    return builder.icmp_signed("<", numbers, broadcast(builder, count, n_lanes))


def masked_load(builder: Any, address: Any, kind: Any, mask: Any) -> Any:
    name = f"llvm.masked.load.v{kind.count}f64.p0"
    return call(builder, name, kind, pointer(builder, address, kind), INT32(8), mask, kind(None))


def emit_prefetch(builder: Any, address: Any, locality: int = 3) -> None:
    """A hint that never faults, whatever the address."""
    target = pointer(builder, address, BYTE)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), target, INT32(0), INT32(locality), INT32(1))


def emit_address(context: Any, builder: Any, array_type: Any, array: Any, first: Any, extent: Any) -> Any:
    """The address of `array[first]`. Under NUMBA_BOUNDSCHECK, a block of `extent` from there must fit."""
    position_of = context.data_model_manager[array_type].get_field_position  # Numba's proxy would copy every field
    address = builder.ptrtoint(builder.extract_value(array, position_of("data")), INT64)
    for axis, (index, count) in enumerate(zip(first, extent, strict=True)):
        if context.enable_boundscheck:
            length = builder.extract_value(array, [position_of("shape"), axis])
            cgutils.do_boundscheck(context, builder, index, length)
            cgutils.do_boundscheck(context, builder, builder.add(index, builder.sub(count, INT64(1))), length)
        if array_type.layout == "C" and axis == array_type.ndim - 1:
            stride = INT64(array_type.dtype.bitwidth // 8)
        else:
            stride = builder.extract_value(array, [position_of("strides"), axis])
        address = builder.add(address, builder.mul(index, stride))
    return address


@intrinsic
def block_address(typing_context: Any, array: Any, row: Any, column: Any, n_rows: Any, n_columns: Any) -> Any:
    """The address of a block of a matrix."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_address(context, builder, array, arguments[0], arguments[1:3], arguments[3:])

    return types.int64(array, *[types.int64] * 4), generate


@intrinsic
def smaller(typing_context: Any, first: Any, second: Any) -> Any:
    """`min` of two integers. Numba's own compiles a function of its own for every pair of types."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.icmp_signed("<", *arguments), *arguments)

    return types.int64(types.int64, types.int64), generate
