from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn.inits import glorot
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import scatter

from pyg_edgefeat.nn.conv.egnn_base import (
    EGNNBase,
    doubly_stochastic,
)
from pyg_edgefeat.utils import MAX_PAIRS, layer_input, source_to_target


class EGNNAConv(EGNNBase):
    r"""The attentional layer EGNN(A) from the `"Exploiting Edge Features for
    Graph Neural Networks" <https://arxiv.org/abs/1809.02709>`_ paper, which is
    unrelated to the E(n)-equivariant EGNN.

    .. math::
        f_{ij} &= \exp \mathrm{LeakyReLU} \left( \mathbf{a}^{\top}
        [\mathbf{W} \mathbf{x}_i \, \Vert \, \mathbf{W} \mathbf{x}_j] \right)

        \mathbf{A}_p &= \mathrm{DS}(\mathbf{f} \odot \mathbf{E}_p)

        \mathbf{X}^{\prime} &= \Big\Vert_{p=1}^{P}
        \mathbf{A}_p \mathbf{X} \mathbf{W}^{\top}

    :math:`\mathbf{E}_p` is the adjacency matrix weighted by the non-negative
    edge feature :math:`p`, and :math:`\mathrm{DS}` is
    :func:`doubly_stochastic`.

    In the paper, :math:`\mathbf{A}_p` becomes the next layer's edge features.
    It joins all nodes that share a source, so every layer adds edges.
    :meth:`forward_exact` returns it. :meth:`forward` gives the same
    :math:`\mathbf{X}^{\prime}` in time linear in the edges, but departs from
    the paper in its edge output, which is the attention *before* the second
    step of :math:`\mathrm{DS}`:

    .. math::
        e^{\prime}_{ijp} = \frac{f_{ij} \, e_{ijp}}{\sum_k f_{ik} E_{ikp}}

    These coefficients are not doubly stochastic. At each target they sum to
    one together with those of the added edges, which are not returned.

    .. note::
        The paper also normalizes the raw features once, before the first
        layer. To do so, call :func:`doubly_stochastic`.

        Adding self-loops, summing parallel edges and taking :math:`0 / 0` as
        zero are our choices. The activation is left to the caller.

        Every row sums to one, so nodes with identical features stay identical,
        whatever the edges. Derive node features from the edges in that case.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to derive
            the size from the first input(s) to the forward method.
        out_channels (int): Size of each output sample, for each edge channel.
        edge_dim (int): The number of edge features, or :obj:`-1` for any.
        concat (bool, optional): If set to :obj:`False`, the channels are
            averaged instead of concatenated. (default: :obj:`True`)
        directed (bool, optional): If set to :obj:`True`, each edge feature
            becomes the three channels of :func:`encode_direction`.
            :meth:`forward` returns the coefficients of the first of them,
            and :meth:`forward_exact` all three. (default: :obj:`False`)
        add_self_loops (bool, optional): If set to :obj:`True`, a node without
            a self-loop gets one of weight 1 in every channel.
            (default: :obj:`True`)
        negative_slope (float, optional): LeakyReLU angle of the negative
            slope. (default: :obj:`0.2`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:**
          node features :math:`(|\mathcal{V}|, F_{in})`,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)`
        - **output:** node features :math:`(|\mathcal{V}|, P \cdot F_{out})`,
          where :math:`P` is :math:`D`, or :math:`3D` if :obj:`directed`, or
          :math:`(|\mathcal{V}|, F_{out})` without :obj:`concat`,
          and edge features :math:`(|\mathcal{E}|, D)`
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int,
        concat: bool = True,
        directed: bool = False,
        add_self_loops: bool = True,
        negative_slope: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            edge_dim,
            concat,
            directed,
            add_self_loops,
            **kwargs,
        )
        self.edge_out_channels = edge_dim
        self.negative_slope = negative_slope

        self.att_src = Parameter(torch.empty(1, out_channels))
        self.att_dst = Parameter(torch.empty(1, out_channels))

        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        glorot(self.att_src)
        glorot(self.att_dst)

    def forward(
        self, x: Tensor, edge_index: Adj, edge_attr: OptTensor = None
    ) -> tuple[Tensor, Tensor]:
        r"""Returns the new node features, and the attention coefficients of
        the input's edges, in their order.
        """
        x, edge_index, edge_attr = layer_input(self, x, edge_index, edge_attr)
        out, _, t = self._attend(x, edge_index, edge_attr)
        t = t.narrow(0, 0, edge_attr.size(0)).narrow(1, 0, edge_attr.size(1))
        return out, t

    def forward_exact(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        max_pairs: int = MAX_PAIRS,
    ) -> tuple[Tensor, Tensor, Tensor]:
        r"""Returns :obj:`(x, edge_index, edge_attr)` as in the paper, with the
        new edges and features of :math:`\mathbf{A}`.

        The pairs of edges that share a source are counted first, and more than
        :obj:`max_pairs` are refused.
        """
        x, edge_index, edge_attr = layer_input(self, x, edge_index, edge_attr)
        out, edge_index, t = self._attend(x, edge_index, edge_attr)
        edge_index, edge_attr = doubly_stochastic(
            source_to_target(edge_index, self.flow),
            t,
            x.size(0),
            add_self_loops=False,
            max_pairs=max_pairs,
        )
        return out, edge_index, edge_attr

    def _attend(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        edge_index, e = self.expand_edges(edge_index, edge_attr, x.size(0))
        h = self.lin(x)
        t = self.attention(edge_index, h, e)
        return self.diffuse(edge_index, h, t), edge_index, t

    def attention(
        self, edge_index: Tensor, h: Tensor, weight: Tensor
    ) -> Tensor:
        r"""Returns the softmax of the scores of :obj:`h` over each node's
        incoming edges, under each channel of :obj:`weight` (:obj:`[E, P]`).
        """
        src = (h * self.att_src).sum(dim=1, keepdim=True)
        dst = (h * self.att_dst).sum(dim=1, keepdim=True)
        # edge_updater_type: (src: Tensor, dst: Tensor, weight: Tensor)
        weight = self.edge_updater(edge_index, src=src, dst=dst, weight=weight)
        return self.normalize(edge_index, weight, h.size(0))

    def edge_update(
        self,
        src_j: Tensor,
        dst_i: Tensor,
        weight: Tensor,
        index: Tensor,
        dim_size: Optional[int],
    ) -> Tensor:
        assert dim_size is not None
        score = F.leaky_relu(dst_i + src_j, self.negative_slope)

        # Subtract the highest score among the edges present in each channel.
        # Only an absent edge can exceed it, and must not make `inf * 0`.
        present = torch.where(weight > 0, score.detach(), -torch.inf)
        peak = scatter(present, index, dim_size=dim_size, reduce='max')
        peak = peak.nan_to_num(neginf=0).index_select(0, index)
        return (score - peak).clamp(max=10).exp() * weight
