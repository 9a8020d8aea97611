from torch import Tensor

from pyg_edgefeat import ops
from pyg_edgefeat.nn import conv
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.steps import kept_for


class CensNetConv(Fused, conv.CensNetConv):
    @fast_path
    def convolve(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.unit_diagonal:  # The steps below serve that.
            return self.definition.convolve(self, x, edge_index, edge_attr)
        graph = self.graph_of(edge_index, x.size(0))
        h, gate = self.lin_node(x), self.gate_edge(edge_attr).squeeze(1)
        out = ops.node_graph_sum(graph, h, gate, self.bias_node)
        x = self.act(out.to(self.lin_node.weight.dtype))  # Despite autocast.
        if not self.update_edges:
            return x, edge_attr
        gate = self.gate_node(x).squeeze(1)
        out = ops.line_graph_sum(
            graph, kept_for(self.gate_edge, edge_attr), gate
        )
        return x, self.act(self.lin_edge(out))

    @fast_path
    def neighbor_sum(
        self, edge_index: Tensor, x: Tensor, weight: Tensor
    ) -> Tensor:
        graph = self.graph_of(edge_index, x.size(0))
        return ops.neighbor_sum(graph, weight, x.unsqueeze(1)).squeeze(1)

    @fast_path
    def edge_sum(
        self, edge_index: Tensor, value: Tensor, num_nodes: int
    ) -> Tensor:
        return ops.edge_sum(self.graph_of(edge_index, num_nodes), value)

    @fast_path
    def endpoint_sum(self, edge_index: Tensor, x: Tensor) -> Tensor:
        return ops.edge_add(self.graph_of(edge_index, x.size(0)), x, x, None)
