"""Columns on which a score statistic says little of the drop in deviance, and responses with tied times."""

import numpy as np
from scipy import special

DESIGNS = {
    "correlated": lambda rng, n, p: rng.normal(size=(n, p)) + 2 * rng.normal(size=(n, 1)),
    "skewed": lambda rng, n, p: np.exp(2 * rng.normal(size=(n, p))),
    "outliers": lambda rng, n, p: rng.normal(size=(n, p)) * np.where(rng.random((n, p)) < 1 / n, 1000, 1),
    "rare": lambda rng, n, p: (rng.random((n, p)) < rng.uniform(0.005, 0.2, p)).astype(np.int8),
    "twins": lambda rng, n, p: rng.normal(size=(n, p // 4)).repeat(4, axis=1) + (rng.random((n, p)) < 0.02),
}


def draw(family, eta, rng):
    if family == "binomial":
        return (rng.random(len(eta)) < special.expit(eta)).astype(float)
    if family == "poisson":
        return rng.poisson(np.exp(eta.clip(-6, 6))).astype(float)
    return np.column_stack([np.floor(8 * rng.exponential(np.exp(-eta))), rng.random(len(eta)) < 0.75])
