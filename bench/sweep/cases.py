"""Random cases, and the jobs that they are for."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastfwd as ff

MAX_ELEMENTS = 10**8  # the peers hold two more float64 copies
MAX_PEER_WORK = 3 * 10**9  # multiply-adds


class Case(NamedTuple):
    job: str
    n: int
    p: int
    steps: int
    order: str
    dtype: str
    correlation: str
    n_threads: int


class Job(NamedTuple):
    """`prepare(case, X, y)` gives fastfwd's call, and the other side's calls by name."""

    prepare: Callable
    suits: Callable[[int, int, int], bool]  # n, p and steps


JOBS: dict[str, Job] = {}


def job(suits=lambda n, p, steps: True):
    """Register a job, for the shapes that it accepts and that both sides finish in seconds."""

    def register(prepare):
        JOBS[prepare.__name__] = Job(prepare, suits)
        return prepare

    return register


def costing(times):
    """For a job whose peer does `times` the work of one path."""
    return lambda n, p, steps: times * n * p * steps <= MAX_PEER_WORK


def log_uniform(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def draw_case(rng, name):
    while True:
        n, p = log_uniform(rng, 30, 10**6), 2 * log_uniform(rng, 3, 5 * 10**5)
        longest = min(n - 2, p)
        steps = longest if rng.random() < 0.35 else min(longest, log_uniform(rng, 3, 100))
        if n * p <= MAX_ELEMENTS and n * p * steps <= MAX_PEER_WORK and JOBS[name].suits(n, p, steps):
            forms = ["CF", ["float64", "float32", "int8"], ["weak", "ar1 0.99", "equi 0.99"], [1, 2]]
            return Case(name, n, p, steps, *(form[rng.integers(len(form))] for form in forms))


def data_for(case, seed):
    kind, rho = ("ar1", 0.2) if case.correlation == "weak" else case.correlation.split()
    X = ff.make_design(case.n, case.p, kind, float(rho), rng=seed)
    if case.dtype == "int8":
        X = np.clip(np.rint(30 * X, out=X), -127, 127, out=X)
    X = np.asarray(X, case.dtype, order=case.order)
    rng = np.random.default_rng(seed)
    signals = X[:, rng.choice(case.p, min(case.p // 2, 10), replace=False)].astype(float)
    return X, signals / signals.std(axis=0) @ rng.choice([-1.0, 1.0], signals.shape[1]) + rng.standard_normal(case.n)


def halves(case, X):
    return (np.array(half, order=case.order) for half in np.hsplit(X, 2))


def as_calls(case, X):
    """Allele counts with the correlations of X."""
    scaled = X / np.float32(30 if case.dtype == "int8" else 1)
    return (scaled > 0).astype(np.int8) + (scaled > 1)
