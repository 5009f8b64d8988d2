"""The decorators that make kernels. Each function is compiled when first needed, for the types that annotate it."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from inspect import signature
from threading import Thread
from typing import Any, TypeVar, cast

import numba
from numba import types

from fastfwd._native import numba_internals
from fastfwd._native.forks import hold_during_forks

with numba_internals():
    from llvmlite.binding import add_symbol, ffi
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import cpu_target
    from numba.core.typing.templates import AbstractTemplate, infer_global, make_concrete_template

    from fastfwd._native.cache import KernelCache
    from fastfwd._native.pipeline import KernelCompiler, compile_fragment

    _COMPILER_LOCK = global_compiler_lock._lock
    hold_during_forks(_COMPILER_LOCK, ffi.lib._lock._lock)  # any thread takes LLVM's when it collects garbage

Function = TypeVar("Function", bound=Callable[..., Any])

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

# Nothing allocates, which spares the reference counting. Sums keep their written order, unless they are "reducing".
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": {"contract"}}
_REDUCING = _OPTIONS | {"fastmath": {"contract", "reassoc"}}


def _numba_type(hint: Any) -> Any:
    """For a scalar type, an array type of `arrays.py`, or a named tuple of these."""
    if isinstance(hint, type) and issubclass(hint, tuple):
        return types.BaseTuple.from_types([_numba_type(field) for field in hint.__annotations__.values()], hint)
    return _SCALARS.get(hint) or hint.__metadata__[0]


class Subroutine:
    """A function that kernels call. Each of them gets its own copy, which LLVM may inline."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any] = _OPTIONS) -> None:
        self.function, self.options, self.__doc__ = function, options, function.__doc__
        self._type: Any = None
        self.linkage: list[Any] = []  # once a caller has named it: the last two results of `_for_callers`

    @property
    def argument_types(self) -> tuple[Any, ...]:
        return tuple(_numba_type(parameter.annotation) for parameter in signature(self.function).parameters.values())

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it compiles a caller."""
        if self._type is None:
            call_signature, *self.linkage = self._for_callers()
            cpu_target.target_context.insert_user_function(self, *self.linkage)
            self._type = types.Function(make_concrete_template(self.function.__name__, self, [call_signature]))
        return self._type

    def _for_callers(self) -> tuple[Any, Any, list[Any]]:
        """Its signature, the descriptor to call it by, and the code that a caller must link."""
        fragment = compile_fragment(self.function, self.argument_types, self.options)
        return fragment.signature, fragment.fndesc, [fragment.library]

    def shared_callees(self) -> Iterator["SharedSubroutine"]:
        for callee in map(self.function.__globals__.get, self.function.__code__.co_names):
            if isinstance(callee, SharedSubroutine):
                yield callee
            elif isinstance(callee, Subroutine):
                yield from callee.shared_callees()


class Cached(Subroutine):
    """A function with machine code of its own, which is kept on disk."""

    _dispatcher: Any = None

    @property
    def dispatcher(self) -> Any:
        if self._dispatcher is None:
            with _COMPILER_LOCK, numba_internals():
                if self._dispatcher is None:
                    self._dispatcher = self._load_or_compile()
        return self._dispatcher

    def load(self) -> None:
        # On the main thread, LLVM's callbacks would swallow Ctrl-C. Any error recurs when `dispatcher` is read.
        with suppress(RuntimeError):  # no thread can start
            (compiling := Thread(target=self._try_loading)).start()
            compiling.join()

    def _try_loading(self) -> None:
        with suppress(Exception):
            _ = self.dispatcher

    def _load_or_compile(self) -> Any:
        if numba.config.DISABLE_JIT:  # it also disables the parts of Numba that every kernel is built from
            raise RuntimeError(
                "fastfwd cannot run with NUMBA_DISABLE_JIT set: its kernels use processor instructions that have "
                "no Python form, so they must be compiled. Unset NUMBA_DISABLE_JIT, or set it to 0."
            )
        for callee in self.shared_callees():  # their symbols must exist before this code is linked
            _ = callee.dispatcher
        options = self.options | {"no_cpython_wrapper": not callable(self)}
        dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **options)(self.function)
        dispatcher._cache = KernelCache(self.function)
        dispatcher.compile(self.argument_types)
        dispatcher.disable_compile()
        self._publish(dispatcher, *dispatcher.overloads.values())
        return dispatcher

    def _publish(self, dispatcher: Any, compiled: Any) -> None:
        """Make the machine code callable."""
        raise NotImplementedError


class SharedSubroutine(Cached):
    """A large subroutine, which is compiled once. Kernels call it by a name that is the same in every process."""

    @property
    def _symbol(self) -> str:
        return f"{self.function.__module__}.{self.function.__name__}"

    def _publish(self, dispatcher: Any, compiled: Any) -> None:
        add_symbol(self._symbol, compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name))

    def _for_callers(self) -> tuple[Any, Any, list[Any]]:
        (compiled,) = self.dispatcher.overloads.values()
        descriptor = copy.copy(compiled.fndesc)
        descriptor.mangled_name = self._symbol
        return compiled.signature, descriptor, []


class Kernel(Cached):
    """A function that Python calls. To another kernel it is a subroutine."""

    _entry: Any = None

    def _publish(self, dispatcher: Any, compiled: Any) -> None:
        self._entry = dispatcher

    def __call__(self, *arguments: Any) -> Any:
        if self._entry is not None:
            return self._entry(*arguments)
        self.load()
        return self.dispatcher(*arguments)


class UncheckedKernel(Kernel):
    """Checking the type of a named tuple takes a microsecond. This checks types only under NUMBA_BOUNDSCHECK."""

    def _publish(self, dispatcher: Any, compiled: Any) -> None:
        self._entry = dispatcher if numba.config.BOUNDSCHECK else compiled.entry_point


class SharedKernel(SharedSubroutine, UncheckedKernel):
    """A large function that both Python and other kernels call."""

    def _publish(self, dispatcher: Any, compiled: Any) -> None:
        SharedSubroutine._publish(self, dispatcher, compiled)
        UncheckedKernel._publish(self, dispatcher, compiled)


def _decorator(kind: type[Subroutine], options: dict[str, Any] = _OPTIONS) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        return cast(Function, kind(function, options))

    return decorate


kernel, reducing_kernel = _decorator(Kernel), _decorator(Kernel, _REDUCING)
subroutine, reducing_subroutine = _decorator(Subroutine), _decorator(Subroutine, _REDUCING)
shared_kernel, shared_subroutine = _decorator(SharedKernel), _decorator(SharedSubroutine)
unchecked_kernel = _decorator(UncheckedKernel)


def also_in_kernels(function: Function) -> Function:
    """For a formula that Python and kernels share. It is compiled for each set of types that kernels give it."""

    @cache
    def signature_for(argument_types: tuple[Any, ...]) -> Any:
        fragment = compile_fragment(function, argument_types, _OPTIONS)
        cpu_target.target_context.insert_user_function(function, fragment.fndesc, [fragment.library])
        return fragment.signature

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, argument_types: tuple[Any, ...], keywords: Any) -> Any:
            return signature_for(tuple(map(types.unliteral, argument_types)))

    infer_global(function, types.Function(Template))
    return function
