import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff

Sampler = ff.GaussianKnockoffs


def assert_joint_moments(sampler, cov, mean, n=100_000, atol=0.02):
    """[X, X_k] must have the covariance [[cov, cov - S], [cov - S, cov]], and the mean twice."""
    X = np.random.default_rng(0).multivariate_normal(mean, cov, n, method="cholesky")
    both, cross = np.hstack([X, sampler.sample(X, rng=0)]), cov - np.diag(sampler.s)
    unit = np.tile(np.sqrt(np.diag(cov)), 2)
    assert_allclose((np.cov(both.T) - np.block([[cov, cross], [cross, cov]])) / unit / unit[:, None], 0, atol=atol)
    assert_allclose((both.mean(axis=0) - np.tile(mean, 2)) / unit, 0, atol=atol)


def factors(p, k, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.2, 2, p), rng.standard_normal((p, k))


def lone_factors():
    """Variables 0 and 1 each carry a factor almost alone, so their s is far above 2d."""
    d, U = factors(8, 3)
    d[:2], U[2:, :2] = 0.01, 0.05 * U[2:, :2]
    return d, U


@pytest.mark.parametrize("method", ["maxent", "mvr", "sdp", "equi"])
def test_joint_moments_from_a_covariance(method):
    units = np.array([1e-3, 1, 50, 2, 1e4, 0.3])
    cov, mean = ff.make_covariance(6, "ar1", 0.7) * units * units[:, None], 5 * units
    assert_joint_moments(Sampler(cov, mean, method), cov, mean)


def test_joint_moments_across_several_bands_of_the_root():
    cov = ff.make_covariance(150, "equi", 0.5)
    assert_joint_moments(Sampler(cov), cov, np.zeros(150), n=20_000, atol=0.05)


@pytest.mark.parametrize("model", [factors(12, 3), factors(4, 9), factors(5, 0), lone_factors()])
def test_factors_give_the_dense_s_and_the_joint_moments(model):
    d, U = model
    cov, mean = np.diag(d) + U @ U.T, np.arange(len(d)) - 2.0
    sampler = Sampler.from_factors(d, U, mean)
    assert_allclose(sampler.s, Sampler(cov).s, rtol=0.01)
    assert_joint_moments(sampler, cov, mean)


def test_the_lone_factors_reach_the_conditional_draw():
    d, U = lone_factors()
    assert (Sampler.from_factors(d, U).s > 3 * d)[:2].all()


@pytest.mark.parametrize("make", [lambda X: Sampler.from_factors(*factors(X.shape[1], 3)), Sampler.estimate])
def test_large_p_forms_no_p_by_p_matrix(make):
    X = ff.make_design(30, 9000, rng=0)
    make(X).sample(X)  # compiles
    tracemalloc.start()
    make(X).sample(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9000**2 / 2


SAMPLERS = {
    "covariance": lambda X: Sampler(ff.make_covariance(X.shape[1])),
    "factors": lambda X: Sampler.from_factors(*factors(X.shape[1], 2)),
    "auto": Sampler.estimate,
    "auto, mvr": lambda X: Sampler.estimate(X, method="mvr"),
    "shrink": lambda X: Sampler.estimate(X, "shrink", "sdp"),
}


@pytest.mark.parametrize("make", SAMPLERS.values(), ids=list(SAMPLERS))
@pytest.mark.parametrize(("n", "p"), [(60, 40), (200, 10)])
class TestEverySampler:
    def test_it_pickles_and_keeps_nothing_from_a_call(self, make, n, p):
        X = ff.make_design(n, p, rng=0)
        X.flags.writeable = False
        sampler = make(X)
        before, first = pickle.dumps(sampler), sampler.sample(X, rng=1)
        sampler.sample(X[:1], rng=2)
        sampler.s[:] = 0
        assert pickle.dumps(sampler) == before
        assert_array_equal(pickle.loads(before).sample(X, rng=1), first)
        assert not np.isin(sampler.sample(X, rng=2), first).any()

    def test_dtype_and_layout_change_nothing(self, make, n, p):
        X = np.round(3 * ff.make_design(n, p, rng=0))
        expected = make(X).sample(X, rng=0)
        for same in (X.astype(np.int8), np.asfortranarray(X, np.float32), X.tolist()):
            assert_allclose(make(np.asarray(same)).sample(same, rng=0), expected, atol=1e-6)

    def test_bad_data_is_named(self, make, n, p):
        X = ff.make_design(n, p, rng=0)
        sampler = make(X)
        with pytest.raises(ValueError, match=f"sampler is for {p} variables, but X has 3 columns"):
            sampler.sample(X[:, :3])
        X[4, 2] = np.nan
        with pytest.raises(ValueError, match="column 2 of X has 1 missing value"):
            sampler.sample(X)


@pytest.mark.parametrize("name", ["covariance", "factors", "auto"])
def test_the_thread_count_changes_no_bit(name):
    X = np.exp(ff.make_design(700, 400, "equi", rng=0)) - np.exp(0.5)
    sampler = SAMPLERS[name](X)
    assert_array_equal(sampler.sample(X, rng=0, n_threads=1), sampler.sample(X, rng=0, n_threads=3))


@pytest.mark.parametrize("rng", [lambda: 0, lambda: np.random.default_rng(0)])
def test_the_seed_that_made_x_does_not_repeat_it(rng):
    for X in (np.random.default_rng(0).standard_normal((2000, 5)), ff.make_design(2000, 5, "identity", rng=rng())):
        X_k = Sampler(np.eye(5)).sample(X, rng())
        assert np.abs(X.T @ X_k).max() / 2000 < 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Sampler([[1, 2], [2, 1]]), "not positive definite"),
        (lambda: Sampler(np.ones((3, 3))), "not positive definite"),
        (lambda: Sampler(np.cov(ff.make_design(20, 20, rng=0).T)), "singular to rounding"),
        (lambda: Sampler(np.diag([1, 0])), r"variance cov\[1, 1\] is 0"),
        (lambda: Sampler([[1, 0.5], [0.1, 1]]), r"not symmetric: cov\[0, 1\] is 0.5"),
        (lambda: Sampler([[1, np.nan], [0, 1]]), "of cov has 1 missing"),
        (lambda: Sampler(np.ones((5, 2))), "must be square"),
        (lambda: Sampler(np.broadcast_to(1.0, (100_000, 100_000))), "too large for memory"),
        (lambda: Sampler(np.eye(2), [1, 2, 3]), "mean must have one entry"),
        (lambda: Sampler(np.eye(2), [1, np.inf]), "mean holds NaN or inf"),
        (lambda: Sampler(np.eye(2), method="asdp"), "method must be one of"),
        (lambda: Sampler.from_factors([1, 0], np.ones((2, 1))), r"d\[1\] is 0"),
        (lambda: Sampler.from_factors([1, 1e-30], np.ones((2, 1))), "singular to rounding"),
        (lambda: Sampler.from_factors([1, 1], np.ones((1, 2))), "U must have one row"),
        (lambda: Sampler.estimate(np.eye(3), "lw"), "covariance must be one of"),
        (lambda: Sampler.estimate(ff.make_design(9, 20_000), "shrink"), "too large for memory"),
        (lambda: Sampler.estimate(ff.make_design(9, 20_000), method="sdp"), "too large for memory"),
    ],
)
def test_bad_models_are_refused_with_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
