"""Large tables of small counts, or mostly of zeros, which the default filter never expands to float64."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastfwd._inputs.arrays import is_sparse
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import bands, columns_at_once
from fastfwd._native.arrays import Indices, Matrix
from fastfwd.knockoffs.adjustment import Adjustment, basis_of
from fastfwd.knockoffs.blocks.residuals import Residuals
from fastfwd.knockoffs.constructions.estimated import is_tall
from fastfwd.knockoffs.curves import find_curves, pilot_fit, usable_responses
from fastfwd.knockoffs.normal_scores import normal_quantiles
from fastfwd.knockoffs.samples import Sample, Tested
from fastfwd.knockoffs.variables import Variables, variables_of

LARGE = 1 << 23  # elements
_GLANCED = 64  # columns
_STEPS = 12  # in one unit of a normal score, so that the difference of two fits in a byte


def is_compact(variables: Variables) -> bool:
    """It goes by the values and not by their type, so that the same data gives the same result however it is held.

    Tall data does not count: its fixed-X knockoffs need no model, and as a rule no copy.
    """
    if variables.n * variables.p < LARGE or is_tall(variables):
        return False
    glanced = np.linspace(0, variables.p - 1, _GLANCED).astype(int).tolist()
    values = np.array([variables.table.column(j) for j in glanced], float)
    are_counts = (values == np.rint(values)).all() and np.ptp(values, axis=1).max() < 256
    return bool(are_counts or 2 * np.count_nonzero(values) <= values.size)


def on_best_scales(tested: Tested, responses: Matrix) -> tuple[Tested, tuple[int, int], Indices]:
    """The columns on the scale that fits best, with any curves as covariates; the scales of X and y; what is curved.

    The choice comes from fits on X alone, so that only one set of knockoffs is ever built.
    """
    scales = tested.scales(True, _byte_scores)
    if len(scales) == len(responses) == 1:
        return tested, (0, 0), np.empty(0, np.int64)
    samples = [_rough_sample(each, responses) for each in scales]

    def criterion(choice: tuple[int, int]) -> float:
        sample, y_scale = samples[choice[0]], choice[1]
        return pilot_fit(sample, sample.responses[y_scale]).criterion + sample.n * np.log(sample.unexplained[y_scale])

    x_scale, y_scale = min(((i, j) for j in usable_responses(samples[0]) for i in range(len(scales))), key=criterion)
    tested, curved = scales[x_scale], np.empty(0, np.int64)
    if len(scales) > 1:
        hinges, curved = find_curves(tested, samples[x_scale], samples[x_scale].responses[y_scale])
        tested = tested.given(hinges) if hinges.size else tested
    return tested, (x_scale, y_scale), curved


def _rough_sample(tested: Tested, responses: Matrix) -> Sample:
    """Only the responses are adjusted for the covariates."""
    residuals = Residuals(tested.variables.design, basis_of(tested.covariates, tested.n))
    tested.check_rows_left(len(residuals.basis))
    left = residuals.standardize(responses)[0]
    unexplained = np.maximum(np.einsum("ki,ki->k", left, left), 1e-300)
    return Sample(tested.variables, left, unexplained, Adjustment(), residuals.n)


def _byte_scores(variables: Variables, skewed: Indices) -> Variables:
    """All columns' normal scores, rounded to bytes. Zeros stay zeros."""
    if not len(skewed):
        return variables
    table = variables.table

    def parts() -> Iterator[Any]:
        for band in bands(variables.p, 1, columns_at_once(variables.n)):
            values = table.band(band).T
            scores = np.array([normal_quantiles(column) for column in values])
            origins = np.take_along_axis(scores, np.abs(values.astype(float)).argmin(axis=1)[:, None], axis=1)
            yield np.rint(_STEPS * (scores - origins)).astype(np.int8).T

    if is_sparse(table.blocks[0]):
        block = sparse.hstack([sparse.csc_array(part) for part in parts()], format="csc")
    else:
        block = np.hstack(list(parts()))
    return variables_of(Table([block], table.shape, table.argument))
