"""`fuse`, and when a fused layer steps aside."""

import copy
import inspect
import pickle

import pytest
import torch
from fused_cases import CASES, EDGE, IN, OUT, small_call, twins
from torch.nn.utils import prune
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

from pyg_edgefeat import fuse, fuse_report, nn, why_not_fused
from pyg_edgefeat.nn.fused import update
from pyg_edgefeat.nn.fused.base import Fused
from pyg_edgefeat.ops.op import Op

assert_close = torch.testing.assert_close


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, forward = [], Op.forward

    def counted(self, *args):
        calls.append(self.name)
        return forward(self, *args)

    monkeypatch.setattr(Op, 'forward', counted)
    return calls


@pytest.mark.parametrize('name', CASES)
def test_only_the_class_changes(name, kernel_calls):
    layer, args = CASES[name].build().eval(), small_call(name)
    parameters, keys = list(layer.parameters()), list(layer.state_dict())
    text, expected = repr(layer), layer(*args)
    arguments = list(inspect.signature(layer.forward).parameters)
    assert not kernel_calls

    assert fuse(layer) is layer
    assert list(map(id, layer.parameters())) == list(map(id, parameters))
    assert (list(layer.state_dict()), repr(layer)) == (keys, text)
    assert list(inspect.signature(layer.forward).parameters) == arguments
    for each in layer, pickle.loads(pickle.dumps(layer)):
        kernel_calls.clear()
        assert_close(each(*args), expected)
        assert kernel_calls


@pytest.mark.parametrize('name', CASES)
def test_tiny_graphs_run_the_definition(name, kernel_calls, monkeypatch):
    for layer in Fused.registry.values():
        monkeypatch.setattr(layer, 'min_edges', 99)
    monkeypatch.setattr(update, 'MIN_ELEMENTS', 999)
    plain, fused = twins(name)
    args = small_call(name)
    assert why_not_fused(fused, *args) == 'there are fewer than 396 edges'
    assert_close(fused(*args), plain(*args), rtol=0, atol=0)
    assert not kernel_calls


@pytest.mark.parametrize(
    'build',
    [
        lambda: pyg.GAT(IN, OUT, 2, heads=2, edge_dim=EDGE),
        lambda: pyg.GAT(IN, OUT, 2, v2=True, edge_dim=EDGE),
        lambda: pyg.PNA(
            IN,
            OUT,
            2,
            edge_dim=EDGE,
            aggregators=['mean', 'max'],
            scalers=['identity'],
            deg=torch.tensor([1, 2]),
        ),
    ],
)
def test_pyg_models_keep_training_with_their_optimizer(build):
    plain = build()
    fused = copy.deepcopy(plain)
    x, edge_index, edge_attr = small_call('gat')
    optimizers = [torch.optim.SGD(m.parameters(), 0.1) for m in (plain, fused)]
    fuse(fused)
    assert fuse_report(fused) == {'convs.0': 'fused', 'convs.1': 'fused'}
    for model, optimizer in zip((plain, fused), optimizers, strict=True):
        for _ in range(3):
            optimizer.zero_grad()
            model(
                x, edge_index, edge_attr=edge_attr
            ).square().mean().backward()
            optimizer.step()
    assert_close(fused.state_dict(), plain.state_dict())


@pytest.mark.parametrize('fuse_first', [False, True])
def test_to_hetero(fuse_first, kernel_calls):
    x = {'a': torch.randn(5, 4), 'b': torch.randn(7, 4)}
    edge_index = {
        ('a', 'to', 'b'): torch.stack(
            [torch.randint(5, (20,)), torch.randint(7, (20,))]
        ),
    }
    edge_index['b', 'to', 'a'] = edge_index['a', 'to', 'b'].flip(0)
    models = []
    for before, after in [(False, False), (fuse_first, not fuse_first)]:
        torch.manual_seed(0)
        model = pyg.GAT(-1, OUT, 2, add_self_loops=False)
        model = pyg.to_hetero(
            fuse(model) if before else model, (list(x), list(edge_index))
        )
        model(x, edge_index)  # Sizes the lazy weights.
        models.append(fuse(model) if after else model)
    kernel_calls.clear()
    assert_close(models[1](x, edge_index), models[0](x, edge_index))
    assert kernel_calls.count('additive_attention') == 4


