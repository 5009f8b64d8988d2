"""The two values of `covariance` in `GaussianKnockoffs.estimate`."""

from functools import partial

import numpy as np

from fastfwd._inputs.covariance import check_dense_size
from fastfwd._linalg.matrices import plus_diagonal, row_products
from fastfwd._native.arrays import Indices
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.constructions.fixed_x import FixedX
from fastfwd.knockoffs.constructions.gaussian import DenseGaussian
from fastfwd.knockoffs.constructions.graphical import Graphical
from fastfwd.knockoffs.constructions.grouped import Grouped
from fastfwd.knockoffs.constructions.interface import Construction
from fastfwd.knockoffs.covariance.structure import fit_structure
from fastfwd.knockoffs.partitions import has_company
from fastfwd.knockoffs.variables import Variables

_LEAST_SHRINKAGE = 1e-6  # keeps the matrix invertible when columns are collinear


def is_tall(variables: Variables, n: int, ratio: float = tuning.TALL) -> bool:
    """Whether n observations are enough for the fixed-X construction."""
    p = np.count_nonzero(variables.scaling.spread)
    return bool(ratio * p <= n and 2 * p < n and p <= tuning.MOST_FIXED_X)


def graphical_unless_tall(
    variables: Variables, groups: Indices, method: str, progress: bool | None
) -> Construction | None:
    """Fixed-X knockoffs cost power, the more so the fewer the rows, but need to learn no dependence."""
    if is_tall(variables, variables.n):
        return None
    fit = partial(_fit_graphical, method=method, progress=progress)
    construction = Grouped(variables, groups, fit, progress) if has_company(groups).any() else fit(variables)
    ratio = tuning.TALL_IF_MISFIT if construction.fits_poorly else tuning.TALL
    if len(construction.unresolved) > tuning.FEW_UNRESOLVED * variables.p:
        ratio = 2
    return None if is_tall(variables, variables.n, ratio) else construction


def fit_auto(variables: Variables, groups: Indices, method: str, progress: bool | None) -> Construction:
    if method != "maxent":
        check_dense_size(len(variables.varying().used), f"method={method!r}")
    graphical = graphical_unless_tall(variables, groups, method, progress)
    return graphical or FixedX(variables, groups, method, follows_tails=True)


def _fit_graphical(variables: Variables, method: str, progress: bool | None) -> Construction:
    first_copy, varying = variables.first_copies, variables.varying()
    distinct = varying.subset(first_copy[varying.used] == varying.used)
    fit = fit_structure(variables, distinct, progress)
    is_frozen = fit.is_collinear | fit.is_unresolved | has_company(first_copy)[distinct.used]
    return Graphical(fit, is_frozen, variables.table.shape, method)


def fit_shrunk(variables: Variables, groups: Indices, method: str, progress: bool | None) -> Construction:
    """Correlations shrunk toward zero by the rule of Schaefer and Strimmer (2005)."""
    (n, p), scaling = variables.table.shape, variables.scaling
    check_dense_size(p, "covariance='shrink'")
    Z = variables.load(scaling._replace(spread=np.where(scaling.spread > 0, scaling.spread, np.inf)))
    correlation = row_products(Z, Z) / n
    np.fill_diagonal(correlation, 0)
    # Sums over all pairs of distinct variables: of r squared, and of its estimated variance.
    signal, squares = np.einsum("jk,jk->", correlation, correlation), np.square(Z, out=Z)
    products = (np.square(squares.sum(axis=0)).sum() - np.einsum("ji,ji->", squares, squares)) / n
    shrinkage = np.clip((products - signal) / (n - 1) / signal, _LEAST_SHRINKAGE, 1) if signal else 1.0
    correlation *= 1 - shrinkage
    spread = scaling.spread * np.sqrt(n / max(n - 1, 1))
    return DenseGaussian(plus_diagonal(correlation, 1.0), spread, scaling.centre, groups, method)


ESTIMATORS = {"auto": fit_auto, "shrink": fit_shrunk}
