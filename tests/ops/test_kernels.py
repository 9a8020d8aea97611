"""Kernels against the ops' definitions in float64."""

from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from devices import assert_near, with_gradients
from hypothesis import given
from hypothesis import strategies as st
from op_cases import CASES, arguments, in_float64, leaves
from random_graphs import graphs

from pyg_edgefeat import ops
from pyg_edgefeat.ops import dense

pytestmark = pytest.mark.usefixtures('harsh_kernels')
widths = st.sampled_from([5, 1, 32, 70])


def check(op, graph, tensors, options, **tolerance):
    exact = in_float64(tensors)
    assert_near(
        with_gradients(op(graph, *tensors, *options), leaves(tensors)),
        with_gradients(op.definition(graph, *exact, *options), leaves(exact)),
        **tolerance,
    )


@pytest.mark.parametrize('case', CASES)
@given(graph=graphs(), H=st.sampled_from([3, 1]), C=widths, D=widths)
def test_output_and_gradients(case, graph, H, C, D):
    check(*arguments(case, *graph, H, C, D))


@pytest.mark.parametrize('case', CASES)
def test_each_gradient_alone(case):
    op, graph, tensors, options = arguments(case, torch.randint(9, (2, 70)), 9)
    _, *grads = with_gradients(op(graph, *tensors, *options), leaves(tensors))
    for leaf, grad in zip(leaves(tensors), grads, strict=True):
        alone = [t if t is leaf or t is None else t.detach() for t in tensors]
        _, got = with_gradients(op(graph, *alone, *options), [leaf])
        assert torch.equal(got, grad)


@pytest.mark.parametrize('case', CASES)
def test_nan_in_gives_nan_out(case):
    op, graph, tensors, options = arguments(case, torch.randint(9, (2, 40)), 9)
    for leaf in leaves(tensors):
        spoilt = leaf.detach().index_fill(0, torch.tensor(1), torch.nan)
        args = graph, *(spoilt if t is leaf else t for t in tensors), *options
        assert op(*args).isnan().any()
        # A type's matrix reaches only the nodes with edges of that type.
        if not (op.name.startswith('typed') and leaf.dim() > 2):
            assert torch.equal(op(*args).isnan(), op.definition(*args).isnan())


@pytest.mark.parametrize('scale', [30.0, 300.0])
def test_incident_attention_on_a_hub_with_extreme_scores(scale):
    spokes = torch.stack([torch.zeros(400, dtype=int), torch.arange(1, 401)])
    star = torch.cat([spokes, spokes.flip(0)], dim=1)
    op, graph, tensors, options = arguments('incident_attention', star, 401)
    with torch.no_grad():
        tensors[0] *= scale
        tensors[1] *= scale
        tensors[1][400] = 9 * scale  # Edge 0 must skip this dominant reverse.
    check(op, graph, tensors, options)


def test_matrices_large_enough_for_threads():
    edge_index = torch.randint(9, (2, 70))
    check(*arguments('typed_sum', edge_index, 9, C=150, D=150))


def test_equal_maxima_share_their_gradient():
    graph = ops.Graph.of(torch.tensor([[0, 0, 0, 0], [0, 0, 0, 2]]), 1, 3)
    for op in ops.sum_and_max, ops.sum_and_max.definition:
        x = torch.tensor([[0.0], [-1.0], [0.0], [-5.0]], requires_grad=True)
        best = op(graph, x)[:, 1]
        best.sum().backward()
        assert best.flatten().tolist() == [0, 0, -5]
        assert x.grad.flatten().tolist() == [0.5, 0, 0.5, 1]


def test_absent_edges_take_no_share_whatever_their_score():
    graph = ops.Graph.of(torch.tensor([[0, 1, 1], [2, 2, 0]]), 3, 3)
    weight = torch.tensor([[0.0, 1.0], [1.0, 1.0], [0.0, 2.0]])
    x, att = torch.tensor([[500.0], [1.0], [0.0]]), torch.ones(2, 1)
    shares = ops.edge_shares(graph, weight, x, att, 0.2, 1e-18)
    assert shares.tolist() == [[0, 1], [1, 0], [0, 1]]


def test_deviation_does_not_cancel():
    graph = ops.Graph.of(torch.tensor([[0, 1], [0, 0]]), 2, 1)
    x = torch.tensor([[10000.0], [10001.0]])
    assert ops.moments(graph, torch.zeros(1, 1), x, None, None, 'std') == 0.5


@pytest.mark.parametrize('own', [False, True], ids=['blas', 'gemm'])
@given(
    rows=st.sampled_from([100, 1, 7]),
    K=widths | st.just(300),
    C=widths | st.just(3),
    bias=st.booleans(),
    transposed=st.booleans(),
)
def test_linear(own, rows, K, C, bias, transposed):
    weight = torch.randn(K, C).t() if transposed else torch.randn(C, K)
    tensors = [torch.randn(rows, K), weight, torch.randn(C)]
    tensors = [t.requires_grad_() for t in tensors[: 2 + bias]]
    exact = in_float64(tensors)
    with patch('pyg_edgefeat.ops.cpu.dense.beats_blas', return_value=own):
        out = dense._Linear.apply(*tensors, *[None] * (not bias))
        found = with_gradients(out, tensors)
    assert_near(found, with_gradients(F.linear(*exact), exact))


@pytest.mark.parametrize('slope', [0, 0.2])
@pytest.mark.parametrize('terms', [1, 2])
def test_rectify(slope, terms):
    tensors = [torch.randn(9, 37, requires_grad=True) for _ in range(terms)]
    assert_near(
        with_gradients(ops.rectify(*tensors, slope=slope), tensors),
        with_gradients(F.leaky_relu(sum(tensors), slope), tensors),
    )
