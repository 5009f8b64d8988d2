"""Groups that the data can tell apart, found one window at a time."""

import numpy as np

from fastfwd._native.arrays import Indices
from fastfwd._native.threads import thread_map
from fastfwd._progress import progress_bar
from fastfwd.knockoffs.blocks.residuals import Residuals, correlation_of
from fastfwd.knockoffs.covariance.proximity import Proximity, window_size
from fastfwd.knockoffs.merging import merge_groups
from fastfwd.knockoffs.partitions import joined_labels

_ALLOWANCE = 0.93  # two sweeps merge further than one, so each asks for less


def local_groups(
    residuals: Residuals, proximity: Proximity, terms: Indices, unique_variance: float, progress: bool | None
) -> Indices:
    """Group numbers, in order of first appearance. Columns of one term stay together.

    A second sweep joins what the first one's cuts parted.
    """
    leaders, p = np.searchsorted(terms, terms), len(proximity.ordered)

    def merge(window: Indices) -> None:
        covariance = residuals.covariance(window)
        # What population structure explains of a group is not its own either.
        wanted = _ALLOWANCE * unique_variance / max(np.diag(covariance).mean(), 0.5)
        leaders[window] = window[merge_groups(correlation_of(covariance), leaders[window], residuals.n, wanted, p)]
        advance(len(window))

    with progress_bar(2 * p, progress, "column", title="Grouping") as advance:
        for phase in (0.0, 0.5):
            thread_map(merge, proximity.windows(leaders, window_size(residuals.n), phase), None)
    return joined_labels(terms, np.arange(len(terms)), leaders)
