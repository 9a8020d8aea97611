"""The module that gives every layer the same call."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Optional

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptTensor

from pyg_edgefeat.nn.factory.bipartite import Channels, Nodes
from pyg_edgefeat.nn.factory.masks import honor_masks
from pyg_edgefeat.nn.fused.base import sharing_graphs
from pyg_edgefeat.utils import (
    channel_pair,
    check_edge_type,
    check_features,
    parameter_dtype,
    plain_edges,
    source_to_target,
)
from pyg_edgefeat.utils.checks import check_pair
from pyg_edgefeat.utils.sharing import shared

if TYPE_CHECKING:
    from pyg_edgefeat.nn.factory.registry import ConvInfo


class Parts(NamedTuple):
    """A layer, and what it needs around it."""

    conv: Module
    #: Takes ``(conv, x, edge_index, edge_attr)`` in place of a direct call.
    call: Optional[Callable] = None
    #: The widths that ``conv`` takes and gives, if not those asked for.
    in_channels: Optional[int] = None
    out_channels: Optional[int] = None
    #: A step after the adapter, for a layer that restricts its edge values.
    gate: Optional[Module] = None


class AdaptedConv(Module):
    r"""A layer as :func:`make_conv` builds it.

    It checks the input, converts the edge input to the kind that the layer
    takes, and projects nodes where the layer cannot have the widths asked for.

    Attributes:
        info (ConvInfo): The layer's record in :func:`list_convs`.
        conv (torch.nn.Module): The layer itself.
        adapter (torch.nn.Module): The conversion of the edge input.
        edge_out_channels (int or None): The width of the edge features that
            come back, or :obj:`None` if types, or nothing, come back.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})` or a pair
          of them if bipartite, edge indices :math:`(2, |\mathcal{E}|)`,
          edge weights or types :math:`(|\mathcal{E}|)` or edge features
          :math:`(|\mathcal{E}|, D)`
        - **output:** node features :math:`(|\mathcal{V}|, F_{out})`, and new
          edge features :math:`(|\mathcal{E}|, D_{out})` in input order, or the
          edge input itself if the layer does not update edges
    """

    def __init__(
        self,
        info: 'ConvInfo',
        parts: Parts,
        adapter: Module,
        in_channels: Channels,
        out_channels: int,
        edge_dim: Optional[int],
        num_edge_types: Optional[int],
        flow: str,
        return_edge_attr: bool,
    ) -> None:
        super().__init__()
        self.info = info
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.edge_dim = edge_dim
        self.num_edge_types = num_edge_types
        self.flow = flow
        self.return_edge_attr = return_edge_attr
        self.edge_out_channels: Any = (
            parts.conv.edge_out_channels if info.updates_edges else edge_dim
        )

        src_channels, dst_channels = channel_pair(in_channels)
        self.adapter = adapter
        self.gate = parts.gate
        self.lin_in = projection(src_channels, parts.in_channels)
        self.lin_in_dst = None
        if isinstance(in_channels, tuple):
            self.lin_in_dst = projection(dst_channels, parts.in_channels)
        self.conv = parts.conv
        self.call = parts.call
        self.lin_out = projection(parts.out_channels, out_channels)
        honor_masks(self.conv)

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        for module in self.children():
            reset(module)

    @sharing_graphs
    def forward(
        self, x: Nodes, edge_index: Adj, edge_attr: OptTensor = None
    ) -> Any:
        r"""Runs the layer, and returns ``(x, edge_attr)``."""
        dtype = parameter_dtype(self)
        x = self.node_input(x, dtype)
        num_nodes = (
            x.size(0)
            if isinstance(x, Tensor)
            else (x[0].size(0), x[1].size(0))
        )
        edge_index, stored = plain_edges(
            edge_index, edge_attr, num_nodes, self.flow
        )
        if self.edge_dim is not None or self.num_edge_types is not None:
            edge_attr = stored
        elif stored is not None and edge_attr is None:
            self.check_unweighted(stored)
        edge_index = source_to_target(edge_index, self.flow)
        edges = self.edge_input(edge_index, edge_attr, dtype)

        if self.call is None:
            out = self.conv(x, edge_index, edges)
        else:
            out = self.call(self.conv, x, edge_index, edges)
        if isinstance(out, Tensor) == self.info.updates_edges:
            raise TypeError(
                f"Expected '{self.info.name}' to return '(x, edge_attr)' if "
                f"registered with 'updates_edges=True', and else 'x' "
                f'(got a {type(out).__name__})'
            )
        if self.info.updates_edges:
            out, edge_attr = out
        out = project(self.lin_out, out)
        if out.dim() != 2 or out.size(1) != self.out_channels:
            raise ValueError(
                f"Expected '{self.info.name}' to return {self.out_channels} "
                f"features per node, as 'out_channels' asks, whatever the "
                f'heads (got shape {list(out.shape)})'
            )
        return (out, edge_attr) if self.return_edge_attr else out

    def node_input(self, x: Nodes, dtype: torch.dtype) -> Nodes:
        """Checks the nodes, and projects them to the layer's width."""
        src_dim, dst_dim = channel_pair(self.in_channels)
        two_sided = isinstance(self.in_channels, tuple)
        if not isinstance(x, (tuple, list)):
            x = check_features(x, 'x', None, src_dim, dtype, 'node')
            if two_sided:
                check_features(x, 'x', None, dst_dim, dtype, 'node')
            # One tensor stays one: a pair would mean another set of nodes.
            if self.lin_in_dst is None and not (two_sided and self.lin_in):
                return project(self.lin_in, x)
            x = (x, x)
        elif not self.info.bipartite:
            raise ValueError(
                f"'{self.info.name}' does not support bipartite graphs: "
                f"expected 'x' to be one tensor (got a {type(x).__name__})"
            )
        x_src, x_dst = check_pair(x, src_dim, dst_dim, dtype)
        if not two_sided and x_src.size(1) != x_dst.size(1):
            raise ValueError(
                f"Expected 'x[0]' and 'x[1]' to be equally wide (got "
                f'{x_src.size(1)} and {x_dst.size(1)} features). Build the '
                f'layer with in_channels=(-1, -1)'
            )
        lin_dst = self.lin_in_dst if two_sided else self.lin_in
        return project(self.lin_in, x_src), project(lin_dst, x_dst)

    def edge_input(
        self,
        edge_index: Tensor,
        edge_attr: OptTensor,
        dtype: torch.dtype,
    ) -> Tensor:
        """Checks the edge input, and converts it to the layer's own kind."""
        num_edges = edge_index.size(1)
        if self.num_edge_types is not None:
            edges = check_edge_type(edge_attr, num_edges, self.num_edge_types)
        elif self.edge_dim is not None:
            edges = check_features(
                edge_attr, 'edge_attr', num_edges, self.edge_dim, dtype
            )
        elif edge_attr is not None:
            raise ValueError(self.no_edge_input("an 'edge_attr'"))
        elif self.info.edge_kind == 'type':
            edges = _one_type(edge_index)
        else:
            edges = edge_index.new_ones(num_edges, 1, dtype=dtype)
        edges = project(self.gate, self.adapter(edges))
        return edges.squeeze(1) if self.info.edge_kind == 'weight' else edges

    def check_unweighted(self, values: Tensor) -> None:
        """Refuses a sparse matrix whose values the layer would ignore."""
        if (values != 1).any():
            got = "a sparse 'edge_index' with values other than 1"
            raise ValueError(self.no_edge_input(got))

    def no_edge_input(self, got: str) -> str:
        return (
            f"Expected no edge input, since '{self.info.name}' was built "
            f"without 'edge_dim' or 'num_edge_types' (got {got})"
        )

    def extra_repr(self) -> str:
        sizes = [repr(self.info.name), self.in_channels, self.out_channels]
        for name in ('edge_dim', 'num_edge_types'):
            if getattr(self, name) is not None:
                sizes.append(f'{name}={getattr(self, name)}')
        return ', '.join(map(str, sizes))


@shared
def _one_type(edge_index: Tensor) -> Tensor:
    return torch.zeros_like(edge_index[0])


def projection(
    given: Optional[int], wanted: Optional[int]
) -> Optional[Linear]:
    """A linear map between two widths, if both are known and they differ."""
    if given is None or wanted is None or given == wanted:
        return None
    return Linear(given, wanted)


def project(lin: Optional[Module], x: Tensor) -> Tensor:
    return x if lin is None else lin(x)
