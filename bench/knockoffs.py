"""Speed and memory of the knockoff filter, beside knockpy and the machine's floors.

`python -m bench.knockoffs` runs every job; the last takes minutes. Name jobs to run only those.
"""

import argparse
import io
import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from multiprocessing.synchronize import Event

import numpy as np

import fastfwd as ff
from bench.timing import best_seconds, format_seconds, print_table

N, P, LARGE_P = 1000, 500, 100_000


def problem(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    X = ff.make_design(n, p, rng=0)
    return X, ff.make_response(X, 50, 0.2, rng=0)[0]


def faster(job: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object], target: int) -> list[str]:
    with redirect_stdout(io.StringIO()):  # knockpy reports its progress
        own, other = best_seconds(ours), best_seconds(theirs, budget=0, min_runs=2)
    return [job, format_seconds(own), f"{peer}: {format_seconds(other)}", f"{other / own:.0f}x faster", f"{target}x"]


def knockpy_filter(X: np.ndarray, y: np.ndarray, cov: np.ndarray | None = None, **options: object) -> None:
    from knockpy import KnockoffFilter

    KnockoffFilter(ksampler="gaussian", fstat="lasso", knockoff_kwargs=options).forward(X, y, Sigma=cov, fdr=0.1)


def default() -> list[str]:
    X, y = problem(N, P)
    ours, theirs = partial(ff.knockoff_filter, X, y, rng=0), partial(knockpy_filter, X, y)
    return faster(f"Default filter, {N} x {P}", ours, "knockpy's default", theirs, 20)


def replicate() -> list[str]:
    (X, y), cov = problem(N, P), ff.make_covariance(P)
    sampler = ff.GaussianKnockoffs(cov)
    ours = partial(ff.knockoff_filter, X, y, sampler, rng=0)
    theirs = partial(knockpy_filter, X, y, cov, S=np.diag(sampler.s))
    return faster(f"Replicate with a ready sampler, {N} x {P}", ours, "knockpy with S given", theirs, 50)


def solver() -> list[str]:
    from knockpy.smatrix import compute_smatrix

    cov = ff.make_covariance(1400)
    # By default knockpy cuts a matrix this large into blocks, which is quicker than its exact solve.
    theirs = partial(compute_smatrix, cov, method="maxent")
    return faster("Maximum-entropy s, p = 1400", partial(ff.GaussianKnockoffs, cov), "knockpy", theirs, 20)


def large_factors(n: int, p: int) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    d, U = rng.uniform(0.5, 1.5, p), rng.standard_normal((p, 10)) / 10**0.5
    X = rng.standard_normal((n, p))
    for row in X:
        row[:] = row * np.sqrt(d) + U @ rng.standard_normal(10)
    y = ff.make_response(X, 50, 0.4, rng=0)[0]
    return lambda: ff.knockoff_filter(X, y, ff.GaussianKnockoffs.from_factors(d, U), rng=0)


def large_default(n: int, p: int) -> Callable[[], object]:
    return partial(ff.knockoff_filter, *problem(n, p), rng=0)


