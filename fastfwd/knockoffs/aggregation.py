"""One selection from several knockoff copies, by e-values (Ren and Barber 2024)."""

import math

import numpy as np

from fastfwd._native.arrays import Indices, Vector
from fastfwd.knockoffs.threshold import tail_counts


def least_discoveries(level: float) -> int:
    """The fewest variables that knockoff+ can select at this level."""
    return math.ceil(1 / level - 1e-9)


def evalues_of(W: Vector, fdr: float, offset: int) -> Vector:
    """One copy's `p 1{W >= T} / (1 + #{W <= -T})`.

    T is the threshold at `fdr / 2`, or the point where too few variables are left for any threshold to pass.
    """
    levels, positives, negatives = tail_counts(W)
    passes = (offset + negatives) / np.maximum(1, positives) <= fdr / 2
    for stop in np.flatnonzero(passes | (positives < least_discoveries(fdr / 2))):
        return np.where(levels[stop] <= W, len(W) / (1 + negatives[stop]), 0.0)
    return np.zeros(len(W))


def select_by_evalues(evalues: Vector, fdr: float) -> Indices:
    """The e-BH procedure: the largest k whose k-th largest e-value is at least `p / (fdr k)`."""
    p, descending = len(evalues), -np.sort(-evalues)
    passing = np.flatnonzero(descending * np.arange(1, p + 1) * fdr >= p * (1 - 1e-12))
    return np.flatnonzero(evalues >= descending[passing[-1]]) if len(passing) else passing
