"""Time the public functions over seeded random shapes, and print the worst ratios.

`python -m bench.sweep [--cases 200] [--seed 0] [--jobs forward_select ...]`

Functions with a peer are raced against the fastest, which gets the same array and computes in float64. The others
are set against a floor: the least that NumPy needs for the reading, sorting, drawing or multiplying they must do.
"""

import argparse
import math
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import fastfwd as ff
from bench import peers
from bench.timing import best_seconds, format_seconds, print_table

MAX_ELEMENTS = 10**8  # the peers hold two more float64 copies
MAX_PEER_WORK = 3 * 10**9  # elements times steps


class Case(NamedTuple):
    job: str
    n: int
    p: int
    steps: int
    order: str
    dtype: str
    correlation: str
    n_threads: int


def log_uniform(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def draw_case(rng, job):
    while True:
        n, p = log_uniform(rng, 30, 10**6), 2 * log_uniform(rng, 3, 5 * 10**5)
        longest = min(n - 2, p)
        steps = longest if rng.random() < 0.35 else min(longest, log_uniform(rng, 3, 100))
        work = n * p * steps * (N_RESPONSES if job == "forward_select_many" else 1)
        if n * p <= MAX_ELEMENTS and work <= MAX_PEER_WORK:
            forms = ["CF", ["float64", "float32", "int8"], ["weak", "ar1 0.99", "equi 0.99"], [1, 2]]
            return Case(job, n, p, steps, *(form[rng.integers(len(form))] for form in forms))


def data_for(case, seed):
    kind, rho = ("ar1", 0.2) if case.correlation == "weak" else case.correlation.split()
    X = ff.make_design(case.n, case.p, kind, float(rho), rng=seed)
    if case.dtype == "int8":
        X = np.clip(np.rint(30 * X, out=X), -127, 127, out=X)
    X = np.asarray(X, case.dtype, order=case.order)
    rng = np.random.default_rng(seed)
    signals = X[:, rng.choice(case.p, min(case.p // 2, 10), replace=False)].astype(float)
    return X, signals / signals.std(axis=0) @ rng.choice([-1.0, 1.0], signals.shape[1]) + rng.standard_normal(
        case.n
    )


def greedy_peers(case, X, y):
    return {
        peers.NAME_OF[peer]: lambda peer=peer: peer(X, y, case.steps, case.n_threads)
        for peer in peers.contenders(case.n, case.p, case.steps)
    }


def halves(case, X):
    return (np.array(half, order=case.order) for half in np.hsplit(X, 2))


def forward_select(case, X, y):
    return lambda: ff.forward_select(X, y, size=case.steps, n_threads=case.n_threads), greedy_peers(
        case, X, y
    )


def default_rule(case, X, y):
    """The peers are told how many steps the rule took."""
    steps = max(1, ff.forward_select(X, y).n_steps)
    return lambda: ff.forward_select(X, y, n_threads=case.n_threads), greedy_peers(
        case._replace(steps=steps), X, y
    )


def entry_order(case, X, y):
    return lambda: ff.entry_order(X, y, "omp", case.steps, n_threads=case.n_threads), greedy_peers(case, X, y)


def stat_partial_f(case, X, y):
    A, B = halves(case, X)
    return lambda: ff.stat_partial_f(A, B, y, max_steps=case.steps, n_threads=case.n_threads), greedy_peers(
        case, X, y
    )


def stat_forward_selection(case, X, y):
    A, B = halves(case, X)
    rivals = {"NumPy loop": lambda: peers.numpy_matching_pursuit(X, y, case.steps)}
    return lambda: ff.stat_forward_selection(A, B, y, max_steps=case.steps, n_threads=case.n_threads), rivals


N_RESPONSES = 50


def forward_select_many(case, X, y):
    Y = y[:, None] + np.random.default_rng(0).standard_normal((case.n, N_RESPONSES))
    rivals = {"SPAMS": lambda: peers.spams_omp(X, Y, case.steps, case.n_threads)}
    return lambda: ff.forward_select_many(X, Y, size=case.steps, n_threads=case.n_threads), rivals


RACED = [
    forward_select,
    default_rule,
    entry_order,
    stat_partial_f,
    stat_forward_selection,
    forward_select_many,
]
JOBS = {job.__name__: job for job in RACED}


def run(case, seed):
    """The ratio, and a row for the table."""
    ours, rivals = JOBS[case.job](case, *data_for(case, seed))
    with threadpool_limits(case.n_threads):
        times = {name: best_seconds(rival, budget=0.05, min_runs=2) for name, rival in rivals.items()}
        ours()
        seconds, fastest = best_seconds(ours, budget=0.05), min(times, key=times.get)
    ratio = times[fastest] / seconds
    shape = f"{case.n:,} x {case.p:,}, {case.steps}"
    against = f"{fastest}, {format_seconds(times[fastest])}"
    return ratio, (
        case.job,
        shape,
        " ".join(map(str, case[4:])),
        format_seconds(seconds),
        against,
        f"{ratio:.2f}x",
    )


def report(results, n_worst):
    ratios = np.array([ratio for ratio, _ in results])
    print_table(
        ["Job", "n x p, steps", "Order, dtype, correlation, threads", "fastfwd", "Against", "Ratio"],
        (row for _, row in sorted(results)[:n_worst]),
    )
    print(
        f"\n{len(ratios)} cases: median {np.median(ratios):.1f}x, {np.mean(ratios >= 2):.0%} at 2x or more, "
        f"{np.sum(ratios < 1)} below 1x\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--worst", type=int, default=12)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    cases = [draw_case(rng, arguments.jobs[i % len(arguments.jobs)]) for i in range(arguments.cases)]
    report([run(case, seed) for seed, case in enumerate(cases)], arguments.worst)
