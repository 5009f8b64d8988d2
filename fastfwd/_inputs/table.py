"""The checked form of a matrix or data frame."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence, Set
from functools import cached_property
from itertools import accumulate
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.faults import BadColumnsError, Fault, bad_columns_error, column_place, non_finite_faults
from fastfwd._inputs.variants import Variants
from fastfwd._memory import check_memory

Levels = tuple[Hashable, ...]
Faults = Mapping[int, list[Fault]]

NO_LEVELS: Mapping[int, Levels] = MappingProxyType({})


class Roles(NamedTuple):
    """The positions that a selection forces and excludes. A method without roles takes only numbers."""

    forced: Set[int] = frozenset()
    excluded: Set[int] = frozenset()


NO_ROLES_GIVEN = Roles()


class Column(NamedTuple):
    """Numbers, or codes into `levels`. NaN and inf among numbers are not yet in `faults`."""

    values: NDArray[Any]
    levels: Levels | None
    faults: list[Fault]

    @classmethod
    def placeholder(cls, n_rows: int, *faults: Fault) -> Self:
        """Zeros in place of a column that is not read, or that cannot be."""
        return cls(np.broadcast_to(0.0, n_rows), None, list(faults))


class Table:
    """Columns of numbers, as views of the caller's data where possible. Not yet scanned for NaN.

    `blocks` are 1-D or 2-D arrays, or one CSC array or `Calls`, which side by side have the input's `shape`.
    `names` are a frame's labels and `index` a pandas frame's row index. A categorical column holds integer
    codes into `levels[position]`.
    """

    index_labels: Sequence[Hashable] = ()
    variants: Variants | None = None  # if the columns are calls
    row_ids: Mapping[str, NDArray[Any]] | None = None  # from a .fam file, by the attribute that the user has them in

    def __init__(
        self,
        blocks: list[Any],
        shape: tuple[int, int],
        argument: str,
        names: Sequence[Hashable] | None = None,
        levels: Mapping[int, Levels] = NO_LEVELS,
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

    def _label(self, position: int) -> Hashable:
        return int(position) if self.names is None else self.names[position]

    def place(self, position: int) -> str:
        """How an error message names a column."""
        return column_place(self._label(position), self.argument)

    def _locate(self, position: int) -> tuple[Any, int]:
        which = bisect_right(self._starts, position) - 1
        return self.blocks[which], position - self._starts[which]

    def column(self, position: int) -> NDArray[Any]:
        block, within = self._locate(position)
        if not isinstance(block, np.ndarray):
            return block[:, [within]].toarray()[:, 0]
        return block if block.ndim == 1 else block[:, within]

    def band(self, columns: slice) -> NDArray[Any]:
        """Some adjacent columns as an array."""
        if len(self.blocks) > 1 or self.blocks[0].ndim == 1:
            return np.array([self.column(position) for position in range(columns.start, columns.stop)]).T
        part = self.blocks[0][:, columns]
        return part if isinstance(part, np.ndarray) else part.toarray()

    def check_finite(self, excluded: Container[int] = ()) -> None:
        """Refuse NaN and inf outside the `excluded` columns."""
        suspects = [position for position in self._suspects() if position not in excluded]
        if any(map(self._non_finite_faults, suspects)):
            raise self.error({}, suspects)

    def non_finite_error(self, position: int, roles: Roles | None = None) -> BadColumnsError:
        """The error to raise when a column turns out to hold NaN or inf. It names all others that do."""
        return self.full_error({position: []}, roles)

    def full_error(self, known: Faults, roles: Roles | None) -> BadColumnsError:
        """The error for the `known` faults, and for NaN and inf in any column that is not excluded."""
        if roles is None:
            return self.error(known, self._suspects())
        suspects = [position for position in self._suspects() if position not in roles.excluded]
        can_exclude = roles.forced.isdisjoint([*known, *suspects])
        return self.error(known, suspects, "add it to exclude" if can_exclude else "")

    def error(self, known: Faults, suspects: Iterable[int], way_out: str = "") -> BadColumnsError:
        """The error for the `known` faults, and for NaN and inf in the columns `suspects`."""
        found = {j: known.get(j, []) + self._non_finite_faults(j) for j in sorted({*known, *suspects})}
        by_label = {self._label(position): faults for position, faults in found.items() if faults}
        return bad_columns_error(by_label, self.argument, way_out)

    def _non_finite_faults(self, position: int) -> list[Fault]:
        block, within = self._locate(position)
        if isinstance(block, np.ndarray):
            return non_finite_faults(self.column(position))
        stored = slice(*block.indptr[within : within + 2])
        return non_finite_faults(block.data[stored], block.indices[stored])

    def _suspects(self) -> list[int]:
        starts = zip(self.blocks, self._starts, strict=False)
        return [start + within for block, start in starts for within in _unbounded_sums(block)]

    def dense(self, dtype: Any = np.float64) -> NDArray[Any]:
        """One finite 2-D array, of the input's own type if `dtype` is None. It may be the caller's array."""
        (n, p), first = self.shape, self.blocks[0]
        if len(self.blocks) > 1 or not isinstance(first, np.ndarray) or dtype not in (None, first.dtype):
            check_memory(8 * n * p, f"a dense copy of {self.argument}", "use fewer rows or columns")
        parts = [block if isinstance(block, np.ndarray) else block.toarray() for block in self.blocks]
        if len(parts) == 1:
            array = np.asarray(parts[0], dtype=dtype).reshape(self.shape)
        else:
            array = np.vstack([part.T for part in parts], dtype=dtype).T
        if _unbounded_sums(array):
            self.check_finite()
        return array


class TableHolder(ABC):
    """An input type of fastfwd's own, which is checked already."""

    @abstractmethod
    def _table(self, argument: str) -> Table: ...

    @abstractmethod
    def _take_rows(self, kept: NDArray[np.bool_]) -> Self: ...


def _unbounded_sums(block: Any) -> list[int]:
    """The columns that may hold NaN or inf. A sum needs no scratch array, and is finite only if every term is."""
    if block.dtype.kind != "f":
        return []
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(block.sum()):  # several times faster than by column, if those are few
            return []
        return np.flatnonzero(~np.isfinite(block.sum(axis=0))).tolist()
