"""Fixed-X knockoffs (Barber and Candes 2015), for data with at least two rows a variable.

The noise is made orthogonal to the intercept and to X, and exactly white. For Gaussian rows that is also the
conditional model-X construction of Huang and Janson (2020).
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from fastfwd._inputs.covariance import check_dense_size
from fastfwd._inputs.table import Table
from fastfwd._linalg.cholesky import back_substitute, cholesky, inverse_of
from fastfwd._linalg.matrices import multiply, row_products
from fastfwd._linalg.products import ADD, SUBTRACT
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.constructions.interface import Construction, Drawing, placing
from fastfwd.knockoffs.constructions.noise import ResidualNoise, normals
from fastfwd.knockoffs.constructions.s_solvers import solve_conditional, solve_with_root
from fastfwd.knockoffs.constructions.variates import congruent, principal_components
from fastfwd.knockoffs.covariance.relations import DEPENDENT, relations_of
from fastfwd.knockoffs.covariance.tails import parts_of, reweigh, row_scales
from fastfwd.knockoffs.partitions import has_company
from fastfwd.knockoffs.variables import Variables


class Recipe(NamedTuple):
    """For p standardised variables Z, one to a row: `Z_k = Z - shift @ whitening @ Z + root.T @ noise`.

    The noise has a row for each direction in which knockoffs are free to differ.
    """

    span: csr_array  # from Z to a basis of it
    whitening: Matrix  # from Z to the free directions' innovations
    shift: csr_array
    root: Matrix
    s_root: csr_array


def check_fixed_shape(n: int, p: int, n_joint: int = 1, n_adjusted: int = 0) -> None:
    """`n` rows are left after adjusting for `n_adjusted` columns."""
    if n < (needed := (n_joint + 1) * p + 1):
        what = "fixed-X knockoffs" if n_joint == 1 else f"{n_joint} joint fixed-X copies"
        more = f" and {n_adjusted} more for forced columns and covariates" if n_adjusted else ""
        raise ValueError(
            f"{what} need at least {n_joint + 1}p + 1 = {needed} rows{more}, but X has {n + n_adjusted}; "
            "model-X knockoffs, the filter's default, take any shape"
        )
    check_dense_size(p, "X")


def fixed_x_recipe(correlation: Matrix, groups: Indices, method: str) -> Recipe:
    """A constant, and any member of an exact relation between groups, is its own knockoff."""
    varying = np.flatnonzero(np.diag(correlation) > 0)
    check_memory(5 * correlation.nbytes, f"solving for {len(correlation):,} fixed-X knockoffs", "use fewer columns")
    if (
        len(groups)
        and not has_company(groups).any()
        and (precision := inverse_of(correlation, 1 / DEPENDENT)) is not None
    ):
        s, root = solve_with_root(correlation, precision, method)  # as below, without the cost of sparse products
        roots = np.sqrt(np.diag(precision))
        return Recipe(placing(np.ones(len(s))), precision / roots[:, None], placing(s * roots), root, placing(s**0.5))
    variates = principal_components(groups[varying], lambda at: correlation[np.ix_(varying[at], varying[at])])
    everyone = placing(np.ones(len(varying)), varying, len(correlation))
    forward, backward = variates.forward @ everyone.T, everyone @ variates.backward
    independent, precision, _, involves = relations_of(congruent(forward, correlation))
    free, span = np.flatnonzero(~involves.any(axis=0)), forward[independent]
    s_root, root = solve_conditional(
        precision[np.ix_(free, free)], groups[varying[variates.places[independent[free]]]], method
    )
    roots, backward = np.sqrt(np.diag(precision)[free]), backward[:, independent[free]]
    return Recipe(
        span=span,
        whitening=(precision[free] / roots[:, None]) @ span,
        shift=backward @ s_root @ s_root.T @ placing(roots),
        root=np.ascontiguousarray(root @ backward.T),
        s_root=backward @ s_root,
    )


class FixedX(Construction):
    """With `follows_tails`, the noise takes each row's scale and the shape of each variable's residuals."""

    method = "fixed-X"

    def __init__(self, variables: Variables, groups: Indices, method: str, follows_tails: bool) -> None:
        self.scaling = scaling = variables.varying()
        Z, n = variables.load(scaling), variables.n
        # The variables' own magnitudes give first scales, which correlation alone can mimic. Innovations do not.
        if follows_tails and (scales := row_scales(parts_of(Z))) is not None:
            reweigh(Z, scaling, scales)
            independent, precision, _, _ = relations_of(row_products(Z, Z) / n)
            innovations = multiply(precision / np.sqrt(np.diag(precision))[:, None], Z[independent])
            scales = row_scales(part * scales for part in parts_of(innovations))
            self.scaling = reweigh(variables.load(scaling, Z), scaling, scales)
        self.recipe = fixed_x_recipe(row_products(Z, Z) / n, groups[scaling.used], method)
        self.units = placing(self.scaling.spread, scaling.used, variables.p)
        self.s_root, self.follows_tails = self.units @ self.recipe.s_root, follows_tails

    def prepare(self, table: Table) -> Drawing:
        variables, recipe = Variables(table), self.recipe
        Z = variables.load(self.scaling)
        innovations, expected = multiply(recipe.whitening, Z), variables.transposed()
        expected -= (self.units @ recipe.shift) @ innovations
        free = np.arange(len(innovations))
        noise = ResidualNoise(innovations if self.follows_tails else None, innovations.shape)
        has_room = len(free) and variables.n > recipe.span.shape[0] + len(free)
        complement = _Complement(Z, noise.scales) if has_room else None

        def draw(random: Generator) -> Matrix:
            white, root = noise.draw(free, random), recipe.root
            if complement:
                if noise.is_shuffled.any():
                    white += tuning.GAUSSIAN_PART * normals(white.shape, random)
                root = back_substitute(complement.project(white), root.copy())
            white *= noise.scales
            return multiply(self.units @ root.T, white, expected.copy(), ADD).T

        return Drawing(draw, lambda random: noise.draw(free, random) * noise.scales)


class _Complement:
    """The directions orthogonal to the intercept and the variables, both divided by `scales`."""

    def __init__(self, Z: Matrix, scales: Vector) -> None:
        self.span = np.vstack([np.ones(len(scales)), Z])
        self.span /= scales
        gram = row_products(self.span, self.span) / len(scales)
        independent, precision, _, _ = relations_of(gram)
        self.precision = np.zeros(gram.shape)
        self.precision[np.ix_(independent, independent)] = precision / len(scales)

    def project(self, noise: Matrix) -> Matrix:
        """Project the noise in place. Returns the Cholesky factor of its covariance."""
        multiply(multiply(row_products(noise, self.span), self.precision), self.span, noise, SUBTRACT)
        factor = cholesky(row_products(noise, noise) / noise.shape[1])
        assert factor is not None
        return factor
