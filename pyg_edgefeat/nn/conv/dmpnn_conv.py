from collections.abc import Callable
from typing import Any, Optional, Union

import torch
from torch import Tensor
from torch.nn import Dropout, Identity
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.inits import reset
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import Adj, OptTensor, PairTensor

from pyg_edgefeat.utils import (
    check_layer_sizes,
    layer_input,
    refuse_pair,
    reverse_edges,
    source_to_target,
)


class DMPNNConv(MessagePassing):
    r"""The directed message passing operator from the `"Analyzing Learned
    Molecular Representations for Property Prediction"
    <https://arxiv.org/abs/1904.01561>`_ paper, known from Chemprop.

    States live on directed edges. They start as
    :math:`\mathbf{h}_{j,i} = \mathrm{ReLU}(\mathbf{z}_{j,i})`, with
    :math:`\mathbf{z}_{j,i} = \mathbf{W}_{in} [\mathbf{x}_j \, \Vert \,
    \mathbf{e}_{j,i}]`, and are updated :obj:`depth - 1` times before the nodes
    read them:

    .. math::
        \mathbf{h}_{j,i} &\leftarrow \mathrm{ReLU} \Big( \mathbf{z}_{j,i} +
        \mathbf{W}_h \Big( \sum_{k \in \mathcal{N}(j)} \mathbf{h}_{k,j} -
        \mathbf{h}_{i,j} \Big) \Big)

        \mathbf{x}^{\prime}_i &= \mathrm{ReLU} \Big( \mathbf{W}_{out} \Big[
        \mathbf{x}_i \, \Big\Vert \, \sum_{j \in \mathcal{N}(i)}
        \mathbf{h}_{j,i} \Big] + \mathbf{b} \Big)

    The last states are returned as the new edge features.

    .. note::
        The skip term is :math:`\mathbf{z}` before the ReLU, as in Chemprop's
        code. Edges may come in any order, since their reverses are found by
        :func:`~pyg_edgefeat.utils.reverse_edges`. Where an edge has none,
        nothing is subtracted.

        Parallel edges pair with their reverses one-to-one, in stored order.
        Reordering the copies of an edge among themselves can therefore change
        the output. No other reordering of the edges does.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to derive
            the size from the first input(s) to the forward method.
        out_channels (int): Size of each output sample.
        edge_dim (int): Edge feature dimensionality, or :obj:`-1` to derive it.
        edge_out_channels (int, optional): Size of each edge state.
            (default: :obj:`out_channels`)
        depth (int, optional): The number of hops from which a node hears.
            (default: :obj:`3`)
        undirected (bool, optional): If set to :obj:`True`, averages the state
            of each edge with that of its reverse before every update.
            (default: :obj:`False`)
        act (str or Callable, optional): The non-linearity.
            (default: :obj:`"relu"`)
        dropout (float, optional): Dropout probability after each update and
            on the output nodes. (default: :obj:`0.0`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})`,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)`
        - **output:** node features :math:`(|\mathcal{V}|, F_{out})`,
          edge features :math:`(|\mathcal{E}|, D_{out})`
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int,
        edge_out_channels: Optional[int] = None,
        depth: int = 3,
        undirected: bool = False,
        act: Union[str, Callable, None] = 'relu',
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr='sum', **kwargs)
        width = (
            out_channels if edge_out_channels is None else edge_out_channels
        )
        refuse_pair(self, in_channels, 'in_channels')
        check_layer_sizes(
            in_channels,
            edge_dim,
            out_channels=out_channels,
            edge_out_channels=width,
            depth=depth,
        )

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.edge_dim = edge_dim
        self.edge_out_channels = width
        self.depth = depth
        self.undirected = undirected

        self.lin_src = Linear(in_channels, width, bias=False)
        self.lin_edge = Linear(edge_dim, width, bias=False)
        if depth > 1:
            self.lin_hidden = Linear(width, width, bias=False)
        self.lin_root = Linear(in_channels, out_channels, bias=False)
        self.lin_out = Linear(width, out_channels)
        self.act = activation_resolver(act or Identity())
        self.dropout = Dropout(dropout)

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        super().reset_parameters()
        for module in self.children():
            reset(module)

    def forward(
        self, x: Tensor, edge_index: Adj, edge_attr: OptTensor = None
    ) -> PairTensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The node features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_attr (torch.Tensor): The edge features. They may be left out
                only if a sparse :obj:`edge_index` holds them as its values.
        """
        x, edge_index, edge_attr = layer_input(self, x, edge_index, edge_attr)
        num_nodes = x.size(0)
        reverse = self.find_reverse(edge_index, num_nodes)

        z = self.add_source(self.lin_src(x), edge_attr, edge_index)
        h = self.activate(z)
        for _ in range(self.depth - 1):
            if self.undirected:
                h = self.average_directions(h, reverse)
            m = self.sum_preceding(h, edge_index, reverse, num_nodes)
            h = self.dropout(self.activate(z, self.lin_hidden(m)))

        m = self.sum_edges(h, edge_index, num_nodes)
        out = self.activate(self.lin_root(x), self.lin_out(m))
        return self.dropout(out), h

    def activate(self, x: Tensor, other: OptTensor = None) -> Tensor:
        return self.act(x if other is None else x + other)

    def find_reverse(self, edge_index: Tensor, num_nodes: int) -> Tensor:
        r"""Returns the position of each edge's reverse, or :obj:`-1`."""
        return reverse_edges(edge_index)

    def add_source(
        self, x: Tensor, edge_attr: Tensor, edge_index: Tensor
    ) -> Tensor:
        r"""Adds to each edge the row of :obj:`x` at which it starts."""
        # edge_updater_type: (x: Tensor)
        return self.edge_updater(edge_index, x=x) + self.lin_edge(edge_attr)

    def sum_edges(
        self, h: Tensor, edge_index: Tensor, num_nodes: int
    ) -> Tensor:
        r"""Sums the edges into each node."""
        # propagate_type: (h: Tensor)
        return self.propagate(edge_index, h=h, size=(num_nodes, num_nodes))

    def sum_preceding(
        self, h: Tensor, edge_index: Tensor, reverse: Tensor, num_nodes: int
    ) -> Tensor:
        r"""Sums the edges into each edge's source, but for its reverse."""
        total = self.sum_edges(h, edge_index, num_nodes)
        total = self.edge_updater(edge_index, x=total)

        # What is taken back is a message too, from each edge to its reverse
        # (or to a spare row), so that masks and hooks change both terms alike.
        num_edges = h.size(0)
        edge = torch.arange(num_edges, device=h.device)
        pairs = torch.stack(
            [edge, reverse.masked_fill(reverse < 0, num_edges)]
        )
        pairs = source_to_target(pairs, self.flow)
        back = self.propagate(pairs, h=h, size=(num_edges + 1, num_edges + 1))
        return total - back[:num_edges]

    def average_directions(self, h: Tensor, reverse: Tensor) -> Tensor:
        r"""Averages each edge with its reverse, if it has one."""
        edge = torch.arange(h.size(0), device=h.device)
        return (h + h.index_select(0, reverse.where(reverse >= 0, edge))) / 2

    def edge_update(self, x_j: Tensor) -> Tensor:
        return x_j

    def message(self, h: Tensor) -> Tensor:
        return h

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.in_channels}, {self.out_channels}, '
            f'edge_dim={self.edge_dim}, depth={self.depth})'
        )
