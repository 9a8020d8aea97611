from typing import Optional, Union

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import add_self_loops, degree, softmax

from pyg_edgefeat.nn.conv.nenn_layer import NENNLayer
from pyg_edgefeat.utils import layer_input, source_to_target


class NENNNodeConv(NENNLayer):
    r"""The node-level attention layer from the `"NENN: Incorporate Node and
    Edge Features in Graph Neural Networks"
    <https://proceedings.mlr.press/v129/yang20a.html>`_ paper.

    With :math:`\mathbf{h}_i = \mathbf{W}_n \mathbf{x}_i` and
    :math:`\mathbf{g}_k = \mathbf{W}_e \mathbf{e}_k`, it computes

    .. math::
        \alpha^n_{ij} &= \underset{j \in \mathcal{N}(i)}{\mathrm{softmax}} \,
        \mathrm{LeakyReLU} (\mathbf{a}_n^{\top}
        [\mathbf{h}_i \, \Vert \, \mathbf{h}_j])

        \alpha^e_{ik} &= \underset{k \in \mathcal{E}(i)}{\mathrm{softmax}} \,
        \mathrm{LeakyReLU} (\mathbf{a}_e^{\top}
        [\mathbf{h}_i \, \Vert \, \mathbf{g}_k])

        \mathbf{x}^{\prime}_i &= \sigma \Big(
        \sum_{j \in \mathcal{N}(i)} \alpha^n_{ij} \mathbf{h}_j \, \Big\Vert \,
        \sum_{k \in \mathcal{E}(i)} \alpha^e_{ik} \mathbf{g}_k \Big),

    where :math:`\mathcal{E}(i)` holds the edges into :math:`i`, and
    :math:`\mathcal{N}(i)` holds :math:`i` once and the source of each edge
    into :math:`i` that is no self-loop. On an undirected graph stored in both
    directions these are the paper's sets. An empty sum is zero.

    .. note::
        The paper divides each sum by the size of its set, although the weights
        add up to one already. That shrinks the output of well-connected nodes,
        so the default leaves it out, and :obj:`aggr="mean"` restores it. As in
        other PyG layers, there is no :math:`\sigma` by default. Heads
        are our addition, and the two sums are equally wide.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to derive
            the size from the first input(s) to the forward method.
        out_channels (int): Size of each output sample, over all heads. Unless
            it is a multiple of :obj:`2 * heads`, the heads are rounded up and
            a linear map brings them to this size.
        edge_dim (int): Edge feature dimensionality, or :obj:`-1` to derive it.
        heads (int, optional): Number of independent heads, which are
            concatenated. (default: :obj:`1`)
        aggr (str, optional): :obj:`"sum"`, or the paper's :obj:`"mean"`.
            (default: :obj:`"sum"`)
        attention (bool, optional): If set to :obj:`False`, takes the plain
            mean of each set, whatever :obj:`aggr` is. This is our reading of
            the paper's "convolution", for which it gives no formula.
            (default: :obj:`True`)
        act (str or Callable, optional): The non-linearity :math:`\sigma`.
            (default: :obj:`None`)
        negative_slope (float, optional): LeakyReLU angle of the negative
            slope in the scores. (default: :obj:`0.2`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})`,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)`
        - **output:** node features :math:`(|\mathcal{V}|, F_{out})`
    """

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
                also returns a dictionary of the weights that a node gives to
                itself (:obj:`"alpha_self"`, :obj:`[N, H]`), to the source of
                each edge (:obj:`"alpha_node"`, :obj:`[E, H]`, zero on
                self-loops) and to each edge (:obj:`"alpha_edge"`,
                :obj:`[E, H]`). (default: :obj:`False`)
        """
        x, edge_index, edge_attr = layer_input(self, x, edge_index, edge_attr)
        n = x.size(0)
        h, g = self.project(x, edge_attr)

        from_nodes = self.attend_nodes(h, edge_index)
        from_edges = self.attend_edges(h, g, edge_index)
        if self.divide_by_size:
            node_count, edge_count = self.set_sizes(edge_index, n)
            from_nodes = from_nodes / node_count.view(-1, 1, 1)
            from_edges = from_edges / edge_count.view(-1, 1, 1)
        out = self.combine(from_nodes, from_edges)  # (8)

        if not return_attention_weights:
            return out
        alpha_node, alpha_self = self.node_attention(h, edge_index)
        return out, {
            'alpha_self': alpha_self,
            'alpha_node': alpha_node,
            'alpha_edge': self.edge_attention(h, g, edge_index),
        }

    def attend_nodes(self, h: Tensor, edge_index: Tensor) -> Tensor:
        r"""Sums each node and its neighbours, by attention (6)."""
        alpha, alpha_self = self.node_attention(h, edge_index)
        # propagate_type: (h: OptTensor, g: OptTensor, alpha: Tensor)
        out = self.propagate(edge_index, h=h, g=None, alpha=alpha)
        return out + alpha_self.unsqueeze(2) * h

    def attend_edges(self, h: Tensor, g: Tensor, edge_index: Tensor) -> Tensor:
        r"""Sums each node's incoming edges, by attention (7)."""
        alpha = self.edge_attention(h, g, edge_index)
        size = (h.size(0), h.size(0))
        return self.propagate(edge_index, h=None, g=g, alpha=alpha, size=size)

    def node_attention(
        self, h: Tensor, edge_index: Tensor
    ) -> tuple[Tensor, Tensor]:
        r"""Returns :math:`\alpha^n` (4) of each edge's source, :obj:`[E, H]`,
        and of each node itself, :obj:`[N, H]`.
        """
        s, t = self.score_halves(self.att_node, h, h)
        num_nodes, num_edges = s.size(0), edge_index.size(1)
        # Stored loops are hidden, not removed, so that rows stay edges.
        hide = F.pad(edge_index[0] == edge_index[1], (0, num_nodes))
        edge_index, _ = add_self_loops(edge_index, num_nodes=num_nodes)
        t = t.index_select(0, source_to_target(edge_index, self.flow)[0])
        # edge_updater_type: (s: Tensor, t: Tensor, hide: OptTensor)
        alpha = self.edge_updater(edge_index, s=s, t=t, hide=hide)
        return alpha[:num_edges], alpha[num_edges:]

    def edge_attention(
        self, h: Tensor, g: Tensor, edge_index: Tensor
    ) -> Tensor:
        r"""Returns :math:`\alpha^e` (5) of each edge, :obj:`[E, H]`."""
        s, t = self.score_halves(self.att_edge, h, g)
        return self.edge_updater(edge_index, s=s, t=t, hide=None)

    def set_sizes(
        self, edge_index: Tensor, num_nodes: int
    ) -> tuple[Tensor, Tensor]:
        r"""Returns :math:`|\mathcal{N}(i)|` and :math:`|\mathcal{E}(i)|`, each
        at least one.
        """
        src, dst = source_to_target(edge_index, self.flow)
        deg = degree(dst, num_nodes, dtype=torch.long)
        node_count = torch.ones_like(deg).index_add(
            0, dst, (src != dst).long()
        )
        return node_count, deg.clamp(min=1)

    def edge_update(
        self,
        s_i: Tensor,
        t: Tensor,
        hide: OptTensor,
        index: Tensor,
        dim_size: Optional[int],
    ) -> Tensor:
        score = F.leaky_relu(s_i + t, self.negative_slope)
        if hide is not None:
            score = score.masked_fill(hide.unsqueeze(1), float('-inf'))
        return softmax(score, index, num_nodes=dim_size)

    def message(self, h_j: OptTensor, g: OptTensor, alpha: Tensor) -> Tensor:
        value = g if h_j is None else h_j
        return alpha.unsqueeze(2) * value
