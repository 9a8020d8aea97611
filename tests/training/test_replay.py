"""Padded steps give the results of ordinary ones.

On a GPU whose kernels are on, they are recorded and replayed. Elsewhere they
are only padded.
"""

import copy

import pytest
import torch
from devices import DEVICE, assert_near
from replay_cases import CASES, build
from torch_geometric.data import Data

from pyg_edgefeat import fit, predict, register_conv
from pyg_edgefeat.data.padding import Size, highest_degree, pad, padded_size
from pyg_edgefeat.nn import GINEConv
from pyg_edgefeat.nn.factory.registry import REGISTRY
from pyg_edgefeat.ops import backends
from pyg_edgefeat.training import epochs, replay, replayable
from pyg_edgefeat.training.losses import task_loss
from pyg_edgefeat.training.replayable import why_not_replayed


@pytest.fixture
def sizes(monkeypatch):
    """Has `fit` pad, and lists the size of each such step."""
    found, launch = [], replay.ReplayedEpochs._launch

    def spy(self, ids, size):
        found.append(size)
        launch(self, ids, size)

    monkeypatch.setattr(replay.ReplayedEpochs, '_launch', spy)
    if DEVICE == 'cuda':
        monkeypatch.setitem(backends.BACKENDS, 'cuda', 'gpu')
        monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)
    else:
        monkeypatch.setattr(epochs, 'can_record', lambda graphs: True)
        monkeypatch.setattr(
            replay, 'CudaGraphs', lambda _: lambda step, key: step(key)
        )
    return found


def train(model, graphs, **kwargs):
    options = {'epochs': 3, 'batch_size': 5, 'lr': 1e-3, 'progress': False}
    return fit(model, graphs, **options | kwargs)


