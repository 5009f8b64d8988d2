"""The upper tail of the F distribution. SciPy's special functions load on first use."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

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

    f, df, df_resid = np.broadcast_arrays(np.atleast_1d(np.asarray(f, float)), df, df_resid)
    p = p_value(f, df, df_resid)
    with np.errstate(divide="ignore"):
        log_p = np.where(p > 0.5, np.log1p(-fdtr(df, df_resid, f)), np.log(p))
    if (far := (p < _NEAR_UNDERFLOW) & np.isfinite(f)).any():
        log_p[far] = _log_far_tail(df_resid[far] / 2, df[far] / 2, f[far] * (df[far] / df_resid[far]))
    return log_p


def _log_far_tail(a: Floats, b: Floats, ratio: Floats) -> Floats:
    """log I_x(a, b) at x = 1 / (1 + ratio), by the continued fraction DLMF 8.17.22.

    This far into the tail it converges within a few terms.
    """
    from scipy.special import betaln

    x, m = 1 / (1 + ratio), np.arange(_N_FRACTION_TERMS)[::-1, None]
    odds = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
    evens = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
    fraction = np.ones_like(ratio)
    for odd, even in zip(odds, evens, strict=True):
        fraction = 1 + odd / (1 + even / fraction)
    return -a * np.log1p(ratio) - b * np.log1p(1 / ratio) - np.log(a * fraction) - betaln(a, b)
