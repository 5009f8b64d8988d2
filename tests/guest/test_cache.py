"""The compile cache, on a small kernel added to a copy of the package."""

import os
import shutil

import pytest

from tests.guest.processes import ROOT, evaluate

KERNEL = """
from fastfwd._native.compiling import kernel
from fastfwd.selection.constant import FACTOR

@kernel
def scale(x: int) -> int:
    return FACTOR * x
"""
SETUP = """
from pathlib import Path
from fastfwd._native.compiling import kernel
from fastfwd.small import scale

def call():
    fresh = kernel(scale.function)
    return [fresh(2), "loaded" if fresh.dispatcher.stats.cache_hits else "compiled"]
"""
FACTOR = 0x1234567
COMPILED, LOADED = [2 * FACTOR, "compiled"], [2 * FACTOR, "loaded"]


@pytest.fixture
def run(tmp_path):
    package = shutil.copytree(ROOT / "fastfwd", tmp_path / "fastfwd", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "small.py").write_text(KERNEL)
    (package / "selection" / "constant.py").write_text(f"FACTOR = {FACTOR}")

    def run(code="print(json.dumps(call()))", **variables):
        return evaluate(SETUP + code, cwd=tmp_path, NUMBA_CACHE_DIR="cache", PYTHONDONTWRITEBYTECODE=1, **variables)

    return run


def cache_files(tmp_path):
    return {path: path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()}


def test_a_damaged_entry_is_recompiled_and_repaired(run):
    code = f"""
factor, other = (number.to_bytes(4, "little") for number in ({FACTOR}, 7))
damages = [
    lambda content: b"",
    lambda content: content[: len(content) // 2],
    lambda content: content[::-1],
    lambda content: bytes(len(content)),
    lambda content: content.replace(factor, other),  # valid machine code, with a wrong answer
]
answers = [call()]
for damage in damages:
    for path in Path("cache").rglob("*.nb?"):
        path.write_bytes(damage(path.read_bytes()))
    answers += [call(), call()]
print(json.dumps(answers))
"""
    assert run(code) == [COMPILED] + 5 * [COMPILED, LOADED]


@pytest.mark.skipif(os.name != "posix", reason="makes symbolic links")
def test_an_unreadable_entry_is_recompiled_and_repaired(run, tmp_path):
    run()
    for path in cache_files(tmp_path):
        path.unlink()
        path.symlink_to(path)  # permissions would not stop root
    assert run("print(json.dumps([call(), call()]))") == [COMPILED, LOADED]


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_a_full_disk_means_compiling_without_saving(run, tmp_path):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
print(json.dumps([call(), call()]))
"""
    assert run(code) == [COMPILED, COMPILED]
    assert not cache_files(tmp_path)


@pytest.mark.parametrize("other", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_CPU_FEATURES": ""}, {"NUMBA_BOUNDSCHECK": 1}])
def test_code_for_another_processor_or_setting_has_its_own_file_and_is_never_loaded(run, tmp_path, other):
    run(NUMBA_BOUNDSCHECK=None)
    ((own, _),) = own_files = cache_files(tmp_path).items()
    assert run(**other) == COMPILED
    ((_, foreign_code),) = cache_files(tmp_path).items() - own_files
    own.write_bytes(foreign_code)
    assert run(NUMBA_BOUNDSCHECK=None) == COMPILED


def test_an_edit_in_another_folder_replaces_the_entry(run, tmp_path):
    assert [run(), run()] == [COMPILED, LOADED]
    names = cache_files(tmp_path).keys()
    (tmp_path / "fastfwd" / "selection" / "constant.py").write_text("FACTOR = 5")
    assert run() == [10, "compiled"]
    assert cache_files(tmp_path).keys() == names


def test_a_cache_that_became_read_only_is_still_read(run, tmp_path):
    # Permissions do not stop root, so Numba's probe of each folder is made to fail.
    code = """
import tempfile

def refuse(*arguments, **options):
    raise PermissionError

tempfile.TemporaryFile = refuse
print(json.dumps(call()))
"""
    assert [run(), run(code)] == [COMPILED, LOADED]


def test_the_times_of_source_files_do_not_count(run, tmp_path):
    run()
    os.utime(tmp_path / "fastfwd" / "small.py", (1e9, 1e9))
    assert run() == LOADED


def test_only_a_terminal_is_told_of_a_compile(run):
    code = """
import io, sys

class Terminal(io.StringIO):
    def isatty(self):
        return True

def shown_on(stream, is_cold):
    for path in Path("cache").rglob("*.nbc") if is_cold else ():
        path.unlink()
    sys.stderr = stream
    call()
    return stream.getvalue()

print(json.dumps([shown_on(Terminal(), True), shown_on(Terminal(), False), shown_on(io.StringIO(), True)]))
"""
    cold, warm, piped = run(code)
    _, line, blanks, end = cold.split("\r")
    assert "compiling scale" in line
    assert (blanks, end, warm, piped) == (" " * len(line), "", "", "")
