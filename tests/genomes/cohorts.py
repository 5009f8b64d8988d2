"""Small cohorts with linkage, made without fastfwd."""

import numpy as np


def linked_calls(rng, n, p, missing=0.0, n_populations=1, rho=0.97, run=1):
    """Two haplotypes a person, each a thresholded AR(1) chain. Populations differ in their allele frequencies.

    Each `run` of variants shares its frequencies, and so is nearly one variant.
    """
    cuts = rng.uniform(-0.3, 1.0, p) + 0.3 * rng.standard_normal((n_populations, p)) * (n_populations > 1)
    cuts = cuts[:, np.arange(p) // run]
    chains = rng.standard_normal((p, 2, n))
    for j in range(1, p):
        link = 0.999 if j % run else rho
        chains[j] = link * chains[j - 1] + np.sqrt(1 - link**2) * chains[j]
    calls = (chains.transpose(1, 2, 0) > cuts[np.arange(n) % n_populations]).sum(axis=0).astype(np.int8)
    calls[rng.random((n, p)) < missing] = -1
    return calls


def imputed(calls):
    known = calls >= 0
    means = (calls * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return np.where(known, calls, means)


def trait(rng, calls, causal, z=14.0):
    effects = imputed(calls[:, causal])
    signs = (-1.0) ** np.arange(len(causal))
    return effects / effects.std(axis=0) @ signs * z / np.sqrt(len(calls)) + rng.standard_normal(len(calls))
