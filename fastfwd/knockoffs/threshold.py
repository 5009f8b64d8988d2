"""The knockoff threshold of Barber and Candès (2015), and q-values from one copy or several."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs import options
from fastfwd._inputs.arrays import real_array
from fastfwd._native.arrays import Matrix, Vector


def check_level(fdr: Any, offset: Any) -> tuple[float, int]:
    fdr = options.number(fdr, "fdr", 0, 1, ends="(]")
    if options.number(offset, "offset") not in (0, 1):
        raise ValueError(f"offset must be 0 or 1, got {offset}")
    return fdr, int(offset)


def tail_counts(W: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.intp]]:
    """The nonzero magnitudes t in ascending order, with `#{W >= t}` and `#{W <= -t}` for each."""
    ordered = np.sort(W)
    levels = np.sort(np.abs(ordered[ordered != 0]))
    return levels, len(W) - np.searchsorted(ordered, levels), np.searchsorted(ordered, -levels, side="right")


def knockoff_threshold(W: Any, fdr: float = 0.1, offset: int = 1) -> Any:
    """The cutoff above which knockoff statistics are selected: take the variables with `W >= threshold`.

    It is the smallest t among the nonzero `abs(W)` with `(offset + #{W <= -t}) / max(1, #{W >= t}) <= fdr`,
    or `inf` if there is none.

    Parameters
    ----------
    W : One statistic per variable. A matrix with a row for each copy or response gives a vector of cutoffs.
    fdr : The target false discovery rate.
    offset : 1 (knockoff+) controls the FDR. 0 selects more, and controls only a modified FDR.
    """
    fdr, offset = check_level(fdr, offset)
    W = real_array(W, "W").astype(np.float64, copy=False)
    if W.ndim not in (1, 2) or (W.shape[1:] == (1,) and len(W) > 1):
        raise ValueError(f"W must be a vector, or a matrix with a column for each variable; got shape {W.shape}")
    if not np.isfinite(W).all():
        raise ValueError(f"W holds NaN or inf, first at W{np.argwhere(~np.isfinite(W))[0].tolist()}")
    return threshold_of(W, fdr, offset) if W.ndim == 1 else np.array([threshold_of(row, fdr, offset) for row in W])


def threshold_of(W: Vector, fdr: float, offset: int, n_joint: int = 1) -> float:
    levels, estimates = _estimated_fdps(W, offset, n_joint)
    passing = np.flatnonzero(estimates <= fdr)
    return float(levels[passing[0]]) if len(passing) else math.inf


def q_values_of(W: Vector, offset: int, n_joint: int, at: Vector | None = None) -> Vector:
    """The least `fdr` whose threshold each W, or each of `at`, reaches, or `inf` if it is not positive."""
    levels, estimates = _estimated_fdps(W, offset, n_joint)
    return np.minimum.accumulate(np.append(np.inf, estimates))[
        np.searchsorted(levels, W if at is None else at, side="right")
    ]


def _estimated_fdps(W: Vector, offset: int, n_joint: int) -> tuple[Vector, Vector]:
    """At each magnitude of W. Against m joint copies, a null variable loses m times as often as it wins."""
    levels, positives, negatives = tail_counts(W)
    return levels, (offset + negatives) / (n_joint * np.maximum(1, positives))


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


class Verdict(NamedTuple):
    """By group. The q-values wait until they are read."""

    W: Matrix
    threshold: Vector  # of each row
    is_selected: NDArray[np.bool_]
    q_values: Callable[[], Vector]
    evalues: Vector | None = None


def majority_of(W: Matrix) -> Vector:
    """The highest level that more than half the rows reach."""
    return np.sort(W, axis=0)[(len(W) - 1) // 2]


def decide(W: Matrix, fdr: float, offset: int, aggregate: str, n_joint: int) -> Verdict:
    """Pooled copies share one threshold, and so the `offset`. With one copy every rule is the textbook filter."""
    if aggregate == "pooled":
        common, typical = threshold_of(W.ravel(), fdr, offset), majority_of(W)
        q_values = partial(q_values_of, W.ravel(), offset, 1, typical)
        return Verdict(W, np.full(len(W), common), typical >= common, q_values)
    threshold = np.array([threshold_of(row, fdr, offset, n_joint) for row in W])
    if len(W) > 1 and aggregate == "evalue":
        evalues = np.mean([evalues_of(row, fdr, offset) for row in W], axis=0)
        return Verdict(W, threshold, q_by_evalues(evalues) <= fdr, partial(q_by_evalues, evalues), evalues)
    is_selected = (threshold[:, None] <= W).sum(axis=0) > len(W) // 2
    return Verdict(W, threshold, is_selected, partial(q_by_majority, W, offset, n_joint))
