from typing import Any

from torch import Tensor

from pyg_edgefeat import ops
from pyg_edgefeat.nn import conv
from pyg_edgefeat.nn.fused.base import Fused, fast_path, sharing_graphs
from pyg_edgefeat.ops.attention import attend
from pyg_edgefeat.ops.derived import ends_to_edges
from pyg_edgefeat.utils import head_weight


def _attend(
    layer: Any,
    graph: ops.Graph,
    att: Tensor | None,
    centre: Tensor | None,
    neighbor: Tensor,
    loops: bool = False,
) -> Tensor:
    if att is None:  # Equal scores give the mean.
        att = neighbor.new_zeros(layer.heads, 2 * layer.head_channels)
    att_centre, att_neighbor = att.chunk(2, dim=1)
    return attend(
        graph,
        neighbor,
        target=centre,
        att_source=att_neighbor,
        att_target=att_centre,
        negative_slope=layer.negative_slope,
        loops=loops,
    )


class NENNNodeConv(Fused, conv.NENNNodeConv):
    @fast_path
    def attend_nodes(self, h: Tensor, edge_index: Tensor) -> Tensor:
        graph = self.graph_of(edge_index, h.size(0))
        return _attend(self, graph, self.att_node, None, h, loops=True)

    @fast_path
    def attend_edges(self, h: Tensor, g: Tensor, edge_index: Tensor) -> Tensor:
        graph = self.graph_of(edge_index, h.size(0)).incidence()
        return _attend(self, graph, self.att_edge, h, g)


class NENNEdgeConv(Fused, conv.NENNEdgeConv):
    """This fused form lists no pairs unless it has to, as for
    :obj:`return_attention_weights`.
    """

    def obstacle(self, *args: Any, **kwargs: Any) -> str | None:
        return (
            "'negative_slope' is negative" if self.negative_slope < 0 else None
        )

    def score(self, x: Tensor, att: Tensor) -> Tensor:
        return ops.linear(
            x.flatten(1), att if len(att) == 1 else head_weight(att)
        )

    @fast_path
    def attend_ends(self, h: Tensor, g: Tensor, edge_index: Tensor) -> Tensor:
        graph = ends_to_edges(edge_index, h.size(0))
        return _attend(self, graph, self.att_node, g, h)

    @fast_path
    def attend_edges(
        self,
        s: Tensor,
        t: Tensor,
        g: Tensor,
        edge_index: Tensor,
        num_nodes: int,
    ) -> Tensor:
        graph = self.graph_of(edge_index, num_nodes)
        return ops.incident_attention(
            graph, s, t, g, float(self.negative_slope)
        )


class NENNConv(conv.NENNConv):
    __doc__ = conv.NENNConv.__doc__
    node_conv_class = NENNNodeConv
    edge_conv_class = NENNEdgeConv
    forward = sharing_graphs(conv.NENNConv.forward)
