"""Rows that repeat one unit, such as the visits of a person whose columns were measured once.

They share that unit's noise, so a null column meets it many times over, while its knockoff differs from row to row.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Indices, Vector
from fastfwd._random import stream
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.curves import Pilot
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.variables import Variables

_MOST_COMPARED = 2048  # columns
_MIXER = np.uint64(0x9E37_79B9_7F4A_7C15)


def with_one_row_a_unit(sample: Sample) -> Sample:
    """Each unit's mean y and covariates, if X repeats rows beyond chance and their residuals agree.

    A family's null residual is averaged too, and least squares then fits it.
    """
    units = _units(sample.variables)
    if units is None or not _share_noise(Pilot.of(sample).residual, units):
        return sample
    _, firsts, counts = np.unique(units, return_index=True, return_counts=True)
    means = csr_array((1 / counts[units], (units, np.arange(len(units)))))
    return replace(
        sample,
        variables=sample.variables.rows_at(firsts),
        y=means @ sample.y,
        given=sample.given and Variables(means @ sample.given.table.dense()),
        n_observations=len(firsts),
        outcome=None,
    )


def _units(variables: Variables) -> Indices | None:
    """Each row's unit. None if all rows differ, or if so few discrete columns would repeat rows by chance."""
    n, p, surprise = variables.n, min(variables.p, _MOST_COMPARED), 0.0
    keys, others = np.zeros(n, np.uint64), None
    for number, band in enumerate([slice(0, 1), *bands(p, n, min(32 * n, 1 << 19))]):
        values = np.add(variables.table.band(band).T, 0.0, dtype=np.float64, order="C")  # which turns -0 into 0
        for bits in values.view(np.uint64):
            keys = ((keys >> np.uint64(32)) ^ keys ^ bits ^ (bits >> np.uint64(32))) * _MIXER
        if number & (number + 1) == 0 and np.diff(np.sort(keys)).all():
            return None
        if number:
            others = stream(0, "repeats").permutation(n) if others is None else others
            surprise -= np.log(np.maximum((values == values[:, others]).mean(axis=1), 1 / n)).sum()
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    is_chance = surprise < tuning.UNNATURAL_REPEATS * np.log(n)
    return None if is_chance or len(firsts) == n else np.unique(firsts[codes], return_inverse=True)[1]


def _share_noise(residual: Vector, units: Indices) -> bool:
    """A one-sided test of the products of residuals within units."""
    sums, squares, fourths = (np.bincount(units, residual**power) for power in (1, 2, 4))
    return bool(
        (sums**2 - squares).sum() > tuning.Z_OF_SHARED_NOISE * np.sqrt(2 * (squares**2 - fourths).clip(0).sum())
    )
