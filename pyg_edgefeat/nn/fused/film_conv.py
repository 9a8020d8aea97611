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
    type_obstacle,
)
from pyg_edgefeat.nn.fused.pyg_base import Nodes, aggregated, is_mean, unpack
from pyg_edgefeat.nn.fused.steps import is_relu
from pyg_edgefeat.ops.derived import loops_of


class FiLMConv(Fused, pyg.FiLMConv):
    """PyG's :class:`~torch_geometric.nn.conv.FiLMConv`, fused."""

    def obstacle(
        self, x: Any = None, edge_index: Any = None, edge_type: Any = None
    ) -> str | None:
        if not is_relu(self.act):
            return "'act' is not a plain ReLU"
        reason = aggr_obstacle(self) or call_obstacle(
            self, x, edge_index, edge_type
        )
        if reason or self.num_relations == 1:
            return reason
        return (
            module_obstacle(*self.lins, bias=False)
            or module_obstacle(*self.films, bias=True)
            or type_obstacle(edge_index, edge_type)
        )

    @fast_path
    def forward(
        self, x: Nodes, edge_index: Tensor, edge_type: Any = None
    ) -> Tensor:
        x_src, x_dst, graph = unpack(self, x, edge_index)
        both = 2, self.out_channels  # The shift beta, and the scale gamma.
        film = self.film_skip(x_dst).unflatten(1, both)
        skip = ops.modulated_sum(loops_of(x_dst), film, self.lin_skip(x_dst))

        if self.num_relations == 1:
            film = self.films[0](x_dst).unflatten(1, both)
            out = ops.modulated_sum(graph, film, self.lins[0](x_src))
            return skip + aggregated(self, graph, out)

        out = ops.typed_modulated_sum(
            graph,
            edge_type,
            x_dst,
            x_src,
            torch.stack([lin.weight.t() for lin in self.films]).unflatten(
                2, both
            ),
            torch.stack([lin.bias for lin in self.films]).unflatten(1, both),
            torch.stack([lin.weight.t() for lin in self.lins]),
            is_mean(self),
        )
        return skip + out.to(skip.dtype)
