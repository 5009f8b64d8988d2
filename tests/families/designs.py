"""Columns on which a score statistic says little of the drop in deviance, and responses with tied times."""

import numpy as np
from scipy import special

DESIGNS = {
    "correlated": lambda rng, n, p: rng.normal(size=(n, p)) + 2 * rng.normal(size=(n, 1)),
    "skewed": lambda rng, n, p: np.exp(2 * rng.normal(size=(n, p))),
    "outliers": lambda rng, n, p: rng.normal(size=(n, p)) * np.where(rng.random((n, p)) < 1 / n, 1000, 1),
    "rare": lambda rng, n, p: (rng.random((n, p)) < rng.uniform(0.005, 0.2, p)).astype(np.int8),
    "sparse": lambda rng, n, p: (rng.random((n, p)) < rng.uniform(0.003, 0.06, p)) * rng.normal(1, 1, (n, p)),
    "twins": lambda rng, n, p: rng.normal(size=(n, p // 4)).repeat(4, axis=1) + (rng.random((n, p)) < 0.02),
}


def draw(family, eta, rng):
    if family == "binomial":
        return (rng.random(len(eta)) < special.expit(eta)).astype(float)
    if family == "poisson":
        return rng.poisson(np.exp(eta.clip(-6, 6))).astype(float)
    return np.column_stack([np.floor(8 * rng.exponential(np.exp(-eta))), rng.random(len(eta)) < 0.75])


def few_events(family, X, rng, n_events=None):
    """A response with about 15 events, and maybe uneven weights, an offset or no intercept."""
    n, options = len(X), {}
    if rng.random() < 0.6:
        options["weights"] = rng.lognormal(0, rng.uniform(0.2, 1.5), n) * (rng.random(n) > 0.05)
    if rng.random() < 0.4:
        options["offset"] = rng.normal(size=n)
    if rng.random() < 0.2 and not n_events:
        options["intercept"] = False
    rate = (n_events or rng.choice([8, 15, 15, 40])) / n
    eta = X[:, :40:8].clip(-2, 2) @ rng.normal(size=5) * rng.uniform(0, 0.6)
    if family != "cox":
        return draw(family, eta - eta.mean() + np.log(rate), rng), options
    time = rng.exponential(np.exp(-eta))
    return np.column_stack([np.ceil(8 * time) if rng.random() < 0.4 else time, rng.random(n) < rate]), options
