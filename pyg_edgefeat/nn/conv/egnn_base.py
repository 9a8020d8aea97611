r"""What EGNN(A) and EGNN(C) share: the encoding of direction and the doubly
stochastic normalization.
"""

from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric import utils
from torch_geometric.nn.conv import MessagePassing
from torch_geometric.nn.dense.linear import Linear
from torch_geometric.utils import coalesce, scatter

from pyg_edgefeat.utils import (
    MAX_PAIRS,
    check_edge_index,
    check_features,
    check_layer_sizes,
    is_static,  # Not for PyG.
    line_graph,
    refuse_pair,
    source_to_target,
)
from pyg_edgefeat.utils.edge_pairs import lacks_loop
from pyg_edgefeat.utils.sharing import shared  # Not for PyG.

TINY = 1e-18


def encode_direction(
    edge_index: Tensor, edge_attr: Tensor
) -> tuple[Tensor, Tensor]:
    r"""Expands the :math:`P` channels of a directed graph into the :math:`3P`
    channels :math:`[E_{ij} \, \Vert \, E_{ji} \, \Vert \, E_{ij} + E_{ji}]`.

    Returns the edges followed by their reverses, and their features. Parallel
    edges are not merged: they stand for the sum of their features.

    Args:
        edge_index (torch.Tensor): The edge indices.
        edge_attr (torch.Tensor): The edge features, of shape
            :obj:`[num_edges, P]`, or :obj:`[num_edges]` for one channel.
    """
    edge_attr = _float_rows(edge_index, edge_attr)
    zero = torch.zeros_like(edge_attr)
    along = torch.cat([edge_attr, zero, edge_attr], dim=1)
    against = torch.cat([zero, edge_attr, edge_attr], dim=1)
    return _both_ways(edge_index), torch.cat([along, against])


def doubly_stochastic(
    edge_index: Tensor,
    edge_attr: Tensor,
    num_nodes: int,
    add_self_loops: bool = True,
    max_pairs: int = MAX_PAIRS,
) -> tuple[Tensor, Tensor]:
    r"""Normalizes each channel :math:`\mathbf{M}` of the edge features, whose
    rows are targets, so that its rows and columns sum to one.

    .. math::
        T_{ij} = \frac{M_{ij}}{\sum_k M_{ik}}, \qquad
        \mathrm{DS}(\mathbf{M})_{ij} = \sum_k
        \frac{T_{ik} T_{jk}}{\sum_v T_{vk}}

    Returns a new, sorted :obj:`edge_index`, which joins every two nodes that
    share a source, and its features. Parallel edges are summed, and an empty
    row stays empty.

    Args:
        edge_index (torch.Tensor): The edge indices.
        edge_attr (torch.Tensor): The non-negative edge features.
        num_nodes (int): The number of nodes.
        add_self_loops (bool, optional): If set to :obj:`True`, first gives
            each node that has no self-loop one of weight 1. Without loops,
            neighbors need not stay neighbors. (default: :obj:`True`)
        max_pairs (int, optional): The pairs of edges that share a source are
            counted first, and more than this many are refused.
            (default: :obj:`10_000_000`)
    """
    edge_index = check_edge_index(edge_index, num_nodes)
    edge_attr = _float_rows(edge_index, edge_attr)
    edge_attr = edge_attr.to(torch.promote_types(edge_attr.dtype, torch.float))
    _check_non_negative(edge_attr)
    if add_self_loops:
        edge_attr = _with_loop_weights(edge_index, edge_attr, num_nodes)
        edge_index, _ = utils.add_self_loops(edge_index, num_nodes=num_nodes)
    (src, dst), edge_attr = coalesce(edge_index, edge_attr, num_nodes)
    t = normalize(edge_attr, dst, num_nodes)
    u = normalize(t, src, num_nodes)

    # List the paths j <- k -> i, with a separate copy of the nodes per role.
    j, k, i = dst, src + num_nodes, dst + 2 * num_nodes
    steps = torch.stack([torch.cat([j, k]), torch.cat([k, i])])
    first, second = line_graph(
        steps,
        3 * num_nodes,
        max_pairs=max_pairs,
        alternative="call 'EGNNAConv' or 'EGNNCConv', which add no edges",
    )
    second = second - src.size(0)
    pairs = torch.stack([dst[first], dst[second]])
    return coalesce(pairs, u[first] * t[second], num_nodes)


def normalize(weight: Tensor, index: Tensor, num_nodes: int) -> Tensor:
    r"""Divides weights by their sum at the node :obj:`index`. A sum too near
    zero to have a finite gradient divides nothing.
    """
    total = scatter(weight, index, dim_size=num_nodes)
    return weight / torch.where(total > TINY, total, 1).index_select(0, index)


