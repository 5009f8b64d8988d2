"""The stopping rules for likelihood ratio tests."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.rules import ALLOWANCE, CRITERIA, StoppingRule

_NEAR_UNDERFLOW = 1e-250
_N_FRACTION_TERMS = 20


def log_chi_square_tail(statistic: ArrayLike, df: ArrayLike) -> Floats:
    """The log p-value, which stays finite where that underflows. It is NaN with no degree of freedom."""
    from scipy.special import gammainc, gammaincc, gammaln

    x, a = np.broadcast_arrays(np.atleast_1d(np.divide(statistic, 2)), np.divide(df, 2))
    p = np.where(a > 0, gammaincc(a, x), np.nan)
    with np.errstate(divide="ignore"):
        log_p = np.where(p > 0.5, np.log1p(-gammainc(a, x)), np.log(p))
    if (far := (p < _NEAR_UNDERFLOW) & np.isfinite(x)).any():
        x, a = x[far], a[far]
        fraction = x  # Legendre's continued fraction
        for m in range(_N_FRACTION_TERMS, 0, -1):
            fraction = x + (m - a) / (1 + m / fraction)
        log_p[far] = a * np.log(x) - x - np.log(fraction) - gammaln(a)
    return log_p


class DevianceRule(StoppingRule):
    """Each rule is a bound on the drop in deviance over the dispersion. F is that for each degree of freedom."""

    __slots__ = ()

    def merit(self, drop: Floats, left: Floats, df: ArrayLike, df_resid: ArrayLike) -> Floats:
        if self.kind in CRITERIA:
            return drop / self.dispersion - np.multiply(df, self._charge_per_df)
        return -log_chi_square_tail(drop / self.dispersion, df)

    def gain(self, drop: float, left: float, df: int, step: int) -> float:
        return drop / self.dispersion - float(self.penalty(df, step))

    def needed_statistic(self, df: ArrayLike, step: ArrayLike) -> Floats:
        if self.kind == "p_enter":
            from scipy.special import chdtri

            return chdtri(df, self.level) if self.level else np.full(np.shape(df), math.inf)
        return np.multiply(df, self.level) if self.kind == "f_enter" else self.penalty(df, step)

    def passes(self, drop: Any, left: Any, df: ArrayLike, df_resid: ArrayLike, step: ArrayLike) -> NDArray[np.bool_]:
        needed = self.needed_statistic(df, step) if self.has_cutoff else np.zeros(())
        return drop / self.dispersion * ALLOWANCE >= needed


class EventRule(DevianceRule):
    """For survival times, `n` counts the events."""

    __slots__ = ()

    @property
    def sample(self) -> str:
        return f"{self.dimension + 1:.12g} rows with {self.n:.12g} event{'' if self.n == 1 else 's'}"
