"""Logistic regression. A row's deviance is twice the divergence of its share of successes from its probability."""

import math
from typing import Any

import numpy as np

from fastfwd._families.family import BINOMIAL, CURVATURE, ETA, OFFSET, RESIDUAL, RESPONSE, WEIGHT, Family
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.compiling import also_in_kernels, subroutine
from fastfwd._native.elementary import exponential, log_one_plus
from fastfwd._native.lanes import LANES, if_less, load, magnitude, spread_out, store, store_in, total

_ENTROPY = OFFSET + 1


class Binomial(Family):
    name, title = "binomial", "Logistic"

    def _describe(self, y: np.ndarray, weights: Vector, offset: Vector) -> None:
        # Any deviance under 2 log 2 times the least weight puts every row on its own side.
        slack = max(1e-6 * weights.min(), 1e-9 * weights.mean())
        self._set_likelihood(BINOMIAL, [y, weights, offset, self._entropies(y, weights)], slack, weights.mean())

    def _entropies(self, y: np.ndarray, weights: Vector) -> Vector:
        return np.zeros(len(y))

    def first_intercept(self) -> float:
        y, weights, offset = self.likelihood.data[[RESPONSE, WEIGHT, OFFSET]]
        ones, zeros = (weights * y).sum(), (weights * (1 - y)).sum()
        return (math.log(ones / zeros) if ones and zeros else 0.0) - (weights * offset).sum() / weights.sum()

    @staticmethod
    def mean(eta: Any) -> Any:
        small = np.exp(-np.abs(eta))
        return np.where(eta > 0, 1.0, small) / (1 + small)


class Proportions(Binomial):
    """The weights are the trials."""

    perfect_fit = "perfect_fit"

    def _entropies(self, y: np.ndarray, weights: Vector) -> Vector:
        from scipy.special import betaln, entr

        entropies, log_ways = entr(y) + entr(1 - y), -betaln(weights * y + 1, weights * (1 - y) + 1) - np.log1p(weights)
        self.constant = 2 * float((weights * entropies - log_ways).sum())
        return entropies


def as_proportions(y: np.ndarray, weights: Vector) -> tuple[Vector, Vector]:
    """From the columns successes and failures, with the trials among the weights. A vector stays as it is."""
    if y.ndim == 1:
        return y, weights
    trials = y.sum(axis=1)
    return y[:, 0] / np.where(trials > 0, trials, 1.0), weights * trials


@also_in_kernels
def _chances(eta: Any) -> Any:
    """Of a success and of a failure, each with all its digits; and the odds of the rarer."""
    odds = exponential(0.0 - magnitude(eta))
    likelier = 1.0 / (1.0 + odds)
    return if_less(0.0, eta, likelier, odds * likelier), if_less(0.0, eta, odds * likelier, likelier), odds


@subroutine
def evaluate_binomial(data: Matrix, point: Matrix) -> float:
    loss = spread_out(0.0)
    for i in range(0, data.shape[1], LANES):
        y, weight, eta = load(data, RESPONSE, i), load(data, WEIGHT, i), load(point, ETA, i)
        success, failure, odds = _chances(eta)
        loss += weight * (log_one_plus(odds) + if_less(0.0, eta, 1.0 - y, 0.0 - y) * eta - load(data, _ENTROPY, i))
        store(point, RESIDUAL, i, weight * (y * failure - (1.0 - y) * success))
        store(point, CURVATURE, i, weight * success * failure)
    return 2 * total(loss)


@subroutine
def set_masses(data: Matrix, point: Matrix, successes: Vector, failures: Vector) -> None:
    """The weighted numbers that each row expects."""
    for i in range(0, data.shape[1], LANES):
        success, failure, _ = _chances(load(point, ETA, i))
        store_in(successes, i, load(data, WEIGHT, i) * success)
        store_in(failures, i, load(data, WEIGHT, i) * failure)
