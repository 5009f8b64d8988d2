"""Columns that repeat an earlier one, up to units, offset and sign."""

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import NOISE
from fastfwd._native.arrays import Indices

# Columns that differ by the span's tolerance, 1e-12, agree on one probe with a chance of 1 in 40, and on all of
# them with a chance of 1e-13.
_N_PROBES = 8
_AGREEMENT = 3e-14


def later_copies(design: Columns, columns: Indices) -> Indices:
    """Those of `columns` that lose every tie to an earlier one of them, and lie in its span once it has entered."""
    columns = columns[design.moments[NOISE, columns] < 1e-13]  # a noisier column may count as spanned sooner
    probes = np.random.default_rng(0).standard_normal((_N_PROBES, design.n_rows))
    products = design.products(probes).take(columns, axis=1)
    if not len(columns):
        return columns
    products *= np.where(products[0] < 0, -1, 1)
    order = np.argsort(products[0])
    is_start = np.append(True, np.diff(products[0, order]) > _AGREEMENT)
    earliest = np.minimum.reduceat(order, np.flatnonzero(is_start))[np.cumsum(is_start) - 1]
    agrees = (np.abs(products[:, order] - products[:, earliest]) <= _AGREEMENT).all(axis=0)
    return columns[order[agrees & (order != earliest)]]
