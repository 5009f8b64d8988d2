"""The compile cache. Numba chooses the folder and serialises the code; the files are fastfwd's own.

Numba's would break a call when damaged, and are numbered without a lock, so one processor's key can come to point
at another's code. Here a kernel has one file for each processor, which is replaced whole and checked before use.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, _cache_log

_SEAL_BYTES = sha256().digest_size

# Numba checks only a function's own file, but a kernel may take code and constants from any file of the package.
_SOURCES = sha256(b"\0".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("[!.]*.py"))))).hexdigest()


class _SealedFile(IndexDataCacheFile):
    """Starts with a hash of the code and of all it was built from, so stale code fails the same check as damage.

    What the name leaves out changes with an upgrade or an edit, which therefore overwrites the old file.
    """

    def __init__(self, folder: str, kernel_name: str, source_stamp: Any) -> None:
        self._folder, self._kernel_name = Path(folder), kernel_name
        self._origin = (_SOURCES, source_stamp, numba.__version__, llvmlite.__version__)

    def _path(self, key: Any) -> Path:
        _, (triple, cpu_name, cpu_features), _ = key
        variant = sha256(repr((triple, cpu_features, bool(numba.config.BOUNDSCHECK))).encode()).hexdigest()[:12]
        python = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
        return self._folder / f"{self._kernel_name}.{cpu_name}-{variant}.{python}.nbc"

    def _seal(self, key: Any, code: bytes) -> bytes:
        return sha256(repr((self._origin, key, self._path(key).name)).encode() + code).digest()

    def load(self, key: Any) -> Any:
        content = self._path(key).read_bytes()
        seal, code = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
        if seal != self._seal(key, code):
            return None
        _cache_log("[cache] data loaded from %s", self._path(key))
        return pickle.loads(code)

    def save(self, key: Any, data: Any) -> None:
        code = self._dump(data)
        with self._open_for_write(self._path(key)) as file:
            file.write(self._seal(key, code) + code)
        _cache_log("[cache] data saved to %s", self._path(key))


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{Path(function.__code__.co_filename).stem}.{function.__name__}"
        self._cache_file = _SealedFile(self.cache_path, name, self._impl.locator.get_source_stamp())

    def _guard_against_spurious_io_errors(self) -> suppress:
        """Numba loads and saves inside this. What cannot be read is compiled, and what cannot be saved is not."""
        return suppress(OSError)


def enable_caching(dispatcher: Any) -> None:
    with suppress(RuntimeError):  # nowhere to write: compile in every process
        dispatcher._cache = _KernelCache(dispatcher.py_func)
