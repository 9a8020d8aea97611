"""Adapters from the edge input that a user has to the one a layer takes."""

from typing import Any, Literal, NamedTuple, Optional

import torch
from torch import Tensor
from torch.nn import Identity, Module, Sequential, Softmax, Softplus
from torch_geometric.nn import Linear

from pyg_edgefeat.nn.fused.rows import at_targets, membership, on_gpu
from pyg_edgefeat.utils import check_count

EdgeKind = Literal['weight', 'type', 'vector']


class Adapter(NamedTuple):
    """A conversion, and the width or the number of types that it gives."""

    module: Module
    size: int


class Embedding(torch.nn.Embedding):
    """On a GPU, PyTorch's own may sum the gradients of few types in no fixed
    order, and sorts the types in every call.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if on_gpu(input):
                types = membership(input, self.num_embeddings)
                return at_targets(types, self.weight)
        return torch.embedding(self.weight, input)


def to_weights(
    edge_dim: Optional[int], num_edge_types: Optional[int]
) -> Adapter:
    """Keeps weights, and learns a positive gate from anything else."""
    if edge_dim == 1:
        return Adapter(Identity(), 1)
    gate = learned_map(edge_dim, num_edge_types, 1)
    return Adapter(Sequential(gate, Softplus()), 1)


def to_types(
    edge_dim: Optional[int],
    num_edge_types: Optional[int],
    num_relations: Optional[int] = None,
) -> Adapter:
    """Keeps types, and learns a mixture of relations from anything else."""
    if num_edge_types is not None:
        if num_relations not in (None, num_edge_types):
            raise ValueError(
                f"Expected 'num_relations' to be left out, since each of the "
                f'{num_edge_types} edge types is a relation '
                f'(got {num_relations})'
            )
        return Adapter(Identity(), num_edge_types)
    size = 4 if num_relations is None else num_relations
    check_count('num_relations', size, minimum=2)  # One ignores the edges.
    logits = learned_map(edge_dim, None, size)
    return Adapter(Sequential(logits, Softmax(dim=-1)), size)


def to_vectors(
    edge_dim: Optional[int],
    num_edge_types: Optional[int],
    embedding_dim: Optional[int] = None,
) -> Adapter:
    """Keeps vectors and weights, and embeds types and lazy input."""
    if embedding_dim is None and edge_dim is not None and edge_dim > 0:
        return Adapter(Identity(), edge_dim)
    size = 16 if embedding_dim is None else embedding_dim
    check_count('embedding_dim', size)
    return Adapter(learned_map(edge_dim, num_edge_types, size), size)


ADAPTERS: dict[EdgeKind, Any] = {
    'weight': to_weights,
    'type': to_types,
    'vector': to_vectors,
}


def learned_map(
    edge_dim: Optional[int], num_edge_types: Optional[int], out_channels: int
) -> Module:
    """An embedding of types, or a linear map of weights or vectors."""
    if num_edge_types is not None:
        return Embedding(num_edge_types, out_channels)
    return Linear(edge_dim, out_channels)
