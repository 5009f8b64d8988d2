"""Numba's compiler, less the work that these kernels do not need.

Left to itself, Numba optimises every function and turns it into machine code, and does both again in each caller.
Here a function that is only called from kernels stays a *fragment* of LLVM IR, and its kernel is optimised once.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding as llvm
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from fastfwd._progress import notice

# The others serve closures, array expressions, literals and reference counts, which no kernel has.
_PASSES = {
    *("translate_bytecode", "fixup_args", "ir_processing", "generic_rewrites", "reconstruct_ssa"),
    *("nopython_type_inference", "strip_phis", "inline_overloads", "native_lowering", "nopython_backend"),
}
# Numba compiles helpers, such as that of `**`, once for all callers, with the fastmath flags of the first. Kernels
# keep their own, by flags, so that they and the host's functions cannot change each other's rounding.
_HELPERS: dict[str, dict[Any, Any]] = {}


class _KernelLibrary(JITCodeLibrary):
    """One round of optimisation. Numba's two earlier ones prune reference counts, which kernels do not keep."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _FragmentLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _RememberedTypes:
    """Numba's typing context. It would try a hundred overloads again for each `+` that it meets."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return _call_signature(function, tuple(arguments), tuple(dict(keywords).items()))


@cache
def _call_signature(function: Any, arguments: Any, keywords: Any) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, arguments, dict(keywords))


class KernelCompiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0].name() in _PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.typingctx = _RememberedTypes()
        self.state.targetctx.cached_internal_func = _HELPERS.setdefault(str(self.state.flags.fastmath), {})
        if self.state.library is not None:
            return super().compile_extra(function)
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        with notice(f"fastfwd: compiling {function.__name__}, which is cached for later runs"), _no_collections():
            return super().compile_extra(function)


@contextmanager
def _no_collections() -> Iterator[None]:
    """The compiler makes so many objects that the garbage collector would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compile_fragment(function: Callable[..., Any], argument_types: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Numba's result of compiling, whose library can be linked into a kernel but not run."""
    flags, target = compiler.Flags(), cpu_target.target_context
    cpu_target.options.parse_as_flags(flags, options | {"nopython": True, "no_cpython_wrapper": True})
    flags.no_compile = True
    library = _FragmentLibrary(target.codegen(), function.__name__)
    return compiler.compile_extra(
        cpu_target.typing_context, target, function, argument_types, None, flags, {}, library, KernelCompiler
    )
