"""With no GPU: a padded step does nothing that a CUDA graph would lose."""

import copy
from contextlib import contextmanager, nullcontext
from unittest.mock import MagicMock

import pytest
import torch
from replay_cases import CASES, build
from tapes import Tape, imitate_gpu
from torch.utils._pytree import tree_leaves

from pyg_edgefeat import fit
from pyg_edgefeat.data.padding import Size
from pyg_edgefeat.ops import backends
from pyg_edgefeat.training import epochs, replay
from pyg_edgefeat.training.recipe import Recipe, make_schedule
from pyg_edgefeat.training.replayable import why_not_replayed

BATCHES = [[0, 1, 2, -1], [5, 3, -1, -1]]


@pytest.fixture
def record(monkeypatch):
    """Tapes steps of a model as on a GPU, though no kernel is launched."""
    tapes = []
    imitate_gpu(monkeypatch, tapes)

    def run(model, graphs, batches):
        graphs = model.prepare(graphs, 'train')
        assert why_not_replayed(model, graphs, 3) is None
        schedule = make_schedule(model, Recipe(1, 3, 0.01, 0.1, 1, 2))
        steps = replay.ReplayedEpochs(model, graphs, 3, schedule)
        steps.ids.copy_(torch.tensor([0, 1, 2, -1]))
        steps._step(Size(72, 140))
        for ids in batches:
            steps.ids.copy_(torch.tensor(ids))
            tapes.append(Tape())
            with monkeypatch.context() as patch:
                for name in 'numpy', 'cpu':  # No tape sees these.
                    patch.setattr(torch.Tensor, name, None)
                # A tensor that is made with no device cannot be used.
                with torch.device('meta'), tapes[-1]:
                    steps._step(Size(72, 140))
        return [tapes.pop() for _ in batches]

    monkeypatch.setattr(replay, 'CudaGraphs', MagicMock())
    return run


def assert_alike(first, second):
    assert first.outline() == second.outline()
    tensors = [t for t in tree_leaves(first.calls) if torch.is_tensor(t)]
    assert not any(tensor.is_meta for tensor in tensors)


def test_small_step_is_the_same_for_any_batch(record):
    assert_alike(*record(*build(6, readout='virtual_node'), BATCHES))


@pytest.mark.parametrize('case', CASES)
def test_step_is_the_same_for_any_batch(case, record):
    """A second layer sorts no more edges, either."""
    tapes = record(*build(6, **CASES[case], num_layers=1), BATCHES[:1])
    tapes += record(*build(6, **CASES[case], num_layers=2), BATCHES)
    assert_alike(*tapes[1:])
    assert not tapes[1].atomics
    assert 0 < tapes[0].sorts == tapes[1].sorts


@pytest.mark.parametrize('case', ['nenn', 'nenn-mean'])
def test_nenn_step_on_high_degrees(case, record, monkeypatch):
    monkeypatch.setattr('pyg_edgefeat.ops.gpu.line_graph.MAX_DEGREE', 0)
    tapes = record(*build(6, **CASES[case], num_layers=1), BATCHES[:1])
    tapes += record(*build(6, **CASES[case], num_layers=2), BATCHES)
    assert_alike(*tapes[1:])
    assert not tapes[1].atomics
    # It sorts its keys in forward and backward, and the readers of its sums.
    assert 0 < tapes[0].sorts == tapes[1].sorts - 4


@pytest.mark.parametrize(
    'wait', [float, torch.nonzero, torch.unique, lambda x: x[x > 0]]
)
def test_tape_notices(wait):
    x = torch.ones(1)
    with pytest.raises(AssertionError), Tape():
        wait(x)


@pytest.mark.parametrize('case', ['default', 'gatedgcn'])
def test_replaying_a_tape_trains_as_padded_steps_do(case, monkeypatch):
    """Tapes stand in for CUDA graphs, so `CudaGraphs` itself runs too."""
    graphs_made = []

    @contextmanager
    def graph(recording, pool, stream, mode):
        graphs_made.append(tape := Tape())
        with tape:
            yield
        # A tape runs as it records, which stands for the first replay.
        calls = iter([lambda: None])
        recording.replay = lambda: next(calls, tape.replay)()

    monkeypatch.setitem(backends.BACKENDS, 'cpu', None)  # No tape sees numba.
    monkeypatch.setattr(epochs, 'can_record', lambda graphs: True)
    for name in 'Stream', 'CUDAGraph', 'current_stream', 'graph_pool_handle':
        monkeypatch.setattr(torch.cuda, name, lambda *args: MagicMock())
    for name in 'device', 'stream':
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    monkeypatch.setattr(torch.cuda, 'graph', graph)

    model, graphs = build(18, **CASES[case])
    twin = copy.deepcopy(model)
    options = {'epochs': 3, 'batch_size': 5, 'progress': False}
    got = fit(model, graphs, graphs[:4], device='cpu', **options)
    monkeypatch.setattr(
        replay, 'CudaGraphs', lambda _: lambda step, key: step(key)
    )
    assert got == fit(twin, graphs, graphs[:4], device='cpu', **options)
    assert 1 <= len(graphs_made) <= 3
    assert all(map(torch.equal, model.parameters(), twin.parameters()))
