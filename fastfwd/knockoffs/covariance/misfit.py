"""Dependence that is neither sparse nor of low rank: many correlations, each too weak to find.

Left out of the model, they let null variables beat their knockoffs. Their size can be measured all the same,
and a smaller s, which keeps each knockoff closer to its variable, makes up for them at a cost in power.
"""

import numpy as np
from scipy.sparse import csr_array

from fastfwd._linalg.matrices import multiply
from fastfwd._native.arrays import Matrix
from fastfwd._random import stream

_N_PROBES = 32
# Both come from simulations with Wishart covariances.
_HARMLESS = 0.1  # of the share of the variance that is unexplained
_CAUTION = 24.0


def trust_in(graph: csr_array, E: Matrix, dimension: int) -> float:
    """The share of s that is safe, from 1 if the precision `graph` explains the covariance `E E'` down to 0.

    If it does, the eigenvalues of `graph @ E E'` have a relative variance of `p / dimension` (John 1971).
    Their mean and mean square come from random probes.
    """
    p, n = E.shape
    probes = stream(0, "misfit").choice([-1.0, 1.0], (n, _N_PROBES))
    images = multiply((graph @ multiply(E, probes)).T, E)
    trace, trace_of_square = np.einsum("ki,ik->", images, probes), np.einsum("ki,ki->", images, images)
    variance = p * _N_PROBES * trace_of_square / trace**2 - 1
    excess = max(1 - p / dimension / variance - _HARMLESS, 0) if variance > 0 else 0.0
    return float((1 - excess) / (1 + (_CAUTION - 1) * excess))
