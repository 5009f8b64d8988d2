"""The register tile at the heart of every matrix product, written in portable vector IR.

A tile holds up to six rows of C in registers. At each step of the inner dimension it loads a few vectors of
B, and multiplies them by one broadcast element of A per row.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastfwd._native.machine import (
    BYTE,
    CACHE_LINE,
    DOUBLE,
    FLOAT,
    INT16,
    INT32,
    INT64,
    IS_ARM,
    N_REGISTERS,
    REGISTER_BYTES,
    broadcast,
    call,
    emit_prefetch,
    first_lanes,
    masked_load,
    pointer,
    shuffle,
)

TILE_ROWS = 6
_VECTORS = N_REGISTERS // 8


class _Float64:
    """Whole vectors of float64."""

    n_lanes, n_vectors = REGISTER_BYTES // 8, _VECTORS
    b_bytes = c_bytes = REGISTER_BYTES
    sum_type = c_type = ir.VectorType(DOUBLE, n_lanes)

    def __init__(self, builder: Any, width: Any) -> None:
        self.builder = builder

    def load_a(self, address: Any) -> Any:
        return broadcast(self.builder, self.builder.load(pointer(self.builder, address, DOUBLE)), self.n_lanes)

    def load_c(self, address: Any) -> Any:
        return self.builder.load(pointer(self.builder, address, self.c_type), align=4)

    def load_b(self, address: Any) -> Any:
        return self.load_c(address)

    def store_c(self, value: Any, address: Any) -> None:
        self.builder.store(value, pointer(self.builder, address, self.c_type), align=4)

    def multiply_add(self, a: Any, b: Any, partial: Any) -> Any:
        return call(self.builder, f"llvm.fmuladd.v{self.n_lanes}f64", self.sum_type, a, b, partial)

    def finish(self, partial: Any, sign: Any) -> Any:
        return self.builder.fmul(partial, broadcast(self.builder, sign, self.n_lanes))


class _Float64Edge(_Float64):
    """One vector of float64, of which only `width` lanes exist."""

    n_vectors = 1

    def __init__(self, builder: Any, width: Any) -> None:
        self.builder = builder
        self.mask = first_lanes(builder, width, self.n_lanes)

    def load_c(self, address: Any) -> Any:
        return masked_load(self.builder, address, self.c_type, self.mask)

    def store_c(self, value: Any, address: Any) -> None:
        target, name = pointer(self.builder, address, self.c_type), f"llvm.masked.store.v{self.n_lanes}f64.p0"
        call(self.builder, name, ir.VoidType(), value, target, INT32(8), self.mask)


class _Pairs(_Float64):
    """Each lane holds two consecutive rows as int16. Sums are exact in int32, then added to a float32 C."""

    n_lanes = REGISTER_BYTES // 4
    b_item = INT16

    def __init__(self, builder: Any, width: Any) -> None:
        self.builder, self.b_bytes = builder, self.n_lanes * self.b_item.width // 4
        self.sum_type, self.c_type = ir.VectorType(INT32, self.n_lanes), ir.VectorType(FLOAT, self.n_lanes)
        self.pairs_type, self.c_bytes = ir.VectorType(INT16, 2 * self.n_lanes), 4 * self.n_lanes

    def load_a(self, address: Any) -> Any:
        pair = self.builder.load(pointer(self.builder, address, INT32), align=2)
        return self.builder.bitcast(broadcast(self.builder, pair, self.n_lanes), self.pairs_type)

    def load_b(self, address: Any) -> Any:
        stored_type = ir.VectorType(self.b_item, 2 * self.n_lanes)
        return self.builder.sext(
            self.builder.load(pointer(self.builder, address, stored_type), align=1), self.pairs_type
        )

    def multiply_add(self, a: Any, b: Any, partial: Any) -> Any:
        # LLVM turns this shape into pmaddwd or vpdpwssd on x86.
        builder, wide = self.builder, ir.VectorType(INT32, 2 * self.n_lanes)
        even, odd = self._split(builder.mul(builder.sext(a, wide), builder.sext(b, wide)))
        return builder.add(partial, builder.add(even, odd))

    def finish(self, partial: Any, sign: Any) -> Any:
        return self.builder.sitofp(partial, self.c_type)

    def _split(self, pairs: Any) -> list[Any]:
        return [shuffle(self.builder, pairs, pairs, range(first, 2 * self.n_lanes, 2)) for first in (0, 1)]


class _SplitPairs(_Pairs):
    """Arm cannot add neighbouring products. It loads the two rows apart, and adds each to the sums by smlal."""

    n_lanes, n_vectors = 8, 2

    def load_a(self, address: Any) -> Any:
        pair = self.builder.load(pointer(self.builder, address, ir.VectorType(INT16, 2)), align=2)
        return [shuffle(self.builder, pair, pair, [row] * self.n_lanes) for row in (0, 1)]

    def load_b(self, address: Any) -> Any:
        return self._split(super().load_b(address))

    def multiply_add(self, a: Any, b: Any, partial: Any) -> Any:
        for factors in zip(a, b, strict=True):
            product = self.builder.mul(*(self.builder.sext(factor, self.sum_type) for factor in factors))
            partial = self.builder.add(partial, product)
        return partial


_Int16Pairs: Any = _SplitPairs if IS_ARM else _Pairs


class _Int16Edge(_Int16Pairs):
    """One vector of them."""

    n_vectors = 1


class _Int8Pairs(_Int16Pairs):
    """The same with B stored as int8."""

    b_item = BYTE


class _Int16Exact(_Int16Pairs):
    """Pairs of int16, with a float64 C in which their sums stay exact."""

    def __init__(self, builder: Any, width: Any) -> None:
        super().__init__(builder, width)
        self.c_type, self.c_bytes = ir.VectorType(DOUBLE, self.n_lanes), 8 * self.n_lanes


class _Int16ExactEdge(_Int16Exact):
    n_vectors = 1


def _emit_tile(builder: Any, kind: Any, n_rows: int, arguments: Any) -> None:
    c, c_stride, a, a_row_stride, a_step, b, b_stride, _, _, depth, ahead, overwrite, sign = arguments

    def offset(address: Any, count: Any, stride: Any) -> Any:
        return builder.add(address, builder.mul(count, stride))

    cells = [(row, vector) for row in range(n_rows) for vector in range(kind.n_vectors)]
    sums = {cell: cgutils.alloca_once(builder, kind.sum_type) for cell in cells}
    targets = {}
    for row, vector in cells:
        builder.store(kind.sum_type(None), sums[row, vector])
        targets[row, vector] = builder.add(offset(c, INT64(row), c_stride), INT64(vector * kind.c_bytes))
        for line in range(0, kind.c_bytes, CACHE_LINE):
            emit_prefetch(builder, builder.add(targets[row, vector], INT64(line)))

    with cgutils.for_range(builder, depth) as loop:
        a_now, b_now = offset(a, loop.index, a_step), offset(b, loop.index, b_stride)
        for line in range(0, kind.n_vectors * kind.b_bytes, CACHE_LINE):
            emit_prefetch(builder, builder.add(builder.add(b_now, ahead), INT64(line)))
        b_values = [kind.load_b(builder.add(b_now, INT64(v * kind.b_bytes))) for v in range(kind.n_vectors)]
        for row in range(n_rows):
            a_value = kind.load_a(offset(a_now, INT64(row), a_row_stride))
            for vector, b_value in enumerate(b_values):
                partial = sums[row, vector]
                builder.store(kind.multiply_add(a_value, b_value, builder.load(partial)), partial)

    results = {cell: kind.finish(builder.load(sums[cell]), sign) for cell in cells}
    with builder.if_else(overwrite) as (replace, accumulate):
        with replace:
            for cell in cells:
                kind.store_c(results[cell], targets[cell])
        with accumulate:
            for cell in cells:
                kind.store_c(builder.fadd(kind.load_c(targets[cell]), results[cell]), targets[cell])


def _tile_intrinsic(kind: Any, heights: range) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arguments = [*cgutils.unpack_tuple(builder, arguments[0]), *arguments[1:]]
        n_rows, width = arguments[7:9]
        for height in heights:
            with builder.if_then(builder.icmp_signed("==", n_rows, INT64(height))):
                _emit_tile(builder, kind(builder, width), height, arguments)

    def tile(typing_context: Any, layout: Any, overwrite: Any, sign: Any) -> Any:
        """`C = sign * A @ B`, or `C += ...`.

        `layout` holds, in bytes: C's address and row stride; A's address and two strides; B's address and row
        stride. Then the tile's rows, columns and depth, and how many bytes past B to prefetch.
        """
        return types.void(types.UniTuple(types.int64, 11), types.boolean, types.float64), generate

    return intrinsic(tile)


FLOAT_WIDTH, EDGE_WIDTH = _Float64.n_lanes * _VECTORS, _Float64.n_lanes
PAIR_WIDTH, PAIR_EDGE_WIDTH = _Int16Pairs.n_lanes * _Int16Pairs.n_vectors, _Int16Pairs.n_lanes

float_tile = _tile_intrinsic(_Float64, range(1, TILE_ROWS + 1))
edge_tile = _tile_intrinsic(_Float64Edge, range(1, TILE_ROWS + 1))
int16_tile = _tile_intrinsic(_Int16Pairs, range(2, TILE_ROWS + 1, 2))
int8_tile = _tile_intrinsic(_Int8Pairs, range(2, TILE_ROWS + 1, 2))
exact_tile = _tile_intrinsic(_Int16Exact, range(2, TILE_ROWS + 1, 2))
exact_edge_tile = _tile_intrinsic(_Int16ExactEdge, range(2, TILE_ROWS + 1, 2))
int16_edge_tile = _tile_intrinsic(_Int16Edge, range(2, 3))
