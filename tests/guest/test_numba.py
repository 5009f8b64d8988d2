"""Kernels share a process, and a version of Numba, with their host."""

import tomllib

import pytest

from tests.guest.processes import ROOT, evaluate

POWER = """
import numba
from fastfwd._native.compiling import kernel

@kernel
def power(x: float, k: int) -> float:
    return x**k

hosts_power = numba.njit(error_model="numpy")(lambda x, k: x**k)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "powers.py").write_text(POWER)
    return tmp_path


def test_the_hosts_functions_take_no_fastmath_from_kernels(folder):
    code = """
        from powers import hosts_power, power
        answers = [power(2.0, 3), hosts_power(2.0, 3)]
        print(json.dumps([answers, " contract " in hosts_power.inspect_llvm(*hosts_power.signatures)]))
    """
    assert evaluate(code, cwd=folder, NUMBA_CACHE_DIR=folder) == [[8, 8], False]


def test_unoptimised_code_is_cached_apart(folder):
    for level in 0, None:
        assert evaluate(
            "import powers; print(powers.power(2.0, 3))", cwd=folder, NUMBA_CACHE_DIR=folder, NUMBA_OPT=level
        )
    assert len(list(folder.rglob("*.nbc"))) == 2


@pytest.mark.parametrize("name", ["caching._cache_log", "codegen.CodeLibrary.enable_object_caching"])
def test_a_lost_private_name_is_reported_with_the_versions_that_work(folder, name):
    code = f"""
        import numba.core.caching, numba.core.codegen
        del numba.core.{name}
        try:
            import powers
            powers.power(2.0, 3)
        except ImportError as error:
            print(json.dumps(str(error)))
    """
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (oldest,) = (need.removeprefix("numba>=") for need in needs if need.startswith("numba"))
    assert f"works with Numba {oldest} to 0." in evaluate(code, cwd=folder, NUMBA_CACHE_DIR=folder)
