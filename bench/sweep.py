"""Time the public functions over seeded random shapes, and print the worst ratios.

`python -m bench.sweep [--cases 30] [--seed 0] [--jobs forward_select ...]`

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


def suits(job, n, p):
    """Keeps to the shapes that a job accepts, and that it and its floor finish in seconds."""
    if job == "fixed_knockoffs":
        return n > 2 * p and n * p * p <= MAX_PEER_WORK
    if job == "default_filter":
        return n * p * p <= 10 * MAX_PEER_WORK and p <= 10_000
    return True


def draw_case(rng, job):
    while True:
        n, p = log_uniform(rng, 30, 10**6), 2 * log_uniform(rng, 3, 5 * 10**5)
        longest = min(n - 2, p)
        steps = longest if rng.random() < 0.35 else min(longest, log_uniform(rng, 3, 100))
        work = n * p * steps * (N_RESPONSES if job == "forward_select_many" else 1)
        if n * p <= MAX_ELEMENTS and work <= MAX_PEER_WORK and suits(job, n, p):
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
    return X, signals / signals.std(axis=0) @ rng.choice([-1.0, 1.0], signals.shape[1]) + rng.standard_normal(case.n)


def greedy_peers(case, X, y):
    return {
        peers.NAME_OF[peer]: lambda peer=peer: peer(X, y, case.steps, case.n_threads)
        for peer in peers.contenders(case.n, case.p, case.steps)
    }


def halves(case, X):
    return (np.array(half, order=case.order) for half in np.hsplit(X, 2))


def forward_select(case, X, y):
    return lambda: ff.forward_select(X, y, size=case.steps, n_threads=case.n_threads), greedy_peers(case, X, y)


def default_rule(case, X, y):
    """The peers are told how many steps the rule took."""
    steps = max(1, ff.forward_select(X, y).n_steps)
    return lambda: ff.forward_select(X, y, n_threads=case.n_threads), greedy_peers(case._replace(steps=steps), X, y)


def entry_order(case, X, y):
    return lambda: ff.entry_order(X, y, "omp", case.steps, n_threads=case.n_threads), greedy_peers(case, X, y)


def stat_partial_f(case, X, y):
    A, B = halves(case, X)
    return lambda: ff.stat_partial_f(A, B, y, max_steps=case.steps, n_threads=case.n_threads), greedy_peers(case, X, y)


def stat_forward_selection(case, X, y):
    A, B = halves(case, X)
    rivals = {"NumPy loop": lambda: peers.numpy_matching_pursuit(X, y, case.steps)}
    return lambda: ff.stat_forward_selection(A, B, y, max_steps=case.steps, n_threads=case.n_threads), rivals


N_RESPONSES = 50


def forward_select_many(case, X, y):
    Y = y[:, None] + np.random.default_rng(0).standard_normal((case.n, N_RESPONSES))
    rivals = {"SPAMS": lambda: peers.spams_omp(X, Y, case.steps, case.n_threads)}
    return lambda: ff.forward_select_many(X, Y, size=case.steps, n_threads=case.n_threads), rivals


def score_candidates(case, X, y):
    model, vectors = range(min(case.steps, 20)), np.ones((min(case.steps, 20) + 1, case.n))
    floor = {"scale and multiply": lambda: vectors @ peers.standardized(X, y, "K")[0]}
    return lambda: ff.score_candidates(X, y, model, n_threads=case.n_threads), floor


def partial_f(case, X, y):
    rss = 1 + np.abs(X[0], dtype=float)
    return lambda: ff.partial_f(200.0, rss, case.n, 1), {"the formula": lambda: (200 - rss) / (rss / case.n)}


def knockoff_threshold(case, X, y):
    W = X[0].astype(float)
    return lambda: ff.knockoff_threshold(W), {"a sort": lambda: np.sort(W)}


def evaluate(case, X, y):
    selected, truth = np.arange(0, case.p, 2), np.arange(0, case.p, 3)
    return lambda: ff.evaluate(selected, truth), {"an intersection": lambda: np.isin(selected, truth).mean()}


def drawing(case):
    return {"n x p normals": lambda: np.random.default_rng(0).standard_normal((case.n, case.p))}


def make_design(case, X, y):
    return lambda: ff.make_design(case.n, case.p, rng=0), drawing(case)


def make_response(case, X, y):
    def floor():
        return X[:, :3] @ np.ones(3) + np.random.default_rng(0).standard_normal(case.n)

    return lambda: ff.make_response(X, 3, 1.0, rng=0), {"a product and n normals": floor}


def factor_sampler(case):
    return ff.GaussianKnockoffs.from_factors(np.ones(case.p), np.random.default_rng(0).normal(size=(case.p, 3)))


def sample(case, X, y):
    sampler = factor_sampler(case)
    return lambda: sampler.sample(X, rng=0, n_threads=case.n_threads), drawing(case)


def filter_with_sampler(case, X, y):
    sampler = factor_sampler(case)
    return lambda: ff.knockoff_filter(X, y, sampler, rng=0, n_threads=case.n_threads), drawing(case)


def gram_and_drawing(case, X):
    copy, (draw,) = X.astype(np.float32), drawing(case).values()
    return {"float32 X'X and n x p normals": lambda: (copy.T @ copy, draw())}


def default_filter(case, X, y):
    return lambda: ff.knockoff_filter(X, y, rng=0, n_threads=case.n_threads), gram_and_drawing(case, X)


def fixed_knockoffs(case, X, y):
    floor = {"a QR factorisation": lambda: np.linalg.qr(np.hstack([X, X[::-1]], dtype=float))}
    return lambda: ff.fixed_knockoffs(X, rng=0), floor


def stat_coef_diff(case, X, y):
    A, B = halves(case, X)
    return lambda: ff.stat_coef_diff(A, B, y, n_threads=case.n_threads), {
        "scaling": lambda: peers.standardized(X, y, "K")
    }


RACED = [forward_select, default_rule, entry_order, stat_partial_f, stat_forward_selection, forward_select_many]
FLOORED = [
    score_candidates, partial_f, knockoff_threshold, evaluate, make_design, make_response, sample,
    filter_with_sampler, default_filter, fixed_knockoffs, stat_coef_diff,
]  # fmt: skip
JOBS = {job.__name__: job for job in RACED + FLOORED}


def run(case, seed):
    """The ratio, the other side's time, and a row for the table."""
    ours, rivals = JOBS[case.job](case, *data_for(case, seed))
    with threadpool_limits(case.n_threads):
        times = {name: best_seconds(rival, budget=0.05, min_runs=2) for name, rival in rivals.items()}
        ours()
        seconds, fastest = best_seconds(ours, budget=0.05, min_runs=2), min(times, key=times.get)
    ratio, shape = times[fastest] / seconds, f"{case.n:,} x {case.p:,}, {case.steps}"
    against, form = f"{fastest}, {format_seconds(times[fastest])}", " ".join(map(str, case[4:]))
    return ratio, times[fastest], (case.job, shape, form, format_seconds(seconds), against, f"{ratio:.2g}x")


