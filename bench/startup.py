"""What a new process pays for its import and its first result, and how soon Ctrl-C is obeyed.

`python -m bench.startup [warm] [cold] [interrupt]`. Cold calls are set against those of release 0.1.0, from git.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time

from bench.timing import best_seconds, format_seconds, print_table

RELEASE = "7bbc512"
SMALL = """
import numpy as np, fastfwd as ff
rng = np.random.default_rng(0)
X, y = rng.normal(size=(100, 200)), rng.normal(size=100)
"""
FIRST_CALLS = {
    "forward_select": SMALL + "ff.forward_select(X, y + X[:, 0]).coef",
    "forward_select, 300 x 8000": SMALL
    + "ff.forward_select(rng.normal(size=(300, 8000)), rng.normal(size=300), size=30)",
    "stat_partial_f": SMALL + "ff.stat_partial_f(X[:, :100], X[:, 100:], y)",
    "knockoff_filter": SMALL + "ff.knockoff_filter(X, y, rng=0)",
}
LONG_CALLS = {
    "Whole path, 4000 x 20,000": ("(4000, 20_000)", "ff.entry_order(X, y)"),
    "Whole path, 100,000 x 2000": ("(100_000, 2000)", "ff.entry_order(X, y)"),
    "Whole path, 6000 x 5000": ("(6000, 5000)", "ff.entry_order(X, y)"),
    "5000 responses": ("(2000, 7000)", "ff.forward_select_many(X[:, :2000], X[:, 2000:], size=200)"),
    "Default filter, 2000 x 3000": ("(2000, 3000)", "ff.knockoff_filter(X, y, n_copies=20, rng=0)"),
    "Default filter, 1000 x 40,000": ("(1000, 40_000)", "ff.knockoff_filter(X, y, rng=0)"),
    "Sampler, p = 4000": ("(1, 4000)", "ff.GaussianKnockoffs(ff.make_covariance(X.shape[1]))"),
}
WATCH_SECONDS = 5.0
# Python raises KeyboardInterrupt at the moment when it would run any signal's handler.
WATCH = """
import signal, time, numpy as np, fastfwd as ff
rng = np.random.default_rng(0)
X = rng.integers(0, 3, {shape}, np.int8)
y = X[:, :50] @ rng.normal(size=50) + rng.normal(size=len(X))
moments = [time.perf_counter()]

def note(*_):
    moments.append(time.perf_counter())
    if moments[-1] - moments[0] > {seconds}:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, note)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
try:
    {call}
except KeyboardInterrupt:
    pass
signal.setitimer(signal.ITIMER_REAL, 0)
print(np.diff([*moments, time.perf_counter()]).max())
"""


def run(code, cwd=None, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=cwd, env=os.environ | variables, text=True)


def versus(job, code, baseline, target):
    ours, theirs = best_seconds(lambda: run(code)), best_seconds(lambda: run(baseline))
    return (job, format_seconds(ours), f"`{baseline}`: {format_seconds(theirs)}", f"{ours / theirs:.2f}x", target)


def warm_rows():
    yield versus("`import fastfwd`", "import fastfwd", "import numpy", "at most 1.5x")
    for name, code in FIRST_CALLS.items():
        yield versus(f"First result, warm cache: {name}", code, "import numba, scipy.linalg", "at most 2.5x")


def cold_seconds(code, checkout=None):
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        run(code, checkout, NUMBA_CACHE_DIR=cache)
        return time.perf_counter() - start


def cold_rows():
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", RELEASE, "fastfwd"])
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        for name, code in FIRST_CALLS.items():
            ours, theirs = map(
                min, zip(*[(cold_seconds(code), cold_seconds(code, release)) for _ in range(3)], strict=True)
            )
            against = f"0.1.0: {format_seconds(theirs)}"
            yield (
                f"First result, cold cache: {name}",
                format_seconds(ours),
                against,
                f"{ours / theirs:.2f}x",
                "at most 0.5x",
            )
    yield "`precompile()`", format_seconds(cold_seconds("import fastfwd; fastfwd.precompile()")), "", "", ""


def interrupt_rows():
    for name, (shape, call) in LONG_CALLS.items() if hasattr(signal, "setitimer") else ():
        wait = float(run(WATCH.format(shape=shape, call=call, seconds=WATCH_SECONDS)))
        yield (f"Longest wait for Ctrl-C in the first {WATCH_SECONDS:g} s: {name}", format_seconds(wait), "", "", "1 s")


PARTS = {"warm": warm_rows, "cold": cold_rows, "interrupt": interrupt_rows}

if __name__ == "__main__":
    chosen = sys.argv[1:] or PARTS
    print_table(["Job", "fastfwd", "Against", "Ratio", "Target"], (row for part in chosen for row in PARTS[part]()))
