"""The rows of the validity table that pass `Genotypes`, or a table large enough to be filtered by blocks."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

import fastfwd as ff
from bench.cohorts import Cohort, coalescent
from bench.designs import FEW, WEAK, Case, standardized, stored

PREVALENCE = 0.15


class Panel(NamedTuple):
    """`amplitude` is each signal's marginal z-score. With `at_edges`, signals lie where the sampler's blocks meet."""

    cohort: Callable[[], Cohort]
    n: int
    p: int
    n_signals: int = 30
    amplitude: float = 10.0
    missing: float = 0.0
    rarest_signals: bool = False
    at_edges: bool = False
    slowness: int = 5
    options = ("groups",)  # as in `Design`, for the table's last column


def mice() -> Cohort:
    calls = stored("mice_geno.npz", "G")
    return Cohort(calls, stored("mice_geno.npz", "chr"), None, np.zeros(len(calls)))


def genomes(name: str) -> Callable[[], Cohort]:
    def cohort() -> Cohort:
        population = np.unique(stored(name, "pop"), return_inverse=True)[1]
        return Cohort(stored(name, "G"), None, None, population)

    return cohort


def simulated(n_populations: int, least_frequency: float = 0.05) -> Callable[[], Cohort]:
    return lambda: coalescent(3000, 8, 3e6, n_populations, least_frequency, seed=n_populations)


COALESCENT = {
    "Two populations": Panel(simulated(2), 3000, 12_000),
    "Four populations, 150 signals": Panel(simulated(4), 3000, 12_000, 150, 20),
    "2% missing calls": Panel(simulated(2), 3000, 12_000, missing=0.02),
    "Signals at block edges": Panel(simulated(2), 3000, 12_000, amplitude=20, at_edges=True),
    "Twenty strong signals": Panel(simulated(2), 3000, 12_000, 20, 30),
    "Rare variants": Panel(simulated(3, 0.002), 3000, 12_000, rarest_signals=True),
}
REAL_PANELS = {
    "Mice, Genotypes": Panel(mice, 1814, 10_346, amplitude=9.5),
    "Mice, Genotypes, 100 signals": Panel(mice, 1814, 10_346, 100, 20),
    "1000 Genomes chr2, Genotypes": Panel(genomes("kg_eur_chr2.npz"), 503, 10_025),
    "1000 Genomes TTN, Genotypes": Panel(genomes("kg_eur_ttn.npz"), 503, 733, amplitude=30),
}
PANELS = COALESCENT | REAL_PANELS


@cache
def _prepared(name: str) -> tuple[ff.Genotypes, Cohort, np.ndarray]:
    """The genotypes, which keep their fitted sampler, and the variants that may be signals."""
    panel = PANELS[name]
    cohort = panel.cohort()
    is_missing = np.random.default_rng(0).random(cohort.calls.shape, np.float32) < panel.missing
    genotypes = ff.Genotypes(np.where(is_missing, -1, cohort.calls), cohort.chromosome, cohort.position)
    frequencies = np.ma.masked_less(cohort.calls, 0).mean(axis=0).data / 2
    frequencies = np.minimum(frequencies, 1 - frequencies)
    eligible = np.flatnonzero((frequencies > 0) & (frequencies < (0.02 if panel.rarest_signals else 1)))
    if panel.at_edges:
        ff.knockoff_filter(genotypes, cohort.population, n_copies=1, rng=0)
        (sampler,) = genotypes._fitted.values()
        cores = [block.columns[: block.size] for block in sampler.blocks]
        eligible = np.concatenate([np.append(core[:3], core[-3:]) for core in cores])
    return genotypes, cohort, eligible


def simulate_trait(rng: Generator, name: str, response: str) -> Case:
    """As `simulate`, but the mean of y differs between populations, and "binary" is a disease of `PREVALENCE`."""
    panel, (genotypes, cohort, eligible) = PANELS[name], _prepared(name)
    n, k = len(cohort.calls), FEW.get(response, panel.n_signals)
    truth, signs = rng.choice(eligible, k, replace=False), rng.choice([-1.0, 1.0], k)
    if response == "clustered":  # every tenth variant of one stretch
        step = min(10, len(eligible) // k)
        truth, signs = eligible[rng.integers(len(eligible) - step * (k - 1)) :: step][:k], np.ones(k)
    calls = np.ma.masked_less(cohort.calls[:, truth], 0)
    effects = standardized(np.where(calls.mask, calls.mean(axis=0).data, calls.data))
    effects = standardized(np.tanh(effects)) if response == "nonlinear" else effects
    y = effects @ (signs * panel.amplitude * (WEAK if response == "weak" else 1) / np.sqrt(n)) + rng.standard_normal(n)
    y += cohort.population / max(cohort.population.max(), 1)
    if response in ("binary", "nonlinear"):
        y = y > np.quantile(y, 1 - PREVALENCE) if response == "binary" else np.exp((y - y.mean()) / y.std())
    return Case(genotypes, y, truth, {})
