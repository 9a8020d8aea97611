"""With no GPU: a padded step does nothing that a CUDA graph would lose."""

import copy
from contextlib import contextmanager, nullcontext
from unittest.mock import MagicMock

import pytest
import torch
from replay_cases import CASES, build
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pyg_edgefeat import fit
from pyg_edgefeat.data.padding import Size
from pyg_edgefeat.nn.pool import aggregations
from pyg_edgefeat.ops import backends
from pyg_edgefeat.training import epochs, replay
from pyg_edgefeat.training.recipe import Recipe, make_schedule
from pyg_edgefeat.training.replayable import why_not_replayed

aten = torch.ops.aten
READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
BATCHES = [[0, 1, 2, -1], [5, 3, -1, -1]]
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Tape(TorchDispatchMode):
    """Lists every operation, and fails on one that would wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket in INDEXING:
            assert all(i is None or i.dtype != torch.bool for i in args[1])
        else:
            assert not READS & set(function.tags), function
        assert function is not aten.lift_fresh.default  # A copy from the host.
        out = function(*args, **kwargs or {})
        if function.namespace != 'profiler':
            self.calls.append((function, args, kwargs or {}, out))
        return out

    def outline(self):
        """All that a recording fixes: everything but the tensors' values."""
        calls = [call[:3] for call in self.calls]
        fixed = tree_map_only(
            torch.Tensor, lambda t: (t.shape, t.dtype), calls
        )
        return repr(fixed)

    @torch.no_grad()
    def replay(self):
        """Repeats the operations on the same memory, with no other Python."""
        for function, args, kwargs, out in self.calls:
            if not function.is_view:
                new = tree_leaves(function(*args, **kwargs))
                for old, value in zip(tree_leaves(out), new, strict=True):
                    if old is not value:
                        old.data.copy_(value)


@pytest.fixture
def record(monkeypatch):
    """Tapes steps of a model as on a GPU, though no kernel is launched."""
    pytest.importorskip('triton', minversion='3.6')
    from pyg_edgefeat.ops.gpu import scan, sweep

    tapes = []

    def launch(function, rows, width, out, *args):
        out.fill_(1)
        if tapes:
            tapes[-1].calls.append((function.fn, (rows, width, args), {}, out))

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
                for name in 'tolist', 'numpy', 'cpu':  # No tape sees these.
                    patch.setattr(torch.Tensor, name, None)
                # A tensor that is made with no device cannot be used.
                with torch.device('meta'), tapes[-1]:
                    steps._step(Size(72, 140))
        return [tapes.pop() for _ in batches]

    monkeypatch.setitem(backends.BACKENDS, 'cpu', 'gpu')
    monkeypatch.setattr(replay, 'CudaGraphs', MagicMock())
    monkeypatch.setattr(sweep, 'launch', launch)
    monkeypatch.setattr(scan, 'launch', launch)
    return run


def assert_alike(first, second):
    assert first.outline() == second.outline()
    tensors = [t for t in tree_leaves(first.calls) if torch.is_tensor(t)]
    assert not any(tensor.is_meta for tensor in tensors)


def test_small_step_is_the_same_for_any_batch(record):
    assert_alike(*record(*build(6, readout='virtual_node'), BATCHES))


@pytest.mark.parametrize('case', CASES)
def test_step_is_the_same_for_any_batch(case, record, monkeypatch):
    """A second layer sorts no more edges, either."""
    monkeypatch.setattr(aggregations, 'MIN_ELEMENTS', 0)  # As on many rows.
    tapes = record(*build(6, **CASES[case], num_layers=1), BATCHES[:1])
    tapes += record(*build(6, **CASES[case], num_layers=2), BATCHES)
    assert_alike(*tapes[1:])
    sorts = [sum(c[0] is aten.sort.stable for c in t.calls) for t in tapes]
    # NENN sorts its keys in forward and backward, and the readers of its sums.
    more = {'nenn': 4, 'nenn-mean': 4}.get(case, 0)
    assert 0 < sorts[0] == sorts[1] - more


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
