"""The designs of the validity table. Each draws X and says how noisy each row's response is."""

import csv
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

import fastfwd as ff

REFERENCE = Path(os.environ.get("FASTFWD_REFERENCE", Path(__file__).resolve().parents[2] / "shared" / "reference"))


class Draw(NamedTuple):
    """y is linear in `features` if they are given. The columns `planted` are signals, all of one sign."""

    X: np.ndarray
    noise: np.ndarray | float = 1.0
    features: np.ndarray | None = None
    planted: Sequence[int] = ()
    covariates: np.ndarray | None = None
    rest: Callable[[np.ndarray], np.ndarray] | None = None  # the part of y that is not linear, given the signals


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    truth: np.ndarray
    options: dict


class Design(NamedTuple):
    """`amplitude` is the size of each signal on standardised columns, times sqrt(n).

    `covariance` names the true one, as arguments of `make_covariance`, where a comparison needs it. `options` go to
    the filter. A design of `slowness` k runs 1 / k of the replicates.
    """

    draw: Callable[[Generator, int, int], Draw]
    n: int = 200
    p: int = 400
    n_signals: int = 20
    amplitude: float = 14.0
    covariance: tuple[str, float] | None = None
    options: Mapping = MappingProxyType({})
    is_count: bool = False
    slowness: int = 1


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


def thresholded_counts(rng: Generator, n: int, p: int) -> Draw:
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


def with_total(n_items: int, n_planted: int, noise: float, rho: float = 0.0) -> Callable[[Generator, int, int], Draw]:
    """The last column is a noisy sum of the first `n_items`, most of which are signals."""

    def draw(rng: Generator, n: int, p: int) -> Draw:
        X = rng.standard_normal((n, p))
        X[:, :n_items] = ff.make_design(n, n_items, "equi", rho, rng)
        total = X[:, :n_items].sum(axis=1)
        X[:, -1] = total / total.std() + noise * X[:, -1]
        return Draw(X, planted=range(n_planted))

    return draw


def compositions(rng: Generator, n: int, p: int) -> Draw:
    """Sequencing counts of correlated taxa at varying depths. y is linear in their logs."""
    weights = np.exp(1.3 * (ff.make_design(n, p, "block", 0.6, rng, block_size=8) + rng.standard_normal(p)))
    counts = rng.poisson(rng.lognormal(9, 0.6, (n, 1)) * weights / weights.sum(axis=1, keepdims=True))
    return Draw(counts, features=np.log1p(counts))


