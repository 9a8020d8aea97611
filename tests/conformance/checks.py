"""What a layer must do. Each check takes a `Subject`, and raises if not."""

import copy
import pickle
from functools import partial

import torch
from conformance.graphs import IN_CHANNELS, join
from devices import DEVICE
from torch import Tensor
from torch.autograd import gradcheck, gradgradcheck
from torch.export import Dim
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import HeteroConv, MessagePassing, Sequential

assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)
randperm = partial(torch.randperm, device=DEVICE)


def outputs(conv, *inputs):
    """Node features, then edge features if there are any."""
    out = conv(*inputs)
    return (out,) if isinstance(out, Tensor) else out


def gradients(out, *leaves):
    """Gradients of a fixed, uneven sum of the outputs."""
    loss = sum(t.float().sin().sum() for t in out)
    leaves = [t for t in leaves if t.requires_grad]
    return torch.autograd.grad(loss, leaves, materialize_grads=True)


def results(conv, graph):
    """The outputs and all gradients."""
    graph = graph.with_grad()
    out = outputs(conv, *graph)
    return *out, *gradients(out, *graph, *conv.parameters())


def keep_parallel_order(graph, order):
    """Amends an order of the edges, so that parallel ones do not swap."""
    key = graph.edge_index[0] * len(graph.x) + graph.edge_index[1]
    places = key[order].argsort(stable=True)
    return order.scatter(0, places, key.argsort(stable=True))


def permutes(conv, graph, edges):
    """Outputs follow a random order of nodes, and this order of edges."""
    expected = outputs(conv, *graph)
    nodes = randperm(len(graph.x))
    x, edge_index, edge_attr = graph.select_edges(edges)
    out = outputs(conv, x[nodes], nodes.argsort()[edge_index], edge_attr)
    for got, want, order in zip(out, expected, (nodes, edges), strict=False):
        assert_close(got, want[order])


def permutation(subject):
    conv = subject.build()
    for graph in map(subject.graph, ['directed', 'larger', 'parallel edges']):
        order = randperm(len(graph.edge_attr))
        permutes(conv, graph, keep_parallel_order(graph, order))


def parallel_order(subject):
    """Swaps the two copies of 0 -> 1, but not those of 1 -> 0."""
    order = torch.tensor([4, 1, 2, 3, 0, 5], device=DEVICE)
    permutes(subject.build(), subject.graph('parallel edges'), order)


def batching(subject, topology='larger'):
    conv, first, second = (
        subject.build(),
        subject.graph(),
        subject.graph(topology),
    )
    singly = zip(outputs(conv, *first), outputs(conv, *second), strict=True)
    batch = outputs(conv, *join(first, second))
    assert_close(batch, [torch.cat(pair) for pair in singly])


def inputs_unchanged(subject):
    graph = subject.graph().with_grad()
    gradients(outputs(subject.build().train(), *graph), *graph)
    assert_close(graph, subject.graph(), rtol=0, atol=0)


def odd_graph(subject, topology):
    batching(subject, topology)
    conv, graph = subject.build().train(), subject.graph(topology)
    assert all(t.isfinite().all() for t in results(conv, graph))
    assert all(t.isfinite().all() for t in conv.buffers())


def differentiates(subject, check):
    conv = subject.build().double()
    graph = subject.graph().to(torch.float64).with_grad()
    names = [name for name, _ in conv.named_parameters()]
    # Biases start at zero, which puts a node without edges on a ReLU's kink.
    starts = [p.detach() + torch.rand_like(p) / 10 for p in conv.parameters()]
    steps = [torch.randn_like(p) for p in starts]

    def function(x, edge_index, edge_attr, shift):
        # One random direction per parameter keeps the check quick.
        moved = map(torch.addcmul, starts, steps, shift)
        values = dict(zip(names, moved, strict=True))
        run = partial(torch.func.functional_call, conv, values)
        out = outputs(run, (x, edge_index, edge_attr))
        return torch.cat([t.flatten() for t in out])

    shift = graph.x.new_zeros(len(names), requires_grad=True)
    noise = 1e-10 if DEVICE == 'cuda' else 0.0  # PyTorch sums with atomics.
    assert check(function, (*graph, shift), fast_mode=True, nondet_tol=noise)


def float64(subject):
    graph = subject.graph()
    expected = outputs(subject.build(), *graph)[0].double()
    out = outputs(subject.build().double(), *graph.to(torch.float64))
    assert_close(out[0], expected)
    assert all(t.dtype != torch.float32 for t in out)


def autocast(subject):
    conv, graph = subject.build(), subject.graph().with_grad()
    with torch.autocast(DEVICE, torch.bfloat16):
        out = outputs(conv, *graph)
        # In a stack, a layer also receives half-precision features.
        stacked = outputs(conv, *graph.to(torch.bfloat16))
    expected = outputs(conv, *graph)
    for low in (out, stacked):
        for got, want in zip(low, expected, strict=True):
            assert (got - want).float().norm() <= 0.05 * want.float().norm()
        grads = gradients(low, *graph, *conv.parameters())
        assert all(grad.isfinite().all() for grad in grads)


