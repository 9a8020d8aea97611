"""The least time that a layer can take here, from its arithmetic and bytes.

Only the matrix products of the cheapest known rearrangement count, at the
best rate that this machine reaches. The bytes are those of the inputs, the
outputs and their gradients, at the speed of a copy. The floor is the larger
of the two times.
"""

import functools

import torch
from measure import seconds

from pyg_edgefeat import ops

# The `width x width` products for each node and for each edge, and the
# `edge_dim x width` products for each edge.
PRODUCTS = {
    'gcn': (1, 0, 0),
    'gat': (1, 0, 0),
    'rgcn': (1, 0, 0),  # And one for each pair of a node and a type.
    'nnconv': (34, 0, 0),
    'pna': (8, 0, 1),
    'cg': (4, 0, 2),
    'gatv2': (2, 0, 1),
    'transformer': (4, 0, 0),
    'film': (3, 0, 0),  # And three for each such pair.
    'gine': (2, 0, 1),
    'nenn': (1, 0, 1),
    'egnn_a': (0.25, 0, 0),
    'egnn_c': (0.25, 0, 0),
    'censnet': (1, 0, 1),
    'egat': (3, 0, 1),
    'gatedgcn': (4, 0, 1),
    'dmpnn': (3, 2, 1),
    'graphnet': (5, 1, 1),
}
PER_PAIR = {'rgcn': 1, 'film': 3}


def floor_seconds(name, inputs, outputs, train):
    """The floor for one call, with a backward pass if `train`."""
    x, edge_index, edges = inputs
    (num_nodes, width), (per_node, per_edge, narrow) = x.shape, PRODUCTS[name]
    square = per_node * num_nodes + per_edge * len(edges)
    if name in PER_PAIR:
        pairs = (edges * num_nodes + edge_index[1]).unique()
        square += PER_PAIR[name] * len(pairs)
    passes = (3, 2 + edges.requires_grad) if train else (1, 1)
    products = passes[0] * square * width**2
    products += passes[1] * narrow * edges.numel() * width

    moved = sum(t.nbytes * (1 + t.requires_grad) for t in inputs)
    moved += sum(t.nbytes * (1 + train) for t in outputs)
    source, target = torch.ones(2, moved // 8)
    copy = seconds({0: lambda: target.copy_(source)}, 0.03)[0]
    return max(products / products_per_second(), copy)


@functools.cache
def products_per_second():
    x, weight = torch.randn(6144, 256), torch.randn(256, 256)
    ways = torch.nn.functional.linear, ops.linear
    times = seconds({f: functools.partial(f, x, weight) for f in ways}, 0.5)
    return len(x) * weight.numel() / min(times.values())
