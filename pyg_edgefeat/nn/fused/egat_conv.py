from torch import Tensor

from pyg_edgefeat.nn import conv
from pyg_edgefeat.nn.fused import steps
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.ops.attention import attend


class EGATConv(Fused, conv.EGATConv):
    @fast_path
    def update_edges(
        self, src: Tensor, dst: Tensor, edge_attr: Tensor, edge_index: Tensor
    ) -> Tensor:
        graph = self.graph_of(edge_index, src.size(0), dst.size(0))
        lin, slope = self.lin_edge, self.negative_slope
        return steps.add_ends(graph, src, dst, edge_attr, lin, slope)

    @fast_path
    def attend(
        self, value: Tensor, e: Tensor, edge_index: Tensor, num_dst: int
    ) -> Tensor:
        graph = self.graph_of(edge_index, value.size(0), num_dst)
        return attend(graph, value, edge=e, att_edge=self.att)
