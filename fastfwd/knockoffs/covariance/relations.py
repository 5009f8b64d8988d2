"""Exact linear relations among variables, from their Gram matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._linalg.cholesky import inverse_of
from fastfwd._linalg.matrices import multiply
from fastfwd._linalg.triangular import pivoted_cholesky
from fastfwd._native.arrays import Indices, Matrix

DEPENDENT = 1e-10  # a variable with less of its variance outside the others' span is a combination of them
_INVOLVED = 1e-8  # and one that explains more than this of such a combination is part of it


class Relations(NamedTuple):
    independent: Indices  # ascending variables that span all
    precision: Matrix  # the inverse of their Gram matrix
    dependent: Indices
    involves: NDArray[np.bool_]  # which independent variables each dependent one is made of


def relations_of(gram: Matrix) -> Relations:
    independent = np.arange(len(gram))
    if (precision := inverse_of(gram, 1 / DEPENDENT)) is None:
        independent = np.sort(pivoted_cholesky(gram, DEPENDENT)[1])
        precision = inverse_of(gram[np.ix_(independent, independent)])
        assert precision is not None
    dependent = np.delete(np.arange(len(gram)), independent)
    coefficients = multiply(gram[np.ix_(dependent, independent)], precision)
    return Relations(independent, precision, dependent, coefficients**2 > _INVOLVED * np.diag(precision))
