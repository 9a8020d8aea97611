"""What holds for all ten names, and the global readouts' equations."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

from pyg_edgefeat.nn.pool import READOUTS, make_pool, make_readout

every_name = pytest.mark.parametrize('name', READOUTS)


def by_definition(name, aggr, rows):
    if name == 'set2set':
        out, state = rows.new_zeros(1, 2 * rows.size(1)), None
        for _ in range(3):
            q, state = aggr.lstm(out, state)
            out = torch.cat([q, (q @ rows.T).softmax(1) @ rows], dim=1)
        return out[0]
    if name == 'attention':
        return aggr.gate_nn(rows)[:, 0].softmax(0) @ rows
    if name == 'mixed':
        total = rows.sum(0) / max(len(rows), 1) ** 0.5
        count = rows.new_tensor([(len(rows) + 1) / 2]).log()
        return torch.cat([total, by_definition('max', aggr, rows) / 4, count])
    if len(rows) == 0:
        return rows.new_zeros(rows.size(1))
    return {'sum': rows.sum, 'mean': rows.mean, 'max': rows.amax}[name](0)


@pytest.mark.parametrize(
    'name', ['sum', 'mean', 'max', 'mixed', 'attention', 'set2set']
)
def test_global_readout_follows_its_definition(name, graphs, collate):
    readout = make_readout(name, 4, 3).double()
    for g, row in zip(graphs, readout(*collate(graphs)), strict=True):
        nodes = by_definition(name, readout.node_aggr, g.x)
        edges = by_definition(name, readout.edge_aggr, g.edge_attr)
        assert_close(row, torch.cat([nodes, edges]))


@every_name
def test_one_row_per_graph_alone_and_in_any_batch(name, graphs, collate):
    readout = make_readout(name, 4, 3).double()
    alone = torch.cat(
        [readout(g.x, g.edge_index, g.edge_attr) for g in graphs]
    )
    assert alone.shape == (len(graphs), readout.out_channels)
    assert_close(readout(*collate(graphs)), alone)
    assert_close(readout(*collate(graphs[::-1])), alone.flip(0))
    # The last of these has no edges, and their number is not given.
    assert_close(readout(*collate(graphs[:-1])[:4]), alone[:-1])


@every_name
def test_order_of_nodes_and_edges_is_irrelevant(name, graphs, collate):
    readout = make_readout(name, 4, 3).double()
    x, edge_index, edge_attr, batch, size = collate(graphs)
    nodes, edges = torch.randperm(len(x)), torch.randperm(len(edge_attr))
    moved = nodes.argsort()[edge_index[:, edges]]
    assert_close(
        readout(x[nodes], moved, edge_attr[edges], batch[nodes], size),
        readout(x, edge_index, edge_attr, batch, size),
    )


@every_name
def test_gradients(name, graphs, collate):
    readout = make_readout(name, 4, 3).double()
    x, edge_index, edge_attr, *rest = collate(graphs)

    def run(x, edge_attr):
        return readout(x, edge_index, edge_attr, *rest)

    inputs = x.requires_grad_(), edge_attr.requires_grad_()
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)
    run(*inputs).square().sum().backward()
    for value in (*inputs, *readout.parameters()):
        assert value.grad.abs().max() > 1e-6


@every_name
def test_without_edge_features(name, graphs, collate):
    readout = make_readout(name, 4).double()
    x, edge_index, edge_attr, batch, size = collate(graphs)
    out = readout(x, edge_index, None, batch, size)
    assert out.shape == (size, readout.out_channels)
    assert_close(out[:1], readout(graphs[0].x, graphs[0].edge_index))
    with pytest.raises(ValueError, match="without 'edge_channels'"):
        readout(x, edge_index, edge_attr, batch, size)


@every_name
def test_unclean_input_gives_the_same_result(name, graphs, collate):
    readout = make_readout(name, 4, 1)
    x, edge_index, _, batch, size = collate(graphs)
    x, weight = x.float(), torch.randint(5, (edge_index.size(1),))
    assert_close(
        readout(x, edge_index.int(), weight, batch.int(), size),
        readout(x, edge_index, weight.float()[:, None], batch, size),
    )


@every_name
def test_autocast(name):
    readout = make_readout(name, 4, 3)
    x = torch.ones(1000, 4, dtype=torch.bfloat16, requires_grad=True)
    edge_index = torch.stack([torch.arange(1000), torch.arange(1000).roll(1)])
    edge_attr = torch.ones(1000, 3, dtype=torch.bfloat16)
    with torch.autocast('cpu'):
        out = readout(x, edge_index, edge_attr).float()
    out.sum().backward()
    exact = readout(x.float(), edge_index, edge_attr.float())
    assert (out - exact).norm() < 0.03 * exact.norm()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize('name', ['mean', 'attention', 'virtual_node'])
def test_compiles_in_one_piece(name, graphs, collate):
    readout, inputs = make_readout(name, 4, 3).double(), collate(graphs)
    compiled = torch.compile(readout, backend='eager', fullgraph=True)
    assert_close(compiled(*inputs), readout(*inputs))


@every_name
def test_nan_is_not_hidden(name, graphs, collate):
    graphs[0].x[3] = torch.nan
    out = make_readout(name, 4, 3).double()(*collate(graphs))
    assert out.isnan().any(dim=1).tolist() == [True] + [False] * 7


@every_name
def test_copy_pickle_and_reset(name, graphs, collate):
    readout = make_readout(name, 4, 3).double()
    out = readout(*collate(graphs))
    twin = pickle.loads(pickle.dumps(copy.deepcopy(readout)))
    assert_close(twin(*collate(graphs)), out)
    for parameter in twin.parameters():
        parameter.data.fill_(torch.nan)
    twin.reset_parameters()
    assert all(p.isfinite().all() for p in twin.parameters())


def test_hierarchical_readout_reads_both_levels(graphs):
    readout = make_readout('diffpool', 4, 3, num_clusters=2).double()
    g = graphs[0]
    out, loss = readout(g.x, g.edge_index, g.edge_attr, return_loss=True)
    pooled = readout.pool(g.x, g.edge_index, g.edge_attr)
    expected = [
        reduce(rows, 0)
        for level in (g, pooled)
        for reduce in (torch.mean, torch.amax)
        for rows in (level.x, level.edge_attr)
    ]
    assert_close(out[0], torch.cat(expected))
    assert loss == pooled.loss > 0


@pytest.mark.parametrize(
    'make, args, kwargs, message',
    [
        (make_readout, ('add', 4), {}, "'sum'.*'diffpool'.*got 'add'"),
        (make_pool, ('sum', 4, 3), {}, "'topk'.*'diffpool'.*got 'sum'"),
        (make_readout, ('set2set', 4), {'steps': 2}, "'processing_steps'"),
        (
            make_readout,
            ('sum', 4),
            {'edge_dim': 2},
            "'edge_channels'.*edge_dim",
        ),
        (make_readout, ('virtual_node', 4), {'ratio': 1}, "got .'ratio'"),
        (make_readout, ('sag', 4, 3), {'k': 2}, "'ratio'.*got .'k'"),
        (make_readout, ('set2set', 4), {'processing_steps': 0}, 'got 0'),
        (make_readout, ('max', -1), {}, "'channels'.*got -1"),
        (make_pool, ('topk', 4, None), {}, "'edge_channels'.*got None"),
        (make_pool, ('topk', 4, 3), {'ratio': 0}, "'ratio'.*got 0"),
        (make_pool, ('topk', 4, 3), {'ratio': 2}, "'ratio'.*got 2"),
        (make_pool, ('diffpool', 4, 3), {'num_clusters': 0.5}, 'got 0.5'),
        (make_pool, ('diffpool', 4, 3), {'link_weight': -1}, 'got -1'),
        (make_pool, ('edge_contraction', 4, 3), {'reduce': 'x'}, "'mean'"),
    ],
)
def test_bad_arguments(make, args, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(*args, **kwargs)


@pytest.mark.parametrize('name', ['sum', 'virtual_node', 'topk'])
@pytest.mark.parametrize(
    'change, message',
    [
        ({'x': torch.ones(3, 5)}, "'x'.*4.*got 5"),
        ({'edge_attr': None}, "'edge_attr'.*got None"),
        ({'edge_attr': torch.ones(1, 3)}, '2 edges.*got 1 rows'),
        ({'edge_index': torch.tensor([[0, 1], [1, 3]])}, '3 nodes.*got 3'),
        ({'batch': torch.tensor([0, 0])}, "'batch'.*3 nodes.*got 2"),
        ({'batch': [0, 0, 1]}, "'batch'.*got list"),
        ({'batch': torch.tensor([0, 0, -1])}, "'batch'.*got -1"),
        ({'batch': torch.tensor([0, 1, 1])}, 'from graph 0 to graph 1'),
        ({'batch_size': 1}, "'batch'.*1 graphs.*got 1"),
        ({'batch': None, 'batch_size': 2}, "'batch'.*got None"),
    ],
)
def test_bad_input(name, change, message):
    good = {
        'x': torch.ones(3, 4),
        'edge_index': torch.tensor([[0, 1], [1, 0]]),
        'edge_attr': torch.ones(2, 3),
        'batch': torch.tensor([0, 0, 1]),
    }
    with pytest.raises((IndexError, TypeError, ValueError), match=message):
        make_readout(name, 4, 3)(**good | change)


def test_mean_in_float16_does_not_overflow():
    x, no_edges = torch.full([3000, 1], 30.0).half(), torch.zeros(2, 0)
    assert make_readout('mean', 1)(x, no_edges).item() == 30
