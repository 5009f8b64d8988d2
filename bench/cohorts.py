"""Simulated cohorts: coalescent genotypes of several populations, and traits on them."""

from functools import cache
from typing import NamedTuple

import numpy as np


class Cohort(NamedTuple):
    calls: np.ndarray  # n x p
    chromosome: np.ndarray | None
    position: np.ndarray | None
    population: np.ndarray


@cache
def coalescent(
    n: int, n_chromosomes: int, length: float, n_populations: int = 2, least_frequency: float = 0.05,
    spacing: float = 2000, seed: int = 1,
) -> Cohort:  # fmt: skip
    """Populations of 10,000 that split 1,000 generations ago, with a variant about every `spacing` bases."""
    import msprime

    demography, names = msprime.Demography(), [f"population{i}" for i in range(n_populations)]
    for name in [*names, "ancestral"]:
        demography.add_population(name=name, initial_size=10_000)
    demography.add_population_split(1000, derived=names, ancestral="ancestral")
    samples, rng, parts = dict.fromkeys(names, n // n_populations), np.random.default_rng(seed), []
    for number in range(1, n_chromosomes + 1):
        seeded = {"random_seed": 100 * seed + number}
        trees = msprime.sim_ancestry(
            samples, demography=demography, sequence_length=length, recombination_rate=1e-8, model="smc_prime", **seeded
        )
        trees = msprime.sim_mutations(trees, 1.25e-8, model=msprime.BinaryMutationModel(), **seeded)
        calls = np.array(
            [each.genotypes.astype(np.int8).reshape(-1, 2).sum(axis=1, dtype=np.int8) for each in trees.variants()]
        )
        frequencies = calls.mean(axis=1) / 2
        common = np.flatnonzero(np.minimum(frequencies, 1 - frequencies) >= least_frequency)
        kept = np.sort(rng.choice(common, min(len(common), int(length / spacing)), replace=False))
        parts.append((calls[kept], np.full(len(kept), number), trees.sites_position[kept].astype(np.int64)))
    calls, chromosome, position = map(np.concatenate, zip(*parts, strict=True))
    return Cohort(calls.T, chromosome, position, np.repeat(np.arange(n_populations), n // n_populations))
