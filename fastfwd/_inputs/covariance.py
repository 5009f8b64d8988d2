"""Checks of a covariance model: a whole matrix or its factors, a mean, and the order of its variables."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import real_array
from fastfwd._inputs.table import Table
from fastfwd._memory import check_memory

MAX_DENSE = 15_000  # variables; solving for s holds about six p x p matrices, 11 GB at this limit
_ASYMMETRY = 1e-6  # of a correlation; allows for a matrix computed in float32

Array = NDArray[np.float64]


def check_dense_size(p: int, what: str) -> None:
    if p > MAX_DENSE:
        raise ValueError(
            f"{what} is too large for memory: it needs {p} x {p} matrices, about {48e-9 * p * p:.0f} GB, "
            f"and the limit is {MAX_DENSE} variables; use GaussianKnockoffs.from_factors, or "
            "GaussianKnockoffs.estimate with its defaults"
        )
    check_memory(48 * p * p, f"{what} with {p:,} variables", "use GaussianKnockoffs.from_factors, or the defaults")


def check_same_order(names: Sequence[Hashable] | None, table: Table, owner: str) -> None:
    """Variables are paired by position, so refuse the table's own labels in another order."""
    if names is None or table.names is None or set(names) != set(table.names):
        return
    for j, (theirs, own) in enumerate(zip(names, table.names, strict=True)):
        if theirs != own:
            raise ValueError(f"column {j} of {table.argument} is {own!r}, but {owner} has {theirs!r} there")


def as_correlation(table: Table) -> tuple[Array, Array]:
    """A new, exactly symmetric correlation matrix, and the standard deviations."""
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"cov must be square, got shape {table.shape}; for data, use GaussianKnockoffs.estimate")
    check_dense_size(table.shape[0], "cov")
    matrix = table.dense()
    for j in np.flatnonzero(np.diag(matrix) <= 0).tolist():
        raise ValueError(f"cov is not positive definite: the variance cov[{j}, {j}] is {matrix[j, j]:g}")
    spread = np.sqrt(np.diag(matrix))
    halved = np.divide(matrix, 2 * spread[:, None], order="C")
    halved /= spread
    correlation = halved + halved.T
    j, k = divmod(int((halved - halved.T).argmax()), len(halved))
    if 2 * (halved[j, k] - halved[k, j]) > _ASYMMETRY:
        raise ValueError(
            f"cov is not symmetric: cov[{j}, {k}] is {matrix[j, k]:.9g}, but cov[{k}, {j}] is {matrix[k, j]:.9g}"
        )
    return correlation, spread


def as_factors(d: Any, U: Any) -> tuple[Array, Array]:
    """Positive variances of length p, and p x k loadings."""
    d, U = _finite(d, "d"), _finite(U, "U")
    if d.ndim != 1 or not len(d):
        raise ValueError(f"d must be a vector with one variance for each variable, got shape {d.shape}")
    if U.ndim not in (1, 2) or len(U) != len(d):
        raise ValueError(f"U must have one row for each of the {len(d)} entries of d, got shape {U.shape}")
    for j in np.flatnonzero(d <= 0):
        raise ValueError(f"d must be positive for a positive definite covariance, but d[{j}] is {d[j]:g}")
    U = U[:, None] if U.ndim == 1 else U
    for j in np.flatnonzero(np.abs(U).max(axis=1, initial=0) > 1e5 * np.sqrt(d)):
        raise ValueError(f"d[{j}] is {d[j]:g}, under 1e-10 of that variable's variance: singular to rounding")
    return d, U


def as_mean(mean: Any, p: int) -> Array:
    """A new vector of length p. None means zero."""
    values = _finite(0.0 if mean is None else mean, "mean")
    if values.shape not in ((), (p,)):
        raise ValueError(f"mean must have one entry for each of the {p} variables, got shape {values.shape}")
    return np.full(p, values)


def _finite(values: Any, argument: str) -> Array:
    array = real_array(values, argument).astype(np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{argument} holds NaN or inf")
    return array
