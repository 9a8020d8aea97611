from collections.abc import Callable
from functools import partial
from typing import Any, Optional, Union

import torch
from torch import Tensor
from torch.nn import Identity, Parameter
from torch_geometric.nn.conv import MessagePassing
from torch_geometric.nn.dense.linear import Linear
from torch_geometric.nn.inits import reset, zeros
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import scatter

from pyg_edgefeat.utils import (
    check_layer_sizes,
    layer_input,
    refuse_pair,
    reverse_edges,
    source_to_target,
)


class CensNetConv(MessagePassing):
    r"""The node layer and then the edge layer of CensNet, from the
    `"Co-embedding of Nodes and Edges with Graph Neural Networks"
    <https://arxiv.org/abs/2010.13242>`_ paper.

    .. math::
        \mathbf{X}^{\prime} &= \sigma \left( \left( \mathbf{T} \,
        \mathrm{diag}(\mathbf{E} \mathbf{p}_e) \, \mathbf{T}^{\top} \odot
        \mathbf{\tilde{A}}_v \right) \mathbf{X} \mathbf{W}_v^{\top}
        + \mathbf{b}_v \right)

        \mathbf{E}^{\prime} &= \sigma \left( \left( \mathbf{T}^{\top}
        \mathrm{diag}(\mathbf{X}^{\prime} \mathbf{p}_v) \, \mathbf{T} \odot
        \mathbf{\tilde{A}}_e \right) \mathbf{E} \mathbf{W}_e^{\top}
        + \mathbf{b}_e \right)

    :math:`\mathbf{T}` is the incidence matrix. :math:`\mathbf{\tilde{A}}_v`
    and :math:`\mathbf{\tilde{A}}_e` are the adjacency matrices of the graph
    and of its line graph, with self-loops and symmetric normalization. None is
    formed. Writing an edge as :math:`k = (j \to i)`, the layer computes, in
    linear time,

    .. math::
        \mathbf{x}^{\prime}_i &= \sigma \Big( \mathbf{W}_v \sum_{k = (j \to i)}
        \mathbf{p}_e^{\top} \mathbf{e}_k \Big( \frac{\mathbf{x}_j}
        {\sqrt{d_i d_j}} + \frac{\mathbf{x}_i}{d_i} \Big) + \mathbf{b}_v \Big)

        \mathbf{e}^{\prime}_k &= \sigma \Big( \mathbf{W}_e
        \sum_{n \in \{i, j\}} \mathbf{p}_v^{\top} \mathbf{x}^{\prime}_n
        \sum_{m \to n} \frac{\mathbf{e}_m}{\sqrt{c_k c_m}} + \mathbf{b}_e \Big)

    with :math:`d_i = \deg(i) + 1` and :math:`c_k = \deg(i) + \max(\deg(j) - 1,
    0)`, where :math:`\deg` counts incoming edges.

    .. note::
        The paper treats simple undirected graphs, and the two forms are equal
        where each edge is stored in both directions. On other graphs the
        second form is our extension: nodes hear their incoming edges, and each
        parallel edge counts. As in the authors' code, self-loops are left out
        of :math:`\mathbf{T}`, so that a loop's features reach nothing else.

        We do not follow that code in normalizing by rows, or in dividing by
        the maximum of each column.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to derive
            the size from the first input(s) to the forward method.
        out_channels (int): Size of each output sample.
        edge_dim (int): Edge feature dimensionality, or :obj:`-1` to derive it
            likewise.
        edge_out_channels (int, optional): Size of each output edge sample, by
            default :obj:`out_channels`. (default: :obj:`None`)
        unit_diagonal (bool, optional): If set to :obj:`True`, the diagonals of
            both gates are 1, as in the authors' code. Otherwise, an isolated
            node loses its features. With a unit diagonal, parallel edges pair
            with their reverses in stored order, on which the new edge features
            then depend. (default: :obj:`False`)
        update_edges (bool, optional): If set to :obj:`False`, there is no edge
            layer, and the edge features pass through. (default: :obj:`True`)
        act (str or Callable, optional): The non-linearity :math:`\sigma`,
            which is ReLU in the authors' code. (default: :obj:`None`)
        bias (bool, optional): If set to :obj:`False`, the layer will not learn
            an additive bias. (default: :obj:`True`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:**
          node features :math:`(|\mathcal{V}|, F_{in})`,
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
        unit_diagonal: bool = False,
        update_edges: bool = True,
        act: Union[str, Callable, None] = None,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr='sum', **kwargs)
        if edge_out_channels is None:
            edge_out_channels = out_channels
        refuse_pair(self, in_channels, 'in_channels')
        check_layer_sizes(
            in_channels,
            edge_dim,
            out_channels=out_channels,
            edge_out_channels=edge_out_channels,
        )

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.edge_dim = edge_dim
        self.edge_out_channels = (
            edge_out_channels if update_edges else edge_dim
        )
        self.unit_diagonal = unit_diagonal
        self.update_edges = update_edges
        self.act = activation_resolver(act or Identity())

        linear = partial(
            Linear,
            bias=False,
            weight_initializer='glorot',
            bias_initializer='zeros',
        )
        self.lin_node = linear(in_channels, out_channels)
        self.gate_edge = linear(edge_dim, 1)
        self.bias_node = Parameter(torch.empty(out_channels)) if bias else None
        if update_edges:
            self.lin_edge = linear(edge_dim, edge_out_channels, bias=bias)
            self.gate_node = linear(out_channels, 1)

        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.act)
        self.lin_node.reset_parameters()
        self.gate_edge.reset_parameters()
        zeros(self.bias_node)
        if self.update_edges:
            self.lin_edge.reset_parameters()
            self.gate_node.reset_parameters()

    def forward(
        self, x: Tensor, edge_index: Adj, edge_attr: OptTensor = None
    ) -> tuple[Tensor, Tensor]:
        r"""Returns the new node features and edge features."""
        x, edge_index, edge_attr = layer_input(self, x, edge_index, edge_attr)
        return self.convolve(x, edge_index, edge_attr)

    def convolve(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor
    ) -> tuple[Tensor, Tensor]:
        r"""The node layer, and then the edge layer on its result."""
        src, dst = source_to_target(edge_index, self.flow)
        in_t = (src != dst).unsqueeze(1)  # Loops are not in T.
        deg = scatter(in_t.long(), dst, dim_size=x.size(0))
        deg = deg.to(self.lin_node.weight.dtype)

        x = self._node_layer(x, edge_index, edge_attr, deg, in_t)
        if self.update_edges:
            c = (deg[dst] + (deg[src] - 1).clamp(min=0)).clamp(min=1)
            edge_attr = self._edge_layer(x, edge_index, edge_attr, c, in_t)
        return x, edge_attr

    def _node_layer(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor,
        deg: Tensor,
        in_t: Tensor,
    ) -> Tensor:
        norm = (deg + 1).rsqrt()
        gate = self.gate_edge(edge_attr).to(deg.dtype) * in_t
        h = norm * self.lin_node(x)

        out = self.neighbor_sum(edge_index, h, gate)
        if not self.unit_diagonal:
            h = h * self.edge_sum(edge_index, gate, x.size(0))
        out = norm * (out + h)
        return self.act(
            out if self.bias_node is None else out + self.bias_node
        )

    def _edge_layer(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor,
        c: Tensor,
        in_t: Tensor,
    ) -> Tensor:
        norm = c.rsqrt() * in_t
        gate = self.gate_node(x)
        g = norm * edge_attr

        total = gate * self.edge_sum(edge_index, g, x.size(0))
        out = norm * self.endpoint_sum(edge_index, total)
        if self.unit_diagonal:
            # An edge met itself at its target, and its reverse at its source.
            src, dst = source_to_target(edge_index, self.flow)
            reverse = reverse_edges(edge_index)
            g = self.explain_message(g, None) if self.explain else g
            g_reverse = g[reverse] * (reverse >= 0).unsqueeze(1)
            own = gate[dst] * g + gate[src] * g_reverse
            out = out - norm * own + edge_attr / torch.where(in_t, c, 1)
        return self.act(self.lin_edge(out))

    def neighbor_sum(
        self, edge_index: Tensor, x: Tensor, weight: Tensor
    ) -> Tensor:
        r"""Sums :obj:`x` over each node's sources, under :obj:`weight`
        (:obj:`[E, 1]`).
        """
        # propagate_type: (x: OptTensor, value: Tensor)
        return self.propagate(edge_index, x=x, value=weight)

    def edge_sum(
        self, edge_index: Tensor, value: Tensor, num_nodes: int
    ) -> Tensor:
        r"""Sums :obj:`value` over each node's incoming edges."""
        size = (num_nodes, num_nodes)
        return self.propagate(edge_index, x=None, value=value, size=size)

    def endpoint_sum(self, edge_index: Tensor, x: Tensor) -> Tensor:
        r"""Sums :obj:`x` over each edge's two ends."""
        # edge_updater_type: (x: Tensor)
        return self.edge_updater(edge_index, x=x)

    def edge_update(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return x_i + x_j

    def message(self, x_j: OptTensor, value: Tensor) -> Tensor:
        return value if x_j is None else value * x_j

    def __repr__(self) -> str:
        return (
            f'{self.__class__.__name__}({self.in_channels}, '
            f'{self.out_channels}, edge_dim={self.edge_dim})'
        )
