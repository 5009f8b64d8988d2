"""From a request to a sample. The default filter merges repeats, chooses the scales, and takes curves out.

A variable is null on every monotone scale or on none. But estimated knockoffs match only the means and covariances
of X, so they hold the FDR best on the scale where y is linear in X, and have the most power there too.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastfwd._inputs.arrays import is_sparse
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import bands, map_bands
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.covariance.tails import jarque_bera, root_mean_squares
from fastfwd.knockoffs.curves import Pilot, seems_curved, without_curves
from fastfwd.knockoffs.repeats import with_one_row_a_unit
from fastfwd.knockoffs.request import Request
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.variables import Variables

_BYTE_STEPS = 12  # in one unit of a normal score, so that the difference of two fits in a byte


def prepare(request: Request) -> Sample:
    data, problem = request.data, request.problem
    if data.family == "gaussian":
        sample = Sample.of(problem, problem.response(data.y))
    else:
        from fastfwd.knockoffs.statistics.family import null_model

        # The null residual stands for y wherever least squares will do: for scales, order statistics and signs.
        outcome = data.outcome(problem).values
        sample = Sample.of(problem, null_model(data.family, outcome).residual(), outcome)
    if not request.is_default:
        return sample
    if request.is_guarded:
        sample = with_one_row_a_unit(sample)
    x_scales, scored_y, pilot = [sample] if request.has_genotypes else _x_scales(sample), _scored_y(sample), None
    if len(x_scales) > 1 or scored_y is not None:
        sample, pilot = _best_fit(x_scales, scored_y)
        sample = replace(sample, is_tuned=True)
    if len(x_scales) > 1 or (request.is_guarded and seems_curved(sample, pilot)):
        sample = without_curves(sample, pilot or Pilot.of(sample), request.is_guarded)
    return sample


def _x_scales(sample: Sample) -> list[Sample]:
    """The sample, and if it has skewed columns, one with their normal scores."""
    variables, given = sample.variables, sample.given
    skewed, skewed_given = _skewed_columns(variables.some_rows()), _skewed_columns(given and given.some_rows())
    if not len(skewed) and not len(skewed_given):
        return [sample]
    if len(skewed):
        variables = _byte_scores(variables) if sample.is_compact else _with_scores(variables, skewed)
    if given and len(skewed_given):
        given = _with_scores(given, skewed_given)
    return [sample, replace(sample, variables=variables, given=given, normal_scores=("X",))]


def _scored_y(sample: Sample) -> Vector | None:
    is_skewed = sample.outcome is None and len(_skewed_columns(Variables(sample.y[:, None])))
    return _normal_scores(sample.y[None])[0] if is_skewed else None


def _best_fit(x_scales: list[Sample], scored_y: Vector | None) -> tuple[Sample, Pilot]:
    """The choice comes from fits on X alone, so that only one set of knockoffs is ever built."""
    fits = [(sample, Pilot.of(sample)) for sample in x_scales]
    if scored_y is not None:
        if fits[0][1].fits_only_outliers():  # one enormous y is easy to fit, and would pass for the better scale
            fits = []
        scored = (replace(sample, y=scored_y, normal_scores=(*sample.normal_scores, "y")) for sample in x_scales)
        fits += [(sample, Pilot.of(sample)) for sample in scored]
    return min(fits, key=lambda fit: fit[1].criterion)


def _normal_quantiles(rows: np.ndarray) -> Matrix:
    """Of the ranks within each row. Ties share their mean rank."""
    from scipy.special import ndtri

    n, order = rows.shape[1], np.argsort(rows, axis=1)
    ordered, is_first = np.take_along_axis(rows, order, axis=1), np.ones(rows.shape, bool)
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    sizes, out = np.diff(starts := np.flatnonzero(is_first), append=rows.size), np.empty(rows.shape)
    np.put_along_axis(out, order, ndtri((starts % n + sizes / 2) / n).repeat(sizes).reshape(rows.shape), axis=1)
    return out


def _normal_scores(rows: Matrix) -> Matrix:
    scores = _normal_quantiles(rows)
    scores -= scores.mean(axis=1, keepdims=True)
    return scores / root_mean_squares(scores)[:, None]


def _skewed_columns(variables: Variables | None) -> Indices:
    """Those that normal scores would change by more than a shift and a factor."""
    if variables is None:
        return np.arange(0)
    scaling = variables.varying()

    def among(band: slice) -> Indices:
        Z = variables.load(part := scaling.subset(band))
        if not len(suspects := np.flatnonzero(jarque_bera(Z) > tuning.SKEWED)):
            return suspects
        likeness = np.einsum("ji,ji->j", Z[suspects], _normal_scores(Z[suspects])) / variables.n
        return part.used[suspects[likeness < tuning.LIKE_ITS_SCORES]]

    return np.concatenate([np.arange(0), *map_bands(among, len(scaling.used), variables.n)])


def _with_scores(variables: Variables, columns: Indices) -> Variables:
    values = variables.transposed()
    for band in bands(len(columns), variables.n):
        values[columns[band]] = _normal_scores(values[columns[band]])
    return Variables(values.T)


def _byte_scores(variables: Variables) -> Variables:
    """All columns' normal scores, rounded to bytes. Zeros stay zeros."""
    table = variables.table

    def parts() -> Iterator[Any]:
        for band in bands(variables.p, variables.n):
            scores = _normal_quantiles(values := np.ascontiguousarray(table.band(band).T))
            origins = np.take_along_axis(scores, np.abs(values.astype(float)).argmin(axis=1)[:, None], axis=1)
            yield np.rint(_BYTE_STEPS * (scores - origins)).astype(np.int8).T

    if is_sparse(table.blocks[0]):
        block = sparse.hstack([sparse.csc_array(part) for part in parts()], format="csc")
    else:
        block = np.hstack(list(parts()))
    return Variables(Table([block], table.shape, table.argument))
