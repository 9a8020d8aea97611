"""Steps that the fused forms of PyG's own layers share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn.aggr import MeanAggregation

from pyg_edgefeat import ops
from pyg_edgefeat.ops import Graph

Nodes = Tensor | tuple[Tensor, Tensor]


def unpack(
    layer: Any, x: Nodes, edge_index: Tensor
) -> tuple[Tensor, Tensor, Graph]:
    """The features of sources and of targets, and the graph between them."""
    x_src, x_dst = (x, x) if isinstance(x, Tensor) else x
    graph = layer.graph_of(edge_index, x_src.size(0), x_dst.size(0))
    return x_src, x_dst, graph


def private(x: Any) -> Any:
    """A copy to keep for backward, in layers where PyG keeps only copies.

    So `x += conv(x, ...)` works wherever it does in PyG.
    """
    if not torch.is_grad_enabled():
        return x
    return x.clone() if isinstance(x, Tensor) else tuple(map(torch.clone, x))


def aggregated(layer: Any, graph: Graph, total: Tensor) -> Tensor:
    """The layer's aggregate, from the sum of each target's messages."""
    return average(graph, total) if is_mean(layer) else total


def is_mean(layer: Any) -> bool:
    return isinstance(layer.aggr_module, MeanAggregation)


def average(graph: Graph, total: Tensor) -> Tensor:
    count = ops.in_degree(graph).clamp(min=1).to(total.dtype)
    return total / count.view(-1, *[1] * (total.dim() - 1))


def plus(out: Tensor, *terms: Tensor | None) -> Tensor:
    """Add those of the terms that are given."""
    for term in terms:
        if term is not None:
            out = out + term
    return out


def columns(edge_attr: Tensor) -> Tensor:
    return edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr


def dropout_mask(layer: Any, graph: Graph, like: Tensor) -> Tensor | None:
    """What dropout multiplies attention by. It draws as PyG's does."""
    if not (layer.training and layer.dropout):
        return None
    return F.dropout(
        like.new_ones(graph.num_edges, layer.heads), layer.dropout
    )
