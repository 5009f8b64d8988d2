"""Time the public functions over seeded random shapes, and print the worst ratios.

`python -m bench.sweep [paths] [options] [floors] [--cases 25] [--seed 0] [--jobs forward_select ...]`
"""

import argparse
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from bench.sweep import floors, options, paths
from bench.sweep.cases import JOBS, data_for, draw_case
from bench.timing import best_seconds, format_seconds, print_table

PARTS = {"paths": (paths, 1), "options": (options, 4), "floors": (floors, 6)}  # and how many times fewer cases a job
N_ROUNDS = 3  # quick cases take turns, so that a slow moment of the machine does not fall on one side alone
BANDS = {
    "under 0.1 ms": (0, 1e-4, ""),
    "0.1 ms to 1 ms": (1e-4, 1e-3, "none below 1x"),
    "over 1 ms": (1e-3, np.inf, "90% at 2x"),
    "over 100 ms": (0.1, np.inf, "a median of 10x"),
}


def run(case, seed):
    """The ratio, the other side's time, and a row for the table."""
    with threadpool_limits(case.n_threads), warnings.catch_warnings(action="ignore"):
        ours, rivals = JOBS[case.job].prepare(case, *data_for(case, seed))
        ours()
        times, seconds = dict.fromkeys(rivals, np.inf), np.inf
        for _ in range(N_ROUNDS):
            for name, rival in rivals.items():
                times[name] = min(times[name], best_seconds(rival, budget=0.02, min_runs=2, settles=False))
            seconds = min(seconds, best_seconds(ours, budget=0.02, min_runs=2, settles=case.n_threads > 1))
            if max(seconds, *times.values()) > 0.1:
                break
    fastest = min(times, key=times.get)
    ratio, shape = times[fastest] / seconds, f"{case.n:,} x {case.p:,}, {case.steps}"
    against, form = f"{fastest}, {format_seconds(times[fastest])}", " ".join(map(str, case[4:]))
    return ratio, times[fastest], (case.job, shape, form, format_seconds(seconds), against, f"{ratio:.2g}x")


def report(results, n_worst, has_targets):
    header = ["Job", "n x p, steps", "Order, dtype, correlation, threads", "fastfwd", "Against", "Ratio"]
    print_table(header, [row for _, seconds, row in sorted(results) if seconds > 1e-4][:n_worst])
    print()
    ratios, times = np.array([result[:2] for result in results]).T
    print_table(
        ["The other side takes", "Cases", "Median ratio", "At 2x or more", "Below 1x", "Target"],
        (
            (
                name,
                len(own),
                f"{np.median(own):.2g}x",
                f"{np.mean(own >= 2):.0%}",
                np.sum(own < 1),
                target * has_targets,
            )
            for name, (low, high, target) in BANDS.items()
            if len(own := ratios[(low <= times) & (times < high)])
        ),
    )
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--cases", type=int, default=25, help="for each job of paths; the other parts have fewer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--worst", type=int, default=10, help="rows to print")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB")
    arguments = parser.parse_args()
    for module, fewer in map(PARTS.get, arguments.parts):
        rng = np.random.default_rng(arguments.seed)
        names = [name for name, job in JOBS.items() if job.prepare.__module__ == module.__name__]
        cases = [draw_case(rng, name) for _ in range(-(-arguments.cases // fewer)) for name in names]
        if results := [run(case, seed) for seed, case in enumerate(cases) if case.job in arguments.jobs]:
            report(results, arguments.worst, module is not floors)
