import json

import pytest
import torch
from torch_geometric.data import Batch, Data
from toy_graphs import TINY, molecule, molecules, ring

from pyg_edgefeat import ops
from pyg_edgefeat.nn.factory import list_convs
from pyg_edgefeat.nn.fused import rows
from pyg_edgefeat.nn.models import EdgeGNN
from pyg_edgefeat.nn.models.block import Dropout
from pyg_edgefeat.nn.pool import READOUTS
from pyg_edgefeat.training import fit, predict

CONVS = [info.name for info in list_convs()]


def build(data, task='regression', **kwargs):
    return EdgeGNN.for_data(data, task, **(TINY | kwargs))


@pytest.mark.parametrize('conv', CONVS)
def test_every_layer_learns_from_edges_between_identical_nodes(conv):
    torch.manual_seed(0)
    weight = torch.randn(120)
    data = Data(
        x=torch.ones(120, 3),
        edge_index=ring(120),
        edge_weight=weight.repeat(2),
        y=weight + weight.roll(1),
        train_mask=torch.arange(120) < 90,
    )
    model = build(data, conv=conv, dropout=0.0)
    fit(model, data, epochs=40, lr=0.02, progress=False)
    error = (predict(model, data) - data.y)[90:]
    assert error.square().mean() < 0.2 * data.y.var()


@pytest.mark.parametrize('readout', READOUTS)
@pytest.mark.parametrize('conv', CONVS)
def test_a_graph_is_predicted_the_same_alone_and_in_a_batch(conv, readout):
    graphs = [molecule(1), *molecules(2), molecule(1)]
    graphs[-1].x = graphs[-1].x.repeat(3, 1)  # Three atoms and no bond.
    model = build(graphs, conv=conv, readout=readout)
    fit(model, graphs, epochs=1, progress=False)
    alone = predict(model, graphs, batch_size=1)
    torch.testing.assert_close(predict(model, graphs), alone)
    torch.testing.assert_close(predict(model, graphs[::-1]), alone.flip(0))
    assert len(alone.unique()) == 4


@pytest.mark.parametrize('norm', ['layer', 'batch', None])
@pytest.mark.parametrize('readout', ['sum', 'virtual_node', 'diffpool'])
def test_training_on_one_graph_or_node_at_a_time(norm, readout):
    graphs = [molecule(1), *molecules(3)]
    model = build(graphs, norm=norm, readout=readout)
    history = fit(model, graphs, epochs=8, batch_size=1, progress=False)
    assert history.train_loss[-1] < history.train_loss[0]


@pytest.mark.parametrize(
    'key, value',
    [
        ('edge_attr', torch.arange(24.0).view(12, 2)),
        ('edge_attr', torch.arange(12, dtype=torch.int32) % 3),
        ('edge_attr', torch.arange(12) % 3 == 0),
        ('edge_weight', torch.linspace(-1, 1, 12, dtype=torch.float64)),
        ('edge_type', torch.arange(12) % 4),
    ],
)
def test_edge_inputs_are_used_unless_the_model_is_blind(key, value):
    data = Data(edge_index=ring(6), y=torch.arange(6.0), num_nodes=6)
    a, b = (data.clone().update({key: v}) for v in (value, value.roll(1, 0)))
    model, blind = build(a), build(a, edge_features=False)
    assert not torch.allclose(predict(model, a), predict(model, b))
    assert torch.equal(predict(blind, a), predict(blind, b))
    assert torch.equal(predict(blind, a), predict(build(data), data))
    with pytest.raises(ValueError, match=key):
        predict(model, data)
    with pytest.raises(ValueError, match=key):
        predict(build(data), a)


def test_messy_types_give_the_result_of_clean_ones():
    clean = molecules(1)[0]
    messy = Data(
        x=clean.x.double().to_sparse(),
        edge_index=clean.edge_index.int(),
        edge_attr=clean.edge_attr.double().numpy(),
    )
    model = build(molecules(8))
    assert torch.equal(predict(model, messy), predict(model, clean))


@pytest.mark.parametrize('conv', ['gat', 'pna'])
def test_settings_and_state_restore_a_model(conv):
    graphs = molecules(8)
    graphs[0].edge_attr[0, 0] = torch.nan
    model = build(graphs, conv=conv, readout='sag')
    restored = EdgeGNN(**json.loads(json.dumps(model.settings)))
    restored.load_state_dict(model.state_dict())
    assert torch.equal(predict(restored, graphs), predict(model, graphs))


