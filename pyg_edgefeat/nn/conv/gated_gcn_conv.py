from collections.abc import Callable
from functools import partial
from typing import Any, Optional, Union

from torch import Tensor
from torch.nn import Dropout, Identity, LayerNorm
from torch_geometric.nn import BatchNorm, Linear, MessagePassing
from torch_geometric.nn.inits import reset
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import Adj, OptTensor, PairTensor
from torch_geometric.utils import scatter

from pyg_edgefeat.utils import (
    add_residual,
    bipartite_input,
    channel_pair,
    check_choice,
    check_layer_sizes,
    flow_size,
    source_to_target,
)

NORMS: dict[Optional[str], Callable] = {
    'batch_norm': partial(BatchNorm, allow_single_element=True),
    'layer_norm': LayerNorm,
    None: Identity,
}


class GatedGCNConv(MessagePassing):
    r"""The gated graph convolution with edge updates from the `"Benchmarking
    Graph Neural Networks" <https://arxiv.org/abs/2003.00982>`_ paper, after
    `"Residual Gated Graph ConvNets" <https://arxiv.org/abs/1711.07553>`_.

    .. math::
        \mathbf{z}_{j,i} &= \mathbf{D} \mathbf{x}_i + \mathbf{E} \mathbf{x}_j
        + \mathbf{C} \mathbf{e}_{j,i}

        \mathbf{y}_i &= \mathbf{A} \mathbf{x}_i + \frac{
        \sum_{j \in \mathcal{N}(i)} \sigma(\mathbf{z}_{j,i}) \odot
        \mathbf{B} \mathbf{x}_j}{
        \sum_{j \in \mathcal{N}(i)} \sigma(\mathbf{z}_{j,i}) + \epsilon}

        \mathbf{x}^{\prime}_i &= \mathbf{x}_i +
        \mathrm{ReLU}(\mathrm{BN}(\mathbf{y}_i))

        \mathbf{e}^{\prime}_{j,i} &= \mathbf{e}_{j,i} +
        \mathrm{ReLU}(\mathrm{BN}(\mathbf{z}_{j,i}))

    Unlike :class:`~torch_geometric.nn.conv.ResGatedGraphConv`, it normalizes
    the gates and returns new edge features.

    .. note::
        As in the authors' code, the gates read :math:`\mathbf{z}` before it is
        normalized. Dropout comes before the residual, as in GraphGPS.
        :math:`\mathbf{A}`, :math:`\mathbf{B}` and :math:`\mathbf{C}` have a
        bias. Those of :math:`\mathbf{D}` and :math:`\mathbf{E}` would only add
        to that of :math:`\mathbf{C}`, and are left out.

    Args:
        in_channels (int or tuple): Size of each input sample, or :obj:`-1` to
            derive the size from the first input(s) to the forward method.
            A tuple corresponds to the sizes of source and target
            dimensionalities.
        out_channels (int): Size of each output node and of each output edge.
        edge_dim (int): Edge feature dimensionality, or :obj:`-1` to derive it.
        norm (str, optional): :obj:`"batch_norm"`, which uses its running
            statistics for fewer than two rows, :obj:`"layer_norm"` or
            :obj:`None`. (default: :obj:`"batch_norm"`)
        act (str or Callable, optional): The non-linearity after the
            normalization. (default: :obj:`"relu"`)
        dropout (float, optional): Dropout probability after the
            non-linearity. (default: :obj:`0.0`)
        residual (bool, optional): Whether to add the input to the output.
            It applies to nodes and to edges, each only if its size does not
            change. (default: :obj:`True`)
        eps (float, optional): The value :math:`\epsilon`.
            (default: :obj:`1e-6`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})` or
          :math:`((|\mathcal{V_s}|, F_{s}), (|\mathcal{V_t}|, F_{t}))`
          if bipartite,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)`
        - **output:** node features :math:`(|\mathcal{V}|, F_{out})` or
          :math:`(|\mathcal{V_t}|, F_{out})` if bipartite,
          edge features :math:`(|\mathcal{E}|, F_{out})`
    """

    def __init__(
        self,
        in_channels: Union[int, tuple[int, int]],
        out_channels: int,
        edge_dim: int,
        norm: Optional[str] = 'batch_norm',
        act: Union[str, Callable, None] = 'relu',
        dropout: float = 0.0,
        residual: bool = True,
        eps: float = 1e-6,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr='sum', **kwargs)
        check_layer_sizes(in_channels, edge_dim, out_channels=out_channels)
        check_choice(norm, 'norm', NORMS)

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.edge_dim = edge_dim
        self.edge_out_channels = out_channels
        self.residual = residual
        self.eps = eps

        src_channels, dst_channels = channel_pair(in_channels)
        self.lin_root = Linear(dst_channels, out_channels)  # A
        self.lin_value = Linear(src_channels, out_channels)  # B
        self.lin_edge = Linear(edge_dim, out_channels)  # C
        self.lin_dst = Linear(dst_channels, out_channels, bias=False)  # D
        self.lin_src = Linear(src_channels, out_channels, bias=False)  # E
        self.node_norm = NORMS[norm](out_channels)
        self.edge_norm = NORMS[norm](out_channels)
        self.act = activation_resolver(act or Identity())
        self.dropout = Dropout(dropout)

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        super().reset_parameters()
        for module in self.children():
            reset(module)

    def forward(
        self,
        x: Union[Tensor, PairTensor],
        edge_index: Adj,
        edge_attr: OptTensor = None,
    ) -> PairTensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or (torch.Tensor, torch.Tensor)): The node
                features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_attr (torch.Tensor): The edge features. They may be left out
                only if a sparse :obj:`edge_index` holds them as its values.
        """
        (x_src, x_dst), edge_index, edge_attr = bipartite_input(
            self, x, edge_index, edge_attr
        )
        src, dst = self.lin_src(x_src), self.lin_dst(x_dst)
        z = self.add_ends(src, dst, edge_attr, edge_index)
        y = self.gated_mean(self.lin_value(x_src), z, edge_index, dst.size(0))
        y = y + self.lin_root(x_dst)

        y = self.finish(self.node_norm, y, x_dst)
        return y, self.finish(self.edge_norm, z, edge_attr)

    def finish(self, norm: Callable, new: Tensor, old: Tensor) -> Tensor:
        r"""Normalizes, activates, drops out and adds the residual."""
        new = self.dropout(self.act(norm(new)))
        return add_residual(new, old) if self.residual else new

    def add_ends(
        self, src: Tensor, dst: Tensor, edge_attr: Tensor, edge_index: Tensor
    ) -> Tensor:
        r"""Adds to each edge a term for its source and one for its target."""
        edge = self.lin_edge(edge_attr)
        # edge_updater_type: (src: Tensor, dst: Tensor, edge: Tensor)
        return self.edge_updater(edge_index, src=src, dst=dst, edge=edge)

    def gated_mean(
        self, value: Tensor, z: Tensor, edge_index: Tensor, num_dst: int
    ) -> Tensor:
        r"""Averages the sources of the edges into each target, channel by
        channel, with the weights :obj:`sigmoid(z)`.
        """
        gate = z.sigmoid()
        size = flow_size(value.size(0), num_dst, self.flow)
        # propagate_type: (value: Tensor, gate: Tensor)
        out = self.propagate(edge_index, value=value, gate=gate, size=size)
        index = source_to_target(edge_index, self.flow)[1]
        return out / (scatter(gate, index, dim_size=num_dst) + self.eps)

    def edge_update(
        self, src_j: Tensor, dst_i: Tensor, edge: Tensor
    ) -> Tensor:
        return src_j + dst_i + edge

    def message(self, value_j: Tensor, gate: Tensor) -> Tensor:
        return gate * value_j

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.in_channels}, {self.out_channels}, '
            f'edge_dim={self.edge_dim})'
        )
