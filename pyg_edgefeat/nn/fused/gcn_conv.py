from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_remaining_self_loops

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.obstacles import aggr_obstacle, call_obstacle
from pyg_edgefeat.nn.fused.pyg_base import aggregated, is_mean, plus, private
from pyg_edgefeat.ops.derived import may_have_loops


class GCNConv(Fused, pyg.GCNConv):
    """PyG's :class:`~torch_geometric.nn.conv.GCNConv`, fused."""

    def obstacle(
        self, x: Any = None, edge_index: Any = None, edge_weight: Any = None
    ) -> str | None:
        if isinstance(x, (tuple, list)):
            return 'the graph is bipartite'
        if (
            self.normalize
            and edge_weight is not None
            and edge_weight.dim() != 1
        ):
            return "'edge_weight' is not a vector"
        return aggr_obstacle(self) or call_obstacle(
            self, x, edge_index, edge_weight
        )

    @fast_path
    def forward(
        self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        if self.normalize:
            inputs = x, edge_index, edge_weight
            if not (self.cached or self._cached_edge_index or is_mean(self)):
                return self._symmetric_sum(*inputs)
            edge_index, edge_weight = self._normalized(*inputs)

        graph = self.graph_of(edge_index, x.size(0))
        weight = None if edge_weight is None else edge_weight.reshape(-1, 1)
        out = ops.neighbor_sum(graph, weight, self.lin(x).unsqueeze(1))
        return plus(aggregated(self, graph, out.squeeze(1)), self.bias)

    def _symmetric_sum(
        self, x: Tensor, edge_index: Tensor, weight: Tensor | None
    ) -> Tensor:
        # Without weights, PyG ignores `improved`.
        loop = 2.0 if self.improved and weight is not None else 1.0
        graph = self.graph_of(edge_index, x.size(0))
        if not self.add_self_loops:
            loop = 0.0
        elif may_have_loops(graph):
            edge_index, weight = add_remaining_self_loops(
                edge_index, weight, loop, x.size(0)
            )
            graph, loop = self.graph_of(edge_index, x.size(0)), 0.0
        weight = None if weight is None else private(weight)
        out = ops.symmetric_sum(graph, self.lin(x), weight, self.bias, loop)
        return out.to(torch.promote_types(out.dtype, x.dtype))  # For autocast.

    def _normalized(
        self, x: Tensor, edge_index: Tensor, weight: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if self._cached_edge_index is not None:
            return self._cached_edge_index
        options = self.improved, self.add_self_loops, self.flow, x.dtype
        found = gcn_norm(edge_index, weight, x.size(0), *options)
        if self.cached:
            self._cached_edge_index: Any = found
        return found
