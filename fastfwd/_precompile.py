"""Filling the compile cache ahead of use."""

from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

from fastfwd._native.compiling import Cached
from fastfwd._progress import progress_bar

_PACKAGES = ("_native", "_linalg", "_columns", "_greedy", "_families", "selection", "knockoffs", "simulation")


def all_kernels() -> list[Cached]:
    packages = [import_module(f"fastfwd.{name}") for name in _PACKAGES]
    names = [found.name for package in packages for found in walk_packages(package.__path__, f"{package.__name__}.")]
    values = [value for name in names for value in vars(import_module(name)).values()]
    return list(dict.fromkeys(value for value in values if isinstance(value, Cached)))


def precompile() -> list[Path]:
    """Compile every kernel for this processor and save it, so that no later process has to.

    Call it while building a container image, or before starting many workers.

    Returns
    -------
    list of Path
        The files of the cache.

    Raises
    ------
    OSError
        If a kernel could not be saved.
    """
    kernels, files = all_kernels(), []
    with progress_bar(len(kernels), None, "kernel", title="Compiling") as advance:
        for kernel in kernels:
            kernel.load()
            if (file := kernel.dispatcher._cache.file) is None:
                raise OSError(
                    f"the kernels cannot be saved in {kernel.dispatcher._cache.cache_path}: it is read-only or full; "
                    "set NUMBA_CACHE_DIR to a writable folder"
                )
            files.append(file)
            advance(1)
    return files
