"""The Triton kernels against the ops' definitions in float64.

`test_triton.py` runs this file in a process of its own: on the GPU if there is
one, and else with `TRITON_INTERPRET=1`, which Triton reads on import.
"""

import copy
import itertools

import fused_cases
import pytest
import replay_cases
import torch
from devices import DEVICE, assert_near, with_gradients
from op_cases import CASES, GPU_CASES, arguments, in_float64, leaves
from torch.utils._pytree import tree_leaves

from pyg_edgefeat import ops
from pyg_edgefeat.data import padding
from pyg_edgefeat.ops import backends
from pyg_edgefeat.ops.gpu import (
    kernel,
    line_graph,
    neighbors,
    pairs,
    scan,
    sweep,
    topology,
)
from pyg_edgefeat.ops.op import common_dtype
from pyg_edgefeat.training.losses import task_loss
from pyg_edgefeat.training.replay import padded_loss
from pyg_edgefeat.utils import static_shapes

EXAMPLES = 25 if DEVICE == 'cuda' else 8
HALVES = [torch.float16, torch.bfloat16]
# The interpreter computes on masked lanes too, in NumPy.
pytestmark = pytest.mark.filterwarnings('ignore::RuntimeWarning')


@pytest.fixture(autouse=True)
def triton_kernels(monkeypatch):
    """Choose the kernels, and fill their fresh buffers with NaN."""
    empty = torch.empty

    def poisoned(*args, **kwargs):
        out = empty(*args, **kwargs)
        return out.fill_(torch.nan) if out.is_floating_point() else out

    monkeypatch.setitem(backends.BACKENDS, DEVICE, 'gpu')
    monkeypatch.setattr(torch, 'empty', poisoned)


