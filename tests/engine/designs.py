"""Designs that are hard for a shortlist, for inner products or for a tie rule."""

import numpy as np


def independent(rng, n, p):
    return rng.normal(size=(n, p))


def equicorrelated(rng, n, p, rho=0.99):
    return np.sqrt(rho) * rng.normal(size=(n, 1)) + np.sqrt(1 - rho) * rng.normal(size=(n, p))


def nearly_one_column(rng, n, p):
    return equicorrelated(rng, n, p, 1 - 1e-8)


def autoregressive(rng, n, p, rho=0.99):
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X


def near_duplicates(rng, n, p):
    originals = rng.normal(size=(n, 1 + p // 4))
    return originals[:, rng.integers(originals.shape[1], size=p)] + 10 ** rng.uniform(-5, -2, p) * rng.normal(
        size=(n, p)
    )


def duplicates_and_sums(rng, n, p):
    X = rng.normal(size=(n, p))
    for j in rng.choice(p, p // 2, replace=False):
        first, second = rng.integers(p, size=2)
        X[:, j] = [X[:, first], -3 * X[:, first], X[:, first] + X[:, second], 0.1][rng.integers(4)]
    return X


def low_rank(rng, n, p):
    return rng.normal(size=(n, 6)) @ rng.normal(size=(6, p))


def binary(rng, n, p):
    return (rng.random((n, p)) < rng.uniform(0.02, 0.3, p)).astype(float)


def heavy_tailed(rng, n, p):
    return rng.standard_cauchy(size=(n, p))


DESIGNS = [
    independent,
    equicorrelated,
    nearly_one_column,
    autoregressive,
    near_duplicates,
    duplicates_and_sums,
    low_rank,
    binary,
    heavy_tailed,
]


def response(rng, X, noise=1.0):
    signals = X[:, rng.choice(X.shape[1], min(5, X.shape[1]), replace=False)]
    return signals / np.maximum(signals.std(axis=0), 1e-3) @ rng.normal(size=signals.shape[1]) + noise * rng.normal(
        size=len(X)
    )
