"""One q-value for each group from several knockoff copies. `inf` means that no level selects it."""

import math

import numpy as np

from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs.threshold import q_values_of, tail_counts


def least_discoveries(level: float) -> int:
    """The fewest variables that knockoff+ can select at this level."""
    return math.ceil(1 / level - 1e-9)


def evalues_of(W: Vector, fdr: float, offset: int) -> Vector:
    """One copy's `p 1{W >= T} / (1 + #{W <= -T})` (Ren and Barber 2024).

    T is the threshold at `fdr / 2`, or the point where too few variables are left for any threshold to pass.
    """
    levels, positives, negatives = tail_counts(W)
    passes = (offset + negatives) / np.maximum(1, positives) <= fdr / 2
    for stop in np.flatnonzero(passes | (positives < least_discoveries(fdr / 2))):
        return np.where(levels[stop] <= W, len(W) / (1 + negatives[stop]), 0.0)
    return np.zeros(len(W))


def q_by_evalues(evalues: Vector) -> Vector:
    """The e-BH procedure: the largest k whose k-th largest e-value is at least `p / (fdr k)` are selected."""
    p, order, q = len(evalues), np.argsort(-evalues, kind="stable"), np.empty(len(evalues))
    with np.errstate(divide="ignore"):
        levels = p * (1 - 1e-12) / (evalues[order] * np.arange(1, p + 1))
    q[order] = np.minimum.accumulate(levels[::-1])[::-1]
    return q


def q_by_majority(W: Matrix, offset: int, n_joint: int) -> Vector:
    """The least level at which more than half the rows of W select each group."""
    return np.sort([q_values_of(row, offset, n_joint) for row in W], axis=0)[len(W) // 2]
