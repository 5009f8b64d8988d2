"""Dependence that is neither sparse nor of low rank: many correlations, each too weak to find.

Their mean square can be measured all the same. Seen from the other side, they are correlations between rows, as
between relatives, and noise with those same correlations between rows meets the signals as often as a null
variable does.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastfwd._linalg.matrices import multiply
from fastfwd._native.arrays import Matrix
from fastfwd._random import stream

_N_PROBES = 32
_WITHIN_ERROR = 0.03  # of `Misfit.fraction`; the probes cannot tell less from none


class Misfit(NamedTuple):
    fraction: float  # of the residuals' mean squared correlation that chance does not explain
    row_weight: float  # of the rows' sample covariance, against the identity, in its linear shrinkage estimate


def misfit_of(graph: csr_array, E: Matrix, dimension: int) -> Misfit:
    """How far the precision `graph` is from explaining the covariance `E E'`.

    If it does, the eigenvalues of `graph @ E E'` have a relative variance of `p / dimension` (John 1971).
    Their mean and mean square come from random probes.
    """
    p, n = E.shape
    probes = stream(0, "misfit").choice([-1.0, 1.0], (n, _N_PROBES))
    images = multiply((graph @ multiply(E, probes)).T, E)
    trace, trace_of_square = np.einsum("ki,ik->", images, probes), np.einsum("ki,ki->", images, images)
    variance = float(p * _N_PROBES * trace_of_square / trace**2 - 1)
    excess = variance - p / dimension
    return Misfit(excess / variance, excess / (1 + excess)) if excess > _WITHIN_ERROR * abs(variance) else Misfit(0, 0)