def level_indicators(rng: Generator, n: int, p: int) -> Draw:
    """Correlated four-level factors, as three indicators each."""
    levels = np.digitize(ff.make_design(n, p // 3, rng=rng), [0, 0.7, 1.3])
    return Draw(np.hstack([levels == level for level in (1, 2, 3)]))


def derived_features(rng: Generator, n: int, p: int) -> Draw:
    """A third are skewed measurements, a third their absolute deviations, and a third products of two."""
    base = np.sinh(ff.make_design(n, p // 3, rng=rng) + 0.3)
    return Draw(np.hstack([base, np.abs(base - base.mean(axis=0)), base * np.roll(base, 2, axis=1)]))


def word_counts(rng: Generator, n: int, p: int) -> Draw:
    """Documents of varying length on fifteen topics. y is linear in the logs of the counts."""
    shares = rng.dirichlet(np.full(15, 0.3), n) @ rng.dirichlet(np.full(p, 0.2), 15)
    counts = rng.poisson(shares * rng.lognormal(np.log(p / 8), 0.7, (n, 1)))
    return Draw(counts, features=np.log1p(counts))


def rounded(draw: Callable[[Generator, int, int], Draw], steps: float) -> Callable[[Generator, int, int], Draw]:
    """Another design as bytes, with this many steps in one of its units."""

    def draw_bytes(rng: Generator, n: int, p: int) -> Draw:
        drawn = draw(rng, n, p)
        return drawn._replace(X=np.rint(steps * drawn.X).clip(-127, 127).astype(np.int8))

    return draw_bytes


def wild_noise(rng: Generator, n: int, p: int) -> Draw:
    """One y in fifty has forty times the noise."""
    return Draw(ff.make_design(n, p, rng=rng), np.where(rng.random(n) < 0.02, 40.0, 1.0))


def confounded(rng: Generator, n: int, p: int) -> Draw:
    """Eight sites and an age, which shift every column and y."""
    covariates = np.column_stack([rng.integers(8, size=(n, 1)) == np.arange(1, 8), rng.standard_normal(n)])
    return Draw(ff.make_design(n, p, rng=rng) + covariates @ rng.standard_normal((8, p)), covariates=covariates)


def curved_covariate(rng: Generator, n: int, p: int) -> Draw:
    """A dose has a V-shaped effect on y and on every eighth column. Nothing is skewed."""
    dose, X = rng.uniform(-1, 1, (n, 1)), ff.make_design(n, p, rho=0.4, rng=rng)
    X[:, ::8] += 0.5 * (curve := standardized(np.abs(dose)))
    return Draw(X, covariates=dose, rest=lambda signals: 0.8 * curve[:, 0])


def flags_of_classes(rng: Generator, n: int, p: int) -> Draw:
    """Flags from six latent classes. Neighbouring signals interact."""

    def products(signals: np.ndarray) -> np.ndarray:
        return 0.4 * standardized(signals[:, :-1] * signals[:, 1:])[:, ::2].sum(axis=1)

    return Draw(rng.random((n, p)) < rng.uniform(0.15, 0.85, (6, p))[rng.integers(6, size=n)] ** 2, rest=products)


def noisy_site(rng: Generator, n: int, p: int) -> Draw:
    """A quarter of the rows have four times the noise, and only they were measured on a fifth of the columns."""
    is_noisy, X = rng.random(n) < 0.25, ff.make_design(n, p, rho=0.3, rng=rng)
    X[:, ::5] *= is_noisy[:, None]
    return Draw(X, (1 + 3 * is_noisy) / 2.2)


def visits(rng: Generator, n: int, p: int) -> Draw:
    """People come about four times. Their columns were measured once, and each has a level of their own in y."""
    people, levels = rng.integers(n // 4, size=n), rng.standard_normal(n // 4)
    return Draw(ff.make_design(n // 4, p, rng=rng)[people], 0.5, rest=lambda signals: 0.8 * levels[people])


def rare_outcome(rng: Generator, n: int, p: int) -> Draw:
    """Flags in 1% of rows, and noise that is large in 4%."""
    return Draw(rng.random((n, p)) < 0.01, 0.3, rest=lambda signals: 5.0 * (rng.random(n) < 0.04))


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


@cache
def stored(name: str, key: str) -> np.ndarray:
    return np.load(REFERENCE / name)[key]


def mice(step: int) -> Callable[[Generator, int, int], Draw]:
    """Genotypes of related mice (Valdar et al. 2006)."""
    return lambda rng, n, p: Draw(stored("mice_geno.npz", "G")[:, ::step][:, :p])


def genomes(name: str) -> Callable[[Generator, int, int], Draw]:
    """Europeans of the 1000 Genomes Project. A missing call becomes its column's mean."""

    def draw(rng: Generator, n: int, p: int) -> Draw:
        calls = np.ma.masked_less(stored(name, "G"), 0)
        return Draw(np.where(calls.mask, calls.mean(axis=0).data, calls.data))

    return draw


def lymphoma(rng: Generator, n: int, p: int) -> Draw:
    """Gene expression (Lenz et al. 2008)."""
    return Draw(stored("dlbcl.npz", "X1000"))


def diabetes(rng: Generator, n: int, p: int) -> Draw:
    """Ten measurements with their squares and products (Efron, Hastie, Johnstone and Tibshirani 2004)."""
    return Draw(_read("diabetes64.csv")[1][:, :-1])


SMALL = {"n": 300, "p": 150, "n_signals": 25}
TALL = {"n": 500, "p": 100, "n_signals": 25}
JOINT, AUTO = {"n_copies": 5, "aggregate": "joint"}, {"groups": "auto"}
FIVES = {"groups": [j // 5 for j in range(150)]}
STANDARD = {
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
    "Thresholded AR(1) counts": Design(thresholded_counts),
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
    "AR(1) 0.8, p = 25n": Design(gaussian("ar1", 0.8), p=5000, slowness=2),
    "Tiny": Design(gaussian("ar1", 0.5), n=30, p=20, n_signals=10),
}
HARD = {
    "Total of 45 items": Design(with_total(45, 32, 0.25), 700, 240, 47),
    "Total of 28 items, wide": Design(with_total(28, 19, 0.35), 280, 450, 34),
    "Noisy total": Design(with_total(35, 24, 0.9), 360, 320, 24),
    "Total of correlated items": Design(with_total(24, 16, 0.2, rho=0.4), 320, 380, 16),
    "Compositions, tall": Design(compositions, 1500, 120, amplitude=25),
    "Compositions": Design(compositions, 450, 220),
    "Indicators, count y": Design(level_indicators, 4000, 72, 18, 15, is_count=True),
    "Derived features": Design(derived_features, 300, 360, amplitude=25),
    "Derived features, tall": Design(derived_features, 2000, 120, amplitude=25),
    "Wild y": Design(wild_noise, 600, 120, amplitude=8),
    "Covariates": Design(confounded),
    "Covariates, tall": Design(confounded, **TALL),
    "Five signals, joint": Design(gaussian("ar1", 0.5), n_signals=5, options=JOINT),
    "Five signals, joint, tall": Design(gaussian("ar1", 0.5), 500, 100, 5, options=JOINT),
    "Five signals, joint, t3 rows": Design(t3_rows, n_signals=5, options=JOINT),
    "Decaying spectrum, p = 2001": Design(decaying_spectrum, 8100, 2001, 40, 11, slowness=8),
}
UNRULY = {
    "Curved covariate": Design(curved_covariate, 800, 96, amplitude=8),
    "Curved covariate, wide": Design(curved_covariate, 300, 320),
    "Products of flags": Design(flags_of_classes, 2000, 70, 16),
    "Products of flags, wide": Design(flags_of_classes, 500, 300, 16, 25),
    "Noisy site": Design(noisy_site, 1200, 80),
    "Noisy site, wide": Design(noisy_site, 300, 250),
    "Repeated visits": Design(visits, 1200, 60, amplitude=25),
    "Repeated visits, wide": Design(visits, 800, 400, amplitude=28),
    "Rare flags, rare outcome": Design(rare_outcome, 2500, 120),
}
GROUPED = {
    "Blocks of 5 at 0.97": Design(gaussian("block", 0.97), options=AUTO),
    "AR(1) 0.97, tall": Design(gaussian("ar1", 0.97), 1200, 300, amplitude=20, options=AUTO),
    "AR(1) 0.5, auto": Design(gaussian("ar1", 0.5), options=AUTO),
    "Untidy columns, auto": Design(untidy, options=AUTO),
    "Given groups, fixed-X": Design(gaussian("block", 0.9), 400, 150, options={"knockoffs": "fixed", **FIVES}),
    "Given groups, known covariance": Design(
        gaussian("block", 0.9), 200, 150, covariance=("block", 0.9), options={"knockoffs": "known", **FIVES}
    ),
}
REAL = {
    "HIV": Design(hiv, 846, 209, amplitude=6),
    "diabetes64": Design(diabetes, 442, 64, 15, 30),
    "diabetes64, auto": Design(diabetes, 442, 64, 15, 30, options=AUTO),
    "1000 Genomes TTN, auto": Design(genomes("kg_eur_ttn.npz"), 503, 733, 30, 30, options=AUTO, slowness=8),
    "Thinned mice": Design(mice(11), 1814, 941, 30, slowness=5),
    "Thinned mice, p = 900": Design(mice(11), 1814, 900, 30, slowness=10),
    "Mice, auto": Design(mice(1), 1814, 10_346, 30, 9.5, options=AUTO, slowness=8),
    "1000 Genomes chr2": Design(genomes("kg_eur_chr2.npz"), 503, 10_025, 30, 10, slowness=10),
    "Lymphoma": Design(lymphoma, 414, 3833, slowness=8),
    "Riboflavin": Design(riboflavin, 71, 4088, 10, 30, slowness=10),
}
LARGE = {"n": 1400, "p": 6000, "n_signals": 40, "amplitude": 12, "slowness": 8}
COMPACT = {
    "Thresholded AR(1) counts, large": Design(thresholded_counts, **LARGE),
    "Rare events, large": Design(rare_events, **LARGE),
    "Word counts, large": Design(word_counts, **LARGE),
    "40 factors, large": Design(rounded(factors(40), 1), **LARGE),
    "Total of 45 items, large": Design(rounded(with_total(45, 25, 0.25), 8), **LARGE),
}
TABLES = {"standard": STANDARD, "hard": HARD, "unruly": UNRULY, "grouped": GROUPED, "compact": COMPACT, "real": REAL}
DESIGNS = STANDARD | HARD | UNRULY | GROUPED | COMPACT | REAL
RESPONSES = ("scattered", "clustered", "weak", "binary", "nonlinear", "three", "one", "none")
WEAK = 0.4  # of the amplitude
FEW = {"three": 3, "one": 1, "none": 0}
Z_OF_A_FEW = 6.0


@cache
def known_sampler(name: str) -> ff.GaussianKnockoffs:
    design = DESIGNS[name]
    return ff.GaussianKnockoffs(ff.make_covariance(design.p, *design.covariance), groups=design.options.get("groups"))


def simulate(rng: Generator, name: str, response: str, shuffle: bool = True) -> Case:
    """X with its columns shuffled, y, the positions of the signals, and the filter's options.

    Signals have random places and signs, but "clustered" ones are adjacent before the shuffle and all positive.
    A "binary" y is the linear one cut at its median. A "nonlinear" one is the exponential of a sum of saturating
    effects and noise. "three" and "one" have so many signals, of amplitude 6.
    """
    design = DESIGNS[name]
    X, noise, features, planted, covariates, rest = design.draw(rng, design.n, design.p)
    n, p = X.shape
    k, planted = (FEW[response], ()) if response in FEW else (design.n_signals, planted)
    varying = np.flatnonzero((X[0] != X).any(axis=0))
    if response == "clustered":
        truth, signs = varying[rng.integers(len(varying) - k + 1) :][:k], np.ones(k)
    else:
        others = rng.choice(np.setdiff1d(varying, planted), k - len(planted), replace=False)
        truth = np.append(np.array(planted, int), others)
        signs = np.append(np.ones(len(planted)), rng.choice([-1.0, 1.0], len(others)))
    effects = standardized((X if features is None else features)[:, truth])
    if response == "nonlinear":
        effects = standardized(np.tanh(effects))
    amplitude = Z_OF_A_FEW if response in FEW else design.amplitude * (WEAK if response == "weak" else 1)
    y = effects @ (signs * amplitude / np.sqrt(n))
    y = rng.poisson(np.exp(1 + y)) if design.is_count else y + noise * rng.standard_normal(n)
    y = y if rest is None else y + rest(effects)

    options = dict(design.options)
    if covariates is not None:
        options["covariates"], y = covariates, y + covariates.sum(axis=1)
    if response in ("binary", "nonlinear"):
        y = y > np.median(y) if response == "binary" else np.exp((y - y.mean()) / y.std())
    has_given_groups = options.get("groups", "auto") != "auto"
    order = rng.permutation(p) if shuffle and not has_given_groups else np.arange(p)
    return Case(X[:, order], y, np.argsort(order)[truth], options)


def standardized(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)
