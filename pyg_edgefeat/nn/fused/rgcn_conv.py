from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.utils import degree

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.obstacles import (
    aggr_obstacle,
    call_obstacle,
    type_obstacle,
)
from pyg_edgefeat.nn.fused.pyg_base import (
    Nodes,
    is_mean,
    plus,
    private,
    unpack,
)
from pyg_edgefeat.nn.fused.rows import select_rows
from pyg_edgefeat.utils import check_edge_index, is_static
from pyg_edgefeat.utils.checks import extreme


class RGCNConv(Fused, pyg.RGCNConv):
    """PyG's :class:`~torch_geometric.nn.conv.RGCNConv`, fused.

    It multiplies once for each pair of node and relation that occurs. Without
    node features, it looks up one row of the weights for each edge.
    """

    def obstacle(
        self, x: Any = None, edge_index: Any = None, edge_type: Any = None
    ) -> str | None:
        if x is None and edge_index is not None and self.num_blocks is None:
            x = self.weight[0]  # It has a row for each node.
        return (
            aggr_obstacle(self)
            or call_obstacle(self, x, edge_index, edge_type)
            or type_obstacle(edge_index, edge_type)
            or self._range_obstacle(edge_type)
        )

    def _range_obstacle(self, edge_type: Tensor | None) -> str | None:
        """PyG refuses an unknown type, or drops it, as it is set up."""
        if edge_type is None or torch.compiler.is_compiling():
            return None
        if edge_type.numel() == 0 or is_static():
            return None
        known = 0 <= extreme(edge_type) < self.num_relations
        return None if known else "'edge_type' holds a type that has no weight"

    @fast_path
    def forward(
        self,
        x: Nodes | None,
        edge_index: Tensor,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        if x is None:
            return self._on_node_ids(edge_index, edge_type)
        x = private(x) if self.root is None else x
        x_src, x_dst, graph = unpack(self, x, edge_index)
        weight = relation_weights(self)
        out = ops.typed_sum(graph, edge_type, x_src, weight, is_mean(self))
        root = None if self.root is None else ops.linear(x_dst, self.root.t())
        return plus(out, root, self.bias)

    def _on_node_ids(self, edge_index: Tensor, edge_type: Any) -> Tensor:
        size, weight = self.in_channels_l, relation_weights(self)
        edge_index = check_edge_index(edge_index, size)
        graph = self.graph_of(edge_index, size)
        row = edge_type.long() * size + graph.source
        rows = select_rows(weight.flatten(0, 1), row)
        if is_mean(self):
            pair = edge_type.long() * size + graph.target
            count = degree(pair, self.num_relations * size, torch.long)[pair]
            rows = rows / count.to(rows.dtype).unsqueeze(1)
        root = None if self.root is None else self.root[:size]
        return plus(ops.edge_sum(graph, rows), root, self.bias)


def relation_weights(conv: pyg.RGCNConv) -> Tensor:
    """The full matrix of each relation, as `[relations, in, out]`."""
    if conv.num_bases is not None:
        return torch.tensordot(conv.comp, conv.weight, dims=1)
    if conv.num_blocks is not None:
        blocks = torch.diag_embed(conv.weight.movedim(1, -1), dim1=1, dim2=3)
        return blocks.flatten(3).flatten(1, 2)
    return conv.weight
