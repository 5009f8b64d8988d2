"""Simulate a data set, then run forward selection and the knockoff filter on it."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import fastfwd as ff


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m fastfwd", description=__doc__)
    parser.add_argument("-n", type=int, default=500, help="rows (default: %(default)s)")
    parser.add_argument("-p", type=int, default=1000, help="columns (default: %(default)s)")
    parser.add_argument("--signals", type=int, default=20, help="true variables (default: %(default)s)")
    parser.add_argument("--amplitude", type=float, default=0.5, help="their size (default: %(default)s)")
    parser.add_argument("--fdr", type=float, default=0.1, help="the filter's target (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="(default: %(default)s)")
    parser.add_argument("--version", action="version", version=f"fastfwd {ff.__version__}")
    return parser


def _report(call: Callable[[], Any], truth: np.ndarray) -> None:
    """Print the result and its accuracy. A second call is timed apart from loading and compiling."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    power, fdp = ff.evaluate(result.selected, truth)
    print(f"\n{result}\nPower {power:.2f}, false discovery proportion {fdp:.2f}.")
    print(f"Time: {1e3 * seconds[1]:.1f} ms (first call, with loading or compiling: {seconds[0]:.1f} s)", flush=True)


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    try:
        X = ff.make_design(options.n, options.p, "ar1", 0.5, rng=options.seed)
        y, beta = ff.make_response(X, options.signals, options.amplitude, rng=options.seed)
        print(
            f"Simulated {options.n} rows of {options.p} AR(1) variables; y depends on the first {options.signals}.",
            flush=True,
        )
        _report(lambda: ff.forward_select(X, y), np.flatnonzero(beta))
        _report(lambda: ff.knockoff_filter(X, y, fdr=options.fdr, rng=options.seed), np.flatnonzero(beta))
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
