"""RGCN and FiLM on edges that are mixtures of relations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import FiLMConv, MessagePassing, RGCNConv

from pyg_edgefeat import ops
from pyg_edgefeat.nn.factory.bipartite import Nodes
from pyg_edgefeat.nn.fused import why_not_fused
from pyg_edgefeat.nn.fused.rgcn_conv import relation_weights
from pyg_edgefeat.nn.fused.rows import at_targets, sum_rows
from pyg_edgefeat.utils import check_choice


class RelationMixture(MessagePassing):
    r"""Calls a relational layer on types, or on shares of each relation.

    An edge with shares :math:`p_r` sends :math:`p_r` times its message under
    each relation :math:`r`. The mean divides by the sum of the shares that
    reach a node, or by 1 if that is more, so one-hot shares give the layer's
    own result.

    Types go to the layer itself, unless an explainer or a compiler would meet
    PyG's code there. That splits the edges by type, which defeats both.

    Args:
        aggr: ``'mean'`` or ``'sum'``.
    """

    def __init__(self, aggr: str) -> None:
        check_choice(aggr, 'aggr', ['mean', 'sum', 'add'])
        super().__init__(aggr='sum', node_dim=0)
        self.mean = aggr == 'mean'

    def forward(
        self, conv: Any, x: Nodes, edge_index: Tensor, edge_attr: Tensor
    ) -> Tensor:
        typed = not edge_attr.is_floating_point()
        inputs = x, edge_index, edge_attr
        traced = torch.compiler.is_compiling() and why_not_fused(conv, *inputs)
        if typed and not self.explain and not traced:
            return conv(*inputs)

        x_src, x_dst = (x, x) if isinstance(x, Tensor) else x
        terms = self.node_terms(conv, x_src, x_dst)  # Each [N, R, *].
        size = (x_src.size(0), x_dst.size(0))
        share = edge_attr
        if typed:  # Each pair of a node and a relation becomes a node.
            num = conv.num_relations
            edge_index = edge_index * num + edge_attr
            terms = [term.flatten(0, 1).unsqueeze(1) for term in terms]
            share = x_src.new_ones(edge_attr.size(0), 1)
            size = (size[0] * num, size[1] * num)

        if self.mean:
            graph = ops.Graph.of(edge_index, *size)
            total = sum_rows(graph, share).clamp(min=1)
            share = share / at_targets(graph, total)
        out = self.send(conv, edge_index, terms, share, size)
        out = out.reshape(x_dst.size(0), conv.num_relations, conv.out_channels)
        return out.sum(dim=1) + self.root_term(conv, x_dst)

    def node_terms(
        self, conv: Any, x_src: Tensor, x_dst: Tensor
    ) -> list[Tensor]:
        """What messages need from the nodes, under every relation."""
        raise NotImplementedError

    def send(
        self,
        conv: Any,
        edge_index: Tensor,
        terms: list[Tensor],
        share: Tensor,
        size: tuple[int, int],
    ) -> Tensor:
        """Sums the messages of each relation."""
        raise NotImplementedError

    def root_term(self, conv: Any, x: Tensor) -> Any:
        """What a node adds to its messages."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f'{type(self).__name__}(mean={self.mean})'


class RGCNMixture(RelationMixture):
    r""":class:`RelationMixture` for :class:`~torch_geometric.nn.RGCNConv`."""

    def node_terms(
        self, conv: RGCNConv, x_src: Tensor, x_dst: Tensor
    ) -> list[Tensor]:
        return [torch.einsum('ni,rio->nro', x_src, relation_weights(conv))]

    def send(
        self,
        conv: RGCNConv,
        edge_index: Tensor,
        terms: list[Tensor],
        share: Tensor,
        size: tuple[int, int],
    ) -> Tensor:
        # propagate_type: (x: Tensor, share: Tensor)
        return self.propagate(edge_index, x=terms[0], share=share, size=size)

    def message(self, x_j: Tensor, share: Tensor) -> Tensor:
        return share.unsqueeze(2) * x_j

    def root_term(self, conv: RGCNConv, x: Tensor) -> Any:
        out = 0 if conv.root is None else x @ conv.root
        return out if conv.bias is None else out + conv.bias


class FiLMMixture(RelationMixture):
    r""":class:`RelationMixture` for :class:`~torch_geometric.nn.FiLMConv`."""

    def node_terms(
        self, conv: FiLMConv, x_src: Tensor, x_dst: Tensor
    ) -> list[Tensor]:
        h = torch.stack([lin(x_src) for lin in conv.lins], dim=1)
        film = torch.stack([film(x_dst) for film in conv.films], dim=1)
        return [h, film]

    def send(
        self,
        conv: FiLMConv,
        edge_index: Tensor,
        terms: list[Tensor],
        share: Tensor,
        size: tuple[int, int],
    ) -> Tensor:
        beta, gamma = terms[1].chunk(2, dim=-1)
        return self.propagate(
            edge_index,
            x=terms[0],
            beta=beta,
            gamma=gamma,
            share=share,
            act=conv.act,
            size=size,
        )

    def message(
        self,
        x_j: Tensor,
        beta_i: Tensor,
        gamma_i: Tensor,
        share: Tensor,
        act: Callable,
    ) -> Tensor:
        out = torch.addcmul(beta_i, gamma_i, x_j)
        return share.unsqueeze(2) * act(out.flatten(0, 1)).view_as(out)

    def root_term(self, conv: FiLMConv, x: Tensor) -> Tensor:
        beta, gamma = conv.film_skip(x).chunk(2, dim=-1)
        return conv.act(gamma * conv.lin_skip(x) + beta)
