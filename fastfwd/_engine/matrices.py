"""Matrices laid out for the kernels, and products of them."""

import threading
from collections.abc import Callable
from ctypes import addressof, c_char
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastfwd._runtime.jit import Matrix

from .kernels.lanes import LANES
from .kernels.machine import CACHE_LINE
from .kernels.product import ASSIGN, SUBTRACT, multiply
from .kernels.triangles import substitute_band
from .team import board

CALL_WORK = 1 << 33  # multiply-adds in one kernel call; Ctrl-C is heard between calls
_REUSED_ELEMENTS = 1 << 16  # up to here, allocating scratch takes a good part of a whole call
_BAND = 48  # rows of a triangle that are solved without a matrix product

Arrays = TypeVar("Arrays")
_reusable = threading.local()


def whole_vectors(length: int) -> int:
    return -(-length // LANES) * LANES


def padded(n_columns: int) -> int:
    """A row length in whole vectors. Multiples of 512 bytes are avoided: such rows crowd into few cache sets."""
    length = whole_vectors(n_columns)
    return length if length % 64 else length + LANES


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """An uninitialised array that starts on a cache line."""
    memory: Any = np.empty(prod(shape) + CACHE_LINE, dtype)
    return np.ndarray(shape, dtype, memory, -addressof(c_char.from_buffer(memory)) % CACHE_LINE)


def reused(allocate: Callable[..., Arrays], n_elements: int, *sizes: int) -> Arrays:
    """`allocate(*sizes)`. If small, the same arrays as last time on this thread: they last until it asks again."""
    if n_elements > _REUSED_ELEMENTS:
        return allocate(*sizes)
    kept = getattr(_reusable, allocate.__name__, None)
    if kept is None or kept[0] != sizes:
        setattr(_reusable, allocate.__name__, kept := (sizes, allocate(*sizes)))
    return kept[1]


def product(a: Matrix, b: Matrix, out: Matrix | None = None, mode: int = ASSIGN) -> Matrix:
    """`a @ b` on the current team, or that added to or subtracted from `out`. `b` has contiguous rows."""
    if out is None:
        out = np.empty((len(a), b.shape[1]))
    if mode == ASSIGN and len(b) == 0:
        out[:] = 0
    height = max(1, CALL_WORK // max(1, b.size))
    for top in range(0, len(a), height):
        multiply(board(), out[top : top + height], a[top : top + height], b, mode, False)
    return out


def row_bands(size: int) -> list[tuple[int, int]]:
    return [(top, min(top + _BAND, size)) for top in range(0, size, _BAND)]


def solve_upper(triangle: Matrix, right_side: Matrix) -> Matrix:
    """`inv(U) @ right_side` in place of the latter, for U the upper triangle that leads `triangle`."""
    size = len(right_side)
    for top, bottom in reversed(row_bands(size)):
        product(triangle[top:bottom, bottom:size], right_side[bottom:], right_side[top:bottom], SUBTRACT)
        substitute_band(triangle, top, bottom, right_side[top:bottom])
    return right_side
