"""The upper tail of the F distribution. SciPy's special functions load on first use."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfwd._native.arrays import Vector
from fastfwd._native.compiling import kernel

Floats = NDArray[Any]  # float64; NumPy's stubs lose the width in mixed arithmetic

_NEAR_UNDERFLOW = 1e-250
_N_FRACTION_TERMS = 10


def f_ratio(drop: ArrayLike, left: ArrayLike, df: ArrayLike, df_resid: ArrayLike) -> Any:
    """F for a step that removes `drop` from the RSS and leaves `left`. An exact fit gives inf."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.divide(drop, left) * np.divide(df_resid, df)


def p_value(f: ArrayLike, df: ArrayLike, df_resid: ArrayLike) -> Floats:
    from scipy.special import fdtrc

    return fdtrc(df, df_resid, f)


def critical_ratio(p: float, df: ArrayLike, df_resid: ArrayLike) -> Floats:
    """The drop in RSS over the RSS left whose p-value is `p`."""
    from scipy.special import betainccinv, betaincinv

    # Each share comes from its own inverse, since one minus the other would cancel.
    a, b = np.divide(df, 2), np.divide(df_resid, 2)
    with np.errstate(divide="ignore", over="ignore"):
        return betainccinv(a, b, p) / betaincinv(b, a, p)


def log_p_value(f: ArrayLike, df: ArrayLike, df_resid: ArrayLike) -> Floats:
    """The log of `p_value`, accurate where that underflows to 0 or rounds to 1."""
    from scipy.special import fdtr

    f = np.atleast_1d(np.asarray(f, float))
    p = p_value(f, df, df_resid)
    log_p = np.log(p, out=np.full(p.shape, -np.inf), where=p != 0)
    if (is_large := p > 0.5).any():
        np.log1p(-fdtr(df, df_resid, f), out=log_p, where=is_large)
    if (is_far := (p < _NEAR_UNDERFLOW) & np.isfinite(f)).any():
        f, df, df_resid = (np.broadcast_to(values, p.shape)[is_far] for values in (f, df, df_resid))
        log_p[is_far] = _log_far_tail(df_resid / 2, df / 2, f * (df / df_resid))
    return log_p


def _log_far_tail(a: Floats, b: Floats, ratio: Floats) -> Floats:
    """log I_x(a, b) at x = 1 / (1 + ratio)."""
    from scipy.special import betaln

    _continued_fractions(a, b, 1 / (1 + ratio), fractions := np.empty(len(a)))
    return -a * np.log1p(ratio) - b * np.log1p(1 / ratio) - np.log(a * fractions) - betaln(a, b)


@kernel
def _continued_fractions(all_a: Vector, all_b: Vector, all_x: Vector, out: Vector) -> None:
    """DLMF 8.17.22. This far into the tail it converges within a few terms."""
    for i in range(out.size):
        a, b, x, fraction = all_a[i], all_b[i], all_x[i], 1.0
        for m in range(_N_FRACTION_TERMS - 1, -1, -1):
            odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
            even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
            fraction = 1 + odd / (1 + even / fraction)
        out[i] = fraction
