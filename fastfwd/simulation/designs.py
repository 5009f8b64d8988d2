"""Simulated designs and responses, and the power and false discovery proportion of a selection."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs import options
from fastfwd._inputs.arrays import real_array
from fastfwd._inputs.covariance import as_correlation
from fastfwd._inputs.data import as_numeric
from fastfwd._inputs.outcomes import FAMILY_NAMES
from fastfwd._memory import check_memory
from fastfwd._random import stream
from fastfwd.simulation.thread_limits import limit_all_threads

STRUCTURES = ("ar1", "equi", "block", "identity")
_BAND_ELEMENTS = 1 << 17  # drawn at a time, which keeps them in cache and lets Ctrl-C through
_NEGATIVE_EIGENVALUE = 1e-6  # of the largest; allows for a matrix computed in float32
_MEAN_CENSORING_TIME = 3.0
_LARGEST_LOG = {"poisson": 40.0, "cox": 700.0}  # of a mean that can be drawn from
_CANCELLED = 1e-12  # of the variance that uncorrelated signals would have
_NAME_A_STRUCTURE = "lower p, or give make_design a named structure, which it never forms"


def make_design(
    n: int, p: int, cov: Any = "ar1", rho: float = 0.5, rng: Any = None, *, block_size: int = 5
) -> NDArray[np.float64]:
    """An n x p matrix of independent Gaussian rows with mean 0 and the covariance of `make_covariance`.

    A named structure is never formed, so any p will do. `cov` may also be a symmetric, positive semi-definite
    p x p matrix or frame, with any variances. `rho` and `block_size` are then not used.
    """
    n = options.count(n, "n", 1)
    if not isinstance(cov, str):
        with limit_all_threads(1):  # BLAS rounds differently with more
            root = _square_root(_as_matrix(cov, p))
            _check_design_fits(n, p, 2)
            return stream(rng, "design").standard_normal((n, p)) @ root
    p, rho, width = _check_structure(p, cov, rho, block_size)
    _check_design_fits(n, p, 1)
    X, random, height = np.empty((n, p)), stream(rng, "design"), max(1, _BAND_ELEMENTS // p)
    for top in range(0, n, height):
        _correlate(random.standard_normal(out=X[top : top + height]), cov, rho, width)
    return X


def _check_design_fits(n: int, p: int, n_arrays: int) -> None:
    check_memory(8 * n_arrays * n * p, f"make_design of {n:,} x {p:,}", "lower n or p")


def _as_matrix(cov: Any, p: int) -> NDArray[np.float64]:
    p = options.count(p, "p", 1)
    table = as_numeric(cov, "cov")
    if table.shape != (p, p):
        raise ValueError(f"cov must be a {p} x {p} matrix, since p is {p}; got shape {table.shape}")
    check_memory(32 * p * p, f"the root of a {p:,} x {p:,} cov", _NAME_A_STRUCTURE)
    return table.dense()


def _square_root(cov: NDArray[np.float64]) -> NDArray[np.float64]:
    """R such that `R.T @ R` is `cov`.

    It is built on the correlations' symmetric root, which exists for a singular matrix and does not depend on
    which eigenvectors a machine picks.
    """
    is_constant = np.diag(cov) == 0
    for j in np.flatnonzero(is_constant & cov.any(axis=0)).tolist():
        raise ValueError(f"cov is not positive semi-definite: cov[{j}, {j}] is 0, but the rest of its column is not")
    correlation, spread = as_correlation(as_numeric(cov + np.diag(is_constant), "cov"))
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -_NEGATIVE_EIGENVALUE * values[-1]:
        raise ValueError(f"cov is not positive semi-definite: its correlations have the eigenvalue {values[0]:.3g}")
    values[values < len(cov) * np.finfo(float).eps * values[-1]] = 0  # a root would magnify this rounding error
    return (vectors * np.sqrt(values)) @ vectors.T * np.where(is_constant, 0, spread)


def _correlate(X: NDArray[np.float64], cov: str, rho: float, width: int) -> None:
    """Give independent standard normals the covariance, in place."""
    n, p = X.shape
    if cov == "ar1":
        from fastfwd.simulation.autoregression import autoregress

        autoregress(X, rho)
    elif width > 1:
        whole = p - p % width
        _equicorrelate(X[:, :whole].reshape(n, -1, width), rho)
        if whole < p:
            _equicorrelate(X[:, whole:], rho)


def make_covariance(p: int, cov: Any = "ar1", rho: float = 0.5, *, block_size: int = 5) -> NDArray[np.float64]:
    """The p x p covariance of `make_design`. A matrix is checked and copied.

    In a named structure every variance is 1. Columns j and k have correlation `rho ** abs(j - k)` under "ar1",
    `rho` under "equi", `rho` within each run of `block_size` columns under "block", and 0 under "identity".
    """
    if not isinstance(cov, str):
        matrix = _as_matrix(cov, p)
        _square_root(matrix)  # refuses what make_design would
        return matrix.copy()
    p, rho, width = _check_structure(p, cov, rho, block_size)
    check_memory((16 if cov == "ar1" else 9) * p * p, f"make_covariance of {p:,} variables", _NAME_A_STRUCTURE)
    index = np.arange(p)
    if cov == "ar1":
        return (rho**index)[np.abs(index[:, None] - index)]
    covariance = np.where(index[:, None] // width == index // width, rho, 0.0)
    np.fill_diagonal(covariance, 1.0)
    return covariance


def _check_structure(p: int, cov: str, rho: float, block_size: int) -> tuple[int, float, int]:
    """p, rho, and how many columns share one correlation."""
    p = options.count(p, "p", 1)
    block_size = options.count(block_size, "block_size", 1)
    width = {"equi": p, "block": min(block_size, p)}.get(options.choice(cov, "cov", STRUCTURES), 1)
    return p, options.number(rho, "rho", -1 / max(width - 1, 1), 1, ends="()"), width


def _equicorrelate(draws: NDArray[np.float64], rho: float) -> None:
    """Multiply the last axis, in place, by the symmetric root of an equicorrelation matrix."""
    own = math.sqrt(1 - rho)
    shared = (math.sqrt(1 + (draws.shape[-1] - 1) * rho) - own) * draws.mean(axis=-1, keepdims=True)
    draws *= own
    draws += shared


def make_response(
    X: Any,
    n_signals: int,
    amplitude: float | None = None,
    rng: Any = None,
    *,
    snr: float | None = None,
    family: str = "gaussian",
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`y = Z @ beta + noise` and `beta`, where Z is X with each column at mean 0 and variance 1.

    The first `n_signals` entries of beta are `amplitude` with random signs, and the noise is standard normal.

    Give `snr` in place of `amplitude` to have it chosen so that `(Z @ beta).var()` is `snr`. That is the ratio
    `beta' Sigma beta / sigma^2` of Hastie, Tibshirani and Tibshirani (2020), with the sample correlations of X
    as Sigma and a noise variance of 1.

    In another `family`, `Z @ beta` is the log odds of a 0/1 response, the log mean of a count, or the log hazard of an
    exponential time. A "cox" y has the columns time and event. Its censoring times are exponential with a mean of 3,
    which censors a quarter of the rows when there is no signal.
    """
    family = options.choice(family, "family", FAMILY_NAMES)
    table = as_numeric(X)
    n, p = table.shape
    n_signals = options.count(n_signals, "n_signals")
    if n_signals > p:
        raise ValueError(f"n_signals is {n_signals}, but X has only {p} columns")
    if (amplitude is None) == (snr is None):
        raise TypeError("give exactly one of amplitude and snr")
    size = options.number(amplitude, "amplitude") if snr is None else options.number(snr, "snr", 0)
    check_memory(16 * n * n_signals, f"make_response with {n_signals:,} signals", "lower n_signals")
    signals = np.array([table.column(j) for j in range(n_signals)], np.float64).reshape(n_signals, n)
    for position in np.flatnonzero(~np.isfinite(signals).all(axis=1)).tolist():
        raise table.non_finite_error(position)
    spans = np.ptp(signals, axis=1, keepdims=True)
    for position in np.flatnonzero(spans == 0).tolist():
        raise ValueError(f"{table.place(position)} is constant, so it cannot carry a signal")
    signals -= signals.mean(axis=1, keepdims=True)
    signals /= spans  # keeps the squares in range, whatever the units

    random = stream(rng, "response")
    signs = np.where(random.random(n_signals) < 0.5, -1.0, 1.0)
    spreads = np.sqrt(np.einsum("ji,ji->j", signals, signals) / n)
    if snr:
        size = _amplitude_for(size, np.einsum("j,ji->i", signs / spreads, signals).var(), n_signals)
    beta = np.zeros(p)
    beta[:n_signals] = size * signs
    return _draw_response(family, np.einsum("j,ji->i", beta[:n_signals] / spreads, signals), random), beta