class EGNNBase(MessagePassing):
    r"""The base of the EGNN layers, which describe its arguments."""

    #: Features that cannot be negative need no check, which waits for a GPU.
    check_sign = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int,
        concat: bool,
        directed: bool,
        add_self_loops: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr='sum', node_dim=0, **kwargs)
        refuse_pair(self, in_channels, 'in_channels')
        check_layer_sizes(in_channels, edge_dim, out_channels=out_channels)

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.edge_dim = edge_dim
        self.concat = concat
        self.directed = directed
        self.add_self_loops = add_self_loops

        self.lin = Linear(
            in_channels, out_channels, bias=False, weight_initializer='glorot'
        )

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()

    def expand_edges(
        self, edge_index: Tensor, edge_attr: Tensor, num_nodes: int
    ) -> tuple[Tensor, Tensor]:
        r"""Appends the reverse edges and loops that the options ask for."""
        if self.check_sign:
            _check_non_negative(edge_attr)
        edge_attr = edge_attr.to(self.lin.weight.dtype)  # Despite autocast.
        if self.directed:
            edge_index, edge_attr = encode_direction(edge_index, edge_attr)
        if self.add_self_loops:
            edge_attr = _with_loop_weights(edge_index, edge_attr, num_nodes)
            edge_index = self.add_loops(edge_index, num_nodes)
        return edge_index, edge_attr

    def add_loops(self, edge_index: Tensor, num_nodes: int) -> Tensor:
        return utils.add_self_loops(edge_index, num_nodes=num_nodes)[0]

    def diffuse(self, edge_index: Tensor, h: Tensor, t: Tensor) -> Tensor:
        r"""Multiplies :obj:`h` by each doubly stochastic matrix, given its
        row-normalized factor :obj:`t`: to the sources, and back.
        """
        back = edge_index.flip(0)
        u = self.normalize(back, t, h.size(0))
        out = self.neighbor_sum(back, h.unsqueeze(1), u)
        out = self.neighbor_sum(edge_index, out, t)
        return out.flatten(1) if self.concat else out.mean(dim=1)

    def normalize(
        self, edge_index: Tensor, weight: Tensor, num_nodes: int
    ) -> Tensor:
        r"""Divides :obj:`weight` by its sum over each node's in-edges."""
        dst = source_to_target(edge_index, self.flow)[1]
        return normalize(weight, dst, num_nodes)

    def neighbor_sum(
        self, edge_index: Tensor, x: Tensor, weight: Tensor
    ) -> Tensor:
        r"""Sums :obj:`x` (:obj:`[N, P, F]` or :obj:`[N, 1, F]`) over each
        node's sources, under :obj:`weight` (:obj:`[E, P]`).
        """
        # propagate_type: (x: Tensor, weight: Tensor)
        return self.propagate(edge_index, x=x, weight=weight)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight.unsqueeze(-1) * x_j

    def explain_message(
        self, inputs: Tensor, dim_size: Optional[int]
    ) -> Tensor:
        # An added reverse edge shares its edge's mask. Added loops have none.
        end = inputs.size(0) - ((dim_size or 0) if self.add_self_loops else 0)
        parts = inputs[:end].tensor_split(2 if self.directed else 1)
        explain = super().explain_message
        return torch.cat([*(explain(p, None) for p in parts), inputs[end:]])

    def __repr__(self) -> str:
        return (
            f'{self.__class__.__name__}({self.in_channels}, '
            f'{self.out_channels}, edge_dim={self.edge_dim})'
        )


def _float_rows(edge_index: Tensor, edge_attr: Any) -> Tensor:
    r"""Checks edge features, and keeps their type if it is floating-point."""
    keep = isinstance(edge_attr, Tensor) and edge_attr.is_floating_point()
    dtype = edge_attr.dtype if keep else None
    return check_features(
        edge_attr, 'edge_attr', edge_index.size(1), dtype=dtype
    )


@shared  # Not for PyG.
def _both_ways(edge_index: Tensor) -> Tensor:
    return torch.cat([edge_index, edge_index.flip(0)], dim=1)


def _with_loop_weights(
    edge_index: Tensor, edge_attr: Tensor, num_nodes: int
) -> Tensor:
    r"""Appends a row for a loop on every node, so that shapes do not depend on
    values. It weighs 1, or 0 where the node has a loop already.
    """
    missing = lacks_loop(edge_index, num_nodes)
    weight = missing.to(edge_attr.dtype)[:, None].expand(-1, edge_attr.size(1))
    return torch.cat([edge_attr, weight])


def _check_non_negative(edge_attr: Tensor) -> None:
    expected = "Expected 'edge_attr' to be non-negative"
    advice = 'Pass signed features through a positive gate first'
    advice += ", as the layer from 'make_conv' does"  # Not for PyG.
    negative = edge_attr < 0
    if torch.compiler.is_compiling():
        torch._assert_async(~negative.any(), f'{expected}. {advice}')
    elif is_static():  # Not for PyG.
        return  # Not for PyG.
    elif negative.any():
        found = edge_attr[negative][0].item()
        raise ValueError(f'{expected} (got {found:.8g}). {advice}')
