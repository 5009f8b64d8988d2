"""Matrices laid out for the kernels, and products of them."""

import threading
from collections.abc import Callable
from ctypes import addressof, c_char
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastfwd._memory import ALWAYS_FITS, check_memory
from fastfwd._native.lanes import LANES
from fastfwd._native.machine import CACHE_LINE

_REUSED_ELEMENTS = 1 << 16  # up to here, allocating scratch takes a good part of a whole call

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
    if 8 * (size := prod(shape)) > ALWAYS_FITS:  # for what no estimate foresaw, such as a path that runs on
        remedy = "use fewer rows or columns, or limit the model with max_size"
        check_memory(size * np.dtype(dtype).itemsize, "the search's working matrix", remedy)
    memory: Any = np.empty(size + CACHE_LINE, dtype)
    return np.ndarray(shape, dtype, memory, -addressof(c_char.from_buffer(memory)) % CACHE_LINE)


def reused(allocate: Callable[..., Arrays], n_elements: int, *sizes: int) -> Arrays:
    """`allocate(*sizes)`. If small, the same arrays as last time on this thread: they last until it asks again."""
    if n_elements > _REUSED_ELEMENTS:
        return allocate(*sizes)
    kept = getattr(_reusable, allocate.__name__, None)
    if kept is None or kept[0] != sizes:
        setattr(_reusable, allocate.__name__, kept := (sizes, allocate(*sizes)))
    return kept[1]
