"""Parallel loops inside kernels.

The calling thread posts a job on a board and works through its tasks. Helper threads that happen to be
watching claim tasks too, so no job waits for a thread to wake, and none fails if a helper never comes.
"""

import os
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastfwd._native.arrays import Indices
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.machine import INT32, INT64, IS_ARM, IS_X86, call, emit_address, pointer

Board = Indices
Job = Annotated[tuple[int, int], types.UniTuple(types.int64, 2)]

WORKERS, CLOSED, FUNCTION, ARGUMENTS, TASKS, UNCLAIMED, FINISHED, FAILED = range(BOARD_SIZE := 8)
_POLLS_PER_YIELD = 128 if IS_X86 else 2048  # a few microseconds
_IDLE_POLLS = 200 * _POLLS_PER_YIELD

_ARM_YIELD = INT32(1)  # the number of that hint
_TASK_TYPE = ir.FunctionType(INT64, [INT64] * 3)


@intrinsic
def job(typing_context: Any, task: Any, arguments: Any) -> Any:
    """Bind `task(index, worker, *arguments)`. The job lives as long as the kernel that made it."""
    (task_signature,), _ = task.get_call_signatures()
    bound_type = types.Tuple(task_signature.args[2:])

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bound = cgutils.alloca_once_value(builder, context.cast(builder, values[1], arguments, bound_type))
        entry = ir.Function(builder.module, _TASK_TYPE, builder.module.get_unique_name("fastfwd_task"))
        entry.linkage = "internal"
        body = ir.IRBuilder(entry.append_basic_block())
        loaded = body.load(pointer(body, entry.args[2], context.get_value_type(bound_type)))
        task_arguments = [*entry.args[:2], *cgutils.unpack_tuple(body, loaded, len(bound_type))]
        descriptor, libraries = task.typing_key.linkage
        status, _ = context.call_internal_no_propagate(body, descriptor, task_signature, task_arguments)
        body.ret(body.zext(status.is_error, INT64))
        context.add_linking_libs(libraries)
        addresses = [builder.ptrtoint(entry, INT64), builder.ptrtoint(bound, INT64)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(task, arguments), generate


@intrinsic
def _run_task(typing_context: Any, function: Any, index: Any, worker: Any, arguments: Any) -> Any:
    """1 if the task raised, else 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(pointer(builder, values[0], _TASK_TYPE), values[1:])

    return types.int64(*[types.int64] * 4), generate


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return pointer(
        builder, emit_address(context, builder, signature.args[0], values[0], values[1:2], [INT64(1)]), INT64
    )


@intrinsic
def _poll(typing_context: Any, board: Any, field: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, values), "acquire", 8)

    return types.int64(board, types.int64), generate


@intrinsic
def _add(typing_context: Any, board: Any, field: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _cell(context, builder, signature, values), values[2], "acq_rel")

    return types.int64(board, types.int64, types.int64), generate


@intrinsic
def _decrement_from(typing_context: Any, board: Any, field: Any, expected: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cell, lowered = _cell(context, builder, signature, values), builder.sub(values[2], INT64(1))
        return builder.extract_value(builder.cmpxchg(cell, values[2], lowered, "acq_rel", "acquire"), 1)

    return types.boolean(board, types.int64, types.int64), generate


@intrinsic
def _wait(typing_context: Any, n_polls: Any) -> Any:
    """Pause between polls. Now and then offer the core, in case there are more threads than cores."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if IS_X86:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif IS_ARM:
            call(builder, "llvm.aarch64.hint", ir.VoidType(), _ARM_YIELD)
        is_due = builder.icmp_signed("==", builder.srem(values[0], INT64(_POLLS_PER_YIELD)), INT64(0))
        with builder.if_then(is_due):
            call(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", INT32)

    return types.void(types.int64), generate


@subroutine
def _take_task(board: Board, worker: int) -> bool:
    unclaimed = _poll(board, UNCLAIMED)
    if unclaimed == 0:
        return False
    if _decrement_from(board, UNCLAIMED, unclaimed):
        # The job cannot be replaced before this task is finished, so its fields are safe to read now.
        if _run_task(board[FUNCTION], board[TASKS] - unclaimed, worker, board[ARGUMENTS]):
            board[FAILED] = 1
        _add(board, FINISHED, 1)
    return True


@subroutine
def share_out(board: Board, n_tasks: int, work: Job) -> None:
    """Run tasks 0 to `n_tasks - 1` of a job, and return when all are finished."""
    failed = 0
    if board[WORKERS] == 1 or n_tasks == 1:
        for index in range(n_tasks):
            failed += _run_task(work[0], index, 0, work[1])
    else:
        board[FUNCTION], board[ARGUMENTS] = work
        board[TASKS] = n_tasks
        board[FINISHED] = 0
        _add(board, UNCLAIMED, n_tasks)
        idle = 0
        while _poll(board, FINISHED) < n_tasks:
            if not _take_task(board, 0):
                idle += 1
                _wait(idle)
        failed = board[FAILED]
    if failed:
        raise IndexError("a fastfwd kernel went out of bounds")


@kernel
def serve(board: Board, worker: int) -> bool:
    """Take tasks until the board is closed or has been idle for a while. Returns whether there were any."""
    idle, was_busy = 0, False
    while idle < _IDLE_POLLS and not _poll(board, CLOSED):
        if _take_task(board, worker):
            idle, was_busy = 0, True
        else:
            idle += 1
            _wait(idle)
    return was_busy
