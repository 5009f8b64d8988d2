"""The coefficient difference for a binary, count or survival response.

Least squares on the null model's residual proposes columns, and the family's lasso refits them beside the covariates.
As there, everything sees the columns in the order of `Rivals`, so a swap changes only their owners.
"""

import numpy as np

from fastfwd._families.derivatives import family_of
from fastfwd._families.lasso import Lasso, NullModel
from fastfwd._linalg.matrices import team_for
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.adjustment import Adjustment
from fastfwd.knockoffs.statistics.coef_diff import EXTRA_ROUNDS, contrast, newcomers_among, penalty_rate, proposing_path
from fastfwd.knockoffs.statistics.rivals import Rivals

_TALL = 4  # rows for each column; with more, the proposal misses next to nothing


def null_model(family: str, y: np.ndarray, covariates: Matrix | None = None) -> NullModel:
    null = NullModel(family_of(family, y), np.empty((0, len(y))) if covariates is None else covariates)
    if null.is_perfect and covariates is not None and null.family.perfect_fit == "separation":
        raise ValueError("force and covariates separate y perfectly, which leaves nothing to test")
    return null


def coefficient_difference(rivals: Rivals, null: NullModel, adjustment: Adjustment, groups: Indices) -> Vector:
    """W by group."""
    design, sizes = rivals.design, np.zeros(rivals.design.n_columns)
    path = proposing_path(rivals, residual := adjustment.carry(null.residual()))
    if len(path.order) and not null.is_perfect:
        lasso = Lasso(null, penalty_rate(path, rivals.n, len(sizes) // 2))
        columns, newcomers = path.order[:0], path.order
        n_rounds = 0 if rivals.n > _TALL * len(sizes) else EXTRA_ROUNDS
        with team_for(2 * design.n_rows * len(sizes)):
            while len(newcomers):
                columns = np.append(columns[lasso.coef != 0], newcomers)
                loaded = adjustment.restore(design.load(newcomers)[:, : len(newcomers)])
                penalty = lasso.fit(np.ascontiguousarray(loaded), len(newcomers))
                if (n_rounds := n_rounds - 1) < 0:
                    break
                newcomers = newcomers_among(design, adjustment.carry(lasso.residual)[None], columns, penalty, rivals.n)
        sizes[columns] = np.abs(lasso.coef)
    return contrast(rivals, sizes, residual, groups)