def test_pna_gets_the_degree_histogram():
    data = Data(edge_index=ring(5), y=torch.ones(1), num_nodes=6)
    model = build(data, conv='pna', conv_kwargs={'towers': 2})
    kwargs = model.settings['conv_kwargs']
    assert (kwargs['deg'], kwargs['towers']) == ([1, 0, 5], 2)


def test_the_model_is_a_plain_module_on_pyg_batches():
    graphs = molecules(4)
    model, batch = build(graphs), Batch.from_data_list(graphs)
    before = batch.clone()
    batch.edge_attr.requires_grad_()
    out = model(batch)
    torch.testing.assert_close(out.detach(), predict(model, graphs))
    out.sum().backward()
    assert batch.edge_attr.grad.abs().min() > 0
    assert all(torch.equal(batch[key], value) for key, value in before)


def test_the_layers_share_one_sorted_graph(monkeypatch):
    graphs = molecules(4)
    model, made, of = build(graphs, num_layers=4), [], ops.Graph.of
    monkeypatch.setattr(
        ops.Graph, 'of', lambda *args: made.append(of(*args)) or made[-1]
    )
    model(graphs)
    assert len(made) >= 6 and len(set(made)) == 2  # One for each direction.


@pytest.mark.parametrize('readout', READOUTS)
def test_large_batches_take_kernels_to_the_same_result(readout, monkeypatch):
    graphs = [*molecules(4), molecule(1)]
    model, results = build(graphs, readout=readout), []
    for size in (rows.MIN_ELEMENTS, 0):
        monkeypatch.setattr(rows, 'MIN_ELEMENTS', size)
        out = model(graphs)
        grads = torch.autograd.grad(out.sum(), model.parameters())
        results.append((out, grads))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_level_follows_from_the_labels():
    def level(**labels):
        data = Data(edge_index=ring(4), num_nodes=4, **labels)
        return build(data, 'binary').level

    assert level(y=torch.ones(1)) == level(y=torch.ones(1, 4)) == 'graph'
    assert level(y=torch.ones(4)) == 'node'
    assert level(edge_label=torch.arange(8) % 2) == 'edge'
    assert level(edge_label=torch.ones(8)) == 'link'


@pytest.mark.parametrize(
    'kwargs, message',
    [
        ({'task': 'classify'}, "'task'.*multiclass.*classify"),
        ({'level': 'nodes'}, "'level'.*link.*nodes"),
        ({'level': 'link'}, "'task'.*binary.*link level"),
        ({'conv': 'gnc'}, "'conv'.*gcn.*gnc"),
        ({'readout': 'add'}, "'readout'.*diffpool.*add"),
        ({'readout': 'sag', 'num_layers': 1}, "'num_layers'.*at least 2"),
        ({'norm': 'graph'}, "'norm'.*layer.*graph"),
        ({'symmetric': True}, "'symmetric'.*graph level"),
        ({'dropout': 1.0}, r"'dropout'.*1\.0"),
        ({'hidden_channels': 0}, "'hidden_channels'.*0"),
        ({'hidden': 8}, 'hidden'),
        ({'conv_kwargs': {'haeds': 2}}, 'haeds'),
    ],
)
def test_bad_settings_are_named(kwargs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build(molecules(2), **kwargs)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.2), torch.ones(20_000)
    out = dropout(ones)
    assert out.unique().tolist() == [0, 1.25]
    assert out.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize('level', ['node', 'edge', 'link'])
@pytest.mark.parametrize('conv', CONVS)
def test_every_layer_trains_at_every_level_of_a_directed_multigraph(
    conv, level
):
    torch.manual_seed(0)
    data = Data(
        edge_index=torch.randint(12, (2, 40)),
        edge_type=torch.randint(3, (40,)),
        y=torch.randint(2, (14 if level == 'node' else 40,)),
        num_nodes=14,
    )
    model = build(data, 'binary', level=level, conv=conv)
    before = predict(model, data)
    fit(model, data, epochs=2, progress=False)
    out = predict(model, data)
    assert out.shape == data.y.shape and out.isfinite().all()
    assert not torch.equal(out, before)
