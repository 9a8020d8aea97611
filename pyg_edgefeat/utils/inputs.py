r"""Turns what a layer is called with into plain, checked tensors."""

from typing import Any, Optional, Union

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor, PairTensor, SparseTensor
from torch_geometric.utils import is_sparse, to_edge_index

from pyg_edgefeat.utils.checks import (
    check_edge_index,
    check_features,
    check_pair,
)
from pyg_edgefeat.utils.sharing import shared  # Not for PyG.


def layer_input(
    layer: Any,
    x: Tensor,
    edge_index: Adj,
    edge_attr: OptTensor,
) -> tuple[Tensor, Tensor, Tensor]:
    r"""Returns the input of a layer that works on one set of nodes, in plain
    form. A bipartite pair is refused with the layer's name.

    Args:
        layer (torch.nn.Module): The layer, with the attributes
            :obj:`in_channels`, :obj:`edge_dim` and :obj:`flow`. Features are
            converted to the type of its parameters.
        x (torch.Tensor): The node features.
        edge_index (torch.Tensor or SparseTensor): The edges, in any form that
            :func:`plain_edges` takes.
        edge_attr (torch.Tensor, optional): The edge features.
    """
    refuse_pair(layer, x, 'x')
    (x, _), edge_index, edge_attr = bipartite_input(
        layer, x, edge_index, edge_attr
    )
    return x, edge_index, edge_attr


def bipartite_input(
    layer: Any,
    x: Union[Tensor, PairTensor],
    edge_index: Adj,
    edge_attr: OptTensor,
) -> tuple[PairTensor, Tensor, Tensor]:
    r"""Returns the input of a layer that takes bipartite graphs too, in plain
    form, given its :obj:`in_channels`, :obj:`edge_dim` and :obj:`flow`.

    Node features come back as a pair: those of the nodes that send messages,
    and those of the nodes that receive them, whatever the :obj:`flow`.
    """
    dtype = parameter_dtype(layer)
    src_channels, dst_channels = channel_pair(layer.in_channels)

    num_nodes: Union[int, tuple[int, int]]
    if isinstance(x, (tuple, list)):
        x_src, x_dst = check_pair(x, src_channels, dst_channels, dtype)
        num_nodes = (x_src.size(0), x_dst.size(0))
    else:
        x_src = check_features(x, 'x', None, src_channels, dtype, 'node')
        x_dst = check_features(x_src, 'x', None, dst_channels, dtype, 'node')
        num_nodes = x_src.size(0)

    edge_index, edge_attr = plain_edges(
        edge_index, edge_attr, num_nodes, layer.flow
    )
    edge_attr = check_features(
        edge_attr, 'edge_attr', edge_index.size(1), layer.edge_dim, dtype
    )
    return (x_src, x_dst), edge_index, edge_attr


def refuse_pair(layer: torch.nn.Module, value: Any, name: str) -> None:
    r"""Refuses a bipartite pair as the argument :obj:`name` of a layer."""
    if isinstance(value, (tuple, list)):
        raise ValueError(
            f"'{type(layer).__name__}' does not support bipartite graphs: "
            f"expected a single '{name}' (got a {type(value).__name__})"
        )


def plain_edges(
    edge_index: Adj,
    edge_attr: OptTensor,
    num_nodes: Union[int, tuple[int, int]],
    flow: str = 'source_to_target',
) -> tuple[Tensor, OptTensor]:
    r"""Returns edges as a checked :obj:`[2, num_edges]` tensor, to be read
    with the same :obj:`flow`, and their features, which are not checked.

    Args:
        edge_index (torch.Tensor or SparseTensor): A tensor of indices, an
            :class:`~torch_geometric.EdgeIndex`, or the *transposed* adjacency
            matrix as a :class:`torch.sparse.Tensor` or
            :class:`torch_sparse.SparseTensor`. The edges of a matrix are in
            the order in which it stores them.
        edge_attr (torch.Tensor, optional): The edge features. If :obj:`None`,
            the values of a sparse matrix take their place.
        num_nodes (int or (int, int)): The number of nodes, or the numbers of
            nodes that send and that receive messages.
        flow (str, optional): The direction of message passing.
            (default: :obj:`"source_to_target"`)
    """
    if isinstance(edge_index, EdgeIndex):
        edge_index = edge_index.as_tensor()
    elif is_sparse(edge_index):
        _check_matrix(edge_index, num_nodes, flow)
        edge_index, edge_attr = _stored_entries(edge_index, edge_attr)

    if isinstance(num_nodes, tuple):
        num_nodes = flow_size(*num_nodes, flow)
    return check_edge_index(edge_index, num_nodes), edge_attr


def parameter_dtype(module: torch.nn.Module) -> torch.dtype:
    r"""Returns the type of a module's parameters. If it lists none, as in a
    :class:`~torch.nn.DataParallel` replica, that is the default type.
    """
    for parameter in module.parameters():
        return parameter.dtype
    return torch.get_default_dtype()


@shared  # Not for PyG.
def source_to_target(edge_index: Tensor, flow: str) -> Tensor:
    r"""Returns the edges with senders in row 0 and receivers in row 1."""
    return edge_index if flow == 'source_to_target' else edge_index.flip(0)


def flow_size(num_src: int, num_dst: int, flow: str) -> tuple[int, int]:
    r"""Returns the :obj:`size` argument of :meth:`MessagePassing.propagate`
    for :obj:`num_src` senders and :obj:`num_dst` receivers.
    """
    if flow == 'source_to_target':
        return num_src, num_dst
    return num_dst, num_src


def channel_pair(channels: Union[int, tuple[int, int]]) -> tuple[int, int]:
    r"""Returns :obj:`in_channels` as the widths of senders and receivers."""
    if isinstance(channels, (tuple, list)):
        return channels[0], channels[1]
    return channels, channels


def _check_matrix(
    adj_t: Adj, num_nodes: Union[int, tuple[int, int]], flow: str
) -> None:
    if flow != 'source_to_target':
        raise ValueError(
            f"Expected flow='source_to_target' with a sparse matrix as "
            f"'edge_index' (got flow='{flow}'). Transpose the matrix instead"
        )
    num_src, num_dst = channel_pair(num_nodes)
    if adj_t.size(0) != num_dst or adj_t.size(1) != num_src:
        raise ValueError(
            f"Expected 'edge_index' to be a transposed adjacency matrix of "
            f'shape [{num_dst}, {num_src}] '
            f'(got [{adj_t.size(0)}, {adj_t.size(1)}])'
        )


def _stored_entries(
    adj_t: Adj, edge_attr: OptTensor
) -> tuple[Tensor, Optional[Tensor]]:
    if isinstance(adj_t, SparseTensor):
        row, col, value = adj_t.coo()
        index = torch.stack([row, col])
    elif adj_t.layout == torch.sparse_coo and not adj_t.is_coalesced():
        # Coalescing would reorder the edges and merge parallel ones.
        if edge_attr is None and adj_t.requires_grad:
            raise ValueError(
                "Expected 'edge_index' to be coalesced, since its values need "
                "a gradient (got an uncoalesced matrix). Call 'coalesce()', "
                "or pass the values as 'edge_attr'"
            )
        index, value = adj_t._indices(), adj_t._values()
    else:
        index, value = to_edge_index(adj_t)
    return index.flip(0), value if edge_attr is None else edge_attr
