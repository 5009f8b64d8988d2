"""Race the peers on the headline shapes: `python -m bench.race [row numbers]`."""

import sys
from typing import NamedTuple

import numpy as np

import fastfwd as ff
from bench import peers
from bench.timing import best_seconds, format_seconds, peak_bytes, print_table


class Race(NamedTuple):
    job: str
    rule: str
    n: int
    p: int
    steps: int
    target: float
    n_responses: int = 1
    cov: str = "ar1"
    rho: float = 0.6


RACES = [
    Race("forward_select", "partial_f", 80, 200, 40, 2),
    Race("forward_select", "partial_f", 500, 1000, 50, 3),
    Race("forward_select", "partial_f", 1000, 50_000, 100, 8),
    Race("forward_select", "partial_f", 80_000, 550, 90, 3),
    Race("forward_select", "partial_f", 80_000, 550, 90, 3, rho=0.9),
    Race("forward_select", "partial_f", 80_000, 550, 90, 3, cov="equi", rho=0.5),
    Race("forward_select", "partial_f", 1_000_000, 30, 15, 3),
    Race("forward_select", "partial_f", 3000, 2000, 2000, 12),
    Race("statistic, omp=False", "mp", 3000, 2000, 2000, 6),
    Race("statistic, omp=True", "omp", 3000, 2000, 2000, 12),
    Race("statistic, omp=True", "omp", 1000, 10_000, 900, 5),  # the peers stop at 900; ours runs to the end
    Race("forward_select_many", "partial_f", 560, 900, 22, 2.5, n_responses=4000),
]


def problem(n, p, n_responses=1, seed=0, cov="ar1", rho=0.6):
    """Correlated normal columns in C order, ten of which have coefficient 1, and unit noise."""
    rng = np.random.default_rng(seed)
    X = np.ascontiguousarray(ff.make_design(n, p, cov, rho, rng=rng))
    signal = X[:, rng.choice(p, min(p, 10), replace=False)].sum(axis=1)
    return X, (signal[:, None] + rng.standard_normal((n, n_responses))).squeeze()


def product_rate():
    """Float64 operations per second in a large NumPy matrix product."""
    A, B = np.random.default_rng(0).standard_normal((2, 2500, 2500))
    return 2 * 2500**3 / best_seconds(lambda: A @ B)


def our_call(race, X, y):
    """The call to time. It reads what a user would."""
    if race.job.startswith("statistic"):
        originals, knockoffs = (half.copy() for half in np.hsplit(X, 2))
        return lambda: ff.stat_forward_selection(originals, knockoffs, y, omp=race.rule == "omp")

    def select():
        fit = ff.forward_select(X, y, size=race.steps)
        return fit.selected, fit.coef

    def select_many():
        fits = ff.forward_select_many(X, y, size=race.steps)
        return fits[-1].selected, fits.coef

    return select if race.n_responses == 1 else select_many


def check_agreement(race, X, y, result):
    """The timed call's first columns against a peer with its rule. Every rule takes all columns in the end."""
    steps, response = min(race.steps, race.p // 10 + 90, race.n // 2), y if y.ndim == 1 else y[:, -1]
    peer = {"partial_f": peers.spams_omp, "omp": peers.sklearn_omp, "mp": peers.numpy_matching_pursuit}[race.rule]
    theirs = peer(X, response, steps)
    if race.job.startswith("statistic"):
        early = np.flatnonzero(np.abs(result) > race.p - steps)  # the pairs with a column among the first steps
        agrees = set(early) == set(theirs % (race.p // 2))
    else:
        selected, coef = result
        fitted = X @ (coef if y.ndim == 1 else coef[[-1]].toarray()[0])
        slopes = np.corrcoef(X[:, selected[:steps]].T, response - fitted)[-1, :-1]  # 0 at the least-squares fit
        agrees = set(selected[:steps]) == set(theirs) and np.abs(slopes).max() < 1e-8
    if not agrees:
        raise SystemExit(f"{peers.NAME_OF[peer]} disagrees on {race}")


def run(race, rate):
    X, y = problem(race.n, race.p, race.n_responses, cov=race.cov, rho=race.rho)
    rivals = [peers.numpy_matching_pursuit] if race.rule == "mp" else peers.contenders(race.n, race.p, race.steps)
    rivals = rivals if race.n_responses == 1 else [peers.spams_omp]
    times = {peer: best_seconds(lambda peer=peer: peer(X, y, race.steps), min_runs=2) for peer in rivals}
    fastest, call = min(times, key=times.get), our_call(race, X, y)
    check_agreement(race, X, y, call())
    ours = best_seconds(call)
    # The least work that scores every column at every step: a Gram row a step, or the symmetric whole.
    operations = race.n * race.p * (min(2 * race.steps * race.n_responses, race.p) + 2 * race.n_responses)
    return (
        race.job + (f", {race.n_responses} responses" if race.n_responses > 1 else ""),
        f"{race.n:,} x {race.p:,}, {race.steps}",
        f"{race.cov} {race.rho}",
        format_seconds(ours),
        f"{peers.NAME_OF[fastest]}, {format_seconds(times[fastest])}",
        f"{times[fastest] / ours:.1f}x",
        f"{race.target}x",
        f"{operations / ours / rate:.0%}",
        f"{peak_bytes(call) / 1e6:.3g} MB of {X.nbytes / 1e6:.3g}",
    )


if __name__ == "__main__":
    rate = product_rate()
    print(f"Matrix-product rate: {rate / 1e9:.0f} GFLOP/s in float64\n")
    chosen = [RACES[int(number) - 1] for number in sys.argv[1:]] or RACES
    header = [
        "Job",
        "n x p, steps",
        "Correlation",
        "fastfwd",
        "Fastest peer",
        "Ratio",
        "Target",
        "Share of rate",
        "Peak memory",
    ]
    print_table(header, (run(race, rate) for race in chosen))
