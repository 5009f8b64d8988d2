"""Cox's partial likelihood, with Efron's ties. The deviance is minus twice its logarithm.

Rows run from the latest time to the earliest, and among equal times the events come last. So a risk set is a leading
run of rows. Of m tied events, the l-th sees the run before them and 1 - l / m of theirs. As in R's `coxph`, each has
their mean weight. Risks are relative to the largest in the risk set, so none overflows.
"""

import math

import numpy as np

from fastfwd._families.family import COX, CURVATURE, ETA, OFFSET, RESIDUAL, RESPONSE, WEIGHT, Family, Likelihood
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import subroutine
from fastfwd._native.elementary import exponential
from fastfwd._native.lanes import LANES, load, spread_out, store, total
from fastfwd._native.machine import smaller

# Further rows of the data, by event: its weight, and l / m.
EVENT_WEIGHT, _FRACTION = OFFSET + 1, OFFSET + 2
# Rows of the indices. By row, where its time ends. By event, where its tied events start and stop.
_TIME_STOP, _START, _STOP = range(3)
# Further rows of a point. DECAY takes a running sum from the last row's LEVEL to this one's.
_LEVEL, _RISK, _DECAY, _RUNNING, _AT_START, _AT_STOP = range(CURVATURE + 1, CURVATURE + 7)
_FORGOTTEN = 1e-8  # of a risk set


class Cox(Family):
    """`y` has the columns time and event."""

    name, title, is_shift_invariant, point_rows = "cox", "Cox", True, _AT_STOP + 1

    def _rows_that_count(self, y: np.ndarray, weights: Vector) -> Indices:
        """A row that is censored before the first event is never at risk."""
        time, event = y.T
        rows = np.flatnonzero((weights > 0) & (time >= time[(weights > 0) & (event > 0)].min()))
        return rows[np.lexsort((event[rows], -time[rows]))]

    def _describe(self, y: np.ndarray, weights: Vector, offset: Vector) -> None:
        time, event = y.T
        events, indices = np.flatnonzero(event), np.zeros((3, self.width), np.int64)
        time_stops = np.searchsorted(-time, -time, side="right")
        stops = time_stops[events]
        n_tied, tied_weight = np.bincount(stops)[stops], np.bincount(stops, weights[events])[stops]
        fractions, event_weights = (events - stops + n_tied) / n_tied, tied_weight / n_tied
        indices[_TIME_STOP, : len(time)], indices[_START:, : len(events)] = time_stops, (stops - n_tied, stops)
        least = 2 * (event_weights * np.log(tied_weight * (1 - fractions))).sum()
        rows = [event, weights, offset - offset.mean(), event_weights, fractions]
        self._set_likelihood(COX, rows, 1e-3 * weights.min(), weights.mean(), least, indices)


@subroutine
def count_events(likelihood: Likelihood) -> int:
    count = 0
    while likelihood.indices[_STOP, count]:
        count += 1
    return count


@subroutine
def fewest_at_risk(likelihood: Likelihood) -> int:
    return likelihood.indices[_START, 0]


@subroutine
def orders_events(likelihood: Likelihood, point: Matrix) -> bool:
    """Whether the model's terms put each event strictly first in its risk set, so that scaling them up fits perfectly.

    Close times would need coefficients so large that Newton's method has no digits left to get there.
    """
    highest = -math.inf
    for i in range(likelihood.n_rows):
        eta = point[ETA, i] - likelihood.data[OFFSET, i]
        if likelihood.data[RESPONSE, i] and (eta < highest + 1e-9 or likelihood.indices[_TIME_STOP, i] > i + 1):
            return False
        highest = eta if eta > highest else highest
    return True


@subroutine
def _set_risks(likelihood: Likelihood, point: Matrix) -> float:
    """Returns the weighted sum of the events' log risks."""
    n, data, level = likelihood.n_rows, likelihood.data, -math.inf
    for i in range(n):
        level = point[ETA, i] if point[ETA, i] > level else level
        point[_LEVEL, i] = level
    level = point[_LEVEL, likelihood.indices[_TIME_STOP, 0] - 1]
    for i in range(data.shape[1]):
        own = point[_LEVEL, likelihood.indices[_TIME_STOP, i] - 1] if i < n else level
        point[_LEVEL, i], point[_DECAY, i], level = own, level - own, own
    log_risks = spread_out(0.0)
    for i in range(0, data.shape[1], LANES):
        weight, log_risk = load(data, WEIGHT, i), load(point, ETA, i) - load(point, _LEVEL, i)
        log_risks += weight * load(data, RESPONSE, i) * log_risk
        store(point, _RISK, i, weight * exponential(log_risk))
        store(point, _DECAY, i, exponential(load(point, _DECAY, i)))
        store(point, CURVATURE, i, 0.0)
        store(point, RESIDUAL, i, 0.0)
    return total(log_risks)


