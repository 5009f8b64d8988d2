import json
import os
import shutil

import pytest

from tests.guest import every_kernel, jobs
from tests.guest.processes import ROOT, evaluate, finish, start

pytestmark = pytest.mark.release

DTYPES = ["float64", "float32", "int8", "uint8", "int16", "int32", "int64", "uint16"]


def cache_files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.nb[ic]")}


def test_eight_processes_with_different_dtypes_share_a_cold_cache(tmp_path):
    code = "from tests.guest import jobs; print(jobs.small({!r}))"
    processes = [start("-c", code.format(dtype), NUMBA_CACHE_DIR=tmp_path) for dtype in DTYPES]
    assert [finish(process).strip() for process in processes] == [str(jobs.small())] * 8

    written = cache_files(tmp_path)
    again = f"from tests.guest import jobs; print([jobs.small(dtype) for dtype in {DTYPES}])"
    assert evaluate(again, NUMBA_CACHE_DIR=tmp_path) == [jobs.small()] * 8
    assert written
    assert cache_files(tmp_path) == written, "a warm cache is only read"


def test_a_read_only_install_with_no_writable_home(tmp_path):
    # Permissions do not stop root, so each place for a cache is blocked by a plain file.
    package = shutil.copytree(ROOT / "fastfwd", tmp_path / "fastfwd", ignore=shutil.ignore_patterns("__pycache__"))
    home = tmp_path / "home"
    for blocker in [home, *(init.with_name("__pycache__") for init in package.rglob("*.py"))]:
        blocker.touch()
    before = set(tmp_path.rglob("*"))
    code = "from tests.guest import jobs; print(json.dumps([jobs.small(), jobs.ff.__file__]))"
    answer = evaluate(code, cwd=tmp_path, HOME=home, XDG_CACHE_HOME=home, LOCALAPPDATA=home, NUMBA_CACHE_DIR=None)
    assert answer == [jobs.small(), str(package / "__init__.py")]
    assert set(tmp_path.rglob("*")) == before


def test_a_cpu_without_avx2(tmp_path):
    code = """
        from numba.core.registry import cpu_target
        from tests.guest import jobs
        _, name, features = cpu_target.target_context.codegen().magic_tuple()
        print(json.dumps([name, features, jobs.selections()]))
    """
    answer = evaluate(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=tmp_path)
    assert answer == ["generic", "", jobs.selections()]


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_ctrl_c_is_never_lost_in_a_compile(tmp_path):
    code = """
        import os, signal, threading
        import scipy.linalg
        from tests.guest import jobs
        jobs.ff.forward_select
        signal.signal(signal.SIGINT, signal.default_int_handler)
        n_stopped = 0
        for _ in range(10):
            (timer := threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])).start()
            try:
                jobs.small()
                timer.join()
            except KeyboardInterrupt:
                n_stopped += 1
        print(json.dumps([n_stopped, jobs.small()]))
    """
    assert evaluate(code, NUMBA_CACHE_DIR=tmp_path) == [10, jobs.small()]


def test_precompile_leaves_nothing_for_any_call_to_compile(tmp_path):
    code = "import fastfwd; print(json.dumps([str(path) for path in fastfwd.precompile()]))"
    files = evaluate(code, NUMBA_CACHE_DIR=tmp_path)
    written = cache_files(tmp_path)
    assert sorted(files) == sorted(map(str, written))

    # This fails unless its calls reach every kernel.
    answers = json.loads(finish(start("-m", "tests.guest.every_kernel", NUMBA_CACHE_DIR=tmp_path)))
    assert cache_files(tmp_path) == written
    own = every_kernel.answers()
    assert every_kernel.differences(own, answers) == []
    answers["tall"][0].reverse()
    assert every_kernel.differences(own, answers) == ["tall"]


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_precompile_says_when_it_cannot_save(tmp_path):
    code = """
        import resource, fastfwd, pytest
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        print(json.dumps(str(pytest.raises(OSError, fastfwd.precompile).value)))
    """
    assert "set NUMBA_CACHE_DIR" in evaluate(code, NUMBA_CACHE_DIR=tmp_path)


def test_a_call_compiles_only_what_it_runs(tmp_path):
    code = """
        import gc
        from fastfwd._precompile import all_kernels
        from tests.guest import jobs
        kernels = all_kernels()
        jobs.small()
        touched = [each.function for each in kernels if each._dispatcher or each.linkage]
        print(json.dumps([sorted({function.__module__ for function in touched}), gc.isenabled()]))
    """
    modules, collects_garbage = evaluate(code, NUMBA_CACHE_DIR=tmp_path)
    assert collects_garbage
    assert [module.removeprefix("fastfwd.") for module in modules] == [
        *("_columns.moments", "_columns.packed_store", "_columns.packing", "_columns.reading"),
        *("_greedy.routes.screened", "_greedy.scoring", "_greedy.state"),
    ]
