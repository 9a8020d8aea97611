from typing import Any

from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import VGAE
from torch_geometric.typing import Adj, OptTensor

from pyg_edgefeat.nn.fused import CensNetConv
from pyg_edgefeat.nn.fused.base import sharing_graphs


class CensNetVAE(VGAE):
    r"""The variational autoencoder from the `"Co-embedding of Nodes and Edges
    with Graph Neural Networks" <https://arxiv.org/abs/2010.13242>`_ paper.

    .. math::
        \boldsymbol{\mu}, \log \boldsymbol{\sigma} &=
        \mathrm{CensNet}(\mathbf{X}, \mathbf{A}, \mathbf{E}), \qquad
        \mathbf{z}_i \sim \mathcal{N}(\boldsymbol{\mu}_i,
        \mathrm{diag}(\boldsymbol{\sigma}_i^2))

        p(i \sim j) &= \mathrm{sigmoid}(\mathbf{z}_i^{\top} \mathbf{z}_j)

    It is a :class:`torch_geometric.nn.models.VGAE`: call
    :obj:`encode(x, edge_index, edge_attr)`, and minimize :meth:`recon_loss`
    plus :meth:`kl_loss` divided by the number of nodes. Hide both directions
    of held-out edges, and their features, from :meth:`encode`.

    .. note::
        The authors' code has no autoencoder. Our encoder follows their other
        models, with a node, an edge and a node layer, ReLU between them, and
        a unit diagonal, so that a node whose edges are all held out keeps its
        features.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to derive
            the size from the first input(s) to the forward method.
        hidden_channels (int): Size of each hidden node and edge sample.
        out_channels (int): Size of each latent vector.
        edge_dim (int): Edge feature dimensionality, or :obj:`-1` to derive it
            likewise.
        **kwargs (optional): Additional arguments of :class:`CensNetConv`.

    Shapes:
        - **input:**
          node features :math:`(|\mathcal{V}|, F_{in})`,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)`
        - **output:** latent vectors :math:`(|\mathcal{V}|, F_{out})` from
          :meth:`encode`
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        edge_dim: int,
        **kwargs: Any,
    ) -> None:
        kwargs = {'unit_diagonal': True, 'act': 'relu', **kwargs}
        hidden = CensNetConv(in_channels, hidden_channels, edge_dim, **kwargs)
        kwargs.update(act=None, update_edges=False)
        latent = CensNetConv(
            hidden_channels,
            2 * out_channels,
            hidden.edge_out_channels,
            **kwargs,
        )
        super().__init__(CensNetEncoder(hidden, latent))


class CensNetEncoder(Module):
    r"""Returns the mean and the log standard deviation of each node."""

    def __init__(self, hidden: CensNetConv, latent: CensNetConv) -> None:
        super().__init__()
        self.hidden = hidden
        self.latent = latent

    @sharing_graphs
    def forward(
        self, x: Tensor, edge_index: Adj, edge_attr: OptTensor = None
    ) -> tuple[Tensor, Tensor]:
        x, edge_attr = self.hidden(x, edge_index, edge_attr)
        mu, logstd = self.latent(x, edge_index, edge_attr)[0].chunk(2, dim=1)
        return mu, logstd
