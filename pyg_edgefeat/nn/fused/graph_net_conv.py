from typing import Any

from torch import Tensor
from torch.nn import Sequential

from pyg_edgefeat import ops
from pyg_edgefeat.nn import conv
from pyg_edgefeat.nn.fused import steps
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.obstacles import aggr_obstacle, module_obstacle
from pyg_edgefeat.nn.fused.pyg_base import aggregated


class GraphNetConv(Fused, conv.GraphNetConv):
    min_edges = 2500

    def obstacle(self, *args: Any, **kwargs: Any) -> str | None:
        return aggr_obstacle(self)

    @fast_path
    def update_edges(
        self, src: Tensor, dst: Tensor, edge_attr: Tensor, edge_index: Tensor
    ) -> Tensor:
        graph = self.graph_of(edge_index, src.size(0), dst.size(0))
        lin, tail = self.edge_mlp.lins['edge'], self.edge_mlp.tail
        if module_obstacle(tail, kinds=(Sequential,)):
            return tail(steps.add_ends(graph, src, dst, edge_attr, lin))
        modules, slope = list(tail), 1.0
        if modules and steps.is_relu(modules[0]):
            modules, slope = modules[1:], 0.0
        e = steps.add_ends(graph, src, dst, edge_attr, lin, slope)
        for module in modules:
            e = ops.rectify(e) if steps.is_relu(module) else module(e)
        return e

    @fast_path
    def reduce_edges(
        self, e: Tensor, edge_index: Tensor, num_src: int, num_dst: int
    ) -> Tensor:
        graph = self.graph_of(edge_index, num_src, num_dst)
        return aggregated(self, graph, ops.edge_sum(graph, e))
