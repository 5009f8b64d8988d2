"""Simulation studies: against a knockpy loop, on two workers, and the runner's own cost."""

import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from joblib.externals.loky import get_reusable_executor

import fastfwd as ff
from bench.timing import best_seconds, format_seconds, print_table

N, P, N_SIGNALS, AMPLITUDE = 300, 150, 25, 0.3
N_REPLICATES, N_PEER_REPLICATES, N_EMPTY = 1000, 20, 100_000
COVARIANCE = ff.make_covariance(P, "ar1", 0.5)


def simulate(rng):
    X = ff.make_design(N, P, "ar1", 0.5, rng=rng)
    return X, ff.make_response(X, N_SIGNALS, AMPLITUDE, rng=rng)[0]


def scores(selected):
    return dict(zip(("power", "fdp"), ff.evaluate(selected, range(N_SIGNALS)), strict=True))


def our_trial(sampler, rng):
    return scores(ff.knockoff_filter(*simulate(rng), sampler, rng=rng).selected)


def knockpy_loop(S):
    from knockpy import KnockoffFilter

    rng = np.random.default_rng(0)
    for _ in range(N_PEER_REPLICATES):
        X, y = simulate(rng)
        flags = KnockoffFilter().forward(X, y, mu=np.zeros(P), Sigma=COVARIANCE, knockoff_kwargs={"S": S})
        scores(np.flatnonzero(flags))


def empty_trial(rng):
    return {}


def run_empty():
    with tempfile.TemporaryDirectory() as folder:
        return ff.run_study(empty_trial, {}, N_EMPTY, seed=0, checkpoint=Path(folder, "s.db"), progress=False)


def rows():
    sampler = ff.GaussianKnockoffs(COVARIANCE)
    study = partial(ff.run_study, partial(our_trial, sampler), {}, N_REPLICATES, seed=0, progress=False)
    assert study(n_jobs=2).records == study().records
    one, two = (best_seconds(partial(study, n_jobs=n_jobs)) for n_jobs in (1, 2))
    get_reusable_executor(reuse=True).shutdown()
    start = time.perf_counter()
    study(n_jobs=2)
    two_cold = time.perf_counter() - start
    peer = best_seconds(partial(knockpy_loop, np.diag(sampler.s)), min_runs=2) * N_REPLICATES / N_PEER_REPLICATES

    def row(job, ours, against, theirs, target):
        return (job, format_seconds(ours), f"{against}: {format_seconds(theirs)}", f"{theirs / ours:.3g}x", target)

    job = f"FDR study, {N} x {P}, {N_REPLICATES} replicates, one worker"
    yield row(job, one, f"knockpy with S given, scaled from {N_PEER_REPLICATES} replicates", peer, "50x")
    yield row("The same on two running workers", two, "the same knockpy loop", peer, "50x")
    yield row("The same on two running workers", two, "one worker with one thread", one, "1.8x")
    yield row("The same, counting the workers' start", two_cold, "one worker with one thread", one, "")

    each = format_seconds(best_seconds(run_empty, min_runs=2) / N_EMPTY)
    yield f"Runner with a checkpoint, {N_EMPTY:,} empty trials", f"{each} a replicate", "", "", "under 0.2 ms"
    tracemalloc.start()
    finished = run_empty()
    held, peak = (size / len(finished.records) for size in tracemalloc.get_traced_memory())
    tracemalloc.stop()
    yield "Peak memory of that run", f"{peak:.0f} B a replicate", f"its records: {held:.0f} B", "", ""


if __name__ == "__main__":
    print_table(["Job", "fastfwd", "Against", "Ratio", "Target"], rows())
