"""A whole genome through the filter, from PLINK files to the result, beside the time to draw as many normals.

`python -m bench.genome` runs every job. The first needs 14 GB of memory and minutes. Name jobs to run only those.
"""

import argparse
import multiprocessing
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fastfwd as ff
from bench.cohorts import coalescent
from bench.timing import best_seconds, format_seconds, print_table

N, P, PIECE, N_CHROMOSOMES, N_SIGNALS = 5000, 1_000_000, 10_000, 20, 100


def pieces(n: int, p: int, missing: float) -> Iterator[np.ndarray]:
    """Copies of one coalescent cohort, each with the people of a population in another order."""
    rng, cohort = np.random.default_rng(0), coalescent(n, 7, 3e6)
    calls = np.asfortranarray(cohort.calls[:, :PIECE]).T
    for _ in range(p // PIECE):
        piece = calls.take(np.lexsort((rng.random(n), cohort.population)), axis=1)
        piece.ravel()[rng.integers(piece.size, size=int(missing * piece.size))] = -127
        yield piece.T


def write_cohort(folder: Path, n: int, p: int) -> Path:
    """PLINK files with 1% of calls missing, and two traits with their causal variants."""
    from bed_reader import to_bed

    bed, part, rng = folder / f"cohort_{n}_{p}.bed", folder / "part.bed", np.random.default_rng(1)
    if bed.with_suffix(".npz").exists():
        return bed
    causal = np.array([rng.choice(p, N_SIGNALS, replace=False) for _ in range(2)])
    traits = rng.standard_normal((2, n)) + (np.arange(n) < n // 2)
    with bed.open("wb") as file:
        for number, piece in enumerate(pieces(n, p, 0.01)):
            to_bed(part, piece)
            file.write(part.read_bytes()[3 * (number > 0) :])  # one header serves all
            for trait, j in zip(*np.nonzero(causal // PIECE == number), strict=True):
                column = np.ma.masked_less(piece[:, causal[trait, j] % PIECE], 0)
                traits[trait] += (
                    rng.choice([-14, 14]) / np.sqrt(n) * ((column - column.mean()) / column.std()).filled(0)
                )
    part.with_suffix(".fam").rename(bed.with_suffix(".fam"))
    length = p // N_CHROMOSOMES
    lines = (f"{1 + j // length}\trs{j}\t0\t{2000 * (1 + j % length)}\tA\tG\n" for j in range(p))
    bed.with_suffix(".bim").write_text("".join(lines))
    np.savez(bed.with_suffix(".npz"), traits=traits, causal=causal, covariates=rng.standard_normal((n, 3)))
    return bed


class Run(NamedTuple):
    seconds: float
    peak_bytes: int  # of the process so far
    longest_wait: float  # before a signal, such as Ctrl-C, was heard
    power: float
    false_share: float


def filter_traits(bed: Path) -> list[Run]:
    """The first trait's time includes reading the files."""
    data, runs, heard = np.load(bed.with_suffix(".npz")), [], [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: heard.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    genotypes = ff.Genotypes.from_bed(bed)
    for seed, (y, causal) in enumerate(zip(data["traits"], data["causal"], strict=True)):
        result = ff.knockoff_filter(genotypes, y, covariates=data["covariates"], n_copies=1, rng=seed)
        repr(result)
        times = [*heard, time.perf_counter()]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        power = ff.evaluate(result.selected, causal)[0]
        false_share = ff.evaluate(result.selected_groups, np.unique(result.groups[causal]))[1]
        runs.append(Run(times[-1] - times[0], peak, np.diff(times).max(), power, false_share))
        heard[:] = [time.perf_counter()]
    signal.setitimer(signal.ITIMER_REAL, 0)
    return runs


def run_filter(folder: Path, n: int, p: int) -> list[Run]:
    """In a fresh process, after a small cohort has filled the compile cache in another."""
    for bed in (write_cohort(folder, N // 10, PIECE), write_cohort(folder, n, p)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
            runs = fresh.submit(filter_traits, bed).result()
    return runs


def whole(folder: Path) -> Iterator[list[str]]:
    first, second = run_filter(folder, N, P)
    rng, out = np.random.default_rng(0), np.empty(N * P // 200)
    floor, peak = 200 * best_seconds(lambda: rng.standard_normal(out=out)), second.peak_bytes
    job = f"Filter, {N} x {P:,} (power {first.power:.2f}, FDP {first.false_share:.2f})"
    yield [job, format_seconds(first.seconds), f"{first.seconds / floor:.2g}x drawing the normals", "at most 6x"]
    yield ["Its peak memory", f"{peak / 1e9:.1f} GB", f"{(peak - 1e9) / N / P:.2f} bytes a call, plus 1 GB", "2.5"]
    yield ["Longest wait for Ctrl-C", format_seconds(first.longest_wait), "", "1 s"]
    ratio = second.seconds / first.seconds
    yield ["A second trait", format_seconds(second.seconds), f"{ratio:.2f}x the first", "at most 0.5x"]
    for name, shape in [("variants", (N, P // 10)), ("rows", (N // 10, P))]:
        tenth = run_filter(folder, *shape)[0].seconds
        yield [f"A tenth of the {name}", format_seconds(tenth), f"all take {first.seconds / tenth:.1f}x", "at most 12x"]


def selection(folder: Path) -> Iterator[list[str]]:
    for n, p in [(N, P // 5), (N // 10, P // 10)]:
        calls, rng = np.hstack(list(pieces(n, p, 0))), np.random.default_rng(2)
        y = calls[:, rng.choice(p, N_SIGNALS)] @ rng.normal(0, 0.3, N_SIGNALS) + rng.standard_normal(n)
        own, plain = (best_seconds(partial(ff.forward_select, X, y, size=100)) for X in (ff.Genotypes(calls), calls))
        job = f"`forward_select`, 100 steps, {n} x {p:,}"
        yield [job, format_seconds(own), f"{own / plain:.2f}x the int8 array", "at most 1.3x"]


JOBS = {"whole": whole, "selection": selection}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="job", help=", ".join(JOBS))
    parser.add_argument("--folder", type=Path, help="keeps the simulated files for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = (row for name in arguments.jobs or JOBS for row in JOBS[name](arguments.folder or Path(scratch)))
        print_table(["Job", "fastfwd", "Ratio", "Target"], rows)
