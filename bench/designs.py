"""The designs of the validity table. Each draws X and says how noisy each row's response is."""

import csv
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

import fastfwd as ff

REFERENCE = Path(os.environ.get("FASTFWD_REFERENCE", Path(__file__).resolve().parents[2] / "shared" / "reference"))


class Draw(NamedTuple):
    X: np.ndarray
    noise: np.ndarray | float = 1.0


class Design(NamedTuple):
    """`amplitude` is the size of each signal on standardised columns, times sqrt(n).

    `covariance` names the true one, as arguments of `make_covariance`, where a comparison needs it.
    """

    draw: Callable[[Generator, int, int], Draw]
    n: int = 200
    p: int = 400
    n_signals: int = 20
    amplitude: float = 14.0
    needs_reference: bool = False
    covariance: tuple[str, float] | None = None


def gaussian(cov: str, rho: float) -> Callable[[Generator, int, int], Draw]:
    return lambda rng, n, p: Draw(ff.make_design(n, p, cov, rho, rng))


def factors(k: int) -> Callable[[Generator, int, int], Draw]:
    """Standard normal loadings, scaled so that the factors carry 5/6 of the variance."""

    def draw(rng: Generator, n: int, p: int) -> Draw:
        loadings = rng.standard_normal((k, p)) * np.sqrt(5 / k)
        return Draw(rng.standard_normal((n, k)) @ loadings + rng.standard_normal((n, p)))

    return draw


def chain_and_factors(rng: Generator, n: int, p: int) -> Draw:
    """Two of the three factors are no larger than the chain's own leading components."""
    shared = rng.standard_normal((n, 3)) @ rng.uniform(0, 0.5, (3, p))
    return Draw(ff.make_design(n, p, "ar1", 0.8, rng) + shared)


def decaying_spectrum(rng: Generator, n: int, p: int) -> Draw:
    """Sixty factors whose sizes fall as a power law, with no gap."""
    loadings = rng.standard_normal((60, p)) * np.arange(1, 61)[:, None] ** -0.6
    return Draw(rng.standard_normal((n, 60)) @ loadings + 0.7 * rng.standard_normal((n, p)))


@cache
def _grid_root(p: int) -> np.ndarray:
    points = np.column_stack(np.divmod(np.arange(p), round(p**0.5)))
    squared_distances = np.square(points[:, None] - points).sum(axis=2)
    return np.linalg.cholesky(0.9 * np.exp(-squared_distances / 8) + 0.1 * np.eye(p)).T


def smooth_grid(rng: Generator, n: int, p: int) -> Draw:
    """A squared-exponential field of length scale 2, plus 10% white noise."""
    return Draw(rng.standard_normal((n, p)) @ _grid_root(p))


def dense_covariance(rng: Generator, n: int, p: int) -> Draw:
    """A Wishart covariance on 2p degrees of freedom: neither sparse nor of low rank."""
    return Draw(rng.standard_normal((n, 2 * p)) @ rng.standard_normal((2 * p, p)))


def lognormal(rng: Generator, n: int, p: int) -> Draw:
    return Draw(np.exp(ff.make_design(n, p, "ar1", 0.8, rng)))


def t3_rows(rng: Generator, n: int, p: int) -> Draw:
    """Multivariate t on 3 degrees of freedom. The noise of y has the scale of its row."""
    scales = rng.chisquare(3, n) ** -0.5
    return Draw(ff.make_design(n, p, "ar1", 0.5, rng) * scales[:, None], scales)


def genotypes(rng: Generator, n: int, p: int) -> Draw:
    """Counts of 0, 1 or 2: two thresholded AR(1) 0.8 haplotypes, with allele frequencies from 0.05 to 0.5."""
    cuts = rng.uniform(0, 1.645, p)
    return Draw(sum((ff.make_design(n, p, "ar1", 0.8, rng) > cuts).astype(np.int8) for _ in range(2)))


def rare_events(rng: Generator, n: int, p: int) -> Draw:
    """Independent 0/1 columns that are 1 in 3% of rows. The noise of y is skewed."""
    return Draw(rng.random((n, p)) < 0.03, rng.lognormal(0, 1, n) / 2)


def untidy(rng: Generator, n: int, p: int) -> Draw:
    """AR(1) 0.5 in mixed units. Of every twenty columns, one is constant, one a copy, and one a sum."""
    X = ff.make_design(n, p, "ar1", 0.5, rng)
    X[:, 0::20], X[:, 5::20], X[:, 10::20] = 0.1, X[:, 6::20], X[:, 11::20] + X[:, 12::20]
    return Draw((X + rng.uniform(-100, 100, p)) * 10.0 ** rng.integers(-8, 9, p))


