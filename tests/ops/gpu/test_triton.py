"""The Triton kernels give the right results, and compile for an H100."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from op_cases import GPU_CASES, arguments, leaves
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_edgefeat import ops
from pyg_edgefeat.ops import backends

triton = pytest.importorskip('triton', minversion='3.6')


def test_results():
    """On the GPU, or else in the interpreter."""
    checks = Path(__file__).with_name('triton_checks.py')
    interpret = '0' if torch.cuda.is_available() else '1'
    result = subprocess.run(
        [sys.executable, '-m', 'pytest', '-q', '--tb=short', checks],
        env={**os.environ, 'TRITON_INTERPRET': interpret},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope='module')
def cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp('triton'))


@pytest.fixture
def compiled(monkeypatch, cache):
    """Have each launch compile for sm_90, and collect the result instead."""
    from triton.backends.compiler import GPUTarget

    found, run = set(), triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: 'sm_90',
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget('cuda', 90, 32),
    )

    def compile_only(*args, warmup, **kwargs):
        kernel = run(*args, warmup=True, **kwargs)
        assert kernel.asm['cubin']
        assert not re.search(r'\b(atom|red)\.', kernel.asm['ptx'])
        found.add(kernel)

    monkeypatch.setenv('TRITON_CACHE_DIR', cache)
    monkeypatch.setattr(triton.runtime.driver, '_active', driver)
    monkeypatch.setattr(triton.JITFunction, 'run', compile_only)
    monkeypatch.setitem(backends.BACKENDS, 'cpu', 'gpu')
    return found


def forward_and_backward(case, nodes, edges, H=4, C=32):
    edge_index = torch.randint(nodes, (2, edges))
    op, graph, tensors, options = arguments(case, edge_index, nodes, H, C)
    torch.autograd.grad(op(graph, *tensors, *options).sum(), leaves(tensors))


@pytest.mark.parametrize('case', GPU_CASES)
def test_compiles_once_for_all_graphs(case, compiled):
    forward_and_backward(case, nodes=3, edges=1001)  # All nodes are split.
    forward_and_backward(case, nodes=9, edges=7)  # NENN lists these pairs.
    first = set(compiled)
    for nodes, edges in [(1, 1), (16, 32), (15, 33), (2, 5000)]:
        forward_and_backward(case, nodes, edges)
    assert first and compiled == first


@pytest.mark.parametrize('case', GPU_CASES)
def test_waits_for_the_device_on_a_new_graph_only(case, compiled, monkeypatch):
    reads, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(
        torch.Tensor, 'tolist', lambda self: reads.append(1) or tolist(self)
    )
    edge_index = torch.randint(3, (2, 1001))
    op, graph, tensors, options = arguments(case, edge_index, 3, H=4, C=32)
    waits = {'aten::_local_scalar_dense', 'aten::nonzero', 'aten::_unique2'}

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            reads.extend(waits & {function.name()})
            return function(*args, **kwargs or {})

    for expected in [1, 0]:
        reads.clear()
        with Count():
            op(graph, *tensors, *options).sum().backward()
        assert len(reads) == expected


@pytest.mark.parametrize(('H', 'C'), [(1, 1), (3, 131)])
@pytest.mark.parametrize('case', ['edge_dot', 'edge_softmax'])
def test_compiles_at_odd_widths(case, H, C, compiled):
    forward_and_backward(case, 9, 20, H, C)
    assert compiled


@pytest.mark.parametrize(
    ('case', 'dtype'),
    [
        ('gated_softplus_sum', torch.bfloat16),
        ('edge_softmax', torch.bfloat16),
        ('edge_dot', torch.float16),
        ('moments', torch.float16),
    ],
)
def test_compiles_in_half_precision(case, dtype, compiled):
    op, graph, tensors, options = arguments(case, torch.randint(9, (2, 20)), 9)
    op(graph, *[t.to(dtype) for t in tensors], *options).sum().backward()
    pointer = {torch.float16: '<f16>', torch.bfloat16: '<bf16>'}[dtype]
    assert compiled and all(pointer in k.asm['ttir'] for k in compiled)


@pytest.mark.parametrize('name', backends.GPU_OPS)
def test_listed_ops_have_kernels(name, compiled):
    op, graph = getattr(ops, name), ops.Graph.of(torch.zeros(2, 0), 0, 0)
    for suffix in ['', '_backward'] if op.shapes else ['']:
        assert '.ops.gpu.' in op.kernel(graph, suffix).__module__
