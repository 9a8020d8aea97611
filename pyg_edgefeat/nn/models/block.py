"""One layer of :class:`EdgeGNN`, and the state that layers hand on."""

from typing import NamedTuple, Optional

import torch
from torch import Tensor
from torch.nn import Identity, LayerNorm, Module
from torch_geometric.nn import BatchNorm

from pyg_edgefeat import ops
from pyg_edgefeat.nn.factory import AdaptedConv
from pyg_edgefeat.nn.fused.linear import Linear
from pyg_edgefeat.nn.fused.obstacles import module_obstacle
from pyg_edgefeat.nn.fused.rows import mean_and_count
from pyg_edgefeat.nn.fused.update import fused_update
from pyg_edgefeat.utils import is_static
from pyg_edgefeat.utils.checks import extreme
from pyg_edgefeat.utils.sharing import shared

NORMS = ('layer', 'batch', None)


class State(NamedTuple):
    r"""A batch of graphs between two layers."""

    x: Tensor
    edge_index: Tensor
    edge_attr: Tensor
    batch: Tensor
    batch_size: int
    #: The relation of each edge, or -1 if training did not see it.
    edge_type: Optional[Tensor] = None

    @property
    def graphs(self) -> tuple:
        r"""The arguments of a readout or pooling."""
        return self[:5]


class Dropout(torch.nn.Dropout):
    r"""Dropout from uniform noise, which a CPU draws several times as fast as
    Bernoulli noise.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input)
        keep = self.draw(input)
        return input if keep is None else input * keep

    def draw(self, like: Tensor) -> Optional[Tensor]:
        r"""Returns the factors of one call on the CPU, if any."""
        if not self.training or self.p == 0:
            return None
        keep = torch.rand(like.shape).ge_(self.p).div_(1 - self.p)
        return keep.to(like.dtype)


class EdgesToNodes(Module):
    r"""Adds to each node the mean and the log count of its incoming edges,
    and of its outgoing ones.

    A layer that uses edges only to weigh a mean of neighbours learns nothing
    from them while all nodes are alike. This makes the nodes differ.

    Args:
        channels: The size of each node's features.
        edge_channels: The size of each edge's features.
    """

    def __init__(self, channels: int, edge_channels: int) -> None:
        super().__init__()
        self.lin = Linear(2 * edge_channels + 2, channels, bias=False)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor,
        degree: Optional[Tensor] = None,
    ) -> Tensor:
        r"""If the edges are a sample, :obj:`degree` holds the true numbers of
        outgoing and incoming ones, :obj:`[2, N]`.
        """
        parts: list[Tensor] = []
        for end, flow in enumerate(('target_to_source', 'source_to_target')):
            graph = ops.Graph.of(edge_index, len(x), len(x), flow)
            mean, count = mean_and_count(graph, edge_attr)
            if degree is not None:
                count = degree[end, :, None].double().log1p().to(count.dtype)
            parts += mean, count
        return x + self.lin(torch.cat(parts, dim=1))


class Update(Module):
    r"""Computes :math:`\mathbf{h} + \mathrm{dropout}(\mathrm{ReLU}(
    \mathrm{norm}(\mathbf{h}^{\prime})))`, without the first term if the
    widths differ.

    Args:
        channels: The size of each row of :math:`\mathbf{h}^{\prime}`.
        norm: One of :obj:`NORMS`.
        dropout: The dropout probability.
    """

    def __init__(
        self, channels: int, norm: Optional[str], dropout: float
    ) -> None:
        super().__init__()
        self.norm: Module = Identity()
        if norm == 'layer':
            self.norm = LayerNorm(channels)
        elif norm == 'batch':
            self.norm = BatchNorm(channels, allow_single_element=True)
        self.dropout = Dropout(dropout)

    def forward(self, old: Tensor, new: Tensor) -> Tensor:
        residual = old if old.shape == new.shape else None
        if not module_obstacle(self.dropout, kinds=(Dropout,)):
            out = fused_update(self.norm, new, residual, self.dropout.draw)
            if out is not None:
                return out
        new = self.dropout(ops.rectify(self.norm(new)))
        return new if residual is None else residual + new


class Block(Module):
    r"""A factory layer, followed by an :class:`Update` of the nodes, and of
    the edges if the layer returns new ones.

    Args:
        conv: A layer from :func:`~pyg_edgefeat.make_conv`.
        channels: The size of each node's features.
        edge_channels: The size of each edge's features before the layer.
        norm: One of :obj:`NORMS`.
        dropout: The dropout probability of the nodes.
    """

    def __init__(
        self,
        conv: AdaptedConv,
        channels: int,
        edge_channels: int,
        norm: Optional[str],
        dropout: float,
    ) -> None:
        super().__init__()
        self.conv = conv
        self.edge_channels: int = conv.edge_out_channels or edge_channels
        self.node_update = Update(channels, norm, dropout)
        self.edge_update = None
        if conv.info.updates_edges:
            self.edge_update = Update(self.edge_channels, norm, dropout=0.0)

    def forward(self, state: State) -> State:
        edge_index, edges = state.edge_index, state.edge_attr
        if self.conv.num_edge_types is not None:
            assert state.edge_type is not None
            edge_index, edges = _known_edges(edge_index, state.edge_type)
        x, edge_attr = self.conv(state.x, edge_index, edges)
        state = state._replace(x=self.node_update(state.x, x))
        if self.edge_update is None:
            return state
        edge_attr = self.edge_update(state.edge_attr, edge_attr)
        return state._replace(edge_attr=edge_attr)


@shared
def _known_edges(edge_index: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
    if is_static() or len(types) == 0 or extreme(types) >= 0:
        return edge_index, types
    known = (types >= 0).nonzero().squeeze(1)
    return edge_index[:, known], types[known]
