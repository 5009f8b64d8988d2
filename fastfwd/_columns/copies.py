"""Columns that repeat an earlier one, up to units, offset and sign."""

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import NOISE
from fastfwd._native.arrays import Indices, Matrix
from fastfwd._native.memory import reused

# Columns that differ by the span's tolerance, 1e-12, agree on one probe with a chance of 1 in 40, and on all of
# them with a chance of 1e-13.
_N_PROBES = 8
_WITHIN_SPAN = 3e-14


def _probes(n_rows: int) -> Matrix:
    return np.random.default_rng(0).standard_normal((_N_PROBES, n_rows))


def probe_products(design: Columns) -> Matrix:
    """Of the columns with fixed random vectors."""
    return design.products(reused(_probes, _N_PROBES * design.n_rows, design.n_rows))


def first_alike(products: Matrix, columns: Indices, tolerance: float) -> Indices:
    """For each of the ascending `columns`, the first of them that has the same `probe_products`."""
    products = products.take(columns, axis=1)
    first, suspects, sets = columns.copy(), np.arange(len(columns)), np.zeros(len(columns), np.int64)
    # Each probe splits the sets of suspects further. Those left together are copies.
    for probe in products * np.where(products[0] < 0, -1, 1):
        order = np.lexsort((probe[suspects], sets))
        suspects, sets = suspects[order], sets[order]
        is_joined = (np.diff(probe[suspects]) <= tolerance) & (sets[1:] == sets[:-1])
        if not is_joined.any():
            return first
        sets = np.cumsum(np.append(False, ~is_joined))
        has_company = np.bincount(sets)[sets] > 1
        suspects, sets = suspects[has_company], sets[has_company]
    lowest = np.full(sets[-1] + 1, len(columns))
    np.minimum.at(lowest, sets, suspects)
    first[suspects] = columns[lowest[sets]]
    return first


def later_copies(design: Columns, columns: Indices) -> Indices:
    """Those of `columns` that lose every tie to an earlier one of them, and lie in its span once it has entered."""
    columns = columns[design.moments[NOISE, columns] < 1e-13]  # a noisier column may count as spanned sooner
    return columns[first_alike(probe_products(design), columns, _WITHIN_SPAN) != columns]
