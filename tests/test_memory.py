"""A job that cannot fit is refused before it starts, whatever bounds the memory."""

import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastfwd as ff

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits that only Linux has")
MB = 10**6


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Puts the process in made-up groups, from its own line and the texts of their files."""

    def install(own, files):
        for name, text in (files | {"own": own}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr("fastfwd._memory._OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr("fastfwd._memory._CGROUP_ROOT", tmp_path)

    return install


def version_1(folder, limit):
    stat = f"inactive_file 0\ntotal_inactive_file {150 * MB}\ntotal_active_file {50 * MB}"
    files = {"limit_in_bytes": limit, "usage_in_bytes": 400 * MB, "stat": stat}
    return {f"memory/{folder}memory.{name}": text for name, text in files.items()}


def version_2(folder, limit):
    files = {"max": limit, "current": 400 * MB, "stat": f"anon 5\ninactive_file {150 * MB}\nactive_file {50 * MB}"}
    return {f"{folder}memory.{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", version_2("", 500 * MB)),
        ("0::/job/step", version_2("job/", 500 * MB) | version_2("job/step/", "max")),
        ("5:cpu,cpuacct:/\n4:memory:/job\n0::/", version_1("job/", 500 * MB) | version_1("", 2**63 - 4096)),
        ("4:memory:/docker/unseen", version_1("", 500 * MB)),
    ],
)
def test_a_cgroup_leaves_its_limit_less_what_cannot_be_reclaimed(cgroups, own, files):
    cgroups(own, files)
    with pytest.raises(MemoryError, match=r"about 0.8 GB of memory, but 0.3 GB is available under the container's"):
        ff.make_design(10_000, 10_000)


def test_a_large_job_that_fits_is_run(cgroups):
    cgroups("0::/", version_2("", 500 * MB))
    assert ff.make_covariance(5500, "identity").shape == (5500, 5500)


def test_an_address_space_limit_leaves_what_is_not_mapped_yet():
    import resource

    import psutil

    make_design, before = ff.make_design, resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 300 * MB, before[1]))
    try:
        with pytest.raises(MemoryError, match=r"0.3 GB is available under the address-space limit; lower n or p"):
            make_design(10_000, 10_000)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def vast(n, p):
    """A matrix that takes no memory, like a memory map."""
    return np.lib.stride_tricks.sliding_window_view(noise(n + p - 1), p)


def filtering(X, *knockoffs, **options):
    return partial(ff.knockoff_filter, X, noise(X.shape[0]), *knockoffs, **options)


def independent(p):
    return ff.GaussianKnockoffs.from_factors(np.ones(p), np.zeros(p))


def rare(n, p):
    return sparse.eye_array(n, p, format="csc")


def factors(n, p):
    return pd.DataFrame({j: pd.Categorical(np.arange(n) % 1000) for j in range(p)})


JOINT = {"n_copies": 100_000, "aggregate": "joint"}
JOBS = [
    ("cov with 9,000 variables", lambda: partial(ff.GaussianKnockoffs, vast(9000, 9000))),
    ("CrossProducts of 9,000", lambda: partial(ff.CrossProducts.from_chunks, [(vast(5, 9000), noise(5))])),
    ("CrossProducts of 9,000", lambda: partial(ff.CrossProducts, vast(9000, 9000), noise(9000), 1, 10**6)),
    ("dense copy of Y", lambda: partial(ff.forward_select_many, noise(9000, 2), rare(9000, 9000))),
    ("20,000 levels of X's factors", lambda: partial(ff.forward_select, factors(50_000, 20), noise(50_000))),
    ("make_design of 9,000,000 x 20", lambda: partial(ff.make_design, 9_000_000, 20, np.eye(20))),
    ("make_covariance of 100,000", lambda: partial(ff.make_covariance, 100_000)),
    ("9,000 x 9,000 cov", lambda: partial(ff.make_design, 5, 9000, vast(9000, 9000))),
    ("W for 100,000,000 knockoff copies", lambda: filtering(noise(50, 20), n_copies=10**8)),
    ("100,000 joint copies", lambda: filtering(noise(50, 50), **JOINT)),
    ("100,000 joint copies", lambda: filtering(noise(500, 20), **JOINT)),
    ("100,000 joint copies", lambda: filtering(noise(50, 50), independent(50), **JOINT)),
    ("knockoffs as dense 9,000 x 9,000", lambda: filtering(rare(9000, 9000), statistic=ff.stat_coef_diff)),
    ("knockoffs as dense 9,000 x 9,000", lambda: partial(independent(9000).sample, rare(9000, 9000))),
    ("knockoffs as dense 90,000 x 900", lambda: partial(ff.fixed_knockoffs, rare(90_000, 900))),
    ("GaussianKnockoffs.estimate", lambda: partial(ff.GaussianKnockoffs.estimate, rare(90_000, 900))),
    ("from_factors", lambda: partial(ff.GaussianKnockoffs.from_factors, np.ones(9000), vast(9000, 9000))),
    ("drawing knockoffs", lambda: filtering(vast(2000, 20_000), covariates=noise(2000))),
    ("9,000 signals", lambda: partial(ff.make_response, rare(9000, 9000), 9000, 1.0)),
    ("W for 90,000 responses", lambda: partial(ff.stat_partial_f, *noise(2, 5, 900), vast(5, 90_000))),
    ("each of 90,000 responses", lambda: partial(ff.forward_select_many, noise(99, 80), vast(99, 90_000), size=70)),
    ("predicting 900", lambda: partial(ff.forward_select_many(noise(9, 2), noise(9, 900)).predict, vast(90_000, 2))),
    ("path of 9,000 steps", lambda: partial(ff.forward_select, rare(20_000, 20_000), noise(20_000), size=9000)),
    ("screening copy of 2,000 x 200,000", lambda: partial(ff.forward_select, vast(2000, 200_000), noise(2000), size=5)),
    (
        "working matrix",
        lambda: partial(ff.forward_select, vast(2000, 90_000), noise(2000) > 0, size=2, family="binomial"),
    ),
]


@pytest.mark.parametrize(("name", "make_job"), JOBS)
def test_a_job_too_large_is_refused_by_name_before_it_takes_memory(cgroups, name, make_job):
    job = make_job()
    cgroups("0::/", version_2("", 500 * MB))
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=f"{name}.* needs about .* limit; [a-z]+"):
            job()
        assert tracemalloc.get_traced_memory()[1] < 200 * MB
    finally:
        tracemalloc.stop()
