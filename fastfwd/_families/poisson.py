"""Log-linear regression of counts. With mu = exp(eta), a row's deviance is `2 (y log(y / mu) - y + mu)`."""

import math

import numpy as np

from fastfwd._families.family import CURVATURE, ETA, OFFSET, POISSON, RESIDUAL, RESPONSE, WEIGHT, Family
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.compiling import subroutine
from fastfwd._native.elementary import LARGEST_EXPONENT, exponential
from fastfwd._native.lanes import LANES, larger, largest, load, spread_out, store, total

_LOG_Y = OFFSET + 1


class Poisson(Family):
    name, title, perfect_fit = "poisson", "Poisson", "perfect_fit"

    def _describe(self, y: np.ndarray, weights: Vector, offset: Vector) -> None:
        from scipy.special import gammaln

        log_y, events = np.log(np.where(y > 0, y, 1.0)), (weights * y).sum()
        unit = min(weights.mean(), events / len(y)) or weights.mean()
        self.constant = 2 * float((weights * (gammaln(y + 1) + y - y * log_y)).sum())
        self._set_likelihood(POISSON, [y, weights, offset, log_y], 1e-9 * unit + 1e-14 * events, unit + 1e-5 * events)

    def first_intercept(self) -> float:
        y, weights, offset = self.likelihood.data[[RESPONSE, WEIGHT, OFFSET], : self.n_rows]
        ratio = (weights * y).sum() / (weights * np.exp(offset - offset.max())).sum()
        return math.log(ratio or 1.0) - offset.max()


@subroutine
def evaluate_poisson(data: Matrix, point: Matrix) -> float:
    loss = peak = spread_out(0.0)
    for i in range(0, data.shape[1], LANES):
        y, weight, eta = load(data, RESPONSE, i), load(data, WEIGHT, i), load(point, ETA, i)
        mean, peak = exponential(eta), larger(peak, eta)
        loss += weight * (y * (load(data, _LOG_Y, i) - eta) + (mean - y))
        store(point, RESIDUAL, i, weight * (y - mean))
        store(point, CURVATURE, i, weight * mean)
    return 2 * total(loss) if largest(peak) < LARGEST_EXPONENT else math.inf
