"""The Triton kernels give the right results, and compile for an H100."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from op_cases import FULLEST, GPU_CASES, arguments, leaves
from tapes import Tally, compile_only

from pyg_edgefeat import ops
from pyg_edgefeat.ops import backends

pytest.importorskip('triton', minversion='3.6')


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
    """The kernels that were compiled in place of being launched."""
    found = set()

    def collect(kernel):
        assert kernel.asm['cubin']
        assert not re.search(r'\b(atom|red)\.', kernel.asm['ptx'])
        found.add(kernel)

    monkeypatch.setenv('TRITON_CACHE_DIR', cache)
    compile_only(monkeypatch, collect)
    return found


def forward_and_backward(case, nodes, edges, H=4, C=32):
    edge_index = torch.randint(nodes, (2, edges))
    op, graph, tensors, options = arguments(case, edge_index, nodes, H, C)
    torch.autograd.grad(op(graph, *tensors, *options).sum(), leaves(tensors))


@pytest.mark.parametrize('case', GPU_CASES)
def test_compiles_once_for_all_graphs(case, compiled):
    forward_and_backward(case, nodes=3, edges=1001)  # All nodes are split.
    if case.startswith('incident_attention'):  # Low degrees have own kernels.
        forward_and_backward(case, nodes=9, edges=7)
    first = set(compiled)
    for nodes, edges in [(1, 1), (16, 32), (15, 33), (2, 5000)]:
        forward_and_backward(case, nodes, edges)
    assert first and compiled == first


@pytest.mark.parametrize('case', GPU_CASES)
def test_waits_for_the_device_on_a_new_graph_only(case, compiled):
    edge_index = torch.randint(3, (2, 1001))
    op, graph, tensors, options = arguments(case, edge_index, 3, H=4, C=32)
    for expected in [1, 0]:
        with Tally() as tally:
            op(graph, *tensors, *options).sum().backward()
        assert len(tally.waits) == expected and not tally.atomics


def test_a_slice_compiles_nothing_new(compiled):
    graph, x = ops.Graph.of(torch.randint(9, (2, 20)), 9, 9), torch.ones(21, 1)
    ops.edge_sum(graph, x[:-1])
    ops.edge_sum(graph, x[1:])
    assert len(compiled) == 1


@pytest.mark.parametrize(('H', 'C'), [(1, 1), (3, 131)])
@pytest.mark.parametrize('case', ['edge_dot', 'edge_softmax'])
def test_compiles_at_odd_widths(case, H, C, compiled):
    forward_and_backward(case, 9, 20, H, C)
    assert compiled


@pytest.mark.parametrize(
    ('case', 'dtype'),
    list(zip(FULLEST, itertools.cycle([torch.bfloat16, torch.float16]))),
    ids=str,
)
def test_compiles_in_half_precision(case, dtype, compiled):
    op, graph, tensors, options = arguments(case, torch.randint(9, (2, 20)), 9)
    tensors = [
        t.to(dtype) if t is not None and t.is_floating_point() else t
        for t in tensors
    ]
    op(graph, *tensors, *options).sum().backward()
    pointer = {torch.float16: '<f16>', torch.bfloat16: '<bf16>'}[dtype]
    takes_half = [pointer in kernel.asm['ttir'] for kernel in compiled]
    # Attention has kernels that see only its scores, which are in float32.
    assert any(takes_half) and (all(takes_half) or case.endswith('attention'))


@pytest.mark.parametrize('name', backends.GPU_OPS)
def test_listed_ops_have_kernels(name, compiled):
    op, graph = getattr(ops, name), ops.Graph.of(torch.zeros(2, 0), 0, 0)
    for suffix in ['', '_backward'] if op.shapes else ['']:
        assert '.ops.gpu.' in op.kernel(graph, suffix).__module__
