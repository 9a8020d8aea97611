"""Fused layers against their definitions: PyG's, or those in `nn.conv`."""

import pytest
import torch
from devices import assert_near, with_gradients
from fused_cases import CASES, IN, inputs, small_call, twins
from hypothesis import given, settings
from op_cases import in_float64, leaves
from random_graphs import graphs

from pyg_edgefeat.nn.fused import pna_conv, steps, why_not_fused

OPTIONS = [
    pytest.param(name, options, id='-'.join([name, *options]))
    for name, case in CASES.items()
    for options in [{}, *case.options]
]


def results(layer, args, call=None):
    out = layer(*args) if call is None else call(layer, *args)
    return with_gradients(out, [*leaves(args), *layer.parameters()])


def check(plain, fused, args, call=None):
    expected = results(plain.double(), in_float64(args), call)
    assert_near(results(fused, args, call), expected)


@pytest.mark.usefixtures('harsh_kernels')
@pytest.mark.parametrize(('name', 'options'), OPTIONS)
@settings(max_examples=12)
@given(graph=graphs())
def test_outputs_and_gradients(name, options, graph):
    plain, fused = twins(name, **options)
    args = inputs(name, *graph)
    assert why_not_fused(fused, *args) is None
    check(plain, fused, args)


@pytest.mark.parametrize('name', [n for n, c in CASES.items() if c.bipartite])
@pytest.mark.parametrize('sizes', [(7, 12), (12, 7)])
def test_bipartite(name, sizes):
    edge_index = torch.stack([torch.randint(size, (40,)) for size in sizes])
    x_dst = torch.randn(sizes[1], IN, requires_grad=True)
    args = [x_dst, *inputs(name, edge_index, sizes[0])]
    # With more targets than sources, PyG cannot average edges into loops.
    options = (
        {'fill_value': 1.0}
        if name in ('gat', 'gatv2') and sizes[1] > sizes[0]
        else {}
    )
    plain, fused = twins(name, **options)
    assert why_not_fused(fused, (args[1], x_dst), *args[2:]) is None
    check(plain, fused, args, lambda f, dst, src, *rest: f((src, dst), *rest))


@pytest.mark.parametrize('name', ['gat', 'gatv2', 'transformer'])
def test_attention_weights_and_dropout(name):
    plain, fused = twins(name, heads=2, dropout=0.5)
    args, found = small_call(name), []
    for layer in plain, fused:
        torch.manual_seed(1)
        found.append(layer.train()(*args, return_attention_weights=True))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize('name', ['rgcn', 'film'])
def test_unknown_types_are_dropped_as_in_pyg(name, monkeypatch):
    monkeypatch.setattr('torch_geometric.backend.use_segment_matmul', False)
    x, edge_index, edge_type = small_call(name)
    edge_type[:4] = torch.tensor([-1, 4, 99, -7])
    check(*twins(name), [x, edge_index, edge_type])


@pytest.mark.parametrize(
    'options',
    [
        {},
        {'aggr': 'add', 'root_weight': False},
        {'num_bases': 2, 'flow': 'target_to_source'},
    ],
    ids=str,
)
@pytest.mark.parametrize('num_edges', [40, 0])
def test_rgcn_without_node_features(options, num_edges):
    plain, fused = twins('rgcn', **options)
    edge_index = torch.randint(IN, (2, num_edges))
    args = [None, edge_index, torch.randint(plain.num_relations, (num_edges,))]
    assert why_not_fused(fused, *args) is None
    assert_near(
        with_gradients(fused(*args), list(fused.parameters())),
        with_gradients(plain(*args), list(plain.parameters())),
    )
    with pytest.raises(IndexError):
        fused(None, torch.tensor([[IN], [0]]), torch.tensor([0]))