def lazy_sizes(subject):
    conv, graph = subject.build(in_channels=-1, edge_dim=-1), subject.graph()
    out = outputs(conv, *graph)
    assert out[0].shape == outputs(subject.build(), *graph)[0].shape
    assert all(t.isfinite().all() for t in results(conv, graph))

    restored = subject.build(in_channels=-1, edge_dim=-1)
    restored.load_state_dict(conv.state_dict())
    assert_close(outputs(restored, *graph), out)


def reset_parameters(subject):
    conv = subject.build()
    for parameter in conv.parameters():
        parameter.data.fill_(torch.nan)
    conv.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in conv.parameters())


def representation(subject):
    assert subject.label in repr(subject.build())
    assert ' at 0x' not in repr(subject.build())


def copies(subject):
    conv, graph = subject.build(), subject.graph()
    expected = results(conv, graph)  # A used layer may hold on to tensors.
    assert_close(results(copy.deepcopy(conv), graph), expected)
    assert_close(results(pickle.loads(pickle.dumps(conv)), graph), expected)


def edge_index_class(subject):
    conv, graph = subject.build(), subject.graph().sort_by_target()
    size = (len(graph.x),) * 2
    for order in (None, 'col'):
        index = EdgeIndex(graph.edge_index, sparse_size=size, sort_order=order)
        out = outputs(conv, graph.x, index, graph.edge_attr)
        assert_close(out, outputs(conv, *graph))


def matrix(subject, make_adj_t):
    """`make_adj_t` takes rows and columns, values, and the number of nodes."""
    conv, graph = subject.build(), subject.graph().sort_by_target()
    adj_t = make_adj_t(graph.edge_index.flip(0), graph.edge_attr, len(graph.x))
    expected = outputs(conv, *graph)
    assert_close(outputs(conv, graph.x, adj_t, graph.edge_attr), expected)
    if not subject.is_pygs:
        assert_close(outputs(conv, graph.x, adj_t), expected)


def torch_sparse(subject):
    def coo(index, values, n):
        size = (n, n, *values.shape[1:])
        return torch.sparse_coo_tensor(
            index, values, size, check_invariants=True
        ).coalesce()

    def csr(index, values, n):
        ptr = torch.searchsorted(index[0], torch.arange(n + 1, device=DEVICE))
        size = (n, n, *values.shape[1:])
        return torch.sparse_csr_tensor(
            ptr, index[1], values, size, check_invariants=True
        )

    matrix(subject, coo)
    matrix(subject, csr)


def sparse_tensor(subject):
    from torch_sparse import SparseTensor

    def make_adj_t(index, values, n):
        return SparseTensor.from_edge_index(index, values, (n, n))

    matrix(subject, make_adj_t)


def bipartite(subject):
    edge_index = torch.tensor(
        [[1, 2, 4, 4, 0, 2], [0, 0, 0, 1, 1, 3]], device=DEVICE
    )
    edge_attr = subject.graph().edge_attr[:6]
    x_src = torch.randn(6, IN_CHANNELS, device=DEVICE)
    x_dst = torch.randn(4, IN_CHANNELS + 2, device=DEVICE)
    conv = subject.build(in_channels=(x_src.size(1), x_dst.size(1)))

    def targets(x_src):
        return outputs(conv, (x_src, x_dst), edge_index, edge_attr)[0]

    jacobian = torch.autograd.functional.jacobian(targets, x_src)
    hears = jacobian.abs().sum(dim=(1, 3)) > 0
    linked = torch.zeros(4, 6, dtype=torch.bool, device=DEVICE)
    linked[edge_index[1], edge_index[0]] = True
    assert hears.any() and hears.shape == linked.shape
    assert not (hears & ~linked).any()


def flow(subject):
    x, edge_index, edge_attr = subject.graph()
    backward = subject.build(flow='target_to_source')
    assert_close(
        outputs(backward, x, edge_index.flip(0), edge_attr),
        outputs(subject.build(), x, edge_index, edge_attr),
    )


def hetero_conv(subject):
    x, edge_index, edge_attr = subject.graph()
    graphs = {('a', 'to', 'a'): (x, edge_index, edge_attr)}
    options = {'return_edge_attr': False} if subject.form == 'factory' else {}
    conv = subject.build(**options)
    if isinstance(conv(x, edge_index, edge_attr), Tensor):  # So it sums.
        graphs['a', 'back', 'a'] = (x, edge_index.flip(0), edge_attr)
    if subject.supports('bipartite'):
        graphs['a', 'to', 'b'] = ((x, -x), edge_index, edge_attr)

    out = HeteroConv(dict.fromkeys(graphs, conv))(
        {'a': x, 'b': -x},
        {key: graph[1] for key, graph in graphs.items()},
        {key: graph[2] for key, graph in graphs.items()},
    )
    for node_type, got in out.items():
        parts = [conv(*g) for key, g in graphs.items() if key[2] == node_type]
        assert_close(got, parts[0] if len(parts) == 1 else sum(parts))
    assert set(out) == {key[2] for key in graphs}