@cache
def _read(name: str) -> tuple[list[str], np.ndarray]:
    with open(REFERENCE / name, newline="") as file:
        header, *rows = csv.reader(file)
    return header, np.array([[float(cell or "nan") for cell in row] for row in rows])


def hiv(rng: Generator, n: int, p: int) -> Draw:
    """Protease mutations seen at least three times (Stanford HIVDB; Rhee et al. 2006)."""
    mutations = _read("hiv_pi.csv")[1][:, 7:]
    return Draw(mutations[:, mutations.sum(axis=0) >= 3])


def riboflavin(rng: Generator, n: int, p: int) -> Draw:
    """Gene expression (DSM; Buehlmann, Kalisch and Meier 2014)."""
    return Draw(_read("riboflavin.csv")[1][:, :-1])


SMALL = {"n": 300, "p": 150, "n_signals": 25}
TALL = {"n": 500, "p": 100, "n_signals": 25}
DESIGNS = {
    "AR(1) 0.5": Design(gaussian("ar1", 0.5)),
    "AR(1) 0.8": Design(gaussian("ar1", 0.8)),
    "Five factors": Design(factors(5)),
    "Equicorrelated 0.5": Design(gaussian("equi", 0.5)),
    "Smooth 2-D grid": Design(smooth_grid),
    "Lognormal AR(1) 0.8": Design(lognormal),
    "t3 rows": Design(t3_rows),
    "40 factors": Design(factors(40)),
    "AR(1) 0.8 plus three factors": Design(chain_and_factors),
    "Decaying spectrum": Design(decaying_spectrum),
    "Dense covariance": Design(dense_covariance),
    "Genotypes": Design(genotypes),
    "Rare events": Design(rare_events),
    "Untidy columns": Design(untidy),
    "AR(1) 0.5, n = 2p": Design(gaussian("ar1", 0.5), **SMALL, amplitude=4.5, covariance=("ar1", 0.5)),
    "Blocks of 5 at 0.6, n = 2p": Design(gaussian("block", 0.6), **SMALL, amplitude=5, covariance=("block", 0.6)),
    "Equicorrelated 0.5, n = 2p": Design(gaussian("equi", 0.5), **SMALL, amplitude=5, covariance=("equi", 0.5)),
    "Dense covariance, n = 2p": Design(dense_covariance, **SMALL, amplitude=6),
    "Dense covariance, n = 3p": Design(dense_covariance, n=450, p=150, n_signals=50),
    "Dense covariance, 60 signals": Design(dense_covariance, n=400, p=300, n_signals=60),
    "AR(1) 0.8, n = 5p": Design(gaussian("ar1", 0.8), **TALL, amplitude=8),
    "t3 rows, n = 5p": Design(t3_rows, **TALL, amplitude=8),
    "AR(1) 0.8, p = 25n": Design(gaussian("ar1", 0.8), p=5000),
    "Tiny": Design(gaussian("ar1", 0.5), n=30, p=20, n_signals=10),
    "HIV": Design(hiv, n=846, p=209, amplitude=6, needs_reference=True),
    "Riboflavin": Design(riboflavin, n=71, p=4088, n_signals=10, amplitude=30, needs_reference=True),
}


def simulate(
    rng: Generator, name: str, signals: str, shuffle: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X with its columns shuffled, y, and the positions of the signals.

    `signals` is "scattered" (random places and signs), "clustered" (adjacent before the shuffle, all
    positive), or "none".
    """
    design = DESIGNS[name]
    X, noise = design.draw(rng, design.n, design.p)
    n, p = X.shape
    k = 0 if signals == "none" else design.n_signals
    varying = np.flatnonzero((X[0] != X).any(axis=0))
    if signals == "clustered":
        truth, signs = varying[rng.integers(len(varying) - k + 1) :][:k], np.ones(k)
    else:
        truth, signs = rng.choice(varying, k, replace=False), rng.choice([-1.0, 1.0], k)
    columns = X[:, truth] - X[:, truth].mean(axis=0)
    y = columns / np.linalg.norm(columns, axis=0) @ (design.amplitude * signs)
    order = rng.permutation(p) if shuffle else np.arange(p)
    return X[:, order], y + noise * rng.standard_normal(n), np.argsort(order)[truth]
