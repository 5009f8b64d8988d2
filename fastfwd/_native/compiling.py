"""Lazy Numba compilation with one signature per function, taken from its annotations."""

from collections.abc import Callable
from contextlib import suppress
from inspect import signature
from threading import Thread
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import ffi
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from fastfwd._native.cache import enable_caching
from fastfwd._native.forks import hold_during_forks

Function = TypeVar("Function", bound=Callable[..., Any])

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

_COMPILER_LOCK = global_compiler_lock._lock
hold_during_forks(_COMPILER_LOCK, ffi.lib._lock._lock)  # any thread takes LLVM's when it collects garbage


def _numba_type(hint: Any) -> Any:
    """For a scalar type, an array type of `arrays.py`, or a named tuple of these."""
    if isinstance(hint, type) and issubclass(hint, tuple):
        return types.BaseTuple.from_types([_numba_type(field) for field in hint.__annotations__.values()], hint)
    return _SCALARS.get(hint) or hint.__metadata__[0]


class Compiled:
    """A function that is compiled when Python first calls it or another kernel first names it."""

    def __init__(
        self, function: Callable[..., Any], is_entry: bool, checks_types: bool, options: dict[str, Any]
    ) -> None:
        self.function = function
        self.is_entry = is_entry
        self.checks_types = checks_types
        self.options = options
        self.__doc__ = function.__doc__
        self._dispatcher: Any = None
        self._entry: Any = None

    @property
    def dispatcher(self) -> Any:
        if self._dispatcher is None:
            with _COMPILER_LOCK:
                if self._dispatcher is None:
                    self._dispatcher = self._compile()
        return self._dispatcher

    def _compile(self) -> Any:
        if numba.config.DISABLE_JIT:  # it also disables the parts of Numba that every kernel is built from
            raise RuntimeError(
                "fastfwd cannot run with NUMBA_DISABLE_JIT set: its kernels use processor instructions that have "
                "no Python form, so they must be compiled. Unset NUMBA_DISABLE_JIT, or set it to 0."
            )
        dispatcher = numba.njit(
            nogil=True, error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=not self.is_entry, **self.options
        )(self.function)
        if self.is_entry:
            enable_caching(dispatcher)
        hints = (parameter.annotation for parameter in signature(self.function).parameters.values())
        unchecked = dispatcher.compile(tuple(map(_numba_type, hints)))
        dispatcher.disable_compile()
        self._entry = dispatcher if self.checks_types or numba.config.BOUNDSCHECK else unchecked
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.dispatcher)

    def __call__(self, *arguments: Any) -> Any:
        if self._entry is not None:
            return self._entry(*arguments)
        # On the main thread, LLVM's callbacks would swallow Ctrl-C. Any error recurs below.
        with suppress(RuntimeError):  # no thread can start
            (compiling := Thread(target=self._try_compiling)).start()
            compiling.join()
        return self.dispatcher(*arguments)

    def _try_compiling(self) -> None:
        with suppress(Exception):
            _ = self.dispatcher


def _decorator(is_entry: bool, checks_types: bool = True, **options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        return cast(Function, Compiled(function, is_entry, checks_types, options))

    return decorate


# Neither allocates, which spares the reference counting. Sums keep their written order.
kernel = _decorator(True, _nrt=False, fastmath={"contract"})
subroutine = _decorator(False, _nrt=False, fastmath={"contract"})
# Checking the type of a named tuple takes a microsecond. This checks them only under NUMBA_BOUNDSCHECK.
unchecked_kernel = _decorator(True, False, _nrt=False, fastmath={"contract"})
# For sums that may be reordered into vector lanes.
reducing_kernel = _decorator(True, _nrt=False, fastmath={"contract", "reassoc"})
reducing_subroutine = _decorator(False, _nrt=False, fastmath={"contract", "reassoc"})


def also_in_kernels(function: Function) -> Function:
    """For a formula that Python and kernels share."""
    return cast(Function, register_jitable(function))
