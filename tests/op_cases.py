"""Every op with every form of its arguments."""

import torch

from pyg_edgefeat import ops
from pyg_edgefeat.ops.backends import GPU_OPS

# A tensor is given by its dimensions. `S`, `T`, `N` and `E` come from the
# graph, and a `+` makes its values positive.
CASES = {
    'neighbor_sum': (ops.neighbor_sum, ['EH', 'SHC'], []),
    'neighbor_sum-unweighted': (ops.neighbor_sum, [None, 'SHC'], []),
    'neighbor_sum-broadcast': (ops.neighbor_sum, ['EH', 'S1C'], []),
    'edge_dot': (ops.edge_dot, ['THC', 'SHC'], []),
    'edge_dot-broadcast': (ops.edge_dot, ['THC', 'S1C'], []),
    'edge_add': (ops.edge_add, ['TC', 'SC', 'EC'], []),
    'edge_add-source': (ops.edge_add, [None, 'SC', None], []),
    'edge_sum': (ops.edge_sum, ['EC'], []),
    'edge_softmax': (ops.edge_softmax, ['EC'], [0.2]),
    'relu_sum': (ops.relu_sum, ['SC', 'ED', 'DC'], []),
    'relu_sum-wide': (ops.relu_sum, ['SC', 'EC', None], []),
    'gated_sum': (ops.gated_sum, ['SC', 'EC'], []),
    'gated_softplus_sum': (
        ops.gated_softplus_sum,
        ['T2C', 'S2C', 'ED', 'D2C'],
        [],
    ),
    'gated_softplus_sum-nodes': (
        ops.gated_softplus_sum,
        ['T2C', 'S2C', None, None],
        [],
    ),
    'modulated_sum': (ops.modulated_sum, ['T2C', 'SC'], []),
    'additive_score': (
        ops.additive_score,
        ['THC', 'SHC', 'ED', 'DHC', 'HC'],
        [0.2],
    ),
    'moments': (ops.moments, ['TC', 'SC', 'ED', 'DC'], ['mean min max std']),
    'moments-ties': (
        ops.moments,
        ['TC', 'SC', None, None],
        ['max var sum min'],
    ),
    'typed_sum': (ops.typed_sum, ['types', 'SD', '3DC'], [False]),
    'typed_sum-mean': (ops.typed_sum, ['types', 'SC', '3CD'], [True]),
    'typed_modulated_sum': (
        ops.typed_modulated_sum,
        ['types', 'TD', 'SH', '3D2C', '32C', '3HC'],
        [True],
    ),
    'typed_modulated_sum-sum': (
        ops.typed_modulated_sum,
        ['types', 'TH', 'SC', '3H2D', '32D', '3CD'],
        [False],
    ),
    'non_backtracking_sum': (ops.non_backtracking_sum, ['EC'], []),
    'incident_attention': (ops.incident_attention, ['EH', 'EH', 'EHC'], [0.2]),
    'incident_attention-relu': (
        ops.incident_attention,
        ['EH', 'EH', 'EHC'],
        [0.0],
    ),
    'additive_attention': (
        ops.additive_attention,
        ['SHC', 'T1D', 'HC', 'HD', 'ED', 'HD', None, 'HC'],
        [0.2, True],
    ),
    'additive_attention-nodes': (
        ops.additive_attention,
        ['NHC', None, 'HC', 'HC', None, None, None, None],
        [0.0, True],
    ),
    'additive_attention-scores': (
        ops.additive_attention,
        ['SHC', None, None, None, 'EH', None, 'EH', None],
        [1.0, False],
    ),
    'additive_attention-heads': (
        ops.additive_attention,
        ['SHC', 'THD', None, 'HD', 'EW', 'HD', None, None],
        [0.2, False],
    ),
    'dot_attention': (
        ops.dot_attention,
        ['THC', 'SHC', 'SHC', 'ED', 'HCD', 'EH'],
        [],
    ),
    'dot_attention-nodes': (
        ops.dot_attention,
        ['THC', 'SHC', 'SHC', None, None, None],
        [],
    ),
    'rectified_add': (ops.rectified_add, ['TC', 'SC', 'ED', 'DC', 'C'], [0.2]),
    'rectified_add-source': (
        ops.rectified_add,
        [None, 'SC', 'ED', 'DC', None],
        [0.0],
    ),
    'gated_mean': (ops.gated_mean, ['SC', 'EC'], [0.1]),
    'symmetric_sum': (ops.symmetric_sum, ['NC', '+E', 'C'], [2.0]),
    'symmetric_sum-no-loops': (ops.symmetric_sum, ['NC', '+E', None], [0.0]),
    'symmetric_sum-unweighted': (ops.symmetric_sum, ['NC', None, None], [1.0]),
    'node_graph_sum': (ops.node_graph_sum, ['NC', 'E', 'C'], []),
    'line_graph_sum': (ops.line_graph_sum, ['EC', 'N'], []),
    'edge_shares': (ops.edge_shares, ['+EC', None, None], [0.0, 1e-18]),
    'edge_shares-scored': (ops.edge_shares, ['+EC', 'NH', '2H'], [0.2, 1e-18]),
    'diffuse': (ops.diffuse, ['+EH', 'NC'], [1e-18]),
    'sum_and_max': (ops.sum_and_max, ['EC'], []),
    'normalized_update': (
        ops.normalized_update,
        ['TC', 'C', 'C', 'TC', 'TC'],
        [0.1, None],
    ),
    'normalized_update-bare': (
        ops.normalized_update,
        ['TC', 'C', 'C', None, None],
        [0.1, None],
    ),
}


GPU_CASES = [name for name, (op, *_) in CASES.items() if op.name in GPU_OPS]
# The first case of each op is its fullest.
FULLEST = [case for case in GPU_CASES if '-' not in case]


def arguments(case, edge_index, num_nodes, H=2, C=5, D=3):
    """The op, its graph, its random tensors and its options."""
    op, shapes, options = CASES[case]
    square = op in (ops.incident_attention, ops.non_backtracking_sum)
    square |= any('N' in dims for dims in shapes if dims)
    graph = ops.Graph.of(edge_index, num_nodes + (not square), num_nodes)
    sizes = {'S': graph.num_sources, 'T': num_nodes, 'E': graph.num_edges}
    sizes.update(
        {
            'N': num_nodes,
            'W': H * D,
            'H': H,
            'C': C,
            'D': D,
            '1': 1,
            '2': 2,
            '3': 3,
        }
    )

    def tensor(dims):
        if dims == 'types':
            return torch.randint(-1, 4, (graph.num_edges,))
        values = torch.randn([sizes[dim] for dim in dims.lstrip('+')])
        return (values.abs() + 0.1 if '+' in dims else values).requires_grad_()

    return op, graph, [dims and tensor(dims) for dims in shapes], options


def leaves(tensors):
    return [t for t in tensors if t is not None and t.requires_grad]


def in_float64(tensors):
    return [
        t.detach().double().requires_grad_()
        if t is not None and t.is_floating_point()
        else t
        for t in tensors
    ]
