from torch import Tensor

from pyg_edgefeat import ops
from pyg_edgefeat.nn import conv
from pyg_edgefeat.nn.fused import steps
from pyg_edgefeat.nn.fused.base import Fused, fast_path


class DMPNNConv(Fused, conv.DMPNNConv):
    def activate(self, x: Tensor, other: Tensor | None = None) -> Tensor:
        if steps.is_relu(self.act):
            return ops.rectify(x, other)
        return super().activate(x, other)

    @fast_path
    def find_reverse(self, edge_index: Tensor, num_nodes: int) -> Tensor:
        return ops.reverse_edges(self.graph_of(edge_index, num_nodes))

    @fast_path
    def add_source(
        self, x: Tensor, edge_attr: Tensor, edge_index: Tensor
    ) -> Tensor:
        graph = self.graph_of(edge_index, x.size(0))
        return steps.add_ends(graph, x, None, edge_attr, self.lin_edge)

    @fast_path
    def sum_edges(
        self, h: Tensor, edge_index: Tensor, num_nodes: int
    ) -> Tensor:
        return ops.edge_sum(self.graph_of(edge_index, num_nodes), h)

    @fast_path
    def sum_preceding(
        self, h: Tensor, edge_index: Tensor, reverse: Tensor, num_nodes: int
    ) -> Tensor:
        return ops.non_backtracking_sum(
            self.graph_of(edge_index, num_nodes), h
        )