def test_report_says_what_is_left_and_why():
    class Mine(pyg.GCNConv):
        pass

    model = torch.nn.ModuleDict(
        {
            'gcn': pyg.GCNConv(2, 2),
            'max': pyg.CGConv(2, aggr='max'),
            'sage': pyg.SAGEConv(2, 2),
            'mine': Mine(2, 2),
        }
    )
    assert fuse_report(model)['gcn'] == "it has not been passed to 'fuse'"
    assert fuse_report(fuse(model)) == {
        'gcn': 'fused',
        'max': "there is no kernel for aggr='max'",
        'sage': 'there is no fused form of SAGEConv',
        'mine': 'there is no fused form of Mine',
    }
    assert type(model['mine']) is Mine
    with pytest.raises(TypeError, match='got list'):
        fuse([model])


@pytest.mark.parametrize(
    ('name', 'options'),
    [
        ('gcn', {'aggr': 'max'}),
        ('gcn', {'decomposed_layers': 2}),
        ('cg', {'aggr': pyg.SoftmaxAggregation(learn=True)}),
        ('pna', {'pre_layers': 2}),
        ('pna', {'aggregators': ['mean', 'median']}),
        ('film', {'act': torch.nn.Tanh()}),
        ('film', {'nn': torch.nn.Sequential(torch.nn.Linear(IN, 2 * OUT))}),
        ('graphnet', {'aggr': 'max'}),
        ('nenn', {'negative_slope': -0.5}),
    ],
)
def test_options_without_a_kernel_run_the_definition(name, options):
    plain, fused = twins(name, **options)
    args = small_call(name)
    assert why_not_fused(fused, *args)
    assert_close(fused(*args), plain(*args))


def test_inputs_without_a_kernel_run_the_definition():
    plain, fused = twins('gcn-plain')
    x, edge_index = small_call('gcn-plain')
    for args in [
        (torch.randn(3, 10, IN), edge_index),  # A static graph.
        (x, torch.eye(10).roll(1, 0).to_sparse()),
    ]:
        assert why_not_fused(fused, *args)
        assert_close(fused(*args), plain(*args))
    index = EdgeIndex(edge_index, sparse_size=(10, 10))
    assert why_not_fused(fused, x, index) is None
    assert_close(fused(x, index), plain(x, edge_index))


def test_hooks_and_overrides_are_honoured():
    class Silent(nn.CGConv):
        def message(self, x_i, x_j, edge_attr):
            return 0 * x_i

    x, *_ = args = small_call('cg')
    assert why_not_fused(Silent(IN, EDGE)) == "'message' is overridden"
    assert_close(Silent(IN, EDGE)(*args), x)

    layer = nn.CGConv(IN, EDGE)
    handle = layer.register_message_forward_hook(lambda m, i, out: 0 * out)
    assert_close(layer(*args), x)
    handle.remove()
    assert why_not_fused(layer, *args) is None


def test_a_pruned_weight_is_recomputed():
    plain, fused = twins('cg')
    for layer in plain, fused:
        prune.l1_unstructured(layer.lin_f, 'weight', 0.5)
        layer.lin_f.weight_orig.data += 1
    args = small_call('cg')
    assert_close(fused(*args), plain(*args))


@pytest.mark.parametrize('name', ['gcn', 'nnconv', 'cg', 'gine', 'pna'])
def test_torchscript_gets_the_definition(name):
    plain, fused = twins(name)
    args = small_call(name)
    assert_close(torch.jit.script(fused)(*args), plain(*args))
    assert why_not_fused(fused, *args) is None


@pytest.mark.parametrize('name', ['gcn', 'cg', 'nenn'])
def test_function_transforms(name):
    x, *rest = small_call(name)

    def derivatives(layer):
        def energy(x):
            return layer(x, *rest)[0].sin()

        vectorised = torch.autograd.functional.jacobian(
            energy, x, vectorize=True
        )
        return (
            vectorised,
            torch.func.jacrev(energy)(x),
            torch.func.jvp(energy, (x,), (x,)),
        )

    assert_close(*map(derivatives, twins(name)))


@pytest.mark.parametrize('name', ['gat', 'nenn'])
def test_compiled_layers_keep_their_kernels(name, kernel_calls):
    plain, fused = twins(name)
    compiled = torch.compile(
        fused, backend='aot_eager', dynamic=True, fullgraph=True
    )
    args, found = small_call(name), []
    for layer in plain, compiled:
        out = layer(*args)[0]
        found.append((out, torch.autograd.grad(out.sin().sum(), args[::2])))
    assert_close(*found)
    assert 'edge_softmax' in kernel_calls
