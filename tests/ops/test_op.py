"""What every op gets from `Op`, and the buffers beneath."""

import copy
import io
from itertools import combinations

import numpy as np
import pytest
import torch
from devices import assert_near, with_gradients
from hypothesis import given
from op_cases import CASES, arguments, leaves
from random_graphs import graphs

from pyg_edgefeat import ops
from pyg_edgefeat.ops import buffers
from pyg_edgefeat.ops.attention import attend

EDGES = torch.tensor([[0, 1, 2, 2, 3, 0], [1, 0, 2, 1, 1, 3]])


@pytest.mark.parametrize('case', [c for c in CASES if CASES[c][0].registered])
def test_registration(case):
    op, graph, tensors, options = arguments(case, EDGES, 4)
    counts = graph.num_sources, graph.num_targets
    args = graph.source, graph.target, *counts, *tensors, *options
    assert set(torch.library.opcheck(op.registered, args).values()) == {
        'SUCCESS'
    }


@pytest.mark.parametrize('case', CASES)
def test_too_few_rows_are_refused(case):
    op, graph, tensors, options = arguments(case, EDGES, 4)
    short = leaves(tensors)[0]
    with pytest.raises(ValueError, match=f"'{op.name}' expected"):
        op(graph, *(t[:-1] if t is short else t for t in tensors), *options)


@pytest.mark.usefixtures('harsh_kernels')
@pytest.mark.parametrize('case', CASES)
@pytest.mark.parametrize('dim', 'HCD')
def test_widths_of_zero(case, dim):
    op, graph, tensors, options = arguments(case, EDGES, 4, **{dim: 0})
    found = [
        with_gradients(run(graph, *tensors, *options), leaves(tensors))
        for run in (op, op.definition)
    ]
    assert_near(*found)


@pytest.mark.parametrize('case', CASES)
def test_no_two_tensors_share_memory_unknown_to_autograd(case):
    """Autograd adds in place to a gradient that it takes to be its own."""
    op, graph, tensors, options = arguments(case, EDGES, 4)
    out = op(graph, *tensors, *options)
    upstream = torch.randn_like(out)
    grads = torch.autograd.grad(out, leaves(tensors), upstream)
    distinct = {id(t): t for t in (out, upstream, *leaves(tensors), *grads)}
    arrays = [t.detach().numpy() for t in distinct.values()]
    assert not any(np.shares_memory(*two) for two in combinations(arrays, 2))


def test_ops_on_one_set_of_nodes_refuse_two():
    with pytest.raises(ValueError, match="'diffuse' expected 'x'"):
        ops.diffuse(
            ops.Graph.of(EDGES, 5, 4), torch.ones(6, 1), torch.ones(4, 1), 0
        )


@pytest.mark.parametrize(
    'terms',
    [{}, {'att_target': torch.ones(2, 3)}, {'edge': torch.ones(6, 1)}],
    ids=['none', 'target', 'edge'],
)
def test_attention_refuses_terms_that_do_not_agree(terms):
    with pytest.raises(ValueError, match='do not agree'):
        attend(ops.Graph.of(EDGES, 4, 4), torch.ones(4, 2, 8), **terms)


def test_a_weight_without_edge_features_is_refused():
    graph = ops.Graph.of(EDGES, 4, 4)
    with pytest.raises(ValueError, match="without 'edge'"):
        ops.relu_sum(graph, torch.ones(4, 2), None, torch.ones(3, 2))


def test_indices_beyond_32_bits_reach_no_kernel():
    with pytest.raises(ValueError, match='at most 2147483647 nodes'):
        ops.in_degree.registered(*EDGES, 2**32, 4)


def test_many_matrices_are_not_copied_for_each_thread(monkeypatch):
    from pyg_edgefeat.ops.cpu import relations

    sizes, zeros = [], relations.zeros
    monkeypatch.setattr(relations, 'num_parts', lambda work: 64)
    monkeypatch.setattr(
        relations, 'zeros', lambda *size: sizes.append(size) or zeros(*size)
    )
    weight = torch.randn(50, 8, 8, requires_grad=True)
    args = ops.Graph.of(EDGES, 4, 4), EDGES[0], torch.ones(4, 8), weight, True
    assert_near(
        with_gradients(ops.typed_sum(*args), [weight]),
        with_gradients(ops.typed_sum.definition(*args), [weight]),
    )
    assert sizes[-1] == (2, *weight.shape)


@given(graph=graphs())
def test_integer_ops(graph):
    graph = ops.Graph.of(graph[0], graph[1], graph[1])
    for op in ops.reverse_edges, ops.in_degree:
        assert torch.equal(op(graph), op.definition(graph))


def test_half_precision_sums_in_float32():
    graph = ops.Graph.of(torch.zeros(2, 1024, dtype=torch.long), 1, 1)
    total = ops.edge_sum(graph, torch.ones(1024, 1, dtype=torch.bfloat16))
    assert (total.dtype, total.item()) == (torch.bfloat16, 1024)


def test_an_edit_before_backward_changes_no_gradient():
    edge_index, x = EDGES.clone(), torch.ones(4, 1, 1, requires_grad=True)
    out = ops.neighbor_sum(ops.Graph.of(edge_index, 4, 4), None, x).sum()
    edge_index.fill_(10**6)
    (grad,) = torch.autograd.grad(out, x, retain_graph=True)
    assert grad.flatten().tolist() == [2, 1, 2, 1]
    with pytest.raises(RuntimeError, match='modified in place'):
        torch.autograd.grad(out, x, create_graph=True)


def test_graphs_are_shared_only_inside_the_block():
    with ops.shared_graphs():
        graph = ops.Graph.of(EDGES, 4, 4)
        assert ops.Graph.of(EDGES, 4, 4) is graph
        assert ops.Graph.of(EDGES, 4, 4, 'target_to_source') is not graph
    assert ops.Graph.of(EDGES, 4, 4) is not graph


def test_a_buffer_is_reused_only_after_its_last_view_is_gone():
    ops.empty_cache()
    view = torch.from_numpy(buffers.empty(10, 2**15))[5:]
    address = view.untyped_storage().data_ptr()
    other = buffers.empty(10, 2**15)
    assert not np.shares_memory(other, view.numpy())
    del view
    assert buffers.empty(10, 2**15).ctypes.data == address


@pytest.mark.parametrize('route', ['save', 'share', 'copy', 'numpy', 'dlpack'])
def test_what_is_kept_of_an_output_survives_later_calls(route):
    def saved(out):
        torch.save(out, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()))

    keep = {
        'save': saved,
        'share': torch.Tensor.share_memory_,
        'copy': copy.deepcopy,
        'numpy': torch.Tensor.numpy,
        'dlpack': torch.from_dlpack,
    }[route]
    graph = ops.Graph.of(EDGES, 4, 4)
    rows = [torch.full((4, 2**16), float(n)) for n in range(3)]
    kept = [keep(ops.edge_add(graph, row, None, None)) for row in rows]
    assert [(out.min(), out.max()) for out in kept] == [(0, 0), (1, 1), (2, 2)]


def test_idle_buffers_are_bounded(monkeypatch):
    ops.empty_cache()
    monkeypatch.setattr(buffers, 'MAX_IDLE_BYTES', 2_500_000)
    arrays = [buffers.empty(2**18) for _ in range(5)]
    del arrays
    assert len(buffers._idle) == 2
    ops.empty_cache()
    assert not buffers._idle
