import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastfwd._linalg.cholesky import back_substitute, cholesky, inverse_of


@pytest.mark.parametrize("size", [1, 2, 47, 48, 49, 129, 400])
def test_factor_solve_and_inverse_match_lapack(size):
    rng = np.random.default_rng(size)
    draws, right_side = rng.standard_normal((size, size + 5)), rng.standard_normal((size, 3))
    matrix = draws @ draws.T
    factor = cholesky(np.hstack([matrix, right_side]))
    assert_allclose(factor[:, :size], np.linalg.cholesky(matrix).T, atol=1e-10)
    assert_allclose(back_substitute(factor, factor[:, size:].copy()), np.linalg.solve(matrix, right_side), atol=1e-9)
    assert_allclose(inverse_of(matrix), np.linalg.inv(matrix), atol=1e-9)
    assert_array_equal(inverse_of(matrix), inverse_of(matrix).T)


@pytest.mark.parametrize("place", [0, 60, 99])
@pytest.mark.parametrize("value", [0, -1, np.nan])
def test_a_bad_pivot_gives_none(place, value):
    matrix = np.eye(100)
    matrix[place, place] = value
    assert cholesky(matrix) is None
