"""With no GPU: its steps use no atomics, and wait and sort once per batch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from devices import assert_near, with_gradients
from fused_cases import CASES as LAYERS
from fused_cases import EDGE, IN, TYPES, twins
from replay_cases import CASES, build
from tapes import Tally, imitate_gpu
from torch.utils._pytree import tree_leaves
from torch_geometric.utils import scatter, softmax
from toy_graphs import TINY, molecule

from pyg_edgefeat import EdgeGNN, fuse, list_convs, make_conv, nn, ops
from pyg_edgefeat.nn.fused import rows
from pyg_edgefeat.nn.fused.base import Fused
from pyg_edgefeat.training import muon
from pyg_edgefeat.training.recipe import Recipe, make_schedule
from pyg_edgefeat.training.step import train_step

NAMES = [info.name for info in list_convs()]
POOLINGS = {name: {'readout': name} for name in nn.POOLS}
# With a loop, a parallel edge and a lone node.
EDGES = torch.tensor([[0, 1, 1, 2, 2, 3, 0, 0], [1, 0, 2, 1, 2, 1, 3, 3]])
NODES = 5
KINDS = {
    'none': {},
    'weight': {'edge_dim': 1},
    'vector': {'edge_dim': EDGE},
    'type': {'num_edge_types': TYPES},
}
ADAPTED = [
    *((name, kind, {}) for name in NAMES for kind in KINDS),
    ('gcn', 'weight', {'normalization': 'mean'}),
    ('gat', 'vector', {'fill_value': 'sum'}),
    ('egnn_a', 'vector', {'directed': True}),
    ('censnet', 'vector', {'unit_diagonal': True}),
    ('gatv2', 'vector', {'flow': 'target_to_source'}),
]
FUSED = [
    *((name, {}) for name in LAYERS),
    ('gcn', {'cached': True, 'improved': True}),
    ('gcn', {'aggr': 'mean', 'flow': 'target_to_source'}),
    ('gcn-plain', {'cached': True}),
    ('gat', {'aggr': 'mean'}),
]


@pytest.fixture
def gpu(monkeypatch):
    """The routes of a GPU, where any input is below the limits of a CPU."""
    imitate_gpu(monkeypatch)
    for layer in Fused.registry.values():
        monkeypatch.setattr(layer, 'min_edges', 1000)


def take_gpu_routes(monkeypatch):
    """Only outside the ops, whose CPU kernels then give true values."""
    monkeypatch.setattr(rows, 'backend_of', lambda tensor: 'gpu')


def edge_input(kind):
    count = EDGES.size(1)
    if kind in ('none', None):
        return None
    if kind == 'type':
        return torch.arange(count) % TYPES
    shape = {'weight': [], 'wide': [IN]}.get(kind, [EDGE])
    return torch.rand(count, *shape, requires_grad=True)


def tally_step(model, graphs):
    graphs = model.prepare(graphs, 'train')
    schedule = make_schedule(model, Recipe(1, 3, 0.01, 0.1, 1, 2))
    with Tally() as tally:
        train_step(model, graphs, schedule, 0)
    return tally


def tally_calls(layer, count, x, *edges):
    """Forward and backward, as for so many layers of a model."""
    with Tally() as tally:
        with ops.shared_graphs():
            outs = [layer(x, *edges) for _ in range(count)]
        sum(tree_leaves(out)[0].sum() for out in outs).backward()
    return tally


def assert_steady(one, two):
    assert not one.atomics and not two.atomics
    assert len(two.waits) <= len(one.waits)
    assert 0 < two.sorts <= one.sorts


def results(module, *inputs):
    leaves = [t for t in inputs if getattr(t, 'requires_grad', False)]
    outs = [t for t in tree_leaves(module(*inputs)) if t is not None]
    return with_gradients(outs, [*leaves, *module.parameters()])


@pytest.mark.parametrize(
    'function, atomic',
    [
        (lambda x, i: scatter(x, i), True),
        (lambda x, i: softmax(x, i), True),
        (lambda x, i: x.index_add(0, i, x), True),
        (lambda x, i: x.scatter_reduce(0, i, x, 'mean'), True),
        (lambda x, i: x.index_select(0, i), True),
        (lambda x, i: x.gather(0, i), True),
        (lambda x, i: x.cumsum(0), True),
        (lambda x, i: x * i.bincount(x.detach()), True),
        (lambda x, i: F.embedding(i, x.unsqueeze(1)), True),
        (lambda x, i: x[i], False),
        (lambda x, i: x.scatter_reduce(0, i, x, 'amax'), False),
        (lambda x, i: x * scatter(i, i).cumsum(0), False),
    ],
)
def test_tally_notices_atomics(function, atomic):
    x, index = torch.ones(3, requires_grad=True), torch.tensor([0, 2, 2])
    with Tally() as tally:
        function(x, index).sum().backward()
    assert bool(tally.atomics) == atomic


def test_tally_counts_waits_and_sorts():
    x = torch.ones(1)
    with Tally() as tally:
        x.item(), x.tolist(), x[x > 0], x.sort(stable=True)
    assert (len(tally.waits), tally.sorts) == (3, 1)


@pytest.mark.parametrize('case', CASES)
def test_steps(case, gpu):
    """`test_recording.py` has the padded ones."""
    runs = (build(6, **CASES[case], num_layers=n) for n in (1, 2))
    assert_steady(*(tally_step(*run) for run in runs))


def test_steps_on_links(gpu):
    graph = molecule(8)
    graph.edge_label_index = graph.edge_index[:, :6]
    graph.edge_label = torch.arange(6.0) % 2
    models = (
        EdgeGNN.for_data(graph, 'binary', 'link', **TINY | {'num_layers': n})
        for n in (1, 2)
    )
    assert_steady(*(tally_step(model, graph) for model in models))


@pytest.mark.parametrize('case', POOLINGS)
def test_poolings_use_no_atomics(case, gpu):
    assert not tally_step(*build(6, **POOLINGS[case])).atomics


@pytest.mark.parametrize('name, kind, options', ADAPTED)
def test_factory_layers(name, kind, options, gpu):
    layer = make_conv(name, IN, IN, **KINDS[kind], **options)
    x = torch.randn(NODES, IN, requires_grad=True)
    inputs = x, EDGES.int(), edge_input(kind)
    assert_steady(*(tally_calls(layer, n, *inputs) for n in (1, 2)))


@pytest.mark.parametrize('name', ['gcn', 'pna', 'rgcn'])
def test_bipartite_layers(name, gpu):
    layer = make_conv(name, IN, IN, edge_dim=EDGE)
    x = torch.randn(NODES, IN, requires_grad=True), torch.randn(4, IN)
    inputs = x, EDGES, edge_input('vector')
    assert_steady(*(tally_calls(layer, n, *inputs) for n in (1, 2)))


@pytest.mark.parametrize('name, options', FUSED)
def test_fused_layers(name, options, gpu):
    layer = twins(name, **options)[1]
    x = torch.randn(NODES, IN, requires_grad=True)
    inputs = x, EDGES, edge_input(LAYERS[name].edges)
    tallies = [tally_calls(copy.deepcopy(layer), n, *inputs) for n in (1, 2)]
    if name.startswith('egnn'):  # Each layer checks the signs that it gets.
        tallies[1].waits.pop()
    assert_steady(*tallies)


def test_rgcn_on_node_ids_uses_no_atomics(gpu):
    layer = nn.RGCNConv(NODES, IN, TYPES)
    assert not tally_calls(layer, 1, None, EDGES, edge_input('type')).atomics


@pytest.mark.parametrize('case', [*POOLINGS, 'mean', 'virtual_node', 'edge'])
def test_routes_of_models_agree(case, monkeypatch):
    model, graphs = build(6, **(CASES | POOLINGS)[case], norm='layer')
    expected = results(model, graphs, True)
    take_gpu_routes(monkeypatch)
    assert_near(results(model, graphs, True), expected)


@pytest.mark.parametrize(
    'name, kind, options',
    [case for case in ADAPTED if case[0] in ('gcn', 'gat', 'rgcn', 'pna')],
)
def test_routes_of_factory_layers_agree(name, kind, options, monkeypatch):
    layer = make_conv(name, IN, IN, **KINDS[kind], **options)
    x = torch.randn(NODES, IN, requires_grad=True)
    inputs = x, EDGES, edge_input(kind)
    expected = results(copy.deepcopy(layer).double(), *inputs)
    take_gpu_routes(monkeypatch)
    assert_near(results(layer, *inputs), expected)


@pytest.mark.parametrize(
    'name, options', [c for c in FUSED if c[0] in ('gcn', 'gcn-plain', 'gat')]
)
def test_routes_of_fused_layers_agree_with_pyg(name, options, monkeypatch):
    x = torch.randn(NODES, IN, requires_grad=True)
    inputs = x, EDGES, edge_input(LAYERS[name].edges)
    take_gpu_routes(monkeypatch)
    assert_near(*(results(layer, *inputs) for layer in twins(name, **options)))


def test_muon_pads_to_the_same_update(monkeypatch):
    def stepped():
        torch.manual_seed(0)
        shapes = (6, 4), (3, 9), (5, 5), (6, 4)
        weights = [torch.randn(shape) for shape in shapes]
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        with Tally() as tally:
            muon.Muon(weights, [], 0.1, 0.1).step()
        return weights, sum('bmm' in str(call[0]) for call in tally.calls)

    expected, _ = stepped()
    imitate_gpu(monkeypatch)
    got, products = stepped()
    assert_near(got, expected)
    assert products == 15


@pytest.mark.parametrize('name', ['gcn', 'gatv2'])
@pytest.mark.parametrize('node', [-1, NODES])
def test_stored_loop_must_be_on_a_node(name, node):
    edge_index = EDGES.clone()
    edge_index[:, 4] = node
    layer, edges = fuse(LAYERS[name].build()), edge_input(LAYERS[name].edges)
    with pytest.raises(IndexError, match=f'got {node}'):
        layer(torch.randn(NODES, IN), edge_index, edges)
