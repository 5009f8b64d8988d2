"""Logistic regression. With s = 2 y - 1, a row's deviance is `2 log(1 + exp(-s eta))`."""

import math
from typing import Any

import numpy as np

from fastfwd._families.family import BINOMIAL, CURVATURE, ETA, OFFSET, RESIDUAL, RESPONSE, WEIGHT, Family
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.compiling import subroutine
from fastfwd._native.elementary import exponential, log_one_plus
from fastfwd._native.lanes import LANES, if_less, larger, load, magnitude, spread_out, store, total


class Binomial(Family):
    name, title = "binomial", "Logistic"

    def _describe(self, y: np.ndarray, weights: Vector, offset: Vector) -> None:
        # Any deviance under 2 log 2 times the least weight puts every row on its own side.
        slack = max(1e-6 * weights.min(), 1e-9 * weights.mean())
        self._set_likelihood(BINOMIAL, [2 * y - 1, weights, offset], slack, weights.mean())

    def first_intercept(self) -> float:
        signs, weights, offset = self.likelihood.data[[RESPONSE, WEIGHT, OFFSET]]
        ones, zeros = (weights * (1 + signs)).sum(), (weights * (1 - signs)).sum()
        return (math.log(ones / zeros) if ones and zeros else 0.0) - (weights * offset).sum() / weights.sum()

    @staticmethod
    def mean(eta: Any) -> Any:
        small = np.exp(-np.abs(eta))
        return np.where(eta > 0, 1.0, small) / (1 + small)


@subroutine
def evaluate_binomial(data: Matrix, point: Matrix) -> float:
    loss = spread_out(0.0)
    for i in range(0, data.shape[1], LANES):
        sign, weight = load(data, RESPONSE, i), load(data, WEIGHT, i)
        margin = sign * load(point, ETA, i)
        odds = exponential(0.0 - magnitude(margin))
        likelier = 1.0 / (1.0 + odds)
        loss += weight * (log_one_plus(odds) + larger(0.0, 0.0 - margin))
        store(point, RESIDUAL, i, weight * sign * if_less(0.0, margin, odds * likelier, likelier))
        store(point, CURVATURE, i, weight * odds * likelier * likelier)
    return 2 * total(loss)
