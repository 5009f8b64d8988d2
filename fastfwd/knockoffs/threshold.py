"""The knockoff threshold of Barber and Candès (2015)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs import options
from fastfwd._inputs.arrays import real_array
from fastfwd._native.arrays import Vector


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


def q_values_of(W: Vector, offset: int, n_joint: int) -> Vector:
    """The least `fdr` whose threshold each W reaches, or `inf` if it is not positive."""
    levels, estimates = _estimated_fdps(W, offset, n_joint)
    return np.minimum.accumulate(np.append(np.inf, estimates))[np.searchsorted(levels, W, side="right")]


def _estimated_fdps(W: Vector, offset: int, n_joint: int) -> tuple[Vector, Vector]:
    """At each magnitude of W. Against m joint copies, a null variable loses m times as often as it wins."""
    levels, positives, negatives = tail_counts(W)
    return levels, (offset + negatives) / (n_joint * np.maximum(1, positives))
