"""Allele counts, as an input to selection and the filter."""

import copy
from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.calls import BAND_CALLS, MISSING, Calls, Codes, blank_bits, pack_codes
from fastfwd._inputs import options
from fastfwd._inputs.data import as_numeric
from fastfwd._inputs.genome_map import GenomeMap, checked_map, distinct_names, one_each
from fastfwd._inputs.plink import open_plink, read_calls, variant_ids
from fastfwd._inputs.table import Table, TableHolder
from fastfwd._inputs.variants import Variants
from fastfwd._linalg.matrices import map_bands
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices
from fastfwd._stored import Stored


class Genotypes(Stored, TableHolder):
    """Allele counts, held at two bits each. Pass it as `X` to `forward_select` or `knockoff_filter`.

    Parameters
    ----------
    calls : n x p counts of 0, 1 or 2, with variants in genome order, as an array, sparse matrix or data frame. A
        negative, NaN or masked call is missing, and reads as its column's mean. They are copied.
    chromosome : A label for each variant, or one for all.
    position : Each variant's place on its chromosome, in any unit. A negative one is unknown.
    names : A label for each variant. By default, a data frame's column labels. A repeated one gets "#2", "#3", ...

    Attributes
    ----------
    shape, chromosome, position, names : As given.
    samples, family_ids : From PLINK files, each row's individual and family ID.
    alleles, other_alleles : From PLINK files, the allele that each variant counts, and the one that it does not.
    index : The row labels of a pandas frame of calls.
    """

    samples: NDArray[Any] | None = None
    family_ids: NDArray[Any] | None = None
    alleles: NDArray[Any] | None = None
    other_alleles: NDArray[Any] | None = None

    def __init__(self, calls: Any, chromosome: Any = None, position: Any = None, names: Any = None) -> None:
        if np.ma.isMaskedArray(calls):
            calls = np.where(np.ma.getmaskarray(calls), np.int8(-1), calls.data)
        table = as_numeric(calls, "calls")
        self._name(table.names if names is None else names, table.shape[1])
        self.chromosome, self.position = checked_map(chromosome, position, self.names, table.shape[1])
        self._calls, self._index = _packed(table), table.index

    def _name(self, names: Any, p: int) -> None:
        self.names: list[Hashable] | None = None if names is None else distinct_names(names, p)

    @cached_property
    def _fitted(self) -> dict[bytes, Any]:
        """The filter's last model, for the next trait."""
        return {}

    @classmethod
    def from_bed(cls, path: Any, *, progress: bool | None = None) -> Self:
        """Read PLINK 1 files, given the .bed or the prefix. This needs the bed-reader package.

        Calls count allele 1. Every variant is kept, in the file's order, even if it is unplaced or out of order.
        """
        progress = options.progress(progress)
        self, (reader, variants, people) = object.__new__(cls), open_plink(path)
        self._name(variant_ids(variants), p := len(variants))
        self.chromosome = one_each(variants["chromosome"].astype(str), "chromosome", p)
        self.position = one_each(variants["position"].astype(np.int64), "position", p)
        self.alleles, self.other_alleles = variants["allele_1"].copy(), variants["allele_2"].copy()
        self.samples, self.family_ids = people["iid"].astype(str), people["fid"].astype(str)
        self._calls, self._index = read_calls(reader, progress), None
        return self

    @property
    def index(self) -> Any:
        return self._index

    @property
    def shape(self) -> tuple[int, int]:
        return self._calls.shape

    def _chromosome_numbers(self) -> Indices:
        return GenomeMap(self.chromosome, self.position).chromosome_numbers(self.shape[1])

    def _in_genome_order(self, columns: Indices) -> Indices:
        """The order that sorts some columns along the genome."""
        return GenomeMap(self.chromosome, self.position).ranks(self.shape[1])[columns].argsort()

    @property
    def missing_rate(self) -> float:
        """The fraction of all calls that are missing."""
        return int(self._calls.counts[:, MISSING].sum(dtype=np.int64)) / (self.shape[0] * self.shape[1])

    def to_numpy(self) -> NDArray[np.float64]:
        """The values that are fitted, with means for missing calls. This takes 8 bytes a call."""
        check_memory(9 * self.shape[0] * self.shape[1], "Genotypes.to_numpy()", "pass the Genotypes themselves")
        return self._calls.toarray()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """For scikit-learn, and whatever else needs an array."""
        return np.asarray(self.to_numpy(), dtype)

    def _table(self, argument: str) -> Table:
        table = Table([self._calls], self.shape, argument, self.names, index=self._index)
        table.variants = Variants(self._calls.means, self.names, self.position, self.alleles, self.other_alleles)
        row_ids = {"samples": self.samples, "family_ids": self.family_ids}
        table.row_ids = {name: column for name, column in row_ids.items() if column is not None}
        return table

    def _take_rows(self, kept: NDArray[np.bool_]) -> Self:
        """Without their labels, which are checked before rows are dropped."""
        part = copy.copy(self)
        part._calls, part.samples, part.family_ids, part._index = self._calls[kept], None, None, None
        return part

    def __repr__(self) -> str:
        (n, p), n_chromosomes = self.shape, self._chromosome_numbers().max() + 1
        where = f" on {n_chromosomes} chromosomes" if n_chromosomes > 1 else ""
        return f"Genotypes: {n:,} samples x {p:,} variants{where}, {self.missing_rate:.1%} of calls missing"


def _packed(table: Table) -> Calls:
    n, p = table.shape
    check_memory(n * p / 4, f"holding {n:,} x {p:,} calls", "keep fewer variants or samples")
    bits = blank_bits(n, p)
    map_bands(lambda band: pack_codes(_codes(table, band), bits[band]), p, n, max(BAND_CALLS, 64 * n))
    return Calls(bits, n)


def _codes(table: Table, band: slice) -> Codes:
    """A row for each of some columns."""
    values = table.band(band).T
    if values.dtype == np.int8 and values.max() <= 2:  # the usual form, whose negative calls wrap to above MISSING
        return np.minimum(values.view(np.uint8), MISSING, order="C")
    is_called = values >= 0
    with np.errstate(invalid="ignore"):
        codes = np.where(is_called, values.astype(np.uint8), np.uint8(MISSING))
    if (is_bad := is_called & ((codes != values) | (codes > 2))).any():
        column, row = np.argwhere(is_bad)[0]
        value = values[column, row]
        hint = "pass dosages as a plain array" if value < 2 else "write a missing call as a negative number or NaN"
        raise ValueError(
            f"calls must be 0, 1 or 2, but {table.place(band.start + column)} has {value:g} at row {row}; {hint}"
        )
    return codes
