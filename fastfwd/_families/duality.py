"""What the screens know of a fitted model, to prove that a column cannot lower its deviance far.

Take any valid means that satisfy the score equations of the model and of the column. By duality, the deviance can fall
by at most twice their Kullback-Leibler divergence from the fitted means. The screens look for such means.

A *tilt* u moves row i's mean by `ROOM[i] * u[i]`, where ROOM is the distance to the nearest invalid mean. For Cox it
moves the row's chance in each risk set, by u less its mean there. Either way the moves are `H u`, for

    u'H u = sum(WEIGHT * innovation^2),

where a row's innovation is u less a running mean that takes a SHARE of each innovation. Only Cox has shares. A tilt
keeps the model's score equations if it is H-orthogonal to the model. It is valid if its *reach*, the largest relative
move, is at most 1, and then costs at most `u'H u * (allowance(reach) + odds)`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastfwd._families.binomial import set_masses
from fastfwd._families.cox import fewest_at_risk, set_shares
from fastfwd._families.derivatives import GRAM_BLOCK, add_gram
from fastfwd._families.family import BINOMIAL, COX, CURVATURE, RESIDUAL, Likelihood
from fastfwd._families.model import FittedModel
from fastfwd._families.newton import RIDGE, factorize, invert_lower
from fastfwd._linalg.gram_schmidt import dot
from fastfwd._linalg.products import product
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board
from fastfwd._native.lanes import LANES, if_less, larger, largest, load, root, spread_out, store, total
from fastfwd._native.memory import aligned
from fastfwd._native.team import board

# By observation. Its weighted mean can fall by BELOW and rise by ABOVE. It has at most PRESENCE of any risk set.
# LEVERAGE bounds the norm of its entries in the directions, less their mean in any risk set.
BELOW, ABOVE, ROOM, ODDS, WEIGHT, SHARE, PRESENCE, LEVERAGE = range(_N_ROWS := 8)
MARGIN = 1e-6  # on squared norms, for the rounding of the directions
_LEAST_ROOM = 1e-6  # of the average; tilts leave out separated rows, whose leverage has no bound


class Limits(NamedTuple):
    """The largest values by observation, and norms."""

    room: float
    odds: float
    leverage: float  # without the means of risk sets
    sides: float  # a relative move is at most this times the largest entry of a tilt
    moves_norm: float  # of the directions' moves together
    residual_norm: float
    shared_norm: float  # what an error of 1 in every running mean could add to a norm
    fewest: int  # rows in a risk set


class Tilts(NamedTuple):
    rows: Matrix
    directions: Matrix  # they span the model, and are orthonormal under H
    moves: Matrix  # H times each direction, then the residual
    limits: Limits


@subroutine
def _innovate(rows: Matrix, vectors: Matrix, means: Vector, out: Matrix) -> None:
    """For Cox. Also leaves in LEVERAGE the norm of the running means."""
    for t in range(len(vectors)):
        means[t] = 0.0
    for i in range(np.uint64(rows.shape[1])):
        share, squares = rows[SHARE, i], 0.0
        for t in range(np.uint64(len(vectors))):
            innovation = out[t, i] = vectors[t, i] - means[t]
            means[t] += share * innovation
            squares += means[t] * means[t]
        rows[LEVERAGE, i] = math.sqrt(squares)


@subroutine
def _centre(rows: Matrix, vector: Vector) -> None:
    """For Cox. H ignores a constant in each run that starts with a share of 1, but leverages would not."""
    first, weighted, room = 0, 0.0, 1e-300
    for i in range(vector.size + 1):
        if i == vector.size or rows[SHARE, i] == 1:
            for earlier in range(np.uint64(first), np.uint64(i)):
                vector[earlier] -= weighted / room
            first, weighted, room = i, 0.0, 1e-300
        if i < vector.size:
            weighted, room = weighted + rows[ROOM, i] * vector[i], room + rows[ROOM, i]


@kernel
def _whiten(
    board: Board, likelihood: Likelihood, point: Matrix, basis: Matrix, rows: Matrix, scratch: Matrix, gram: Matrix,
    whitening: Matrix,
) -> None:  # fmt: skip
    """Fill in `rows` but LEVERAGE, and the zero `whitening` whose columns combine the basis into the directions."""
    k, rooms = len(basis), spread_out(0.0)
    if likelihood.kind == BINOMIAL:
        set_masses(likelihood.data, point, rows[BELOW], rows[ABOVE])
    for i in range(0, rows.shape[1], LANES):
        if likelihood.kind != BINOMIAL:
            store(rows, BELOW, i, load(point, CURVATURE, i))
            store(rows, ABOVE, i, math.inf)
        below, above = load(rows, BELOW, i), load(rows, ABOVE, i)
        room = if_less(below, above, below, above)
        store(rows, ROOM, i, room)
        store(rows, ODDS, i, if_less(0.0, room, room / larger(below, above), 0.0))
        rooms += room
    least = _LEAST_ROOM * total(rooms) / likelihood.n_rows
    for i in range(0, rows.shape[1], LANES):
        kept = if_less(least, load(rows, ROOM, i), load(rows, ROOM, i), 0.0)
        store(rows, ROOM, i, kept)
        store(rows, WEIGHT, i, kept)
    if likelihood.kind == COX:
        set_shares(likelihood, point, rows[WEIGHT], rows[SHARE], rows[PRESENCE])
        _innovate(rows, basis, gram[k], scratch)
    add_gram(board, scratch[:k] if likelihood.kind == COX else basis, 0, rows[WEIGHT], 1.0, gram)
    size = least
    for t in range(k):
        size = gram[t, t] if gram[t, t] > size else size
    factorize(gram, 0, k, RIDGE * size + 1e-300, gram)
    invert_lower(gram, 0, whitening)


@kernel
def _set_moves(
    likelihood: Likelihood, point: Matrix, rows: Matrix, directions: Matrix, sums: Vector, moves: Matrix
) -> tuple[float, float, float, float, float, float, float, int]:
    """Also fills in LEVERAGE. Returns the `Limits`."""
    kind, k, highest = likelihood.kind, len(directions), 0.0
    if kind == COX:
        for t in range(k):
            _centre(rows, directions[t])
        _innovate(rows, directions, sums, moves)
        for t in range(k):
            sums[t] = 0.0
        for i in range(rows.shape[1] - 1, -1, -1):  # the transpose of taking innovations
            highest = rows[LEVERAGE, i] = rows[LEVERAGE, i] if rows[LEVERAGE, i] > highest else highest
            for t in range(np.uint64(k)):
                moves[t, i] = rows[WEIGHT, i] * moves[t, i] - rows[SHARE, i] * sums[t]
                sums[t] += moves[t, i]
    rooms = all_room = odds = leverages = moved = spread_out(0.0)
    for i in range(0, rows.shape[1], LANES):
        squares, room = spread_out(0.0), load(rows, ROOM, i)
        for t in range(k):
            entry = load(directions, t, i)
            move = load(moves, t, i) if kind == COX else entry * room
            store(moves, t, i, move)
            squares, moved = squares + entry * entry, moved + move * move
        store(rows, LEVERAGE, i, root(squares) + load(rows, LEVERAGE, i) if kind == COX else root(squares))
        store(moves, k, i, load(point, RESIDUAL, i))
        rooms, all_room, odds = larger(rooms, room), all_room + room, larger(odds, load(rows, ODDS, i))
        leverages = larger(leverages, if_less(0.0, room, squares, 0.0))
    sides, shared, fewest = (2.0, total(all_room), fewest_at_risk(likelihood)) if kind == COX else (1.0, 0.0, 0)
    norms = math.sqrt(total(moved)), math.sqrt(dot(moves, k, moves, k)), math.sqrt(shared)
    return largest(rooms), largest(odds), math.sqrt(largest(leverages)), sides, norms[0], norms[1], norms[2], fewest


class TiltBuffers:
    """Each model's `Tilts` overwrite the last one's."""

    def __init__(self, width: int) -> None:
        self._rows, self._directions, self._moves = np.zeros((_N_ROWS, width)), *aligned((2, 0, width))

    def tilts_of(self, model: FittedModel) -> Tilts:
        basis, likelihood, point, rows = model.basis, model.family.likelihood, model.state.point, self._rows
        if len(self._moves) <= (k := len(basis)):
            self._directions, self._moves = aligned((2, 2 * k + 4, rows.shape[1]))
        directions, moves = self._directions[:k], self._moves[: k + 1]
        gram, whitening = np.zeros((k + GRAM_BLOCK, k + GRAM_BLOCK)), np.zeros((k, k))
        _whiten(board(), likelihood, point, basis, rows, moves, gram, whitening)
        product(whitening.T, basis, directions)
        limits = _set_moves(likelihood, point, rows, directions, gram[0], moves)
        return Tilts(rows, directions, moves, Limits(*limits))
