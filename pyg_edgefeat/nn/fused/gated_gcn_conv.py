from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Dropout

from pyg_edgefeat import ops
from pyg_edgefeat.nn import conv
from pyg_edgefeat.nn.fused import steps
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.obstacles import module_obstacle
from pyg_edgefeat.nn.fused.update import fused_update


class GatedGCNConv(Fused, conv.GatedGCNConv):
    min_edges = 2500

    def finish(self, norm: Callable, new: Tensor, old: Tensor) -> Tensor:
        out, dropout = None, self.dropout
        if steps.is_relu(self.act) and not module_obstacle(
            dropout, kinds=(Dropout,)
        ):
            residual = (
                old if self.residual and old.shape == new.shape else None
            )
            out = fused_update(norm, new, residual, self._draw)
        return super().finish(norm, new, old) if out is None else out

    def _draw(self, like: Tensor) -> Tensor | None:
        active = self.dropout.training and self.dropout.p > 0
        return self.dropout(torch.ones_like(like)) if active else None

    @fast_path
    def add_ends(
        self, src: Tensor, dst: Tensor, edge_attr: Tensor, edge_index: Tensor
    ) -> Tensor:
        graph = self.graph_of(edge_index, src.size(0), dst.size(0))
        return steps.add_ends(graph, src, dst, edge_attr, self.lin_edge)

    @fast_path
    def gated_mean(
        self, value: Tensor, z: Tensor, edge_index: Tensor, num_dst: int
    ) -> Tensor:
        graph = self.graph_of(edge_index, value.size(0), num_dst)
        return ops.gated_mean(graph, value, z, self.eps)
