from typing import Any, Optional, Union

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.inits import glorot, reset
from torch_geometric.typing import Adj, OptTensor, PairTensor
from torch_geometric.utils import softmax

from pyg_edgefeat.utils import (
    bipartite_input,
    channel_pair,
    check_layer_sizes,
    fit_width,
    flow_size,
    head_channels,
    head_weight,
    source_to_target,
)


class EGATConv(MessagePassing):
    r"""The edge graph attention operator from the `"Rossmann-toolbox: A Deep
    Learning-Based Protocol for the Prediction and Design of Cofactor
    Specificity in Rossmann Fold Proteins"
    <https://doi.org/10.1093/bib/bbab371>`_ paper.

    .. math::
        \mathbf{e}^{\prime}_{j,i} &= \mathrm{LeakyReLU} (
        \mathbf{A}_s \mathbf{x}_j + \mathbf{A}_e \mathbf{e}_{j,i} +
        \mathbf{A}_t \mathbf{x}_i + \mathbf{b})

        \alpha_{j,i} &= \underset{j \in \mathcal{N}(i)}{\mathrm{softmax}} \,
        \mathbf{a}^{\top} \mathbf{e}^{\prime}_{j,i}

        \mathbf{x}^{\prime}_i &= \sum_{j \in \mathcal{N}(i)} \alpha_{j,i}
        \mathbf{W} \mathbf{x}_j

    Several layers are called EGAT. This is the one by Kaminski *et al.*, which
    DGL has as ``EGATConv``. It adds no self-loops, and edges reach the
    nodes only through :math:`\alpha`.

    .. note::
        Unlike in DGL, the output sizes count all heads, which come back
        concatenated, weights start Glorot-uniform, and a node without incoming
        edges gets zero instead of an error.

    Args:
        in_channels (int or tuple): Size of each input sample, or :obj:`-1` to
            derive the size from the first input(s) to the forward method.
            A tuple corresponds to the sizes of source and target
            dimensionalities.
        out_channels (int): Size of each output sample, over all heads. Unless
            it is a multiple of :obj:`heads`, the heads are rounded up and a
            linear map brings them to this size.
        edge_dim (int): Edge feature dimensionality, or :obj:`-1` to derive it.
        edge_out_channels (int, optional): Size of each output edge, over all
            heads in the same way. (default: :obj:`out_channels`)
        heads (int, optional): Number of multi-head-attentions.
            (default: :obj:`1`)
        negative_slope (float, optional): LeakyReLU angle of the negative
            slope. (default: :obj:`0.01`)
        root_weight (bool, optional): If set to :obj:`True`, adds a linear map
            of each node's own features to its output, which the paper does
            not. (default: :obj:`False`)
        bias (bool, optional): If set to :obj:`False`, the layer will not learn
            the bias :math:`\mathbf{b}`. (default: :obj:`True`)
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
          edge features :math:`(|\mathcal{E}|, D_{out})`
    """

    def __init__(
        self,
        in_channels: Union[int, tuple[int, int]],
        out_channels: int,
        edge_dim: int,
        edge_out_channels: Optional[int] = None,
        heads: int = 1,
        negative_slope: float = 0.01,
        root_weight: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr='sum', node_dim=0, **kwargs)
        if edge_out_channels is None:
            edge_out_channels = out_channels
        check_layer_sizes(
            in_channels,
            edge_dim,
            out_channels=out_channels,
            edge_out_channels=edge_out_channels,
            heads=heads,
        )

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.edge_dim = edge_dim
        self.edge_out_channels = edge_out_channels
        self.heads = heads
        self.negative_slope = negative_slope

        src_channels, dst_channels = channel_pair(in_channels)
        width = heads * head_channels(edge_out_channels, heads)
        self.lin_src = Linear(src_channels, width, False, 'glorot')
        self.lin_dst = Linear(dst_channels, width, False, 'glorot')
        self.lin_edge = Linear(edge_dim, width, bias, 'glorot', 'zeros')
        self.att = Parameter(torch.empty(heads, width // heads))
        self.lin_edge_out = fit_width(width, edge_out_channels)

        width = heads * head_channels(out_channels, heads)
        self.lin_value = Linear(src_channels, width, False, 'glorot')
        self.lin_out = fit_width(width, out_channels)
        self.lin_root: Optional[Linear] = None
        if root_weight:
            self.lin_root = Linear(dst_channels, out_channels, False, 'glorot')

        self.reset_parameters()

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        super().reset_parameters()
        for module in self.children():
            reset(module)
        glorot(self.att)

    def forward(
        self,
        x: Union[Tensor, PairTensor],
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = False,
    ) -> Union[PairTensor, tuple[Tensor, Tensor, dict[str, Tensor]]]:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or (torch.Tensor, torch.Tensor)): The node
                features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_attr (torch.Tensor): The edge features. They may be left out
                only if a sparse :obj:`edge_index` holds them as its values.
            return_attention_weights (bool, optional): If set to :obj:`True`,
                also returns a dictionary with the weight of each edge
                (:obj:`"alpha"`, :obj:`[E, H]`). (default: :obj:`False`)
        """
        (x_src, x_dst), edge_index, edge_attr = bipartite_input(
            self, x, edge_index, edge_attr
        )
        src, dst = self.lin_src(x_src), self.lin_dst(x_dst)
        e = self.update_edges(src, dst, edge_attr, edge_index)

        value = self.lin_value(x_src)
        value = value.unflatten(1, (self.heads, value.size(1) // self.heads))
        out = self.attend(value, e, edge_index, x_dst.size(0))
        out = self.lin_out(out.flatten(1))
        if self.lin_root is not None:
            out = out + self.lin_root(x_dst)

        if return_attention_weights:
            alpha = self.attention(e, edge_index, x_dst.size(0))
            return out, self.lin_edge_out(e), {'alpha': alpha}
        return out, self.lin_edge_out(e)

    def update_edges(
        self, src: Tensor, dst: Tensor, edge_attr: Tensor, edge_index: Tensor
    ) -> Tensor:
        r"""Returns the new edges, from projections of their two ends."""
        edge = self.lin_edge(edge_attr)
        # edge_updater_type: (src: Tensor, dst: Tensor, edge: Tensor)
        e = self.edge_updater(edge_index, src=src, dst=dst, edge=edge)
        return F.leaky_relu(e, self.negative_slope)

    def attention(self, e: Tensor, edge_index: Tensor, num_dst: int) -> Tensor:
        r"""Returns the softmax of each head's score over each target."""
        score = e @ head_weight(self.att).t()
        index = source_to_target(edge_index, self.flow)[1]
        return softmax(score, index, num_nodes=num_dst)

    def attend(
        self, value: Tensor, e: Tensor, edge_index: Tensor, num_dst: int
    ) -> Tensor:
        r"""Sums the sources of the edges into each target, by attention."""
        alpha = self.attention(e, edge_index, num_dst)
        size = flow_size(value.size(0), num_dst, self.flow)
        # propagate_type: (value: Tensor, alpha: Tensor)
        return self.propagate(edge_index, value=value, alpha=alpha, size=size)

    def edge_update(
        self, src_j: Tensor, dst_i: Tensor, edge: Tensor
    ) -> Tensor:
        return src_j + dst_i + edge

    def message(self, value_j: Tensor, alpha: Tensor) -> Tensor:
        return alpha.unsqueeze(2) * value_j

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.in_channels}, {self.out_channels}, '
            f'edge_dim={self.edge_dim}, heads={self.heads})'
        )
