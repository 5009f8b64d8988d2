"""Measuring columns entry by entry: responses, and sparse columns."""

from typing import Any

from fastfwd._columns.moments import (
    CHUNK,
    GAIN,
    MEAN,
    PEAK,
    REACH,
    SCALE,
    SHIFT,
    conclude,
    needs_another_pass,
    standardized,
)
from fastfwd._columns.reading import RawColumns, read_column
from fastfwd._native.arrays import ConstMatrix, ConstVector, Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.lanes import (
    LANES,
    if_less,
    lane_numbers,
    larger,
    largest,
    load,
    load_rest,
    magnitude,
    spread_out,
    store,
    total,
)
from fastfwd._native.machine import smaller


@subroutine
def _weights_from(root_weights: ConstVector, i: int, n_rows: int) -> Any:
    """The root weights of eight rows, with zeros past the last."""
    return load_rest(root_weights, i) if root_weights.size else if_less(lane_numbers(), n_rows - i, 1.0, 0.0)


@subroutine
def measure_entries(
    values: ConstVector, root_weights: ConstVector, zero_weight: float, total_weight: float, moments: Matrix, j: int
) -> None:
    """The sums for a column made of `values`, and of zeros with a total weight of `zero_weight`."""
    moments[GAIN, j], moments[SHIFT, j], moments[PEAK, j] = 1.0, 0.0, 0.0
    attempt = 0
    while True:
        gain, shift, reach = moments[GAIN, j], moments[SHIFT, j], spread_out(0.0)
        moments[MEAN, j], moments[SCALE, j] = -shift * zero_weight, shift * shift * zero_weight
        for top in range(0, values.size, LANES * CHUNK):
            sums = squares = spread_out(0.0)
            for i in range(top, smaller(top + LANES * CHUNK, values.size), LANES):
                weight = _weights_from(root_weights, i, values.size)
                raw = if_less(0.0, weight, load_rest(values, i), 0.0)
                value = (raw * gain - shift) * weight
                sums, squares, reach = (sums + value * weight, squares + value * value, larger(reach, magnitude(raw)))
            moments[MEAN, j] += total(sums)
            moments[SCALE, j] += total(squares)
        moments[REACH, j] = largest(reach)
        if not needs_another_pass(moments, j, j + 1, attempt, total_weight):
            break
        attempt += 1


@subroutine
def _standardize_row(vectors: Matrix, row: int, n_rows: int, root_weights: Vector, moments: Matrix, j: int) -> None:
    """Standardise in place a row that holds the raw values of measured column j, and zero its padding."""
    gain, shift, mean, scale = moments[GAIN, j], moments[SHIFT, j], moments[MEAN, j], moments[SCALE, j]
    for i in range(0, n_rows, LANES):
        weight = _weights_from(root_weights, i, n_rows)
        value = standardized(load(vectors, row, i), gain, shift, mean, scale) * weight
        store(vectors, row, i, if_less(0.0, weight, value, 0.0))


@subroutine
def read_standardized(raw: RawColumns, j: int, vectors: Matrix, row: int) -> None:
    """Put measured column j in a row of `vectors`."""
    read_column(raw.addresses, j, raw.n_rows, vectors, row)
    _standardize_row(vectors, row, raw.n_rows, raw.root_weights, raw.moments, j)


@kernel
def standardize_responses(
    responses: ConstMatrix, root_weights: Vector, total_weight: float, moments: Matrix, out: Matrix
) -> None:
    """Measure each row of `responses`, and write it standardised to `out`, whose rows are padded."""
    for j in range(responses.shape[0]):
        measure_entries(responses[j], root_weights, 0.0, total_weight, moments, j)
    conclude(moments, 0, responses.shape[0], total_weight)
    for j in range(responses.shape[0]):
        for i in range(responses.shape[1]):
            out[j, i] = responses[j, i]
        _standardize_row(out, j, responses.shape[1], root_weights, moments, j)
