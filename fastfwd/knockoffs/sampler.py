"""The public samplers: `GaussianKnockoffs` and `fixed_knockoffs`."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from fastfwd._inputs import options
from fastfwd._inputs.covariance import as_correlation, as_factors, as_mean, check_same_order
from fastfwd._inputs.data import as_numeric
from fastfwd._inputs.labels import Labels, is_auto
from fastfwd._inputs.table import Table
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.threads import limit_threads
from fastfwd._random import stream
from fastfwd._stored import Stored
from fastfwd.knockoffs.constructions.estimated import ESTIMATORS
from fastfwd.knockoffs.constructions.factors import factor_gaussian
from fastfwd.knockoffs.constructions.fixed_x import FixedX, check_fixed_shape
from fastfwd.knockoffs.constructions.gaussian import DenseGaussian
from fastfwd.knockoffs.constructions.interface import Construction, Drawing, check_draw_fits
from fastfwd.knockoffs.constructions.s_solvers import METHODS
from fastfwd.knockoffs.groups import groups_of
from fastfwd.knockoffs.variables import Variables


class GaussianKnockoffs(Stored):
    """A sampler of knockoffs for rows drawn from `N(mean, cov)`. It can be reused and pickled.

    Parameters
    ----------
    cov : A symmetric positive definite matrix, of at most 15,000 variables.
    mean : Zero by default, and then an X whose mean is clearly not zero is refused.
    method : How s is chosen: "maxent" (maximum entropy), "mvr", "sdp" or "equi". The last two can lose all
        power on strongly correlated designs.
    groups : Variables that are swapped together, in any form that `knockoff_filter` takes but "auto". The
        filter then tests these groups.
    n_threads : By default, all that the process may use.

    Attributes
    ----------
    s : `cov(X_j, X_k_j)` is `cov[j, j] - s[j]`. A larger s makes a variable easier to tell from its knockoff.
    groups : Each variable's group number, or None.
    """

    _construction: Construction
    _origin: str
    _names: Sequence[Hashable] | None
    groups: Indices | None

    def __init__(
        self, cov: Any, mean: Any = None, method: str = "maxent", *, groups: Any = None, n_threads: int | None = None
    ) -> None:
        method = options.choice(method, "method", METHODS)
        table = as_numeric(cov, "cov")
        correlation, spread = as_correlation(table)
        if is_auto(groups):
            raise ValueError("groups='auto' needs data, but only cov is given; pass groups=group_variables(X)")
        numbers = Labels(table.names, len(spread), groups).groups.numbers(len(spread))
        with limit_threads(options.threads(n_threads)):
            self._construction = DenseGaussian(correlation, spread, as_mean(mean, len(spread)), numbers, method)
        self._construction.spread_about_zero = spread if mean is None else None
        self._origin, self._names = f"given covariance, {method}", table.names
        self.groups = None if groups is None else numbers

    @classmethod
    def _of(cls, construction: Construction, origin: str, names: Any = None, groups: Indices | None = None) -> Self:
        sampler = cls.__new__(cls)
        sampler._construction, sampler._origin, sampler._names, sampler.groups = construction, origin, names, groups
        return sampler

    @classmethod
    def from_factors(cls, d: Any, U: Any, mean: Any = None, *, n_threads: int | None = None) -> Self:
        """The sampler for `cov = diag(d) + U @ U.T`, with maximum-entropy s. That matrix is never formed."""
        check_memory(56 * math.prod(getattr(U, "shape", ())), "GaussianKnockoffs.from_factors", "keep fewer factors")
        d, U = as_factors(d, U)
        with limit_threads(options.threads(n_threads)):
            construction = factor_gaussian(d, U, as_mean(mean, len(d)))
        construction.spread_about_zero = np.sqrt(d + np.einsum("jk,jk->j", U, U)) if mean is None else None
        return cls._of(construction, "given factors, maxent")

    @classmethod
    def estimate(
        cls,
        X: Any,
        covariance: str = "auto",
        method: str = "maxent",
        *,
        groups: Any = None,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """A sampler fitted to X.

        Parameters
        ----------
        covariance : "auto" is built to hold the FDR, and forms no p x p matrix at large p. It follows heavy
            tails, and makes a constant, duplicated or collinear column its own knockoff, with `s = 0`.
            "shrink" shrinks the sample correlations toward zero; when p > n it can exceed the FDR.
        method : As for a given covariance. Any but "maxent" needs p x p matrices.
        groups : As for a given covariance, or "auto" for those of `group_variables(X)`.
        n_threads : By default, all that the process may use.
        progress : Show a progress bar. By default a long fit shows one on a terminal.
        """
        estimator = ESTIMATORS[options.choice(covariance, "covariance", ESTIMATORS)]
        method, table = options.choice(method, "method", METHODS), as_numeric(X)
        progress = options.progress(progress)
        check_memory(12 * math.prod(table.shape), "GaussianKnockoffs.estimate", "use fewer rows or columns")
        with limit_threads(options.threads(n_threads)):
            numbers = groups_of(variables := Variables(table), groups, progress)
            construction = estimator(variables, numbers, method, progress)
        origin = f"estimated by {covariance!r}, {method}"
        return cls._of(construction, origin, table.names, None if groups is None else numbers)

    @property
    def s(self) -> Vector:
        return self._construction.s

    def sample(self, X: Any, rng: Any = None, *, n_threads: int | None = None) -> Matrix:
        """One knockoff copy of X, as an n x p float64 array: the filter's first, for the same `rng`."""
        table, random = as_numeric(X), stream(rng, "knockoffs")
        with limit_threads(options.threads(n_threads)):
            return self._prepare(table).draw(random)

    def _prepare(self, table: Table, n_joint: int = 1) -> Drawing:
        self._check(table)
        check_draw_fits(table.shape, n_joint, self._construction.bytes_a_value)
        return self._construction.prepare(table)

    def _check(self, table: Table) -> None:
        if (p := self._construction.s_root.shape[0]) != table.shape[1]:
            raise ValueError(f"the sampler is for {p} variables, but X has {table.shape[1]} columns")
        check_same_order(self._names, table, "the sampler")

    def __repr__(self) -> str:
        return f"<GaussianKnockoffs for {len(self._construction.s)} variables: {self._origin}>"


def fixed_knockoffs(
    X: Any, rng: Any = None, *, method: str = "maxent", groups: Any = None, n_threads: int | None = None
) -> Matrix:
    """Knockoffs that need no model of X, in X's own units. X must have at least 2p + 1 rows.

    They have X's column means, and once both are centred, `X_k'X_k = X'X` and `X'X_k = X'X - diag(s)`. The
    filter then controls the FDR exactly in a linear model with an intercept and independent Gaussian errors
    of one variance. A constant, duplicated or collinear column is its own knockoff.

    Parameters
    ----------
    method : How s is chosen: "maxent", "mvr", "sdp" or "equi".
    groups : As in `knockoff_filter`, which must be given the same. `diag(s)` becomes a matrix that is zero
        between groups, and copies or relations within a group do no harm.
    n_threads : By default, all that the process may use.
    """
    table, random, method = as_numeric(X), stream(rng, "knockoffs"), options.choice(method, "method", METHODS)
    check_fixed_shape(*table.shape)
    check_draw_fits(table.shape)
    with limit_threads(options.threads(n_threads)):
        numbers = groups_of(variables := Variables(table), groups, None)
        return FixedX(variables, numbers, method, follows_tails=False).prepare(table).draw(random)
