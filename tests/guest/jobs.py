"""Work for subprocesses. Answers are plain lists, to compare with the same call made by the test itself."""

import numpy as np

import fastfwd as ff


def problem(n, p, dtype="float64", seed=0):
    """Counts of 0, 1 and 2, which every dtype holds exactly."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (n, p), np.int8)
    return X.astype(dtype), X[:, :20] @ rng.normal(size=20) + rng.normal(size=n)


def small(dtype="float64"):
    return ff.forward_select(*problem(100, 200, dtype), size=15).selected.tolist()


def wide(dtype="float64", seed=0):
    """Large enough for helper threads and for screening in float32."""
    return ff.forward_select(*problem(300, 8000, dtype, seed), size=40, n_threads=2).selected.tolist()


def selections(seed=0):
    whole_path = ff.entry_order(*problem(400, 300, seed=seed), n_threads=2).tolist()
    return [wide(seed=seed), whole_path]


def everything(seed=0):
    X, y = problem(300, 120, seed=seed)
    many = ff.forward_select_many(X, X[:, :40] + y[:, None], size=5, n_threads=2)
    filtered = ff.knockoff_filter(X, y, fdr=0.3, n_copies=2, rng=seed, n_threads=2)
    return [*selections(seed), [fit.selected.tolist() for fit in many], filtered.selected.tolist()]