@subroutine
def evaluate_cox(likelihood: Likelihood, point: Matrix) -> float:
    n, data, indices = likelihood.n_rows, likelihood.data, likelihood.indices
    loss, running = -_set_risks(likelihood, point), 0.0
    point[_RUNNING, 0] = 0.0
    for i in range(n):
        running = running * point[_DECAY, i] + point[_RISK, i]
        point[_RUNNING, i + 1] = running
    for event in range(count_events(likelihood)):
        start, stop, weight = indices[_START, event], indices[_STOP, event], data[EVENT_WEIGHT, event]
        before, through = data[_FRACTION, event] * point[_DECAY, start], 1 - data[_FRACTION, event]
        at_risk = before * point[_RUNNING, start] + through * point[_RUNNING, stop]
        loss += weight * math.log(at_risk)
        point[_AT_START, event], point[_AT_STOP, event] = before / at_risk, through / at_risk
        # Until the next loop, CURVATURE holds the hazard that all rows before each one gain.
        point[CURVATURE, start] += weight * point[_AT_START, event]
        point[CURVATURE, stop] += weight * point[_AT_STOP, event]
    hazard, point[CURVATURE, n] = point[CURVATURE, n], 0.0
    for i in range(n - 1, -1, -1):
        expected, hazard = point[_RISK, i] * hazard, hazard * point[_DECAY, i] + point[CURVATURE, i]
        point[CURVATURE, i], point[RESIDUAL, i] = expected, data[WEIGHT, i] * data[RESPONSE, i] - expected
    return 2 * loss


@subroutine
def set_shares(likelihood: Likelihood, point: Matrix, weights: Vector, shares: Vector, presences: Vector) -> None:
    """Each row's share of the risk up to it, among rows with a weight. The weights become those of the innovations.

    A row with none has no share, but a presence: the share that it would have. Where a separated model makes a row
    dwarf all those before it, they are forgotten, and its share is 1.
    """
    running = 0.0
    for i in range(likelihood.n_rows):
        running, risk = running * point[_DECAY, i], point[_RISK, i]
        running *= running > _FORGOTTEN * risk or not weights[i]
        presences[i] = risk / (running + risk) if risk else 0.0
        shares[i] = presences[i] if weights[i] else 0.0
        running += risk if weights[i] else 0.0
        weights[i] *= 1 - shares[i]


@subroutine
def risk_set_means(likelihood: Likelihood, point: Matrix, basis: Matrix, running: Matrix, means: Matrix) -> int:
    """Of each row of `basis`, by event. The Hessian is that of the weights, less these means' weighted Gram matrix.

    `running` is four rows of scratch. Returns the number of events, in whole vectors.
    """
    n_events, last = count_events(likelihood), len(basis) - 1
    width = (n_events + LANES - 1) // LANES * LANES
    for j in range(0, len(basis), 4):  # four sums at once, as each must wait for its last term
        a, b, c, d = basis[j], basis[smaller(j + 1, last)], basis[smaller(j + 2, last)], basis[smaller(j + 3, last)]
        s0 = s1 = s2 = s3 = 0.0
        for i in range(np.uint64(likelihood.n_rows + 1)):
            running[0, i], running[1, i], running[2, i], running[3, i] = s0, s1, s2, s3
            decay, risk = point[_DECAY, i], point[_RISK, i]
            s0, s1 = s0 * decay + risk * a[i], s1 * decay + risk * b[i]
            s2, s3 = s2 * decay + risk * c[i], s3 * decay + risk * d[i]
        for row in range(smaller(4, len(basis) - j)):
            sums, out = running[row], means[j + row]
            store(means, j + row, width - LANES, 0.0)
            for event in range(np.uint64(n_events)):
                start, stop = np.uint64(likelihood.indices[_START, event]), np.uint64(likelihood.indices[_STOP, event])
                out[event] = point[_AT_START, event] * sums[start] + point[_AT_STOP, event] * sums[stop]
    return width
