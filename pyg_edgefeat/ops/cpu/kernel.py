"""Compile kernels, cache them on disk, and run them on PyTorch's threads.

A kernel is a function of `(part, parts, *arrays and numbers)` that does one
part of the work. The parts run on the OpenMP pool that PyTorch has loaded.
So kernels follow `torch.set_num_threads`, compete with no second pool, and
are as safe across threads and forks as PyTorch is, which numba's own
threading layers are not.
"""

import contextlib
import ctypes
import functools
import hashlib
import inspect
import types as pytypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils, compiler, types
from numba.extending import intrinsic

# Kernels allocate nothing, so they need no reference counts (`_nrt`).
_njit: Callable = functools.partial(
    numba.njit, _nrt=False, error_model='numpy', no_cfunc_wrapper=True
)

#: Declares a function that kernels call.
function: Callable = _njit(no_cpython_wrapper=True)
#: The same, for a function of an inner loop.
inline: Callable = _njit(no_cpython_wrapper=True, forceinline=True)
#: The same, pasted in before typing: it may return a view, and compiles once.
macro: Callable = _njit(no_cpython_wrapper=True, inline='always')

# The address of OpenMP's entry point. Without it, parts run one by one.
_FORK = ctypes.cast(
    getattr(ctypes.CDLL(torch._C.__file__), 'GOMP_parallel', 0),
    ctypes.c_void_p,
).value

_MIN_WORK_PER_PART = 40_000
# The whole pool: OpenMP ends the threads that a smaller team leaves out.
_team_size = torch.get_num_threads


def num_parts(work: int) -> int:
    """How many threads `work`, in elements touched, is worth."""
    parts = work // _MIN_WORK_PER_PART
    return min(parts, torch.get_num_threads()) if parts > 1 else 1


@inline
def even_share(part: int, parts: int, size: int) -> tuple[int, int]:
    """The start and stop of a part's equal share of `range(size)`."""
    return size * part // parts, size * (part + 1) // parts


@functools.cache
def _digest(folder: Path) -> str:
    sources = b''.join(map(Path.read_bytes, sorted(folder.glob('*.py'))))
    return hashlib.sha256(sources).hexdigest()[:8]


class Kernel:
    """Decorates `body(part, parts, *args)`, to be called as `(parts, *args)`.

    Arrays among `args` must be contiguous. `variant` tells apart, in the
    cache, closures that share their code.
    """

    def __init__(self, body: Callable, variant: str = '') -> None:
        body.__qualname__ += variant  # Or cached variants share a symbol.
        # numba notices edits to one file only, not to what that file calls.
        folders = Path(__file__).parent, Path(inspect.getfile(body)).parent
        name = '_'.join([body.__module__, body.__name__, variant])
        name = '_'.join([name.replace('.', '_'), *map(_digest, folders)])
        entry = pytypes.FunctionType(
            _entry.__code__, {**globals(), '_run': _runner(body)}
        )
        entry.__qualname__ = entry.__name__ = name
        self.compiled = _njit(nogil=True)(entry)
        with contextlib.suppress(RuntimeError):  # No folder is writable.
            self.compiled.enable_caching()

    def __call__(self, parts: int, *args: Any) -> None:
        threads = _team_size() if parts > 1 and _FORK else 1
        self.compiled(_FORK or 0, threads, parts, *args)


_run: Any = None  # Each kernel's copy of `_entry` has its own.


def _entry(fork: int, threads: int, parts: int, *args: Any) -> None:
    _run(fork, threads, (parts, *args))


def _compile_within(context: Any, body: Callable, kinds: tuple) -> Any:
    """Compile `body` into its caller's library, so that LLVM sees it once."""
    flags: Any = compiler.Flags()
    flags.nrt, flags.error_model = False, 'numpy'
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    contexts = context.typing_context, context
    library = context.active_code_library
    compiled = compiler.compile_extra(
        *contexts, body, kinds, None, flags, {}, library=library
    )
    found = library.get_function(compiled.fndesc.llvm_func_name)
    found.add_function_attribute('noinline')
    return compiled


def _runner(body: Any) -> Callable:
    """An intrinsic that has a team of threads call `body` on every part."""
    i32, i64, pointer = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
    worker_type = ir.FunctionType(ir.VoidType(), [pointer])
    fork_type = ir.FunctionType(ir.VoidType(), [pointer, pointer, i32, i32])

    def define_worker(context: Any, module: Any, kinds: Any, job: Any) -> Any:
        """`while (part := job.next++) < job.parts: body(part, *job.args)`."""
        worker = ir.Function(
            module, worker_type, module.get_unique_name('job')
        )
        worker.linkage = 'internal'
        builder = ir.IRBuilder(worker.append_basic_block())
        take, work, done = (worker.append_basic_block() for _ in range(3))
        job = builder.bitcast(worker.args[0], job.type)
        args = builder.load(cgutils.gep_inbounds(builder, job, 0, 1))
        args = cgutils.unpack_tuple(builder, args)
        builder.branch(take)

        builder.position_at_end(take)
        counter = cgutils.gep_inbounds(builder, job, 0, 0)
        part = builder.atomic_rmw('add', counter, i64(1), 'monotonic')
        builder.cbranch(builder.icmp_signed('<', part, args[0]), work, done)

        builder.position_at_end(work)
        compiled = _compile_within(context, body, kinds)
        context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, [part, *args]
        )
        builder.branch(take)

        builder.position_at_end(done)
        builder.ret_void()
        return worker

    @intrinsic
    def run(context: Any, fork: Any, threads: Any, args: Any) -> tuple:
        kinds = (types.int64, *args)

        def lower(context: Any, builder: Any, _: Any, values: Any) -> None:
            fork, threads, args = values
            fields = cgutils.make_anonymous_struct(builder, [i64(0), args])
            job = cgutils.alloca_once_value(builder, fields)
            worker = define_worker(context, builder.module, kinds, job)
            job = builder.bitcast(job, pointer)
            alone = builder.icmp_signed('==', threads, i64(1))
            with builder.if_else(alone) as (then, otherwise):
                with then:
                    builder.call(worker, [job], attrs=['noinline'])
                with otherwise:
                    team = builder.trunc(threads, i32)
                    builder.call(
                        builder.inttoptr(fork, fork_type.as_pointer()),
                        [builder.bitcast(worker, pointer), job, team, i32(0)],
                    )

        return types.void(fork, threads, args), lower

    return run