def sequential(subject):
    conv, graph = subject.build(), subject.graph()
    expected = outputs(conv, *graph)
    call = 'x, edge_index, edge_attr'
    returns = 'x, edge_attr' if len(expected) == 2 else 'x'
    model = Sequential(
        call, [(conv, f'{call} -> {returns}'), (torch.nn.Tanh(), 'x -> x')]
    )
    assert_close(model(*graph), expected[0].tanh())


def message_hooks(subject):
    conv, graph = subject.build(), subject.graph()
    expected = outputs(conv, *graph)
    scale = 1.0
    handles = [
        module.register_message_forward_hook(lambda _, __, out: scale * out)
        for module in conv.modules()
        if isinstance(module, MessagePassing)
    ]
    assert_close(outputs(conv, *graph), expected)
    scale = 0.0
    assert not torch.allclose(outputs(conv, *graph)[0], expected[0])
    for handle in handles:
        handle.remove()
    assert_close(outputs(conv, *graph), expected)


class NodeModel(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index, edge_attr):
        return outputs(self.conv, x, edge_index, edge_attr)[0]


def explainer(subject):
    model = NodeModel(subject.build()).eval()
    graph = join(subject.graph(), subject.graph('isolated nodes'))
    expected = model(*graph)

    def masked(graph, mask):
        set_masks(model, mask, graph.edge_index, apply_sigmoid=False)
        out = model(*graph)
        clear_masks(model)
        return out

    mask = torch.ones(len(graph.edge_attr), device=DEVICE)
    assert_close(masked(graph, mask), expected)

    # Each entry belongs to its own edge: it follows the edge's position, and
    # hiding the first graph's edges leaves the second graph as it was.
    num_nodes, num_edges = (
        len(subject.graph().x),
        len(subject.graph().edge_attr),
    )
    mask[:num_edges] = 0
    out, order = masked(graph, mask), randperm(len(mask))
    assert not torch.allclose(out[:num_nodes], expected[:num_nodes])
    assert_close(out[num_nodes:], expected[num_nodes:])
    assert_close(masked(graph.select_edges(order), mask[order]), out)

    config = {'mode': 'regression', 'task_level': 'node', 'return_type': 'raw'}
    explain = Explainer(
        model, GNNExplainer(epochs=2), 'model', config, edge_mask_type='object'
    )
    found = explain(graph.x, graph.edge_index, edge_attr=graph.edge_attr)
    assert found.edge_mask.shape == mask.shape
    assert found.edge_mask.isfinite().all() and found.edge_mask.any()
    assert_close(model(*graph), expected)


def compiles(subject):
    conv = subject.build()
    torch.compiler.reset()
    compiled = torch.compile(
        conv, dynamic=True, fullgraph=True, backend='aot_eager'
    )
    # Torch 2.8 needs the last two, which `fullgraph` implies in 2.13.
    with torch._dynamo.config.patch(
        error_on_recompile=True,
        capture_dynamic_output_shape_ops=True,
        capture_scalar_outputs=True,
    ):
        for graph in (subject.graph('simple'), subject.graph('larger')):
            assert_close(results(compiled, graph), results(conv, graph))


def exports(subject):
    conv, larger = subject.build(), subject.graph('larger')
    sizes = ({0: Dim.DYNAMIC}, {1: Dim.DYNAMIC}, {0: Dim.DYNAMIC})
    program = torch.export.export(
        conv, tuple(subject.graph('simple')), dynamic_shapes=sizes
    )
    limits = program.range_constraints.values()
    assert all(size.upper > 2**31 for size in limits), limits
    assert_close(outputs(program.module(), *larger), outputs(conv, *larger))


ODD_GRAPHS = (
    'directed',
    'loops',
    'parallel edges',
    'isolated nodes',
    'no edges',
    'no nodes',
)
CHECKS = {
    'permutation': permutation,
    'order of parallel edges': parallel_order,
    'batching': batching,
    'inputs unchanged': inputs_unchanged,
    **{name: partial(odd_graph, topology=name) for name in ODD_GRAPHS},
    'gradcheck': partial(differentiates, check=gradcheck),
    'gradgradcheck': partial(differentiates, check=gradgradcheck),
    'float64': float64,
    'autocast': autocast,
    'lazy sizes': lazy_sizes,
    'reset_parameters': reset_parameters,
    'repr': representation,
    'deepcopy and pickle': copies,
    'EdgeIndex': edge_index_class,
    'torch.sparse': torch_sparse,
    'SparseTensor': sparse_tensor,
    'bipartite': bipartite,
    'flow': flow,
    'HeteroConv': hetero_conv,
    'Sequential': sequential,
    'message hooks': message_hooks,
    'Explainer': explainer,
    'compile': compiles,
    'export': exports,
}
