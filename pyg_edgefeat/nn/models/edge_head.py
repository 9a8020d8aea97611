"""The first layer of predictions about edges and node pairs."""

import torch
from torch import Tensor

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.linear import Linear
from pyg_edgefeat.nn.fused.rows import select_rows


class EdgeHead(torch.nn.Module):
    r"""Embeds a pair of nodes :math:`(j, i)` that has features
    :math:`\mathbf{e}_{j,i}`: the state of its edge, or where that is hidden,
    the log count of shared neighbours, which node states cannot tell.

    .. math::
        \mathbf{W}_1 \mathbf{x}_j + \mathbf{W}_2 \mathbf{x}_i + \mathbf{W}_3
        (\mathbf{x}_j \odot \mathbf{x}_i) + \mathbf{W}_4 \mathbf{e}_{j,i}

    Args:
        channels: The size of each node's features, and of the output.
        edge_channels: The size of each pair's features.
        symmetric: Whether both directions get the same output. Then
            :math:`\mathbf{W}_1 = \mathbf{W}_2`, and each edge is averaged
            with its reverse.
    """

    def __init__(
        self, channels: int, edge_channels: int, symmetric: bool
    ) -> None:
        super().__init__()
        self.lin_src = Linear(channels, channels, bias=False)
        self.lin_dst = None if symmetric else Linear(channels, channels, False)
        self.lin_pair = Linear(channels, channels)
        self.lin_edge = Linear(edge_channels, channels, bias=False)

    def forward(self, x: Tensor, pairs: Tensor, edge_attr: Tensor) -> Tensor:
        graph = ops.Graph.of(pairs, len(x), len(x))
        src = self.lin_src(x)
        dst = src if self.lin_dst is None else self.lin_dst(x)
        if self.lin_dst is None:
            reverse = ops.reverse_edges(graph).long()
            own = torch.arange(len(reverse), device=reverse.device)
            twin = select_rows(edge_attr, reverse.where(reverse >= 0, own))
            edge_attr = (edge_attr + twin) / 2
        x_i = ops.edge_add(graph, x, None, None)
        x_j = ops.edge_add(graph, None, x, None)
        out = ops.edge_add(graph, dst, src, self.lin_edge(edge_attr))
        return out + self.lin_pair(x_j * x_i)
