import torch
from torch import Tensor

from pyg_edgefeat import ops
from pyg_edgefeat.nn import conv
from pyg_edgefeat.nn.conv.egnn_base import TINY
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.ops.derived import with_loops


def add_loops(self: Fused, edge_index: Tensor, num_nodes: int) -> Tensor:
    return with_loops(edge_index, num_nodes)


@fast_path
def diffuse(self: Fused, edge_index: Tensor, h: Tensor, t: Tensor) -> Tensor:
    out = ops.diffuse(self.graph_of(edge_index, h.size(0)), t, h, TINY)
    return out.flatten(1) if self.concat else out.mean(dim=1)


class EGNNCConv(Fused, conv.EGNNCConv):
    add_loops = add_loops
    diffuse = diffuse

    @fast_path
    def normalize(
        self, edge_index: Tensor, weight: Tensor, num_nodes: int
    ) -> Tensor:
        graph = self.graph_of(edge_index, num_nodes)
        return ops.edge_shares(graph, weight, None, None, 0.0, TINY)


class EGNNAConv(Fused, conv.EGNNAConv):
    add_loops = add_loops
    diffuse = diffuse

    @fast_path
    def attention(
        self, edge_index: Tensor, h: Tensor, weight: Tensor
    ) -> Tensor:
        graph = self.graph_of(edge_index, h.size(0))
        att = torch.cat([self.att_src, self.att_dst])
        return ops.edge_shares(
            graph, weight, h, att, self.negative_slope, TINY
        )
