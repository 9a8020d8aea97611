"""Differentiable graph primitives, on which the fused layers run."""

from pyg_edgefeat.ops.attention import additive_attention, dot_attention
from pyg_edgefeat.ops.buffers import empty_cache
from pyg_edgefeat.ops.dense import linear, rectify
from pyg_edgefeat.ops.diffusion import (
    diffuse,
    edge_shares,
    line_graph_sum,
    node_graph_sum,
    symmetric_sum,
)
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.incident import (
    incident_attention,
    non_backtracking_sum,
    reverse_edges,
)
from pyg_edgefeat.ops.messages import (
    additive_score,
    gated_mean,
    gated_softplus_sum,
    gated_sum,
    modulated_sum,
    moments,
    rectified_add,
    relu_sum,
)
from pyg_edgefeat.ops.modulation import typed_modulated_sum
from pyg_edgefeat.ops.neighbors import (
    edge_add,
    edge_dot,
    edge_softmax,
    edge_sum,
    in_degree,
    neighbor_sum,
)
from pyg_edgefeat.ops.norms import normalized_update
from pyg_edgefeat.ops.readout import sum_and_max
from pyg_edgefeat.ops.relations import typed_sum
from pyg_edgefeat.utils.sharing import shared_graphs

__all__ = [
    'Graph',
    'shared_graphs',
    'empty_cache',
    'linear',
    'rectify',
    'in_degree',
    'neighbor_sum',
    'edge_sum',
    'edge_add',
    'edge_dot',
    'edge_softmax',
    'relu_sum',
    'gated_sum',
    'gated_softplus_sum',
    'modulated_sum',
    'additive_score',
    'moments',
    'typed_sum',
    'typed_modulated_sum',
    'reverse_edges',
    'non_backtracking_sum',
    'incident_attention',
    'additive_attention',
    'dot_attention',
    'gated_mean',
    'rectified_add',
    'symmetric_sum',
    'node_graph_sum',
    'line_graph_sum',
    'edge_shares',
    'diffuse',
    'sum_and_max',
    'normalized_update',
]
