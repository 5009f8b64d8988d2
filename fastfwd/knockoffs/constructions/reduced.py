"""Fixed-X knockoffs from cross-products alone.

The built-in statistics see X, its knockoffs and y only through their inner products. So all three are written in
an orthonormal basis of their own span, which has about 2p rows however many the data has. There the knockoffs are
the same for every draw, and what is random is the direction of y's residual among the noise's coordinates.
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator

from fastfwd._columns.copies import probe_products
from fastfwd._columns.formats import columns_of
from fastfwd._inputs.table import Table
from fastfwd._linalg.cholesky import back_substitute, cholesky
from fastfwd._linalg.matrices import bands, multiply, row_products, team_for
from fastfwd._linalg.products import ADD, SUBTRACT
from fastfwd._linalg.triangular import invert_upper
from fastfwd._linalg.vectors import norm_of
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.constructions.fixed_x import Recipe, fixed_x_recipe
from fastfwd.knockoffs.constructions.interface import (
    FIXED_X,
    Copies,
    Untested,
    check_draw_fits,
    joint_copies,
    zero_rows,
)
from fastfwd.knockoffs.constructions.noise import normals
from fastfwd.knockoffs.constructions.variates import congruent
from fastfwd.knockoffs.covariance.tails import has_light_tails
from fastfwd.knockoffs.covariates import extend_basis
from fastfwd.knockoffs.request import Request
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.statistics.entry_order import rivals_of
from fastfwd.knockoffs.statistics.rivals import Draw, Rows
from fastfwd.knockoffs.variables import SAMPLED_ROWS

_MOST_RESIDUALS = 8  # that one lifted draw can carry; the data must have this many dimensions to spare
_SPANNED = 1e-7  # of a residual's norm
_BAND_ELEMENTS = 1 << 18


def needs_rows(sample: Sample, request: Request) -> bool:
    """Least squares needs only cross-products. A family can lift those, if there are dimensions enough."""
    p, n = sample.variables.p, sample.n
    has_room = (request.n_joint + 1) * p + _MOST_RESIDUALS + 2 < n
    return callable(request.statistic) or 2 * p >= n or (sample.outcome is not None and not has_room)


class ReducedFixedX:
    """`X`, `copies` and `fitted` are in that basis, with unit-norm columns and response, and need no intercept."""

    def __init__(
        self, correlation: Matrix, recipe: Recipe, products: Vector, total: float, n: int, n_joint: int
    ) -> None:
        """`products` are the variables' with the response, and `total` is its squared norm."""
        (rank, p), n_free = recipe.span.shape, len(recipe.root)
        sides = recipe.span @ np.column_stack([correlation, products])
        solved = cholesky(np.hstack([congruent(recipe.span, correlation), sides]))
        assert solved is not None
        self.rank, self.n_noise, self.residual_df = rank, n_joint * n_free, n - 1 - rank
        shape = (rank + self.n_noise + 1, p)  # the last row holds what is left of the residual
        self.X, self.fitted, self._triangle = np.zeros(shape), solved[:, -1].copy(), solved[:, :rank]
        self.X[:rank], self._span = solved[:, rank:-1], recipe.span
        self.rss = max(total - np.square(self.fitted).sum(), 0.0)
        self.innovations = row_products(recipe.whitening, self.X[:rank])

        def in_rows(block: int, values: Matrix) -> Matrix:
            out = np.zeros(shape)
            out[rank + block * n_free :][:n_free] = values
            return out

        X_k = in_rows(0, recipe.root)
        X_k[:rank] = self.X[:rank] - (recipe.shift @ self.innovations).T
        contrasts = (in_rows(block, recipe.s_root.T.toarray()) for block in range(1, n_joint))
        self.copies = [X_k] if n_joint == 1 else joint_copies(self.X, X_k, contrasts, n_joint)

    @cached_property
    def mixtures(self) -> Matrix:
        """Those of the variables that are the basis of their span."""
        with team_for(self.rank**3):
            return self._span.T @ invert_upper(np.triu(self._triangle))

    def shrink(self, loadings: Vector) -> None:
        """Divide each free direction's least-squares coefficient by its loading. A null one stays null."""
        excess = np.einsum("jk,k->j", self.innovations, self.fitted) * (1 - 1 / loadings)
        if (
            factor := cholesky(np.column_stack([row_products(self.innovations, self.innovations), excess]))
        ) is not None:
            self.fitted -= np.einsum("jk,j->k", self.innovations, back_substitute(factor, factor[:, -1:].copy())[:, 0])

    def draw(self, random: Generator) -> Vector:
        """The response, with its residual in one uniformly random direction.

        Where the residual has too few dimensions for the noise, more are made up with its own variance.
        """
        direction = random.standard_normal(self.n_noise + 1)
        spare = self.residual_df - self.n_noise
        direction[-1] = np.sqrt(random.chisquare(spare)) if spare > 0 else 0.0
        return np.append(self.fitted, np.sqrt(self.rss) * (direction / (norm_of(direction[: self.residual_df]) or 1.0)))


