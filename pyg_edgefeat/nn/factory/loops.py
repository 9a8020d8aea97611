"""Self-loops and degree normalisation, as GCN and GAT need them."""

from typing import Any, Optional, Union

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from pyg_edgefeat import ops
from pyg_edgefeat.nn.factory.bipartite import Nodes, call_on_union
from pyg_edgefeat.nn.factory.masks import call_with_loops
from pyg_edgefeat.nn.fused import why_not_fused
from pyg_edgefeat.nn.fused.obstacles import has_hooks
from pyg_edgefeat.nn.fused.pyg_base import private
from pyg_edgefeat.nn.fused.rows import at_sources, at_targets, on_gpu, sum_rows
from pyg_edgefeat.nn.fused.self_loops import loop_features
from pyg_edgefeat.ops.backends import backend_of
from pyg_edgefeat.ops.derived import may_have_loops, with_loops
from pyg_edgefeat.utils import check_choice, is_static
from pyg_edgefeat.utils.edge_pairs import lacks_loop
from pyg_edgefeat.utils.sharing import shared

NORMALIZATIONS = ('symmetric', 'mean', 'sum')


class Normalize(Module):
    r"""Calls a GCN on weights normalised by absolute degree.

    With :math:`d_i = \sum_j |w_{ji}|`, a weight becomes
    :math:`w_{ji} / \sqrt{d_j d_i}` (``symmetric``) or :math:`w_{ji} / d_i`
    (``mean``), or stays (``sum``). A zero degree gives a zero weight. On a
    bipartite graph, :math:`d_j` sums the edges that leave :math:`j`.

    Args:
        normalization: ``'symmetric'``, ``'mean'`` or ``'sum'``.
        loop_weight: The weight of the loop that a node without one gets,
            or 0 to add none.
    """

    def __init__(self, normalization: str, loop_weight: float) -> None:
        super().__init__()
        check_choice(normalization, 'normalization', NORMALIZATIONS)
        self.normalization = normalization
        self.loop_weight = loop_weight

    def forward(
        self,
        conv: MessagePassing,
        x: Nodes,
        edge_index: Tensor,
        weight: Tensor,
    ) -> Tensor:
        if not isinstance(x, Tensor):
            weight = self.normalize(x, edge_index, weight)
            unused = x[0].new_zeros(x[1].size(0), x[0].size(1))
            return call_on_union(conv, (x[0], unused), edge_index, weight)

        if graph := self.plain_graph(conv, x, edge_index, weight):
            terms = conv.lin(x), private(weight), conv.bias, self.loop_weight
            return ops.symmetric_sum(graph, *terms)

        if self.loop_weight != 0:
            # A node with a stored loop gets one more, of weight zero, so that
            # no size depends on the data.
            missing = lacks_loop(edge_index, x.size(0)).to(weight.dtype)
            edge_index = with_loops(edge_index, x.size(0))
            weight = torch.cat([weight, self.loop_weight * missing])
        weight = self.normalize(x, edge_index, weight)
        return call_with_loops(conv, x, edge_index, weight)

    def plain_graph(
        self, conv: Any, x: Tensor, edge_index: Tensor, weight: Tensor
    ) -> Optional[ops.Graph]:
        r"""Returns the graph if GCN's usual normalisation, which is one op,
        comes to the same: there is no loop and no negative weight.
        """
        if (
            self.normalization != 'symmetric'
            or torch.compiler.is_compiling()
            or backend_of(x) != 'cpu'  # Reading a value would wait.
            or is_static()
            or has_hooks(conv)
            or why_not_fused(conv, x, edge_index, weight)
        ):
            return None
        graph = conv.graph_of(edge_index, x.size(0))
        return None if may_have_loops(graph) or (weight < 0).any() else graph

    def normalize(
        self, x: Nodes, edge_index: Tensor, weight: Tensor
    ) -> Tensor:
        if self.normalization == 'sum':
            return weight
        x_src, x_dst = (x, x) if isinstance(x, Tensor) else x
        graph = ops.Graph.of(edge_index, x_src.size(0), x_dst.size(0))
        if self.normalization == 'mean':
            return weight * at_targets(graph, degree_power(graph, weight, -1))
        left = right = degree_power(graph, weight, -0.5)
        if not isinstance(x, Tensor):
            left = degree_power(graph.reversed(), weight, -0.5)
        return at_sources(graph, left) * weight * at_targets(graph, right)

    def extra_repr(self) -> str:
        return f'{self.normalization}, loop_weight={self.loop_weight}'


class AddMissingLoops(Module):
    """Calls a GAT with a loop on each node that has none.

    Stored loops keep their features, and a bipartite graph gets no loops.

    Args:
        fill_value: The features of an added loop: a constant, or the name
            of a reduction over the node's incoming edges.
    """

    def __init__(self, fill_value: Union[float, Tensor, str]) -> None:
        super().__init__()
        self.fill_value = fill_value

    def forward(
        self,
        conv: MessagePassing,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor,
    ) -> Tensor:
        if not isinstance(x, Tensor):
            return conv(x, edge_index, edge_attr)
        graph = ops.Graph.of(edge_index, x.size(0), x.size(0))
        loop_attr = loop_features(graph, edge_attr, self.fill_value)
        # A spare node saves a GPU a wait, where nothing can see it.
        if is_static() or (
            on_gpu(x) and not (has_hooks(conv) or why_not_fused(conv))
        ):
            edge_index = loops_or_spares(edge_index, x.size(0))
            edge_attr = torch.cat([edge_attr, loop_attr])
            return conv(F.pad(x, (0, 0, 0, 1)), edge_index, edge_attr)[:-1]
        edge_index, nodes = missing_loops(edge_index, x.size(0))
        edge_attr = torch.cat([edge_attr, loop_attr.index_select(0, nodes)])
        return call_with_loops(conv, x, edge_index, edge_attr)

    def extra_repr(self) -> str:
        return f'fill_value={self.fill_value}'


@shared
def missing_loops(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Adds a loop for each node that has none, and lists those nodes."""
    nodes = lacks_loop(edge_index, num_nodes).nonzero().squeeze(1)
    return torch.cat([edge_index, nodes.expand(2, -1)], dim=1), nodes


@shared
def loops_or_spares(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Adds a loop for each node: on a spare last node, if it has one."""
    nodes = torch.arange(num_nodes, device=edge_index.device)
    nodes = nodes.where(lacks_loop(edge_index, num_nodes), num_nodes)
    return torch.cat([edge_index, nodes.expand(2, -1)], dim=1)


def degree_power(graph: ops.Graph, weight: Tensor, power: float) -> Tensor:
    """Raises absolute degrees to a negative power, with 0 for degree 0."""
    size = torch.where(weight < 0, -weight, weight)  # `abs` is flat at zero.
    size = size.to(torch.promote_types(size.dtype, torch.float32))
    deg = sum_rows(graph, size)
    empty = deg == 0
    out = deg.masked_fill(empty, 1.0).pow(power).masked_fill(empty, 0.0)
    return out.to(weight.dtype)
