"""Groups that the data can tell apart, found one window at a time."""

import numpy as np

from fastfwd._native.arrays import Indices
from fastfwd._native.threads import thread_map
from fastfwd._progress import progress_bar
from fastfwd.knockoffs.blocks.proximity import Proximity, window_size
from fastfwd.knockoffs.blocks.residuals import Residuals
from fastfwd.knockoffs.covariance.merging import merge_groups


def local_groups(residuals: Residuals, proximity: Proximity, unique_variance: float, progress: bool | None) -> Indices:
    """Group numbers, in order of first appearance. A second sweep joins what the first one's cuts parted."""
    leaders, p = np.arange(residuals.design.n_columns), len(proximity.ordered)

    def merge(window: Indices) -> None:
        found = merge_groups(residuals.correlation(window), leaders[window], residuals.n, unique_variance, p)
        leaders[window] = window[found]
        advance(len(window))

    with progress_bar(2 * p, progress, "column", title="Grouping") as advance:
        for phase in (0.0, 0.5):
            thread_map(merge, proximity.windows(leaders, window_size(residuals.n), phase), None)
    _, firsts, codes = np.unique(leaders, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes]
