"""Reduce the rows of each graph, as a readout does."""

import torch
from torch import Tensor

from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.neighbors import edge_sum
from pyg_edgefeat.ops.op import op


@op(edge='E C', saves=True)
def sum_and_max(graph: Graph, edge: Tensor) -> Tensor:
    """The sum and the maximum of each target's edges, as `[T, 2, C]`.

    Both are zero without edges. Equal maxima share their gradient evenly.
    """
    lowest = edge.new_full((graph.num_targets, edge.size(1)), -torch.inf)
    index = graph.target.long().unsqueeze(1).expand_as(edge)
    best = lowest.scatter_reduce(0, index, edge, 'amax')
    empty = lowest.new_ones(len(lowest), 1).scatter(0, index[:, :1], 0) > 0
    return torch.stack([edge_sum(graph, edge), best.masked_fill(empty, 0)], 1)
