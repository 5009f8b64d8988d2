"""Other libraries' greedy paths from a raw array, with the centring and scaling they need counted.

Each returns the columns it selects. SPAMS selects by RSS (our "partial_f"), scikit-learn by "omp".
"""

import warnings

import numpy as np
import spams
from sklearn.linear_model import OrthogonalMatchingPursuitCV, orthogonal_mp, orthogonal_mp_gram


def standardized(X, y, order):
    Z = np.array(X, dtype=float, order=order)
    Z -= Z.mean(axis=0)
    Z /= np.sqrt(np.einsum("ij,ij->j", Z, Z))
    return Z, y - y.mean(axis=0)


def spams_omp(X, y, steps, n_threads=-1):
    Z, r = standardized(X, y, "F")
    responses = np.asfortranarray(r.reshape(len(r), -1))
    return spams.omp(responses, Z, L=steps, eps=0.0, numThreads=n_threads).indices


def sklearn_omp(X, y, steps, n_threads=None):
    Z, r = standardized(X, y, "K")
    with warnings.catch_warnings(action="ignore"):  # it warns when the residual vanishes
        return np.flatnonzero(orthogonal_mp(Z, r, n_nonzero_coefs=steps, copy_X=False))


def sklearn_gram(X, y, steps, n_threads=None):
    Z, r = standardized(X, y, "K")
    with warnings.catch_warnings(action="ignore"):
        return np.flatnonzero(orthogonal_mp_gram(Z.T @ Z, Z.T @ r, n_nonzero_coefs=steps, copy_Gram=False))


def sklearn_from_products(xx, xy, steps):
    norms = np.sqrt(np.diag(xx))
    return np.flatnonzero(orthogonal_mp_gram(xx / norms / norms[:, None], xy / norms, n_nonzero_coefs=steps))


def sklearn_cv(X, y, steps, n_folds):
    return np.flatnonzero(OrthogonalMatchingPursuitCV(max_iter=steps, cv=n_folds).fit(*standardized(X, y, "K")).coef_)


def numpy_backward(X, y, size):
    """Backward elimination by sweeping the inverse Gram matrix."""
    Z, r = standardized(X, y, "K")
    inverse = np.linalg.inv(Z.T @ Z)
    coef, is_kept = inverse @ (Z.T @ r), np.ones(len(inverse), bool)
    for _ in range(len(inverse) - size):
        j = np.divide(coef**2, np.diag(inverse), out=np.full(len(coef), np.inf), where=is_kept).argmin()
        along = inverse[j] / inverse[j, j]
        coef, is_kept[j] = coef - along * coef[j], False
        inverse -= np.outer(along, inverse[j])
    return np.flatnonzero(is_kept)


def numpy_matching_pursuit(X, y, steps):
    Z, r = standardized(X, y, "K")
    order = []
    for _ in range(steps):
        products = r @ Z
        products[order] = 0
        order.append(np.abs(products).argmax())
        r -= products[order[-1]] * Z[:, order[-1]]
    return np.array(order)


NAME_OF = {
    spams_omp: "SPAMS",
    sklearn_omp: "scikit-learn",
    sklearn_gram: "scikit-learn Gram",
    numpy_matching_pursuit: "NumPy loop",
}


def contenders(n, p, steps):
    """The peers worth timing on a shape. A Gram matrix cannot pay off when p dwarfs the number of steps."""
    return [spams_omp, sklearn_omp, *([sklearn_gram] if p <= min(12_000, 200 + 30 * steps) else [])]
