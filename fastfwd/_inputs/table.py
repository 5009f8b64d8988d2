"""The checked form of a matrix or data frame."""

from bisect import bisect_right
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import non_finite_error

NO_LEVELS: Mapping[int, tuple[Hashable, ...]] = MappingProxyType({})


class Table:
    """Columns of numbers, as views of the caller's data where possible. Not yet scanned for NaN.

    `blocks` are 1-D or 2-D arrays, or one CSC array, which side by side have the input's `shape`.
    `names` are a frame's labels and `index` a pandas frame's row index. A categorical column holds integer
    codes into `levels[position]`.
    """

    def __init__(
        self,
        blocks: list[Any],
        shape: tuple[int, int],
        argument: str,
        names: Sequence[Hashable] | None = None,
        levels: Mapping[int, tuple[Hashable, ...]] = NO_LEVELS,
        index: Any = None,
    ) -> None:
        self.blocks = blocks
        self.shape = shape
        self.argument = argument
        self.names = names
        self.levels = levels
        self.index = index

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(1 if block.ndim == 1 else block.shape[1] for block in self.blocks)]

    def place(self, position: int) -> str:
        """How an error message names a column."""
        return column_place(int(position) if self.names is None else self.names[position], self.argument)

    def column(self, position: int) -> NDArray[Any]:
        which = bisect_right(self._starts, position) - 1
        block, within = self.blocks[which], position - self._starts[which]
        if not isinstance(block, np.ndarray):
            return block[:, [within]].toarray()[:, 0]
        return block if block.ndim == 1 else block[:, within]

    def non_finite_error(self, position: int) -> ValueError:
        """The error to raise when a column turns out to hold NaN or inf."""
        return non_finite_error(self.column(position), self.place(position))

    def dense(self, dtype: Any = np.float64) -> NDArray[Any]:
        """One finite 2-D array, of the input's own type if `dtype` is None. It may be the caller's array."""
        parts = [block if isinstance(block, np.ndarray) else block.toarray() for block in self.blocks]
        if len(parts) == 1:
            array = np.asarray(parts[0], dtype=dtype).reshape(self.shape)
        else:
            array = np.vstack([part.T for part in parts], dtype=dtype).T
        # A sum needs no scratch array, and is finite only if every term is.
        with np.errstate(over="ignore", invalid="ignore"):
            suspects = np.flatnonzero(~np.isfinite(array.sum(axis=0))) if array.dtype.kind == "f" else ()
        for position in suspects:
            if not np.isfinite(array[:, position]).all():
                raise self.non_finite_error(int(position))
        return array


def column_place(label: Hashable, argument: str) -> str:
    return f"column {label!r} of {argument}"
