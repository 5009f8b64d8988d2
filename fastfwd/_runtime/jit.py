"""Lazy Numba compilation with one signature per function, taken from its annotations."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from inspect import signature
from pathlib import Path
from threading import Thread
from typing import Annotated, Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

Vector = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Indices = Annotated[NDArray[np.int64], types.int64[::1]]
IndexMatrix = Annotated[NDArray[np.int64], types.int64[:, ::1]]
# These also take read-only arrays.
ConstVector = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C", readonly=True)]
ConstMatrix = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "C", readonly=True)]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


@cache
def _source_digest(folder: Path) -> str:
    sources = sorted([*folder.glob("*.py"), Path(__file__)])
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"


class Compiled:
    """A function that is compiled when Python first calls it or another kernel first names it."""

    def __init__(self, function: Callable[..., Any], is_entry: bool, options: dict[str, Any]) -> None:
        self.function = function
        self.is_entry = is_entry
        self.options = options
        self.__doc__ = function.__doc__

    @cached_property
    def argument_types(self) -> tuple[Any, ...]:
        hints = (parameter.annotation for parameter in signature(self.function).parameters.values())
        return tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints)

    @cached_property
    def dispatcher(self) -> Any:
        dispatcher = numba.njit(
            nogil=True, error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=not self.is_entry, **self.options
        )(self.function)
        if self.is_entry:
            with suppress(RuntimeError):  # nowhere to write: compile in every process
                dispatcher.enable_caching()
        dispatcher.compile(self.argument_types)
        dispatcher.disable_compile()
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.dispatcher)

    def __call__(self, *arguments: Any) -> Any:
        if "dispatcher" not in self.__dict__:
            # On the main thread, LLVM's callbacks would swallow Ctrl-C. Any error recurs below.
            with suppress(RuntimeError):  # no thread can start
                (compiling := Thread(target=self._try_compiling)).start()
                compiling.join()
        return self.dispatcher(*arguments)

    def _try_compiling(self) -> None:
        with suppress(Exception):
            _ = self.dispatcher


def _decorator(is_entry: bool, **options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        # Numba names the cache file after the function and checks only that function's own source file.
        # The digest retires the entry when any file in its folder changes, so kernels there may call each other.
        digest = _source_digest(Path(function.__code__.co_filename).parent)
        function.__qualname__ += f"_{digest}{'_checked' if numba.config.BOUNDSCHECK else ''}"
        return cast(Function, Compiled(function, is_entry, options))

    return decorate


# Neither allocates, which spares the reference counting. Sums keep their written order.
kernel = _decorator(True, _nrt=False, fastmath={"contract"})
subroutine = _decorator(False, _nrt=False, fastmath={"contract"})
# For sums that may be reordered into vector lanes.
reducing_kernel = _decorator(True, _nrt=False, fastmath={"contract", "reassoc"})
reducing_subroutine = _decorator(False, _nrt=False, fastmath={"contract", "reassoc"})