def ordinary(model, graphs, **kwargs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(epochs, 'can_record', lambda graphs: False)
        return train(model, graphs, **kwargs)


def results(model, loss):
    grads = torch.autograd.grad(
        loss, list(model.parameters()), materialize_grads=True
    )
    return loss, *grads, *model.buffers()


@pytest.mark.parametrize('case', CASES)
def test_padding_changes_no_gradient_or_statistic(case, sizes):
    model, graphs = build(8, **CASES[case])
    twin = copy.deepcopy(model.to(DEVICE))
    graphs = model.prepare(graphs, 'train')
    ids = torch.tensor([5, 2, 0, 3, 1, -1, -1], device=DEVICE)
    part = graphs.select(ids[:5])
    batch = pad(graphs, ids, Size(part.num_nodes + 9, part.num_edges + 31))
    assert_near(
        results(model, replay.padded_loss(model, batch)),
        results(twin, task_loss(twin, twin(part), part.y)),
    )


# A CPU has no recording to check, so a few cases are enough there.
FOLLOWED = CASES if DEVICE == 'cuda' else ['default', 'gine', 'node', 'edge']


@pytest.mark.parametrize('case', FOLLOWED)
def test_fit_follows_ordinary_steps(case, sizes):
    model, graphs = build(18, **CASES[case])
    twin = copy.deepcopy(model)
    got, want = train(model, graphs), ordinary(twin, graphs)
    assert len(sizes) == 12 and len(set(sizes)) <= 4
    assert got.train_loss == pytest.approx(want.train_loss, rel=1e-3)
    if case == 'default':
        # Before a batch norm, a bias has only rounding noise for a gradient,
        # and Adam takes whole steps along that.
        assert_near([predict(model, graphs)], [predict(twin, graphs)], 1e-4)


@pytest.mark.skipif(DEVICE == 'cuda', reason='Float64 is not recorded')
@pytest.mark.parametrize('case', ['default', 'gatedgcn'])
def test_only_rounding_parts_long_runs(case, sizes, monkeypatch):
    monkeypatch.setattr(epochs, 'why_not_replayed', lambda *args: None)
    model, graphs = build(16, **CASES[case])
    twin = copy.deepcopy(model.double())
    train(model, graphs, epochs=16)
    ordinary(twin, graphs, epochs=16)
    assert len(sizes) == 64
    # A padded step gets its learning rate in float32.
    assert_near([predict(model, graphs)], [predict(twin, graphs)], 1e-7)


@pytest.mark.parametrize('case', FOLLOWED)
def test_seeded_runs_repeat_bit_for_bit(case, sizes):
    model, graphs = build(18, **CASES[case], dropout=0.1)
    for run in train, ordinary:
        first, second = copy.deepcopy(model), copy.deepcopy(model)
        run(first, graphs, epochs=2)
        run(second, graphs, epochs=2)
        assert all(map(torch.equal, first.parameters(), second.parameters()))


@pytest.mark.parametrize('ids', [[0], [1, 2], [3, 4, 5, 6, 7]])
def test_no_padded_node_passes_the_highest_degree(ids):
    model, graphs = build(8)
    graphs = model.prepare(graphs, 'train')
    ids, mean = (
        torch.tensor([*ids, -1]),
        (graphs.num_nodes / 3, graphs.num_edges / 3),
    )
    part = graphs.select(ids[:-1])
    size = padded_size(Size(part.num_nodes, part.num_edges), *mean)
    for end in pad(graphs, ids, size).graphs.edge_index:
        assert end.bincount().max() <= highest_degree(graphs, *mean)


def test_one_batch_with_dropout_repeats(sizes):
    model, graphs = build(5, dropout=0.3, norm='layer')
    runs = [train(copy.deepcopy(model), graphs, epochs=5) for _ in range(2)]
    assert len(set(sizes)) == 1
    assert runs[0].train_loss == pytest.approx(runs[1].train_loss, rel=1e-4)


def test_batches_without_labels_or_edges(sizes):
    model, graphs = build(6, norm='layer')
    graphs.append(Data(x=graphs[0].x[:1], y=torch.ones(1)))
    twin = copy.deepcopy(model)
    got = train(model, graphs, batch_size=1)
    want = ordinary(twin, graphs, batch_size=1)
    assert len(sizes) == 3 * 5
    assert got.train_loss == pytest.approx(want.train_loss, rel=1e-4)


def test_weights_survive_a_loss_that_is_not_finite(sizes):
    model, graphs = build(18, norm='layer')
    with torch.no_grad():
        model.output.bias.fill_(1e30)
    before = copy.deepcopy(list(model.parameters()))
    with pytest.raises(FloatingPointError, match=r'loss became .* epoch 0'):
        train(model, graphs)
    assert sizes
    assert_near(model.parameters(), before, tolerance=0)


def test_checkpoint_resumes_with_ordinary_steps(sizes, tmp_path, monkeypatch):
    model, graphs = build(18, norm='layer')
    want = ordinary(copy.deepcopy(model), graphs)
    path, run = tmp_path / 'run.pt', replay.ReplayedEpochs.train

    def interrupted(self, epoch):
        if epoch == 2:
            raise KeyboardInterrupt
        return run(self, epoch)

    monkeypatch.setattr(replay.ReplayedEpochs, 'train', interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(copy.deepcopy(model), graphs, checkpoint=path)
    got = ordinary(model, graphs, checkpoint=path)
    assert got.train_loss == pytest.approx(want.train_loss, rel=1e-4)


def test_padded_sizes_are_few_and_spread_their_edges():
    batches = torch.randint(2, 3000, (500, 2)).tolist()
    found = [padded_size(Size(*batch), 400.0, 900.0) for batch in batches]
    assert len(set(found)) <= 15
    for (nodes, edges), size in zip(batches, found, strict=True):
        assert size.nodes > nodes and size.nodes != size.edges
        assert 0 <= size.edges - edges <= 9 * (size.nodes - nodes)


def reason(model, graphs):
    return why_not_replayed(model, model.prepare(graphs, 'train'), 4)


@pytest.mark.parametrize(
    ('options', 'expected'),
    [
        ({'readout': 'topk'}, 'shapes that vary'),
        ({'conv_kwargs': {'aggr': 'median'}}, 'no kernel'),
        ({'conv': 'dmpnn', 'conv_kwargs': {'act': torch.tanh}}, 'an object'),
    ],
)
def test_other_settings_take_ordinary_steps(options, expected, sizes):
    model, graphs = build(6, **options)
    assert expected in reason(model, graphs)
    train(model, graphs, epochs=1)
    assert not sizes


def test_unknown_code_is_not_recorded(monkeypatch):
    class Head(torch.nn.Linear):
        pass

    model, graphs = build(6)
    for handle in (
        lambda: model.stack.register_forward_hook(print),
        lambda: model.output.weight.register_hook(print),
    ):
        with handle():
            assert 'has a hook' in reason(model, graphs)
    assert reason(model, graphs) is None
    assert 'float32' in reason(copy.deepcopy(model).double(), graphs)
    model.output = Head(16, 1)
    assert 'module Head' in reason(model, graphs)

    monkeypatch.setitem(REGISTRY, 'gine', REGISTRY['gine'])
    register_conv(
        'gine',
        lambda a, b, edge_dim: GINEConv(
            torch.nn.Linear(a, b), edge_dim=edge_dim
        ),
        overwrite=True,
    )
    assert "layer 'gine'" in reason(*build(6))


def test_data_that_is_not_recorded(monkeypatch):
    model, graphs = build(6, conv='rgcn', typed=True)
    graphs[0].edge_type[0] = 7
    assert 'a type' in reason(model, graphs)
    monkeypatch.setattr(replayable, 'MAX_ROWS', 10)
    assert 'over 10 nodes and edges' in reason(model, graphs)
    for graph in graphs:
        del graph.y
    links = type(model).for_data(graphs, 'binary', 'link')
    assert 'pairs' in reason(links, graphs)
