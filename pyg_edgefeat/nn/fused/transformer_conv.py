from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.obstacles import (
    aggr_obstacle,
    call_obstacle,
    module_obstacle,
)
from pyg_edgefeat.nn.fused.pyg_base import (
    Nodes,
    aggregated,
    dropout_mask,
    unpack,
)
from pyg_edgefeat.ops.attention import dot_weights


class TransformerConv(Fused, pyg.TransformerConv):
    """PyG's :class:`~torch_geometric.nn.conv.TransformerConv`, fused.

    No edge is projected. Queries move into the space of the edge features,
    and the projection follows the weighted sum.
    """

    def obstacle(
        self,
        x: Any = None,
        edge_index: Any = None,
        edge_attr: Any = None,
        return_attention_weights: Any = None,
    ) -> str | None:
        dims = None if edge_attr is None else edge_attr.dim()
        if edge_index is not None and dims != (self.lin_edge and 2):
            return "'edge_attr' does not go with 'edge_dim'"
        return (
            aggr_obstacle(self)
            or module_obstacle(self.lin_edge, bias=False)
            or call_obstacle(self, x, edge_index, edge_attr)
        )

    @fast_path
    def forward(
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        heads = self.heads, self.out_channels
        x_src, x_dst, graph = unpack(self, x, edge_index)
        query = self.lin_query(x_dst).unflatten(1, heads)
        key = self.lin_key(x_src).unflatten(1, heads)
        value = self.lin_value(x_src).unflatten(1, heads)

        weight = None
        if edge_attr is not None:
            weight = self.lin_edge.weight.unflatten(0, heads)
        keep = dropout_mask(self, graph, query)
        edges = edge_attr, weight
        out = ops.dot_attention(graph, query, key, value, *edges, keep)
        out = aggregated(self, graph, out.to(value.dtype))
        out = out.flatten(1) if self.concat else out.mean(dim=1)

        if self.root_weight:
            skip = self.lin_skip(x_dst)
            if self.lin_beta is None:
                out = out + skip
            else:
                both = torch.cat([out, skip, out - skip], dim=-1)
                beta = self.lin_beta(both).sigmoid()
                out = beta * skip + (1 - beta) * out
        if isinstance(return_attention_weights, bool):
            return out, (edge_index, dot_weights(graph, query, key, *edges))
        return out
