"""The sampler of Gaussian model-X knockoffs."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from fastfwd._inputs import options
from fastfwd._inputs.covariance import as_correlation, as_factors, as_mean, check_same_order
from fastfwd._inputs.data import as_numeric
from fastfwd._inputs.table import Table
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.threads import limit_threads
from fastfwd._random import stream
from fastfwd.knockoffs.columns import summarize
from fastfwd.knockoffs.samplers.dense import dense_gaussian
from fastfwd.knockoffs.samplers.factors import factor_gaussian
from fastfwd.knockoffs.samplers.noise import Draw
from fastfwd.knockoffs.samplers.solvers import METHODS


class Construction(Protocol):
    @property
    def s(self) -> Vector: ...

    @property
    def frozen(self) -> Indices:
        """The variables that are their own knockoffs."""

    def prepare(self, X: NDArray[Any]) -> Draw:
        """Do the work that all copies of this X share."""


class GaussianKnockoffs:
    """A sampler of knockoffs for rows drawn from `N(mean, cov)`. It can be reused and pickled.

    Parameters
    ----------
    cov : A symmetric positive definite matrix, of at most 15,000 variables.
    mean : Zero by default.
    method : How s is chosen: "maxent" (maximum entropy), "mvr", "sdp" or "equi". The last two can lose all
        power on strongly correlated designs.
    n_threads : By default, all that the process may use.

    Attributes
    ----------
    s : `cov(X_j, X_k_j)` is `cov[j, j] - s[j]`. A larger s makes a variable easier to tell from its knockoff.
    """

    _construction: Construction
    _origin: str
    _names: Sequence[Hashable] | None

    def __init__(self, cov: Any, mean: Any = None, method: str = "maxent", *, n_threads: int | None = None) -> None:
        method = options.choice(method, "method", METHODS)
        table = as_numeric(cov, "cov")
        correlation, spread = as_correlation(table)
        with limit_threads(options.threads(n_threads)):
            self._construction = dense_gaussian(correlation, spread, as_mean(mean, len(spread)), method)
        self._origin, self._names = f"given covariance, {method}", table.names

    @classmethod
    def _of(cls, model: Construction, origin: str, names: Any = None) -> Self:
        sampler = cls.__new__(cls)
        sampler._construction, sampler._origin, sampler._names = model, origin, names
        return sampler

    @classmethod
    def from_factors(cls, d: Any, U: Any, mean: Any = None, *, n_threads: int | None = None) -> Self:
        """The sampler for `cov = diag(d) + U @ U.T`, with maximum-entropy s. That matrix is never formed."""
        d, U = as_factors(d, U)
        with limit_threads(options.threads(n_threads)):
            return cls._of(factor_gaussian(d, U, as_mean(mean, len(d))), "given factors, maxent")

    @classmethod
    def estimate(
        cls,
        X: Any,
        covariance: str = "auto",
        method: str = "maxent",
        *,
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
        n_threads : By default, all that the process may use.
        progress : Show a progress bar. By default a long fit shows one on a terminal.
        """
        from fastfwd.knockoffs.samplers.estimators import ESTIMATORS

        estimator = ESTIMATORS[options.choice(covariance, "covariance", ESTIMATORS)]
        method, table = options.choice(method, "method", METHODS), as_numeric(X)
        progress = None if progress is None else options.flag(progress, "progress")
        with limit_threads(options.threads(n_threads)):
            model = estimator(table, summarize(table), method, progress)
        return cls._of(model, f"estimated by {covariance!r}, {method}", table.names)

    @property
    def s(self) -> Vector:
        return self._construction.s.copy()

    def sample(self, X: Any, rng: Any = None, *, n_threads: int | None = None) -> Matrix:
        """One knockoff copy of X, as an n x p float64 array: the filter's first, for the same `rng`."""
        table, random = as_numeric(X), stream(rng, "knockoffs")
        with limit_threads(options.threads(n_threads)):
            return self._prepare(table)(random)

    def _prepare(self, table: Table) -> Draw:
        if (p := len(self._construction.s)) != table.shape[1]:
            raise ValueError(f"the sampler is for {p} variables, but X has {table.shape[1]} columns")
        check_same_order(self._names, table, "the sampler")
        return self._construction.prepare(table.dense(None))

    def __repr__(self) -> str:
        return f"<GaussianKnockoffs for {len(self._construction.s)} variables: {self._origin}>"