def time_and_peak(make: Callable[[int, int], Callable[[], object]]) -> tuple[float, float]:
    """Seconds for one call after a smaller warm-up, and the process's peak gigabytes, X included."""
    make(N, LARGE_P // 5)()
    call, start = make(N, LARGE_P), time.perf_counter()
    call()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak / 1e9


def against_floor(job: str, make: Callable, name: str, floor: float, target: str) -> list[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
        seconds, peak = fresh.submit(time_and_peak, make).result()
    ours = f"{format_seconds(seconds)}, peak {peak:.1f} GB"
    return [job, ours, f"{name}: {format_seconds(floor)}", f"{seconds / floor:.2g}x as long", target]


def factors() -> list[str]:
    floor = best_seconds(lambda: np.random.default_rng(0).standard_normal((N, LARGE_P)), budget=0)
    job = f"Filter with from_factors, {N} x {LARGE_P:,}, 10 factors"
    return against_floor(job, large_factors, "drawing the normals", floor, "at most 8x; 3.5 GB")


def estimated() -> list[str]:
    part = np.random.default_rng(0).standard_normal((N, LARGE_P // 20), np.float32)
    floor = 20**2 * best_seconds(lambda: part.T @ part)
    job = f"Default filter, {N} x {LARGE_P:,}"
    return against_floor(job, large_default, "one float32 X'X, scaled from p / 20", floor, "at most 3x; 5 GB")


def at_most(job: str, ours: Callable[[], object], name: str, floor: Callable[[], object], target: float) -> list[str]:
    own, other = best_seconds(ours), best_seconds(floor)
    return [
        job,
        format_seconds(own),
        f"{name}: {format_seconds(other)}",
        f"{own / other:.2g}x as long",
        f"at most {target}x",
    ]


def against_gram(n: int, p: int, dtype: type, target: float) -> list[str]:
    X, y = problem(n, p)
    ours, same = partial(ff.knockoff_filter, X, y, rng=0), X.astype(dtype)
    return at_most(f"Default filter, {n:,} x {p:,}", ours, f"{dtype.__name__} X'X", lambda: same.T @ same, target)


def pooled(n: int, p: int, target: float) -> list[str]:
    default = partial(ff.knockoff_filter, *problem(n, p), rng=0)
    return at_most(f"Pooled default, {n:,} x {p:,}", default, "one copy", partial(default, n_copies=1), target)


def by_hand(n: int, p: int) -> list[str]:
    (X, y), sampler = problem(n, p), ff.GaussianKnockoffs(ff.make_covariance(p))

    def parts() -> np.ndarray:
        return np.flatnonzero((W := ff.stat_coef_diff(X, sampler.sample(X, 0), y)) >= ff.knockoff_threshold(W))

    ours = partial(ff.knockoff_filter, X, y, sampler, rng=0)
    return at_most(f"Filter with a ready sampler, {n} x {p}", ours, "its parts by hand", parts, 1.2)


def knockpy_groups(X: np.ndarray, y: np.ndarray, groups: np.ndarray, ready: Event) -> None:
    from knockpy import KnockoffFilter

    ready.set()
    KnockoffFilter(ksampler="gaussian", fstat="lasso").forward(X, y, groups=groups + 1, fdr=0.1)


def grouped() -> list[str]:
    """knockpy takes minutes, so it is stopped at twice the target."""
    X, groups = ff.make_design(1800, 600, "block", 0.8, rng=0), np.arange(600) // 5
    y = ff.make_response(X, 100, 0.2, rng=0)[0]
    own = best_seconds(partial(ff.knockoff_filter, X, y, groups=groups, rng=0))
    context = multiprocessing.get_context("forkserver")
    peer = context.Process(target=knockpy_groups, args=(X, y, groups, ready := context.Event()))
    peer.start()
    ready.wait(60)
    start = time.perf_counter()
    peer.join(200 * own)
    other, bound = time.perf_counter() - start, "over " * peer.is_alive()
    assert not peer.exitcode
    peer.kill()
    against = f"knockpy's group knockoffs: {bound}{format_seconds(other)}"
    return ["Groups of five, 1800 x 600", format_seconds(own), against, f"{bound}{other / own:.0f}x faster", "100x"]


JOBS: dict[str, Callable[[], list[str]]] = {
    "default": default,
    "replicate": replicate,
    "solver": solver,
    "tallest": partial(against_gram, 90_000, 230, np.float64, 5),
    "tall": partial(against_gram, 24_000, 450, np.float64, 5),
    "pooled-tallest": partial(pooled, 90_000, 230, 2),
    "pooled": partial(pooled, N, P, 2.5),
    "by-hand-small": partial(by_hand, 100, 50),
    "by-hand": partial(by_hand, 300, 150),
    "grouped": grouped,
    "large": partial(against_gram, 8000, 14_000, np.float32, 1.5),
    "factors": factors,
    "estimated": estimated,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="job", help=", ".join(JOBS))
    warnings.simplefilter("ignore")  # knockpy's lasso warns about convergence
    names = parser.parse_args().jobs or JOBS
    print_table(["Job", "fastfwd", "Against", "Ratio", "Target"], (JOBS[name]() for name in names))
