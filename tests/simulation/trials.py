"""Trials for the study tests, in a module that workers and subprocesses can import."""

import os
import signal
import time
from pathlib import Path

import numpy as np


def noisy(rng, mean, scale=1):
    draws = mean + scale * rng.standard_normal(5)
    return {"average": draws.mean(), "positive": np.sum(draws > 0), "first_wins": draws[0] > draws[1]}


def logged(rng, mean, log, seconds=0.0, stop_at=None, stop_with=signal.SIGKILL):
    """`noisy`, adding a line with its process id to `log`. Call number `stop_at` signals its own process."""
    with open(log, "a") as file:
        print(os.getpid(), file=file)
    if stop_at is not None and len(calls(log)) == stop_at:
        os.kill(os.getpid(), stop_with)
    time.sleep(seconds)
    return noisy(rng, mean)


def calls(log):
    return [int(line) for line in Path(log).read_text().split()] if Path(log).exists() else []


def numbers(rng, size):
    """The trial of the version 1 files in `stored`. Raw bits are the same in every NumPy."""
    bits = int(rng.bit_generator.random_raw())
    return {"bits": bits, "share": size * (bits / 2**64), "odd": bits % 2 == 1, "limit": -np.inf}


def curves(rng, size):
    """The trial of the version 2 file in `stored`."""
    bits = rng.bit_generator.random_raw(size)
    grid = np.float32([[0.5, np.nan], [-np.inf, size]])
    return {"bits": bits, "odd": bits % 2 == 1, "grid": grid, "none": [], "name": f"é{bits[0] % 3}", "size_2": size**2}


def unlucky(rng, mean, error=ArithmeticError):
    """`noisy`, except that about one replicate in six raises."""
    result = noisy(rng, mean)
    if result["average"] > mean + 0.43:
        raise error("too large")
    return result


def linear_algebra(rng, size):
    matrix = rng.standard_normal((size, size))
    return {"value": np.linalg.cholesky(matrix @ matrix.T + np.eye(size))[-1, -1]}


def thread_counts(rng):
    from threadpoolctl import threadpool_info

    from fastfwd._native.threads import thread_count

    time.sleep(0.01 * rng.random())
    return {"own": thread_count(), "native": max(pool["num_threads"] for pool in threadpool_info())}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
