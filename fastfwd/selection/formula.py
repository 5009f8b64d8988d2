"""The textbook partial F formula. It needs no engine, so it loads none."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfwd._inputs.arrays import real_array


def partial_f(rss_current: ArrayLike, rss_expanded: ArrayLike, n: ArrayLike, k: ArrayLike) -> Any:
    """The F statistic for adding one column to a model with an intercept and `k` predictors.

    ``F = (rss_current - rss_expanded) / (rss_expanded / (n - k - 2))``. The arguments broadcast.

    Parameters
    ----------
    rss_current, rss_expanded : float or array-like
        The residual sum of squares before and after the addition. NaN gives NaN.
    n : int or array-like
        The number of rows.
    k : int or array-like
        The number of predictors before the addition, not counting the intercept.

    Returns
    -------
    float or ndarray
        It is inf where the addition makes the fit exact, and NaN where it was exact already.

    Examples
    --------
    >>> import fastfwd as ff
    >>> float(ff.partial_f(100, 80, n=25, k=0))
    5.75
    """
    given = {"rss_current": rss_current, "rss_expanded": rss_expanded, "n": n, "k": k}
    arrays = {name: real_array(value, name).astype(float) for name, value in given.items()}
    for name, values in arrays.items():
        if (values < 0).any() or np.isinf(values).any():
            raise ValueError(f"{name} must be finite and at least 0")
        if name in ("n", "k") and (values != np.floor(values)).any():
            raise ValueError(f"{name} must be a whole number")
    try:
        before, after, rows, predictors = np.broadcast_arrays(*arrays.values())
    except ValueError:
        shapes = ", ".join(f"{name} {values.shape}" for name, values in arrays.items())
        raise ValueError(f"the shapes do not broadcast: {shapes}") from None
    if (rows - predictors < 3).any():
        raise ValueError("n must be at least k + 3, to leave a residual degree of freedom")
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return (before - after) / (after / (rows - predictors - 2))