@pytest.fixture(autouse=True)
def within_bounds(monkeypatch):
    """The interpreter must touch only the tensors that a launch was given."""
    if DEVICE == 'cuda':
        return
    from triton.runtime.interpreter import InterpreterBuilder as Builder

    spans, load, store = (
        [],
        Builder.create_masked_load,
        Builder.create_masked_store,
    )

    def launch(*args):
        tensors = [t for t in tree_leaves(args) if torch.is_tensor(t)]
        assert all(t.is_contiguous() for t in tensors)
        spans[:] = [(t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors]
        kernel.launch(*args)

    def checked(pointers, mask):
        used = pointers.data[mask.data.astype(bool)]
        assert used.size == 0 or any(
            start <= used.min() and used.max() < stop for start, stop in spans
        )
        return pointers

    monkeypatch.setattr(sweep, 'launch', launch)
    monkeypatch.setattr(scan, 'launch', launch)
    monkeypatch.setattr(
        Builder,
        'create_masked_load',
        lambda self, at, mask, *rest: load(
            self, checked(at, mask), mask, *rest
        ),
    )
    monkeypatch.setattr(
        Builder,
        'create_masked_store',
        lambda self, at, x, mask, *rest: store(
            self, checked(at, mask), x, mask, *rest
        ),
    )


@pytest.fixture
def short_chunks(monkeypatch):
    """Split even small nodes, and scan them in several rounds."""
    monkeypatch.setattr(sweep, 'CHUNK', 2)
    monkeypatch.setattr(scan, 'STEPS', 4)
    monkeypatch.setattr(line_graph, 'MAX_DEGREE', 0)


def moved(graph):
    ends = graph.source.to(DEVICE), graph.target.to(DEVICE)
    return ops.Graph(*ends, graph.num_sources, graph.num_targets)


def run(op, graph, tensors, options):
    tensors = [t if t is None else t.to(DEVICE) for t in tensors]
    out = op(moved(graph), *tensors, *options)
    if op.name in backends.GPU_OPS:
        assert not out._is_view()  # Autograd would refuse to edit it in place.
    return out.cpu()


def check(op, graph, tensors, options):
    exact = in_float64(tensors)
    assert_near(
        with_gradients(run(op, graph, tensors, options), leaves(tensors)),
        with_gradients(op.definition(graph, *exact, *options), leaves(exact)),
    )


def awkward_graph():
    """A hub at both ends, loops, parallel and one-way edges, lone nodes."""
    edge_index = torch.randint(12, (2, 50))
    edge_index[1, ::2] = 0
    edge_index = torch.cat([edge_index, edge_index[:, :35].flip(0)], dim=1)
    return edge_index[:, torch.randperm(85)], 14


def star(size):
    spokes = torch.stack([torch.zeros(size), torch.arange(size) + 1]).long()
    return torch.cat([spokes, spokes.flip(0)], dim=1), size + 1


@pytest.mark.parametrize('case', CASES)
def test_split_hub(case, short_chunks):
    op, graph, *rest = arguments(case, *awkward_graph(), H=3)
    for end in topology.SOURCE, topology.TARGET:
        assert topology.longest_run(moved(graph), end) > 4 * sweep.CHUNK
    check(op, graph, *rest)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize('layout', ['one type at a time', 'pairs that occur'])
@pytest.mark.parametrize('case', [c for c in GPU_CASES if 'typed' in c])
def test_layouts_of_types(case, layout, dtype, short_chunks, monkeypatch):
    monkeypatch.setattr(pairs, 'GRID_ROWS', 0)
    monkeypatch.setattr(pairs, 'ROWS_PER_EDGE', 4 * layout.startswith('one'))
    if dtype == torch.float16:
        return check_rounded(case, [dtype])
    check(*arguments(case, torch.zeros(2, 0, dtype=int), 0))
    check(*arguments(case, *awkward_graph()))


@pytest.mark.parametrize('case', GPU_CASES)
def test_random_graphs(case, short_chunks):
    hypothesis = pytest.importorskip('hypothesis')
    from hypothesis.strategies import sampled_from
    from random_graphs import graphs

    @hypothesis.settings(max_examples=EXAMPLES)
    @hypothesis.given(graphs(24), sampled_from([3, 1]), sampled_from([8, 1]))
    def agrees(graph, H, C):
        check(*arguments(case, *graph, H, C))

    agrees()


@pytest.mark.parametrize(
    'case', ['moments', 'typed_modulated_sum', 'incident_attention']
)
def test_degrees_that_were_not_measured(case, short_chunks):
    with static_shapes():
        check(*arguments(case, torch.randint(3, (2, 18)), 4))


def test_flipped_graph_shares_its_sorting():
    edge_index = torch.tensor([[0, 1, 2, 2], [1, 0, 0, 1]], device=DEVICE)
    x = torch.randn(2, 1, 3, device=DEVICE, requires_grad=True)
    with ops.shared_graphs():
        graph = ops.Graph.of(edge_index, 2, 3, 'target_to_source')
    assert_near(
        with_gradients(ops.neighbor_sum(graph, None, x), [x]),
        with_gradients(ops.neighbor_sum.definition(graph, None, x), [x]),
    )
    assert graph.flipped.memo and not graph.memo


@pytest.mark.parametrize('case', GPU_CASES)
def test_rows_wider_than_a_tile(case, short_chunks):
    edge_index = torch.tensor([[0, 1, 2, 2, 9, 3, 4], [1, 0, 2, 9, 8, 4, 9]])
    check(*arguments(case, edge_index, 10, C=kernel.MAX_COLUMNS + 3))


@pytest.mark.parametrize('nodes', [0, 3])
@pytest.mark.parametrize('case', CASES)
def test_no_edges(case, nodes):
    check(*arguments(case, torch.zeros(2, 0, dtype=int), nodes))


@pytest.mark.parametrize('case', GPU_CASES)
def test_one_edge(case):
    check(*arguments(case, torch.tensor([[2], [1]]), 3, H=1, C=1, D=1))


@pytest.mark.parametrize('case', GPU_CASES)
def test_each_gradient_alone_repeats_exactly(case, short_chunks):
    op, graph, tensors, options = arguments(case, *star(3))
    out = run(op, graph, tensors, options)
    _, *grads = with_gradients(out, leaves(tensors))
    for leaf, grad in zip(leaves(tensors), grads, strict=True):
        alone = [t if t is leaf or t is None else t.detach() for t in tensors]
        again, got = with_gradients(run(op, graph, alone, options), [leaf])
        assert torch.equal(again, out) and torch.equal(got, grad)


@pytest.mark.parametrize('case', GPU_CASES)
def test_nan_in_gives_nan_out(case, short_chunks):
    op, graph, tensors, options = arguments(case, torch.randint(7, (2, 20)), 7)
    for leaf in leaves(tensors):
        spoilt = leaf.detach().index_fill(0, torch.tensor(1), torch.nan)
        args = [spoilt if t is leaf else t for t in tensors]
        got = run(op, graph, args, options).isnan()
        want = op.definition(graph, *args, *options).isnan()
        if leaf is tensors[-1] and op is ops.typed_sum:
            assert got.any()  # A matrix reaches only the edges of its type.
        elif op is ops.additive_attention and leaf is tensors[5]:
            assert got.any() and want[got].all()  # It needs an edge to act on.
        elif leaf is tensors[-1] and op is ops.incident_attention:
            assert got[want].all()  # A reverse is added, then taken away.
        else:
            assert torch.equal(got, want)


@pytest.mark.parametrize('case', ['neighbor_sum-unweighted', 'edge_softmax'])
def test_hub_at_the_real_chunk_size(case):
    check(*arguments(case, *star(4 * sweep.CHUNK + 9), H=1, C=2))


@pytest.mark.skipif(DEVICE == 'cpu', reason='Too slow to interpret')
@pytest.mark.parametrize('case', GPU_CASES)
def test_many_programs(case):
    edge_index = torch.randint(500, (2, 4000))
    edge_index[1, ::8] = 0
    check(*arguments(case, edge_index, 500, H=4, C=32, D=16))


@pytest.mark.parametrize('scale', [0.0, 30.0, 300.0])
def test_incident_attention_with_extreme_scores(scale, short_chunks):
    op, graph, tensors, options = arguments('incident_attention', *star(70))
    with torch.no_grad():
        tensors[0] *= scale
        tensors[1] *= scale
        tensors[1][70] = 9 * scale  # Edge 0 must skip this dominant reverse.
    check(op, graph, tensors, options)


@pytest.mark.parametrize('case', [c for c in CASES if 'incident' in c])
def test_incident_attention_on_low_degrees(case, short_chunks, monkeypatch):
    monkeypatch.setattr(line_graph, 'MAX_DEGREE', 99)
    monkeypatch.setattr(scan, 'launch', None)
    crowded = torch.randint(3, (2, 14)), 4  # Full of loops and parallel edges.
    one_edge = torch.tensor([[0], [1]]), 2
    for graph in awkward_graph(), crowded, one_edge:
        check(*arguments(case, *graph))


def test_softmax_of_masked_and_large_scores(short_chunks):
    op, graph, (score,), _ = arguments('edge_softmax', *star(9))
    with torch.no_grad():
        score *= 1e4
        score[9:15] = -torch.inf
    check(op, graph, [score], [1.0])


@pytest.mark.parametrize('slope', [0.2, 0.0, -0.5])
def test_attention_ignores_the_loops_that_it_replaces(slope, short_chunks):
    edge_index = torch.tensor([[0] * 12 + [1, 2, 1], [0] * 12 + [0, 2, 3]])
    op, graph, tensors, _ = arguments('additive_attention', edge_index, 4)
    tensors[4].detach()[edge_index[0] == edge_index[1]] = torch.nan
    check(op, graph, tensors, [slope, True])


def test_attention_with_more_targets_than_sources():
    edge_index = torch.tensor([[0, 1, 1, 0], [0, 0, 3, 3]])
    op, _, tensors, options = arguments('additive_attention', edge_index, 4)
    tensors[0] = tensors[0].detach()[:2].requires_grad_()
    check(op, ops.Graph.of(edge_index, 2, 4), tensors, options)


def test_equal_maxima_share_their_gradient(short_chunks):
    op, graph, (edge,), _ = arguments('sum_and_max', *star(11))
    edge.detach().sign_()
    check(op, graph, [edge], [])


@pytest.mark.parametrize('end', [0, 1])
def test_offsets_past_32_bits(end):
    """Of the 4 GB, only the pages of the last row are ever touched."""
    rows, width = 2**25 + 2, 64
    x = torch.Tensor().to(DEVICE, torch.float16).resize_(rows, width)
    x[-1] = torch.arange(width)
    last = torch.tensor([rows - 1], device=DEVICE)
    ptr = torch.tensor([0, 1], device=DEVICE)
    runs = topology.Runs(1, 1, other=last.int(), ptr=ptr)
    if end == topology.SOURCE:
        got = neighbors.gather_sum(runs, None, x.unsqueeze(1))
    else:
        runs = runs._replace(other=None, edge=last.int())
        got = neighbors.row_sum(runs, x)
    assert got.flatten().tolist() == list(range(width))


def test_deviation_does_not_cancel():
    graph = ops.Graph.of(torch.tensor([[0, 1], [0, 0]]), 2, 1)
    x = torch.tensor([[10000.0], [10001.0]])
    tensors = torch.zeros(1, 1), x, None, None
    assert run(ops.moments, graph, tensors, ['std']) == 0.5


@pytest.mark.parametrize('op', [ops.in_degree, ops.reverse_edges])
def test_ops_on_the_topology_alone(op):
    no_edges = torch.zeros(2, 0, dtype=int), 2
    for edge_index, n in [no_edges, star(3), awkward_graph(), awkward_graph()]:
        graph = ops.Graph.of(edge_index, n, n)
        got, want = run(op, graph, [], []), op.definition(graph)
        assert got.dtype == want.dtype and torch.equal(got, want)


@pytest.mark.parametrize('end', [0, 1])
@pytest.mark.parametrize('index', [-1, 3, 2**32 + 1])
def test_bad_indices_reach_no_kernel(end, index, monkeypatch):
    monkeypatch.setattr(sweep, 'launch', None)
    edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
    edge_index[end, 1] = index
    graph = ops.Graph.of(edge_index, 3, 3)
    with pytest.raises(IndexError, match=f'index {index}, but there are 3'):
        run(ops.neighbor_sum, graph, [None, torch.ones(3, 1, 2)], [])


def test_edge_features_of_the_wrong_width():
    op, graph, (source, edge, _), _ = arguments('relu_sum', *star(2))
    with pytest.raises(ValueError, match='must have 5 channels'):
        run(op, graph, [source, edge, None], [])


def test_edge_types_edited_between_calls():
    op, graph, tensors, options = arguments('typed_sum', *star(4))
    graph, tensors = moved(graph), [t.detach().to(DEVICE) for t in tensors]
    for edge_type in range(2):
        tensors[0].fill_(edge_type)
        want = op.definition(graph, *in_float64(tensors), *options)
        assert_near([op(graph, *tensors, *options)], [want])


@pytest.mark.parametrize('case', ['moments', 'typed_sum'])
def test_autocast_leaves_products_in_float32(case):
    with torch.autocast(DEVICE, torch.bfloat16):
        check(*arguments(case, *star(3)))


def rounded(tensors, dtypes):
    """The float tensors in these types, by turns."""
    dtypes = itertools.cycle(dtypes)
    return [
        t.detach().to(next(dtypes)).requires_grad_()
        if t is not None and t.is_floating_point()
        else t
        for t in tensors
    ]


def check_rounded(case, dtypes):
    """Whole numbers keep the edge term exact, so no ReLU or maximum flips."""
    op, graph, tensors, options = arguments(case, torch.randint(4, (2, 14)), 5)
    for tensor in leaves(tensors):
        tensor.detach().round_()
    # PyTorch gives a share of the gradient of a zero maximum to its buffer.
    leaves(tensors)[0].detach().add_(0.25)
    tensors = rounded(tensors, dtypes)
    exact = in_float64(tensors)
    got = with_gradients(run(op, graph, tensors, options), leaves(tensors))
    want = with_gradients(
        op.definition(graph, *exact, *options), leaves(exact)
    )
    assert got[0].dtype == common_dtype(tensors)
    # A gradient is rounded up to four times on its way.
    assert_near(got, want, 4 * torch.finfo(dtypes[0]).eps)


@pytest.mark.parametrize('dtype', HALVES, ids=str)
@pytest.mark.parametrize('case', GPU_CASES)
def test_half_precision(case, dtype, short_chunks, monkeypatch):
    types, launch = set(), sweep.launch

    def spy(function, rows, width, out, inputs, *args):
        types.update(t.dtype for t in (out, *inputs) if torch.is_tensor(t))
        launch(function, rows, width, out, inputs, *args)

    monkeypatch.setattr(sweep, 'launch', spy)
    check_rounded(case, [dtype])
    assert dtype in types or case.startswith('incident_attention')


@pytest.mark.parametrize('case', GPU_CASES)
def test_mixed_precision(case):
    check_rounded(case, [torch.bfloat16, torch.float32])


@pytest.mark.parametrize('dtype', HALVES, ids=str)
def test_half_precision_sums_in_float32(dtype, short_chunks):
    graph = ops.Graph.of(torch.tensor([[0] * 34, [0] * 34]), 1, 1)
    edge = torch.tensor([4096.0, *[1.0] * 32, -4096.0]).to(dtype)
    out = run(ops.edge_sum, graph, [edge.unsqueeze(1)], [])
    assert out.dtype == dtype and out.item() == 32


def test_half_precision_subtracts_the_reverse_in_float32():
    graph = ops.Graph.of(torch.tensor([[0, 1, 2], [1, 0, 0]]), 3, 3)
    edge = torch.tensor([[0.0], [4096.0], [1.0]]).bfloat16()
    assert run(ops.non_backtracking_sum, graph, [edge], [])[0] == 1


def test_float16_mean_does_not_overflow():
    graph = ops.Graph.of(torch.zeros(2, 4, dtype=int), 1, 1)
    x, weight = torch.full([1, 1], 2.0**15).half(), torch.ones(1, 1, 1).half()
    assert run(ops.typed_sum, graph, [graph.source, x, weight], [True]) == x


def test_second_derivatives_in_mixed_precision():
    op, graph, tensors, _ = arguments('gated_softplus_sum', *star(3))
    tensors = rounded(tensors, [torch.bfloat16, torch.float32])
    exact, found = in_float64(tensors), []
    for out, args in [
        (run(op, graph, tensors, []), tensors),
        (op.definition(graph, *exact), exact),
    ]:
        slope = torch.autograd.grad(out.sum(), args[1], create_graph=True)
        found.append(with_gradients(slope, args))
    assert_near(*found, torch.finfo(torch.bfloat16).eps)


@pytest.mark.parametrize('name', fused_cases.CASES)
def test_fused_layers(name, short_chunks, monkeypatch):
    plain, fused = fused_cases.twins(name)
    args = fused_cases.inputs(name, torch.randint(7, (2, 16)), 8)
    exact = in_float64(args)
    want = with_gradients(
        plain.double()(*exact), [*leaves(exact), *plain.parameters()]
    )

    launches, launch = [], sweep.launch
    monkeypatch.setattr(
        sweep, 'launch', lambda *args: launches.append(launch(*args))
    )
    out = fused.to(DEVICE)(*[arg.to(DEVICE) for arg in args])
    got = with_gradients(out, [*leaves(args), *fused.parameters()])
    assert launches
    assert_near(got, want)


@pytest.mark.parametrize('name', fused_cases.CASES)
def test_fused_layers_under_autocast(name):
    plain, fused = (layer.to(DEVICE) for layer in fused_cases.twins(name))
    args = fused_cases.inputs(name, torch.randint(4, (2, 8)), 5)
    found = []
    for layer in plain, fused:
        with torch.autocast(DEVICE, torch.bfloat16):
            out = layer(*[arg.to(DEVICE) for arg in args])
        found.append(out if isinstance(out, tuple) else (out,))
        grads = with_gradients(out, [*layer.parameters()])
        assert all(grad.isfinite().all() for grad in grads)
    # Each side rounds after each of up to eight steps.
    assert_near(*found, 8 * torch.finfo(torch.bfloat16).eps)


@pytest.mark.parametrize('case', ['default', 'nenn', 'gat', 'rgcn-types'])
def test_padded_step_of_a_model(case):
    model, graphs = replay_cases.build(4, **replay_cases.CASES[case])
    exact = copy.deepcopy(model).double()
    whole = exact.prepare(graphs, 'train')
    loss = task_loss(exact, exact(whole), whole.y)
    want = with_gradients(loss, [*exact.parameters()])

    graphs = model.to(DEVICE).prepare(graphs, 'train')
    counts = graphs.num_nodes, graphs.num_edges
    size = padding.padded_size(padding.Size(*counts), *counts)
    ids = torch.tensor([0, 1, 2, 3, -1], device=DEVICE)
    degree = padding.highest_degree(graphs, *counts)
    loss = padded_loss(model, padding.pad(graphs, ids, size), degree)
    assert_near(with_gradients(loss, [*model.parameters()]), want)


@pytest.mark.parametrize(
    ('case', 'dtypes'),
    [
        ('moments', [torch.bfloat16, torch.float32]),
        ('typed_sum', [torch.float32]),
        ('edge_softmax', [torch.float16]),
    ],
)
def test_under_torch_compile(case, dtypes):
    op, graph, tensors, options = arguments(case, *star(3))
    tensors = rounded(tensors, dtypes)

    @torch.compile(backend='aot_eager', fullgraph=True)
    def call(source, target, *tensors):
        return op(ops.Graph(source, target, 5, 4), *tensors, *options)

    args = [t.to(DEVICE) for t in (graph.source, graph.target, *tensors)]
    got = with_gradients(call(*args).cpu(), leaves(tensors))
    want = with_gradients(run(op, graph, tensors, options), leaves(tensors))
    assert all(map(torch.equal, got, want))
