from typing import Any, Optional, Union

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import degree, softmax

from pyg_edgefeat.nn.conv.nenn_layer import NENNLayer
from pyg_edgefeat.utils import (
    MAX_PAIRS,
    adjacent_edges,
    layer_input,
    reverse_edges,
    source_to_target,
)

USE_FUSED = (
    "use the fused layer from 'pyg_edgefeat.nn', without hooks, explainer "
    'masks or attention weights'
)


class NENNEdgeConv(NENNLayer):
    r"""The edge-level attention layer from the `"NENN: Incorporate Node and
    Edge Features in Graph Neural Networks"
    <https://proceedings.mlr.press/v129/yang20a.html>`_ paper.

    With :math:`\mathbf{h}_i = \mathbf{W}_n \mathbf{x}_i` and
    :math:`\mathbf{g}_k = \mathbf{W}_e \mathbf{e}_k`, it computes

    .. math::
        \beta^n_{kj} &= \underset{j \in \mathcal{N}(k)}{\mathrm{softmax}} \,
        \mathrm{LeakyReLU} (\mathbf{q}_n^{\top}
        [\mathbf{g}_k \, \Vert \, \mathbf{h}_j])

        \beta^e_{km} &= \underset{m \in \mathcal{E}(k)}{\mathrm{softmax}} \,
        \mathrm{LeakyReLU} (\mathbf{q}_e^{\top}
        [\mathbf{g}_k \, \Vert \, \mathbf{g}_m])

        \mathbf{e}^{\prime}_k &= \sigma \Big(
        \sum_{j \in \mathcal{N}(k)} \beta^n_{kj} \mathbf{h}_j \, \Big\Vert \,
        \sum_{m \in \mathcal{E}(k)} \beta^e_{km} \mathbf{g}_m \Big),

    where :math:`\mathcal{N}(k)` holds the ends of edge :math:`k`, and
    :math:`\mathcal{E}(k)` holds the edges into either end, including
    :math:`k` but not its reverse. On an undirected graph stored in both
    directions these are the paper's sets, and both directions get the same
    output. The defaults depart from the paper as in :class:`NENNNodeConv`.

    .. note::
        The number of pairs :math:`(k, m)` grows as the sum of squared degrees.
        They are counted before they are listed.

        Parallel edges pair with their reverses one-to-one, in stored order.
        Reordering the copies of an edge among themselves can therefore change
        the output. No other reordering of the edges does.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to derive
            the size from the first input(s) to the forward method.
        out_channels (int): Size of each output *edge*, over all heads.
        edge_dim (int): Edge feature dimensionality, or :obj:`-1` to derive it.
        max_pairs (int, optional): The most pairs of edges to list. A graph
            with more is refused. (default: :obj:`10_000_000`)
        **kwargs (optional): :obj:`heads`, :obj:`aggr`, :obj:`attention` and
            the other arguments of :class:`NENNNodeConv`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})`,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)`
        - **output:** edge features :math:`(|\mathcal{E}|, F_{out})`
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int,
        *,
        max_pairs: int = MAX_PAIRS,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, edge_dim, **kwargs)
        self.edge_out_channels = out_channels
        self.max_pairs = max_pairs

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = False,
    ) -> Union[Tensor, tuple[Tensor, dict[str, Tensor]]]:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The node features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_attr (torch.Tensor): The edge features. They may be left out
                only if a sparse :obj:`edge_index` holds them as its values.
            return_attention_weights (bool, optional): If set to :obj:`True`,
                also returns a dictionary of the weights that an edge gives to
                its ends (:obj:`"beta_node"`, :obj:`[2, E, H]`, laid out like
                :obj:`edge_index`, a half each for a self-loop), the pairs
                :math:`(m, k)` of edges (:obj:`"edge_pairs"`, :obj:`[2, P]`)
                and the weight that :math:`k` gives to :math:`m` in each
                (:obj:`"beta_edge"`, :obj:`[P, H]`). (default: :obj:`False`)
        """
        x, edge_index, edge_attr = layer_input(self, x, edge_index, edge_attr)
        num_nodes = x.size(0)
        h, g = self.project(x, edge_attr)

        from_nodes = self.attend_ends(h, g, edge_index)  # (12)
        s, t = self.score_halves(self.att_edge, g, g)
        from_edges = self.attend_edges(s, t, g, edge_index, num_nodes)  # (11)

        if self.divide_by_size:
            node_count, edge_count = self.set_sizes(edge_index, num_nodes)
            from_nodes = from_nodes / node_count.view(-1, 1, 1)
            from_edges = from_edges / edge_count.view(-1, 1, 1)
        out = self.combine(from_nodes, from_edges)  # (13)

        if not return_attention_weights:
            return out
        pairs, beta_edge = self.pair_attention(s, t, edge_index, num_nodes)
        return out, {
            'beta_node': self.end_attention(h, g, edge_index),
            'beta_edge': beta_edge,
            'edge_pairs': source_to_target(pairs, self.flow),
        }

    def end_attention(
        self, h: Tensor, g: Tensor, edge_index: Tensor
    ) -> Tensor:
        r"""Returns :math:`\beta^n` (10) of both ends, :obj:`[2, E, H]`."""
        s, t = self.score_halves(self.att_node, g, h)
        t = torch.stack([t.index_select(0, end) for end in edge_index])
        return F.leaky_relu(s + t, self.negative_slope).softmax(dim=0)

    def attend_ends(self, h: Tensor, g: Tensor, edge_index: Tensor) -> Tensor:
        r"""Sums the two ends of each edge, by attention."""
        beta = self.end_attention(h, g, edge_index)
        h_u, h_v = (h.index_select(0, end) for end in edge_index)
        beta_u, beta_v = beta.unsqueeze(3)
        return beta_u * h_u + beta_v * h_v

    def attend_edges(
        self,
        s: Tensor,
        t: Tensor,
        g: Tensor,
        edge_index: Tensor,
        num_nodes: int,
    ) -> Tensor:
        r"""Returns :math:`\sum_m \beta^e_{km} \mathbf{g}_m`, from the score
        halves :math:`s_k` and :math:`t_m`, both :obj:`[E, H]`, and the values
        :math:`\mathbf{g}`, :obj:`[E, H, C]`.
        """
        pairs, beta = self.pair_attention(s, t, edge_index, num_nodes)  # (9)
        # propagate_type: (g: Tensor, beta: Tensor)
        return self.propagate(pairs, g=g, beta=beta)

    def pair_attention(
        self, s: Tensor, t: Tensor, edge_index: Tensor, num_nodes: int
    ) -> tuple[Tensor, Tensor]:
        r"""Returns the line graph, in the layer's :obj:`flow`, and
        :math:`\beta^e` for each of its pairs.
        """
        pairs = adjacent_edges(
            source_to_target(edge_index, self.flow),
            num_nodes,
            self.max_pairs,
            alternative=USE_FUSED,  # Not for PyG.
        )
        pairs = source_to_target(pairs, self.flow)
        # edge_updater_type: (s: Tensor, t: Tensor)
        return pairs, self.edge_updater(pairs, s=s, t=t)

    def set_sizes(
        self, edge_index: Tensor, num_nodes: int
    ) -> tuple[Tensor, Tensor]:
        r"""Returns :math:`|\mathcal{N}(k)|` and :math:`|\mathcal{E}(k)|`."""
        src, dst = source_to_target(edge_index, self.flow)
        deg = degree(dst, num_nodes, dtype=torch.long)
        two_ends = (src != dst).long()
        into_src = deg[src] - (reverse_edges(edge_index) >= 0).long()
        return 1 + two_ends, deg[dst] + two_ends * into_src

    def edge_update(
        self, s_i: Tensor, t_j: Tensor, index: Tensor, dim_size: Optional[int]
    ) -> Tensor:
        score = F.leaky_relu(s_i + t_j, self.negative_slope)
        return softmax(score, index, num_nodes=dim_size)

    def message(self, g_j: Tensor, beta: Tensor) -> Tensor:
        return beta.unsqueeze(2) * g_j

    def explain_message(
        self, inputs: Tensor, edge_index_j: Tensor, dim_size: int
    ) -> Tensor:
        # An explainer masks edges, but messages belong to pairs of edges:
        # each takes the mask of the edge that sends it.
        mask = super().explain_message(
            inputs.new_ones(dim_size, 1, 1), dim_size
        )
        return inputs * mask[edge_index_j]