def _draw_response(family: str, eta: NDArray[np.float64], random: np.random.Generator) -> NDArray[np.float64]:
    n = len(eta)
    if family == "gaussian":
        return eta + random.standard_normal(n)
    if family == "binomial":
        return (eta + random.logistic(size=n) > 0).astype(np.float64)
    if (peak := np.abs(eta).max()) > _LARGEST_LOG[family]:
        raise ValueError(
            f'the signal reaches {peak:.3g}, too much for the log scale of family="{family}"; lower amplitude or snr'
        )
    if family == "poisson":
        return random.poisson(np.exp(eta)).astype(np.float64)
    time, censoring = random.exponential(np.exp(-eta)), random.exponential(_MEAN_CENSORING_TIME, n)
    return np.column_stack([np.minimum(time, censoring), time <= censoring])


def _amplitude_for(snr: float, unit_variance: float, n_signals: int) -> float:
    """`unit_variance` is the signal's variance at an amplitude of 1."""
    if unit_variance <= _CANCELLED * n_signals:
        cause = f"the first {n_signals} columns of X cancel under the signs drawn" if n_signals else "n_signals is 0"
        raise ValueError(f"no amplitude gives snr={snr:g}: {cause}")
    return math.sqrt(snr / unit_variance)


def evaluate(selected: Any, truth: Any) -> tuple[float, float]:
    """Power and false discovery proportion. Both arguments are indices; an empty one makes its ratio 0."""
    chosen, signals = _index_set(selected, "selected"), _index_set(truth, "truth")
    found = len(chosen & signals)
    return found / max(len(signals), 1), (len(chosen) - found) / max(len(chosen), 1)


def _index_set(indices: Any, argument: str) -> set[int]:
    values = real_array(list(indices) if isinstance(indices, set | frozenset) else indices, argument)
    if values.ndim != 1:
        raise ValueError(f"{argument} must be a vector of indices, got shape {values.shape}")
    if len(values) and values.dtype.kind not in "iu":
        raise TypeError(
            f"{argument} must hold integer indices, but holds {values.dtype}; "
            "for a mask or coefficients, pass np.flatnonzero of them"
        )
    if len(values) and values.min() < 0:
        raise ValueError(f"{argument} must hold indices of at least 0, but holds {values.min()}")
    return set(values.tolist())
