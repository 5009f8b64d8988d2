"""Data whose rank runs out, beside full-rank data of the same shape: `python -m bench.rank [seed]`."""

import sys
from functools import partial

import numpy as np
from scipy import sparse

import fastfwd as ff
from bench.timing import best_seconds, format_seconds, print_table

TARGET = 3
SHAPES = [(100, 2000), (200, 20_000), (500, 1500), (600, 30_000), (3000, 600), (40_000, 200)]


def one_repeated_row(rng, X):
    return X[np.r_[0, : len(X) - 1]]


def bootstrap(rng, X):
    return X[rng.integers(len(X), size=len(X))]


def low_rank(rng, X):
    rank = min(X.shape) // 5
    return X[:, :rank] @ rng.normal(size=(rank, X.shape[1]))


def repeated_columns(rng, X):
    return np.ascontiguousarray(X[:, rng.integers(min(X.shape) // 2, size=X.shape[1])])


DEFECTS = [one_repeated_row, bootstrap, low_rank, repeated_columns]
JOBS = {
    "partial_f": ff.entry_order,
    "omp": partial(ff.entry_order, rule="omp"),
    "mp": partial(ff.entry_order, rule="mp"),
    "EBIC": ff.forward_select,
    "sparse": ff.entry_order,
}


def run(job, n, p, seed):
    """The time on full-rank data, then each defect's time as a multiple of it."""
    rng = np.random.default_rng(seed)
    X = ff.make_design(n, p, "ar1", 0.5, rng=rng)
    if job == "sparse":
        X *= rng.random((n, p)) < 0.05
    noise, seconds = rng.normal(size=n), []
    for data in [X, *(defect(rng, X) for defect in DEFECTS)]:
        y = data[:, :10].sum(axis=1) / data.std() + noise
        is_comparable = job != "sparse" or np.count_nonzero(data) < data.size / 4
        given = sparse.csc_array(data) if job == "sparse" else data
        seconds.append(best_seconds(partial(JOBS[job], given, y), 0.1, 2) if is_comparable else np.nan)
    ratios = ["" if np.isnan(time) else f"{time / seconds[0]:.1f}x" for time in seconds[1:]]
    return job, f"{n:,} x {p:,}", format_seconds(seconds[0]), *ratios


if __name__ == "__main__":
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    print(f"Target: at most {TARGET}x\n")
    header = ["Job", "n x p", "Full rank", *(defect.__name__.replace("_", " ") for defect in DEFECTS)]
    print_table(header, (run(job, n, p, seed) for job in JOBS for n, p in SHAPES))
