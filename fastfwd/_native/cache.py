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
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile, _cache_log

_SEAL_BYTES = sha256().digest_size

_USER_PROVIDED, _IN_TREE = CompileResultCacheImpl._locator_classes[:2]
# Numba checks only a function's own file, but a kernel may take code and constants from any file of the package.
# Contents count and not times, which an image's layers round. A zipped or frozen package has no files to read.
_FILES = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))
_SOURCES = sha256(b"\0".join(map(Path.read_bytes, _FILES))).hexdigest() if _FILES else None


class _SealedFile(IndexDataCacheFile):
    """Starts with a hash of the code and of all it was built from, so stale code fails the same check as damage.

    What the name leaves out changes with an upgrade or an edit, which therefore overwrites the old file.
    """

    def __init__(self, folders: list[str], kernel_name: str, source_stamp: Any) -> None:
        """It is read from any of `folders`, and written to the last."""
        self._folders, self._kernel_name = folders, kernel_name
        self.path: Path | None = None  # once it is known to be sound
        self._origin = (source_stamp, numba.__version__, llvmlite.__version__)

    def _name(self, key: Any) -> str:
        _, (triple, cpu_name, cpu_features), _ = key
        settings = bool(numba.config.BOUNDSCHECK), numba.config.OPT, numba.config.DEBUGINFO_DEFAULT
        variant = sha256(repr((triple, cpu_features, settings)).encode()).hexdigest()[:12]
        python = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
        return f"{self._kernel_name}.{cpu_name}-{variant}.{python}.nbc"

    def _seal(self, key: Any, code: bytes) -> bytes:
        return sha256(repr((self._origin, key, self._name(key))).encode() + code).digest()

    def load(self, key: Any) -> Any:
        for folder in dict.fromkeys(self._folders):
            with suppress(OSError):
                content = (path := Path(folder, self._name(key))).read_bytes()
                seal, code = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
                if seal == self._seal(key, code):
                    _cache_log("[cache] data loaded from %s", path)
                    self.path = path
                    return pickle.loads(code)
        return None

    def save(self, key: Any, data: Any) -> None:
        code, path = self._dump(data), Path(self._folders[-1], self._name(key))
        with self._open_for_write(path) as file:
            file.write(self._seal(key, code) + code)
        _cache_log("[cache] data saved to %s", path)
        self.path = path


class _AnyFolder(_IN_TREE):  # type: ignore[valid-type, misc]
    """The last resort, where nothing can be saved."""

    def ensure_cache_path(self) -> None:
        pass


class _Serializer(CompileResultCacheImpl):
    _locator_classes = (*CompileResultCacheImpl._locator_classes, _AnyFolder)


class KernelCache(FunctionCache):
    _impl_class = _Serializer

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source = function.__code__.co_filename
        # Numba passes over a folder that it cannot write to, though a container image may have its kernels there.
        preferred = (_USER_PROVIDED if numba.config.CACHE_DIR else _IN_TREE)(function, source).get_cache_path()
        name = f"{Path(source).stem}.{function.__name__}"
        stamp = _SOURCES or self._impl.locator.get_source_stamp()
        self._cache_file = _SealedFile([preferred, self.cache_path], name, stamp)

    @property
    def file(self) -> Path | None:
        """Where the kernel was loaded from or saved to, if anywhere."""
        return self._cache_file.path

    def _guard_against_spurious_io_errors(self) -> suppress:
        """Numba loads and saves inside this. What cannot be saved is compiled again in the next process."""
        return suppress(OSError)
