from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.obstacles import (
    aggr_obstacle,
    call_obstacle,
    matrix_obstacle,
    module_obstacle,
)
from pyg_edgefeat.nn.fused.pyg_base import Nodes, aggregated, private, unpack


class GINEConv(Fused, pyg.GINEConv):
    """PyG's :class:`~torch_geometric.nn.conv.GINEConv`, fused."""

    min_edges = 1000

    def obstacle(
        self,
        x: Any = None,
        edge_index: Any = None,
        edge_attr: Any = None,
        size: Any = None,
    ) -> str | None:
        return (
            aggr_obstacle(self)
            or module_obstacle(self.lin, bias=True)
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
        x_src, x_dst, graph = unpack(self, x, edge_index)
        lin = self.lin
        if lin is None:
            x_src, weight = private(x_src), None
        else:
            x_src, weight = x_src + lin.bias, lin.weight.t()
        out = ops.relu_sum(graph, x_src, edge_attr, weight)
        out = aggregated(self, graph, out)
        return self.nn(torch.addcmul(out, 1 + self.eps, x_dst))
