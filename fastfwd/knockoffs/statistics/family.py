"""The coefficient difference for a binary, count or survival response.

Least squares on the null model's residual proposes columns, and the family's lasso refits them beside the covariates.
As there, everything sees the columns in the order of `Rivals`, so a swap changes only their owners.
"""

import numpy as np
from numpy.random import Generator

from fastfwd._families.derivatives import family_of
from fastfwd._families.lasso import Lasso, NullModel
from fastfwd._linalg.matrices import team_for
from fastfwd._linalg.vectors import norm_of
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.threads import thread_map
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.covariates import Covariates
from fastfwd.knockoffs.statistics.coef_diff import (
    contrast,
    loadings_of,
    newcomers_among,
    path_errors,
    penalty_rate,
    proposing_path,
)
from fastfwd.knockoffs.statistics.rivals import Draw, Rivals, Rows

_TALL = 4  # rows for each column; with more, the proposal misses next to nothing


def null_model(family: str, y: np.ndarray, covariates: Matrix | None = None) -> NullModel:
    null = NullModel(family_of(family, y), np.empty((0, len(y))) if covariates is None else covariates)
    if null.is_perfect and len(null.rows) > 1 and null.family.perfect_fit == "separation":
        raise ValueError("force and covariates separate y perfectly, which leaves nothing to test")
    return null


class FamilyDifference:
    def __init__(self, family: str, y: np.ndarray, covariates: Covariates, groups: Indices, has_loadings: bool) -> None:
        self._null, self._groups, self._has_loadings = null_model(family, y, covariates.basis), groups, has_loadings

    def __call__(self, draw: Draw, random: Generator) -> list[Vector]:
        def score(own: Generator) -> Vector:
            return contrast(draw.rivals, self._sizes(draw.rivals, draw.rows(own)), self._groups)

        return thread_map(score, random.spawn(len(draw.responses)), None)

    def _sizes(self, rivals: Rivals, rows: Rows) -> Vector:
        """Of the coefficients, by position."""
        null, design, sizes = self._null, rivals.design, np.zeros(rivals.design.n_columns)
        path = proposing_path(rivals, rows.carry(residual := null.residual()))
        if not len(path.order) or null.is_perfect:
            return sizes
        lasso, errors = Lasso(null, penalty_rate(path, rivals.n, len(sizes) // 2)), None
        columns, newcomers = path.order[:0], path.order
        n_rounds = 0 if rivals.n > _TALL * len(sizes) else tuning.EXTRA_ROUNDS
        with team_for(2 * design.n_rows * len(sizes)):
            while len(newcomers):
                columns = np.append(columns[lasso.coef != 0], newcomers)
                Z = np.ascontiguousarray(rows.restore(design.load(newcomers)[:, : len(newcomers)]))
                if self._has_loadings:
                    if errors is None:
                        errors = path_errors(Z, residual / norm_of(residual), path, rivals.n, len(sizes) // 2)
                    Z /= loadings_of(Z, errors)
                penalty = lasso.fit(Z, len(newcomers))
                if (n_rounds := n_rounds - 1) < 0:
                    break
                newcomers = newcomers_among(design, rows.carry(lasso.residual)[None], columns, penalty, rivals.n)
        sizes[columns] = np.abs(lasso.coef) * (lasso.curvatures() if self._has_loadings else 1)
        return sizes