@pytest.mark.parametrize('name', ['gcn', 'gcn-plain', 'gat', 'gatv2', 'nenn'])
def test_without_stored_loops(name):
    """The ops then add loops by themselves, and copy no edge."""
    edge_index = torch.randint(9, (2, 40))
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    for options in {}, *CASES[name].options:
        check(*twins(name, **options), inputs(name, edge_index, 10))


@pytest.mark.parametrize('name', ['egat', 'gatedgcn', 'dmpnn', 'graphnet'])
def test_wide_edges(name, monkeypatch):
    monkeypatch.setattr(steps, '_NARROW', 0)
    check(*twins(name), small_call(name))


def test_gcn_cache():
    plain, fused = twins('gcn-plain', cached=True)
    for args in small_call('gcn-plain'), small_call('gcn-plain'):
        torch.testing.assert_close(fused(*args), plain(*args))


def test_pna_with_a_matrix_per_degree(monkeypatch):
    monkeypatch.setattr(pna_conv, '_FEW_DEGREES', 1)
    args = inputs('pna', torch.randint(30, (2, 60)), 32)
    check(*twins('pna', train_norm=True), args)


@pytest.mark.parametrize('name', CASES)
def test_second_derivatives(name):
    def forces(layer, x, *rest):
        out = layer(x, *rest)
        energy = (out[0] if isinstance(out, tuple) else out).sin().sum()
        return torch.autograd.grad(energy, x, create_graph=True)

    check(*twins(name), small_call(name), forces)


@pytest.mark.parametrize('name', ['gcn', 'gat', 'transformer', 'cg', 'gine'])
def test_second_derivatives_with_32_bit_indices(name):
    fused, (x, edge_index, edges) = twins(name)[1], small_call(name)
    found = []
    for index in edge_index, edge_index.int():
        energy = fused(x, index, edges).sin().sum()
        force = torch.autograd.grad(energy, x, create_graph=True)
        found.append(with_gradients(force, [x]))
    assert_near(*found)


@pytest.mark.parametrize('name', ['gcn', 'censnet', 'gat', 'egat'])
def test_autocast_without_a_bias(name):
    with torch.autocast('cpu', dtype=torch.bfloat16):
        args = small_call(name)[: 2 if name == 'gcn' else 3]
        plain, fused = (results(f, args) for f in twins(name, bias=False))
    assert [t.dtype for t in fused] == [t.dtype for t in plain]


@pytest.mark.parametrize(
    'name', ['gcn', 'censnet', 'egat', 'dmpnn', 'graphnet']
)
def test_a_frozen_layer_lets_its_edge_input_be_edited(name):
    x, edge_index, edges = small_call(name)
    kept, found = edge_index[0] != edge_index[1], []
    for layer in twins(name):
        given = edges.detach()[kept]
        out = layer.requires_grad_(False)(x, edge_index[:, kept], given)
        given *= 2
        found.append(with_gradients(out, [x]))
    assert_near(*found)


def test_gat_refuses_edges_as_wide_as_all_heads():
    x, edge_index, edges = small_call('gat')
    with pytest.raises(RuntimeError, match='cannot be multiplied'):
        twins('gat', heads=2)[1](x, edge_index, edges.repeat(1, 2))


@pytest.mark.parametrize('name', CASES)
def test_autocast_is_as_near_as_the_definition(name):
    plain, fused = twins(name)
    args = small_call(name)
    exact = results(plain, args)[0]
    with torch.autocast('cpu', dtype=torch.bfloat16):
        expected, actual = results(plain, args)[0], results(fused, args)[0]
    assert actual.dtype == expected.dtype
    assert (actual - exact).norm() <= 2 * (expected - exact).norm() + 1e-5


@pytest.mark.parametrize('name', CASES)
def test_nan_in_gives_nan_out(name):
    plain, fused = twins(name)
    x, *rest = small_call(name)
    x = x.index_fill(0, torch.tensor(3), torch.nan)
    torch.testing.assert_close(
        fused(x, *rest), plain(x, *rest), equal_nan=True
    )