class ReducedCopies(Copies):
    """Their noise is Gaussian, so the default allows for heavy tails and unequal noise by sandwich variances."""

    method, batch = "fixed-X", 32

    def __init__(self, sample: Sample, request: Request, groups: Indices) -> None:
        super().__init__(sample, request, groups)
        design, p, n_joint = sample.variables.design, sample.variables.p, request.n_joint
        self._correlation, self._gains = sample.correlation()
        self._recipe = fixed_x_recipe(self._correlation, groups, "maxent")
        check_draw_fits(((n_joint + 1) * p, p), n_joint)
        residual = self.covariates.restore(sample.y_given(self.covariates)[:, None])[:, 0]
        with team_for(8 * design.n_rows * p):
            self._y = design.standardize(np.ascontiguousarray(residual)[None])[0][0]
            self._products = design.products(self._y[None])[0] * self._gains
            self._along = design.products(self.covariates.basis) if self.covariates.rank else None
        total = np.einsum("i,i->", self._y, self._y)
        self.reduced = reduced = ReducedFixedX(
            self._correlation, self._recipe, self._products, total, sample.n, n_joint
        )
        self._rivals = rivals_of([Table([each], each.shape, "X") for each in (reduced.X, *reduced.copies)], sample.n)
        self.has_heavy_tails = request.is_default and len(reduced.innovations) and not self._has_light_tails()
        if self.has_heavy_tails or (request.is_guarded and len(reduced.innovations)):
            self.method, self.needs_loadings = "fixed-X, with sandwich variances", sample.outcome is not None
            reduced.shrink(self._loadings(1 if self.has_heavy_tails else max(1, design.n_rows // tuning.SANDWICH_ROWS)))
        elif sample.outcome is None and n_joint == 1 and not sample.is_tuned:
            self.assumption = FIXED_X

    def pool(self, random: Generator) -> None:
        self.reduced.rss *= tuning.POOLED_NOISE

    def _columns_at(self, rows: slice) -> Matrix:
        """Some observations of the adjusted columns, which have a row each and unit norm over all."""
        variables = self.sample.variables
        scaling = variables.scaling._replace(spread=np.where(self._gains, variables.scaling.spread, np.inf))
        Z = (variables if len(range(variables.n)[rows]) == variables.n else variables.rows_at(rows)).load(scaling)
        Z *= variables.n**-0.5
        if self._along is not None:
            multiply(self._along.T, self.covariates.basis[:, rows], Z, SUBTRACT)
            Z *= self._gains[:, None]
        return Z

    def _has_light_tails(self) -> bool:
        n = self.sample.variables.n
        rows = self._columns_at(slice(None, None, -(-n // SAMPLED_ROWS)))
        return has_light_tails(multiply(self._recipe.whitening, rows), n)

    def _loadings(self, step: int) -> Vector:
        """How many times its usual standard error each coefficient has, and at least 1, from every `step`-th row."""
        reduced, n = self.reduced, self.sample.variables.n
        sums, rss, df = np.zeros((len(reduced.innovations), 3)), 0.0, 0.0
        for band in bands(n, len(self._gains), step * max(_BAND_ELEMENTS, SAMPLED_ROWS * len(self._gains) // 2)):
            rows = slice(band.start, band.stop, step)
            basis = multiply(reduced.mixtures.T, self._columns_at(rows))
            # A row's leave-one-out residual holds its own error, and by its leverage the other rows' too.
            leverages = np.einsum("ki,ki->i", basis, basis) + (1 + self.covariates.rank) / n
            kept = np.maximum(1 - leverages, tuning.LEAST_KEPT)
            errors = np.square(self._y[rows] - np.einsum("k,ki->i", reduced.fitted, basis))
            squares = np.square(multiply(reduced.innovations, basis))
            sums += multiply(squares, np.column_stack([errors / kept**2, 1 / kept - 1, np.ones(len(kept))]))
            rss, df = rss + errors.sum(), df + kept.sum()
        left_out, borrowed = sums[:, :2].T / np.maximum(sums[:, 2], 1e-300)
        left_out /= max(rss / df, 1e-300)
        # Where rows of high leverage are the noisy ones, a few residuals decide, so little is taken off.
        return np.sqrt(np.maximum(left_out - borrowed / max((left_out - borrowed).mean(), 1) ** 4, 1))

    def draw(self, random: Generator, count: int) -> Draw:
        responses = [self.reduced.draw(random) for _ in range(count)]
        return Draw(self._rivals, np.array(responses), self._rows)

    def sums(self, columns: Indices) -> tuple[Matrix, Vector]:
        return self._correlation[columns[:, None], columns], self._products[columns]

    def untested(self) -> Untested:
        if self.covariates.rank:
            return Untested(self.sample.variables.probes, zero_rows(self._recipe.s_root))
        return Untested(probe_products(columns_of([self.reduced.X], intercept=False)), zero_rows(self._recipe.s_root))

    def _rows(self, random: Generator) -> Rows:
        return Lift(self, random)

    @cached_property
    def _columns(self) -> Matrix:
        with team_for(8 * self.sample.n * self.sample.variables.p):
            return self.sample.adjusted.design.load(np.arange(len(self._gains)))[:, : len(self._gains)]

    def coordinates(self, rows: Matrix) -> Matrix:
        """Of vectors over the adjusted rows, in the basis of X's span."""
        return multiply(multiply(rows, self._columns), self.reduced.mixtures)

    def vectors(self, coordinates: Matrix) -> Matrix:
        return np.ascontiguousarray(multiply(self._columns, multiply(self.reduced.mixtures, coordinates.T)).T)


class Lift:
    """Rows for just those knockoffs of one draw that a statistic asks for.

    In the data's own rows the directions of the noise are uniformly random, so each need be drawn only once something
    depends on it. A family's lasso meets a few columns and a few residuals, far fewer than all the knockoffs.
    So this pairs orthonormal directions of the noise's coordinates with those in the rows, as they are met.
    """

    def __init__(self, copies: ReducedCopies, random: Generator) -> None:
        self._copies, self._random, self._n = copies, random, copies.sample.n
        self._rank, self._n_noise = copies.reduced.rank, copies.reduced.n_noise + 1
        # Each residual adds a coordinate, for its part that lies outside all the knockoffs.
        self._n_coordinates = self._n_noise
        self._in_noise, self._in_rows = np.empty((0, self._n_noise + _MOST_RESIDUALS)), np.empty((0, self._n))

    def _split(self, rows: Matrix) -> tuple[Matrix, Matrix]:
        """Leave only what is outside X's span and the paired directions. Returns the coordinates in each."""
        rows -= rows.mean(axis=1, keepdims=True)
        top, along = self._copies.coordinates(rows), row_products(rows, self._in_rows)
        rows -= self._copies.vectors(top)
        multiply(along, self._in_rows, rows, SUBTRACT)
        return top, along

    def carry(self, residual: Vector) -> Vector:
        rest, known = self._copies.covariates.carry(residual)[None].copy(), self._n_coordinates
        floor = _SPANNED * norm_of(rest[0])
        (top, along), direction = self._split(rest), np.zeros((1, self._in_noise.shape[1]))
        direction[0, :known] = self._random.standard_normal(known)
        direction[0, known] = np.sqrt(self._random.chisquare(self._n - 1 - self._rank - known))
        self._n_coordinates += 1
        if (norm := norm_of(rest[0])) > floor:
            self._in_noise = extend_basis(np.vstack([self._in_noise, direction]), len(self._in_noise))
            self._in_rows, along = np.vstack([self._in_rows, rest / norm]), np.append(along, [[norm]], axis=1)
        noise = multiply(along, self._in_noise)[0]  # the last reduced row holds all that no column reaches
        return np.concatenate([top[0], noise[: self._n_noise - 1], [norm_of(noise[self._n_noise - 1 :])]])

    def restore(self, reduced: Matrix) -> Matrix:
        n_known = len(self._in_noise)
        noise = np.pad(reduced[self._rank :].T, [(0, 0), (0, _MOST_RESIDUALS)])
        self._in_noise = extend_basis(np.vstack([self._in_noise, noise]), n_known)
        if count := len(self._in_noise) - n_known:
            self._split(fresh := normals((count, self._n), self._random))
            whitened = cholesky(np.hstack([row_products(fresh, fresh), fresh]))
            assert whitened is not None
            self._in_rows = np.vstack([self._in_rows, whitened[:, count:]])
        rows = multiply(
            row_products(noise, self._in_noise), self._in_rows, self._copies.vectors(reduced[: self._rank].T), ADD
        )
        return self._copies.covariates.restore(rows.T)
