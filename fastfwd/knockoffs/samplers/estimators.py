"""The two values of `covariance` in `GaussianKnockoffs.estimate`."""

import numpy as np

from fastfwd._inputs.covariance import check_dense_size
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import plus_diagonal, row_products
from fastfwd.knockoffs.columns import ColumnSummary
from fastfwd.knockoffs.covariance.structure import fit_structure
from fastfwd.knockoffs.samplers.dense import DenseGaussian, dense_gaussian
from fastfwd.knockoffs.samplers.fixed_x import FixedX, fit_fixed_x
from fastfwd.knockoffs.samplers.graphical import Graphical, graphical

# With fewer rows a variable, the sample covariance costs too much power; with more variables, too much time.
TALL_RATIO, TALL_LIMIT = 4, 2000
_LEAST_TRUST = 0.8  # below it, the exact construction is worth its cost in power
_LEAST_SHRINKAGE = 1e-6  # keeps the matrix invertible when columns are collinear


def auto_model(table: Table, columns: ColumnSummary, method: str, progress: bool | None) -> FixedX | Graphical:
    distinct = columns.distinct()
    n, p = table.shape[0], len(distinct.used)
    if method != "maxent":
        check_dense_size(p, f"method={method!r}")
    X, can_be_exact = table.dense(None), p <= min((n - 1) // 2, TALL_LIMIT)
    if not (can_be_exact and TALL_RATIO * p <= n):
        fit = fit_structure(X, distinct, progress)
        if not (can_be_exact and fit.trust < _LEAST_TRUST):
            is_frozen = fit.is_collinear | columns.is_duplicated[distinct.used]
            return graphical(table.shape[1], n, fit, is_frozen, method)
    return fit_fixed_x(X, columns, method, follows_tails=True)


def shrunk_model(table: Table, columns: ColumnSummary, method: str, progress: bool | None) -> DenseGaussian:
    """Correlations shrunk toward zero by the share of Schaefer and Strimmer (2005)."""
    (n, p), scaling = table.shape, columns.scaling
    check_dense_size(p, "covariance='shrink'")
    Z = scaling._replace(spread=np.where(scaling.spread > 0, scaling.spread, np.inf)).load(table.dense(None))
    correlation = row_products(Z, Z) / n
    np.fill_diagonal(correlation, 0)
    # Sums over all pairs of distinct variables: of r squared, and of its estimated variance.
    signal, squares = np.einsum("jk,jk->", correlation, correlation), np.square(Z, out=Z)
    products = (np.square(squares.sum(axis=0)).sum() - np.einsum("ji,ji->", squares, squares)) / n
    shrinkage = np.clip((products - signal) / (n - 1) / signal, _LEAST_SHRINKAGE, 1) if signal else 1.0
    correlation *= 1 - shrinkage
    spread = scaling.spread * np.sqrt(n / max(n - 1, 1))
    return dense_gaussian(plus_diagonal(correlation, 1.0), spread, scaling.centre, method)


ESTIMATORS = {"auto": auto_model, "shrink": shrunk_model}
