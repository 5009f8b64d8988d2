"""Several knockoff copies that are jointly exchangeable with X (Gimenez and Zou 2019)."""

from collections.abc import Iterable

import numpy as np

from fastfwd._native.arrays import Matrix


def joint_copies(X: Matrix, X_k: Matrix, contrasts: Iterable[Matrix], m: int) -> list[Matrix]:
    """m copies from one ordinary copy, and m - 1 independent `contrasts` of covariance S.

    With `c = (m + 1) / 2m`, any two of X and the copies have the covariance `cov(X) - c S`.
    """
    c = (m + 1) / (2 * m)
    copies = [X + c * (X_k - X)]
    common = copies[0].copy()  # of the copies still to come
    for k, contrast in zip(range(m - 1, 0, -1), contrasts, strict=True):
        # Helmert's contrast of the newest copy with the k that follow it.
        step = contrast * np.sqrt(c / (k * (k + 1)))
        copies[-1] += k * step
        common -= step
        copies.append(common.copy())
    return copies
