"""The directions of the selected effects, and the column that leads each group."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.interface import Columns
from fastfwd._linalg.cholesky import ridge_coefficients
from fastfwd._native.arrays import Indices, Vector
from fastfwd.knockoffs.blocks.residuals import Residuals
from fastfwd.knockoffs.partitions import has_company, members_of

_MINOR = 0.3  # of its group's largest coefficient; the sign of a smaller one is mostly noise
_RIDGE_ALONE, _RIDGE_IN_GROUP = 1e-8, 0.1


class Effects(NamedTuple):
    signs: Indices  # by column
    leads: Indices  # for each selected group, the column that best explains what the others leave


def fit_effects(design: Columns | Residuals, y: Vector, groups: Indices, is_selected: NDArray[np.bool_]) -> Effects:
    """By least squares on the selected columns. A ridge keeps look-alikes in a group from cancelling."""
    signs, columns, leads = np.zeros(len(groups), np.int64), np.flatnonzero(is_selected), []
    if len(columns):
        Z, target = design.load(columns)[:, : len(columns)], design.standardize(y[None])[0]
        ridge = np.where(has_company(groups), _RIDGE_IN_GROUP, _RIDGE_ALONE)[columns]
        coef = ridge_coefficients(Z, target.T, ridge)[:, 0]
        residual = target[0] - np.einsum("ij,j->i", Z, coef)
        for own in members_of(groups[columns]):
            signs[columns[own]] = np.sign(coef[own]) * (np.abs(coef[own]) > _MINOR * np.abs(coef[own]).max())
            lead = own[0]
            if len(own) > 1:
                slopes = np.einsum("ij,i->j", Z[:, own], residual + np.einsum("ij,j->i", Z[:, own], coef[own]))
                lead = own[best := np.abs(slopes).argmax()]
                signs[columns[lead]] = np.sign(slopes[best])
            leads.append(columns[lead])
    return Effects(signs, np.array(leads, np.int64))
