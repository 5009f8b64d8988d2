"""Drawing normals on several threads, with a result that does not depend on how many."""

from collections.abc import Callable

import numpy as np
from numpy.random import SFC64, Generator

from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Matrix
from fastfwd._native.threads import thread_map

_STREAM_ELEMENTS = 1 << 17


def for_each_band(work: Callable[[slice, Generator], object], shape: tuple[int, ...], random: Generator) -> None:
    """Call `work` on fixed bands of a matrix's rows, each with a stream of its own."""
    rows = list(bands(shape[0], shape[1], _STREAM_ELEMENTS))
    if len(rows) == 1:
        work(rows[0], random)
        return
    seeds = random.bit_generator.random_raw((len(rows), 2))
    thread_map(lambda i: work(rows[i], Generator(SFC64(seeds[i]))), range(len(rows)), None)


def normals(shape: tuple[int, int], random: Generator) -> Matrix:
    out = np.empty(shape)
    for_each_band(lambda band, stream: stream.standard_normal(out=out[band]), shape, random)
    return out
