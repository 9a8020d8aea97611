from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.base import Fused, fast_path, sharing_graphs
from pyg_edgefeat.nn.fused.obstacles import aggr_obstacle, call_obstacle
from pyg_edgefeat.nn.fused.pyg_base import aggregated, is_mean, plus, private
from pyg_edgefeat.nn.fused.rows import at_sources, at_targets, sum_rows
from pyg_edgefeat.nn.fused.self_loops import replace_loops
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
    @sharing_graphs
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
        graph, loop = self.graph_of(edge_index, x.size(0)), 0.0
        if self.add_self_loops and may_have_loops(graph):
            _, weight, graph = self._with_loops(edge_index, weight, graph)
        elif self.add_self_loops:
            loop = self._loop_weight(weight)
        weight = None if weight is None else private(weight)
        out = ops.symmetric_sum(graph, self.lin(x), weight, self.bias, loop)
        return out.to(torch.promote_types(out.dtype, x.dtype))  # For autocast.

    def _normalized(
        self, x: Tensor, edge_index: Tensor, weight: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if self._cached_edge_index is not None:
            return self._cached_edge_index
        graph = self.graph_of(edge_index, x.size(0))
        if self.add_self_loops:
            edge_index, weight, graph = self._with_loops(
                edge_index, weight, graph
            )
        if weight is None:
            weight = x.new_ones(graph.num_edges)
        scale = sum_rows(graph, weight).pow(-0.5)
        scale = scale.masked_fill(scale == torch.inf, 0)
        weight = at_sources(graph, scale) * weight * at_targets(graph, scale)
        found = edge_index, weight
        if self.cached:
            self._cached_edge_index: Any = found
        return found

    def _loop_weight(self, weight: Tensor | None) -> float:
        # Without weights, PyG ignores `improved`.
        return 2.0 if self.improved and weight is not None else 1.0

    def _with_loops(
        self, edge_index: Tensor, weight: Tensor | None, graph: ops.Graph
    ) -> tuple[Tensor, Tensor | None, ops.Graph]:
        """PyG's `add_remaining_self_loops`."""
        looped = replace_loops(edge_index, graph)
        if weight is not None:
            weight = looped.rows(weight, self._loop_weight(weight))
        graph = self.graph_of(looped.edge_index, graph.num_targets)
        return looped.edge_index, weight, graph
