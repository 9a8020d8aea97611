from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Sequential
from torch_geometric import nn as pyg

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.obstacles import (
    LINEARS,
    aggr_obstacle,
    call_obstacle,
    matrix_obstacle,
    module_obstacle,
)
from pyg_edgefeat.nn.fused.pyg_base import (
    Nodes,
    aggregated,
    plus,
    private,
    unpack,
)


class NNConv(Fused, pyg.NNConv):
    """PyG's :class:`~torch_geometric.nn.conv.NNConv`, fused.

    Where the edge network ends in a linear layer, an edge's matrix is a
    mixture of fixed ones. Neighbours are summed for each of those and then
    multiplied, so that no edge's matrix is formed.
    """

    min_edges = 64

    def obstacle(
        self,
        x: Any = None,
        edge_index: Any = None,
        edge_attr: Any = None,
        size: Any = None,
    ) -> str | None:
        if reason := module_obstacle(self.nn, kinds=(Sequential, *LINEARS)):
            return reason
        last = (self._network() or [self.nn])[-1]
        if reason := module_obstacle(last):
            return reason
        if last.weight.size(0) != self.in_channels_l * self.out_channels:
            return "the last layer of 'nn' does not give one matrix"
        return (
            aggr_obstacle(self)
            or matrix_obstacle(edge_index, edge_attr)
            or call_obstacle(self, x, edge_index, edge_attr, size)
        )

    @fast_path
    def forward(
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
    ) -> Tensor:
        x = private(x) if not self.root_weight else x
        x_src, x_dst, graph = unpack(self, x, edge_index)
        *hidden, last = self._network()
        share: Any = edge_attr
        for module in hidden:
            share = module(share)
        share, weight = share.flatten(1), last.weight.t()
        if last.bias is not None:
            share = F.pad(share, (0, 1), value=1.0)
            weight = torch.cat([weight, last.bias.unsqueeze(0)])

        pooled = ops.neighbor_sum(graph, share, x_src.unsqueeze(1)).flatten(1)
        out = ops.linear(pooled, weight.reshape(-1, self.out_channels).t())
        root = self.lin(x_dst) if self.root_weight else None
        return plus(aggregated(self, graph, out), root, self.bias)

    def _network(self) -> list:
        return list(self.nn) if isinstance(self.nn, Sequential) else [self.nn]
