"""Slow, obvious versions of what fastfwd computes. Nothing here imports fastfwd."""

import numpy as np

TIE = 1e-14  # rounding error of the inner product of two unit vectors


def standardize(X, weights=None, intercept=True):
    """Centred, weighted columns of unit norm. A constant column becomes zero."""
    X = np.array(X, dtype=float)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, dtype=float)
    X[weights == 0] = X[np.argmax(weights)]
    if intercept:
        X -= X[np.argmax(weights)].copy()
        X -= weights @ X / weights.sum()
    X *= np.sqrt(weights)[:, None]
    X /= np.maximum(np.abs(X).max(axis=0), 1e-300)
    return X / np.maximum(np.linalg.norm(X, axis=0), 1e-300)


def outside_of(model, vectors):
    """What a least-squares refit on `model` leaves of each vector."""
    Q = np.linalg.qr(model)[0]
    for _ in range(2):
        vectors = vectors - Q @ (Q.T @ vectors)
    return vectors


def greedy_path(X, y, rule, max_steps=None, *, forced=(), weights=None, intercept=True, floor=1e-13):
    """The order of entry, and the RSS as a share of its start, refitting from scratch at each step."""
    Z = standardize(X, weights, intercept)
    target = standardize(np.reshape(y, (-1, 1)), weights, intercept)[:, 0]
    order, residual, rss = [], target, [target @ target]
    waiting, n_free = list(forced), 0
    while waiting or (n_free != max_steps and rss[-1] > floor**2):
        outside = Z if rule == "mp" else outside_of(Z[:, order], Z)
        norms = np.linalg.norm(outside, axis=0)
        is_eligible = norms > 1e-11
        is_eligible[order] = False
        if waiting:
            j = waiting.pop(0)
            if not is_eligible[j]:
                continue
        elif is_eligible.any():
            divisors = np.maximum(norms, 1e-11) if rule == "partial_f" else 1
            scores = np.where(is_eligible, np.abs(residual @ outside) / divisors, -np.inf)
            errors = TIE * np.sqrt(rss[-1]) / divisors
            j = int(np.argmax(scores + errors >= np.max(scores - errors)))
            n_free += 1
        else:
            break
        order.append(j)
        residual = outside_of(Z[:, [j]], residual) if rule == "mp" else outside_of(Z[:, order], target)
        rss.append(residual @ residual)
    return order, np.array(rss)


def scores_along(X, y, rule, order):
    """Before each step of a given order, and after the last: every column's score, and its norm outside the model."""
    Z, target = standardize(X), standardize(np.reshape(y, (-1, 1)))[:, 0]
    residual = target
    for k in range(len(order) + 1):
        if k:
            last = Z[:, order[k - 1 : k]]
            residual = outside_of(last, residual) if rule == "mp" else outside_of(Z[:, order[:k]], target)
        outside = Z.copy() if rule == "mp" else outside_of(Z[:, order[:k]], Z)
        outside[:, order[:k]] = 0
        norms = np.linalg.norm(outside, axis=0)
        yield np.abs(residual @ outside) / (np.maximum(norms, 1e-300) if rule == "partial_f" else 1), norms


def order_statistic(X, X_k, y, rule, max_steps=None):
    """W from the order of entry. Ties go to the lower pair, then to the column whose values sort first."""
    p, both = X.shape[1], np.hstack([X, X_k])
    priority = sorted(range(2 * p), key=lambda j: (j % p, both[:, j].tolist()))
    order, _ = greedy_path(both[:, priority], y, rule, max_steps, floor=1e-8)
    Z = np.zeros(2 * p)
    for step, position in enumerate(order):
        Z[priority[position]] = 2 * p - step
    return np.maximum(Z[:p], Z[p:]) * np.sign(Z[:p] - Z[p:])


def threshold(W, fdr, offset):
    for t in sorted(abs(w) for w in W if w != 0):
        if (offset + sum(w <= -t for w in W)) / max(1, sum(w >= t for w in W)) <= fdr:
            return t
    return np.inf