def report(results, n_worst):
    header = ["Job", "n x p, steps", "Order, dtype, correlation, threads", "fastfwd", "Against", "Ratio"]
    print_table(header, (row for *_, row in sorted(results)[:n_worst]))
    print()
    ratios, times = np.array([result[:2] for result in results]).T
    bands = {
        "under 1 ms": ratios[times < 1e-3],
        "1 ms to 100 ms": ratios[(times >= 1e-3) & (times < 0.1)],
        "over 100 ms": ratios[times >= 0.1],
        "any time": ratios,
    }
    print_table(
        ["The other side takes", "Cases", "Median ratio", "At 2x or more", "Below 1x"],
        (
            (name, len(band), f"{np.median(band):.2g}x", f"{np.mean(band >= 2):.0%}", np.sum(band < 1))
            for name, band in bands.items()
            if len(band)
        ),
    )
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=30, help="for each raced job; a fifth as many for the rest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--worst", type=int, default=10, help="rows to print")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    for jobs, count in (RACED, arguments.cases), (FLOORED, -(-arguments.cases // 5)):
        rng = np.random.default_rng(arguments.seed)
        names = [job.__name__ for job in jobs if job.__name__ in arguments.jobs]
        cases = [draw_case(rng, name) for _ in range(count) for name in names]
        if cases:
            report([run(case, seed) for seed, case in enumerate(cases)], arguments.worst)
