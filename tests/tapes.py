"""Lists of what a GPU would be asked to do, made on the CPU."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
)
from torch.utils._pytree import tree_leaves, tree_map_only

from pyg_edgefeat.ops import backends

aten = torch.ops.aten
READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# On CUDA, these add in no fixed order. An embedding's backward does so in
# recent versions of PyTorch, if a few indices occur very often.
ADDING = {
    'scatter_add',
    'index_add',
    'put',
    'cumsum',
    'bincount',
    'embedding_dense_backward',
    '_embedding_bag_backward',
}


def waits(function, args):
    """Whether an operation makes the host wait for a GPU."""
    if function.overloadpacket in INDEXING:
        return any(i is not None and i.dtype == torch.bool for i in args[1])
    return bool(READS & set(function.tags))


def is_atomic(function, args, kwargs, out):
    """Whether an operation's rounding varies from run to run on a GPU."""
    name = function.overloadpacket.__name__.rstrip('_')
    if name in ('scatter', 'scatter_reduce', 'index_reduce'):
        how = [v for v in (*args, *kwargs.values()) if isinstance(v, str)]
        adds = how not in ([], ['amax'], ['amin'])
    else:
        adds = name in ADDING
    if not (adds and out.is_floating_point()):
        return False
    # The backward pass of a maximum only counts its ties.
    node = torch._C._current_autograd_node()
    return node is None or node.name() != 'ScatterReduceBackward0'


class Tally(TorchDispatchMode):
    """Lists every operation, and those that wait or use atomics."""

    def __init__(self):
        super().__init__()
        self.calls, self.waits, self.atomics = [], [], []

    def __enter__(self):
        def tolist(tensor):  # It is not dispatched.
            self.wait('tolist')
            return torch._C.TensorBase.tolist(tensor)

        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(torch.Tensor, 'tolist', tolist)
        return super().__enter__()

    def __exit__(self, *error):
        self.patch.undo()
        return super().__exit__(*error)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if waits(function, args):
            self.wait(function)
        out = function(*args, **kwargs or {})
        call = function, args, kwargs or {}, out
        if function.namespace != 'profiler':
            self.calls.append(call)
        if is_atomic(*call):
            self.atomics.append(function)
        return out

    def wait(self, function):
        self.waits.append(function)

    @property
    def launches(self):
        """A sort counts as one, though it takes a GPU several kernels."""
        free = 'empty', 'new_empty', '_unsafe_view', '_local_scalar_dense'
        return sum(
            not isinstance(function, torch._ops.OpOverload)
            or not (function.is_view or function.__name__.startswith(free))
            for function, *_ in self.calls
        )

    @property
    def sorts(self):
        return sum(call[0] is aten.sort.stable for call in self.calls)


class Tape(Tally):
    """Lists every operation, and fails on one that would wait for a GPU."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not aten.lift_fresh.default  # A copy from the host.
        return super().__torch_dispatch__(function, types, args, kwargs)

    def wait(self, function):
        raise AssertionError(function)

    def outline(self):
        """All that a recording fixes: everything but the tensors' values."""
        calls = [call[:3] for call in self.calls]
        fixed = tree_map_only(
            torch.Tensor, lambda t: (t.shape, t.dtype), calls
        )
        return repr(fixed)

    @torch.no_grad()
    def replay(self):
        """Repeats the operations on the same memory, with no other Python."""
        for function, args, kwargs, out in self.calls:
            if not function.is_view:
                new = tree_leaves(function(*args, **kwargs))
                for old, value in zip(tree_leaves(out), new, strict=True):
                    if old is not value:
                        old.data.copy_(value)


def imitate_gpu(monkeypatch, tapes=()):
    """Has CPU tensors take a GPU's routes, though no kernel is launched.

    A launch gives ones, and goes on the last of the `tapes`.
    """
    pytest.importorskip('triton', minversion='3.6')
    from pyg_edgefeat.ops.gpu import scan, sweep

    def launch(function, rows, width, out, *args):
        with _disable_current_modes():
            out.fill_(1)
        if tapes:
            tapes[-1].calls.append((function.fn, (rows, width, args), {}, out))

    monkeypatch.setitem(backends.BACKENDS, 'cpu', 'gpu')
    monkeypatch.setattr(sweep, 'launch', launch)
    monkeypatch.setattr(scan, 'launch', launch)


def compile_only(monkeypatch, look):
    """Has each launch compile for sm_90, and `look` at the result instead."""
    import triton
    from triton.backends.compiler import GPUTarget

    run = triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: 'sm_90',
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget('cuda', 90, 32),
    )

    def warm_up(*args, warmup, **kwargs):
        look(run(*args, warmup=True, **kwargs))

    monkeypatch.setattr(triton.runtime.driver, '_active', driver)
    monkeypatch.setattr(triton.JITFunction, 'run', warm_up)
    monkeypatch.setitem(backends.BACKENDS, 'cpu', 'gpu')
