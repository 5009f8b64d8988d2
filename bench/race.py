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


RACES = [
    Race("forward_select", "partial_f", 80, 200, 40, 2),
    Race("forward_select", "partial_f", 500, 1000, 50, 3),
    Race("forward_select", "partial_f", 1000, 50_000, 100, 8),
    Race("forward_select", "partial_f", 100_000, 500, 100, 2),
    Race("forward_select", "partial_f", 3000, 2000, 2000, 12),
    Race("statistic, omp=False", "mp", 3000, 2000, 2000, 6),
    Race("statistic, omp=True", "omp", 3000, 2000, 2000, 12),
    Race("statistic, omp=True", "omp", 1000, 10_000, 900, 5),  # the peers stop at 900; ours runs to the end
    Race("forward_select_many", "partial_f", 500, 1000, 25, 2, n_responses=5000),
]


def problem(n, p, n_responses=1, seed=0):
    """Independent normal columns, ten of which have coefficient 1, and unit noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    signal = X[:, rng.choice(p, min(p, 10), replace=False)].sum(axis=1)
    return X, (signal[:, None] + rng.standard_normal((n, n_responses))).squeeze()


def product_rate():
    """Float64 operations per second in a large NumPy matrix product."""
    A, B = np.random.default_rng(0).standard_normal((2, 2500, 2500))
    return 2 * 2500**3 / best_seconds(lambda: A @ B)


def our_call(race, X, y):
    if race.job.startswith("statistic"):
        originals, knockoffs = (half.copy() for half in np.hsplit(X, 2))
        return lambda: ff.stat_forward_selection(originals, knockoffs, y, omp=race.rule == "omp")
    select = ff.forward_select if race.n_responses == 1 else ff.forward_select_many
    return lambda: select(X, y, size=race.steps)


def check_agreement(race, X, y, peer):
    """The same columns under the peer's rule. Every rule takes all columns in the end, so stop short of that."""
    steps, response = min(race.steps, race.p // 10 + 20, race.n // 2), y if y.ndim == 1 else y[:, -1]
    ours = ff.entry_order(X, response, peers.RULE_OF[peer], steps)
    if set(ours) != set(peer(X, response, steps)):
        raise SystemExit(f"{peers.NAME_OF[peer]} disagrees on {race}")


def run(race, rate):
    X, y = problem(race.n, race.p, race.n_responses)
    rivals = [peers.numpy_matching_pursuit] if race.rule == "mp" else peers.contenders(race.n, race.p, race.steps)
    rivals = rivals if race.n_responses == 1 else [peers.spams_omp]
    times = {peer: best_seconds(lambda peer=peer: peer(X, y, race.steps), min_runs=2) for peer in rivals}
    fastest, call = min(times, key=times.get), our_call(race, X, y)
    call()
    ours = best_seconds(call)
    check_agreement(race, X, y, fastest)
    # The least work that scores every column at every step: a Gram row a step, or the symmetric whole.
    operations = race.n * race.p * (min(2 * race.steps * race.n_responses, race.p) + 2 * race.n_responses)
    return (
        race.job + (f", {race.n_responses} responses" if race.n_responses > 1 else ""),
        f"{race.n:,} x {race.p:,}, {race.steps}",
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
    header = ["Job", "n x p, steps", "fastfwd", "Fastest peer", "Ratio", "Target", "Share of rate", "Peak memory"]
    print_table(header, (run(race, rate) for race in chosen))
