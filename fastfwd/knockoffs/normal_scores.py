"""Normal scores, the other scale on which the default filter tries skewed columns and responses.

A variable is null on every monotone scale or on none. But estimated knockoffs match only the means and covariances
of X, so they hold the FDR best on the scale where y is linear in X, and have the most power there too.
"""

import numpy as np

from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Indices, Vector
from fastfwd.knockoffs.covariance.heavy_tails import jarque_bera, parts_of
from fastfwd.knockoffs.variables import Variables, variables_of

_BAND_ELEMENTS = 1 << 19
_NOT_GAUSSIAN = 30.0  # of the Jarque-Bera statistic
_ALIKE = 0.97  # a variable that correlates so well with its scores gains nothing from them


def normal_quantiles(values: Vector) -> Vector:
    """Of the ranks. Ties share their mean rank."""
    from scipy.special import ndtri

    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ndtri((np.cumsum(counts) - counts / 2) / len(values))[codes]


def normal_scores(values: Vector) -> Vector:
    """The normal quantiles, standardised."""
    scores = normal_quantiles(values)
    return (scores - scores.mean()) / scores.std()


def skewed_columns(variables: Variables) -> Indices:
    """Those that normal scores would change by more than a shift and a factor."""
    scaling, found = variables.varying(), [np.empty(0, np.int64)]
    for band in bands(len(scaling.used), variables.n, _BAND_ELEMENTS):
        Z = variables.load(part := scaling.subset(band))
        suspects = np.flatnonzero(np.concatenate([*map(jarque_bera, parts_of(Z))]) > _NOT_GAUSSIAN)
        found.append(part.used[[j for j in suspects if np.mean(Z[j] * normal_scores(Z[j])) < _ALIKE]])
    return np.concatenate(found)


def with_normal_scores(variables: Variables, columns: Indices) -> Variables:
    if not len(columns):
        return variables
    values = variables.transposed()
    for j in columns:
        values[j] = normal_scores(values[j])
    return variables_of(values.T)
