r"""Relations between edges: reverses, loops, and which ones meet."""

import torch
from torch import Tensor
from torch_geometric.utils import degree, scatter

from pyg_edgefeat.utils.arguments import check_size
from pyg_edgefeat.utils.checks import check_edge_index
from pyg_edgefeat.utils.sharing import shared  # Not for PyG.

MAX_PAIRS = 10_000_000


@shared  # Not for PyG.
def reverse_edges(edge_index: Tensor) -> Tensor:
    r"""Returns the position of each edge's reverse, or :obj:`-1` if it has
    none.

    Edges may come in any order. Parallel edges pair one-to-one, the
    :math:`r`-th copy of :math:`(i, j)` with the :math:`r`-th copy of
    :math:`(j, i)`, and a self-loop is its own reverse.

    Args:
        edge_index (torch.Tensor): The edge indices, each below :math:`2^{31}`.

    Examples:
        >>> reverse_edges(torch.tensor([[0, 1, 2, 1], [1, 2, 2, 0]]))
        tensor([ 3, -1,  2,  0])
    """
    src, dst = check_edge_index(edge_index, 2**31)
    key, order = (src * 2**31 + dst).sort(stable=True)
    wanted = (dst * 2**31 + src)[order]

    copy = _arange_like(key) - torch.searchsorted(key, key)
    position = torch.searchsorted(key, wanted) + copy
    found = position < key.size(0)
    position = position * found
    found = found & (key[position] == wanted)

    reverse = torch.where(found, order[position], -1)
    return torch.empty_like(order).scatter(0, order, reverse)


@shared  # Not for PyG.
def lacks_loop(edge_index: Tensor, num_nodes: int) -> Tensor:
    r"""Marks the nodes without a stored self-loop."""
    src, dst = edge_index[0], edge_index[1]
    return scatter((src == dst).long(), dst, dim_size=num_nodes) == 0


def line_graph(
    edge_index: Tensor,
    num_nodes: int,
    non_backtracking: bool = False,
    max_pairs: int = MAX_PAIRS,
    alternative: str = 'use a layer that passes edge messages through nodes',
) -> Tensor:
    r"""Returns the directed line graph: the pairs :math:`(m, k)` of edges such
    that :math:`m` ends where :math:`k` starts.

    The result has shape :obj:`[2, num_pairs]` and is sorted by :math:`k`, then
    :math:`m`. Edges are numbered as they come in :obj:`edge_index`.

    Args:
        edge_index (torch.Tensor): The edge indices.
        num_nodes (int): The number of nodes.
        non_backtracking (bool, optional): If set to :obj:`True`, leaves out
            the pairs in which :math:`m` is the reverse of :math:`k`, as given
            by :func:`reverse_edges`. (default: :obj:`False`)
        max_pairs (int, optional): Pairs are counted first, and more than this
            many are refused. (default: :obj:`10_000_000`)
        alternative (str, optional): What a refusal advises instead.
    """
    edge_index = check_edge_index(edge_index, num_nodes)
    src, dst = edge_index
    if non_backtracking:
        skip = reverse_edges(edge_index)
    else:
        skip = torch.full_like(src, -1)
    return torch.stack(
        _edges_into(src, skip, dst, num_nodes, max_pairs, alternative)
    )


def adjacent_edges(
    edge_index: Tensor,
    num_nodes: int,
    max_pairs: int = MAX_PAIRS,
    alternative: str = 'use a layer that passes edge messages through nodes',
) -> Tensor:
    r"""Returns the pairs :math:`(m, k)` of edges such that :math:`m` ends at
    either end of :math:`k`, and is :math:`k` itself or not its reverse.

    Where every edge is stored in both directions, this is the undirected line
    graph with self-loops: :math:`k` meets itself once, and once every edge
    with which it shares an end. The result has shape :obj:`[2, num_pairs]`
    and is sorted by :math:`k`. Pairs are counted first, and more than
    :obj:`max_pairs` are refused with the advice :obj:`alternative`.
    """
    edge_index = check_edge_index(edge_index, num_nodes)
    src, dst = edge_index
    # A loop has only one end. A spare node without edges replaces the other.
    is_loop = src == dst
    ends = torch.stack([src.masked_fill(is_loop, num_nodes), dst], dim=1)
    reverse = reverse_edges(edge_index).masked_fill(is_loop, -1)
    skip = torch.stack([reverse, torch.full_like(dst, -1)], dim=1)

    edge, end = _edges_into(
        ends.view(-1),
        skip.view(-1),
        dst,
        num_nodes + 1,
        max_pairs,
        alternative,
    )
    return torch.stack([edge, end // 2])


def _edges_into(
    nodes: Tensor,
    skip: Tensor,
    dst: Tensor,
    num_nodes: int,
    max_pairs: int,
    alternative: str,
) -> tuple[Tensor, Tensor]:
    r"""Lists for each :obj:`r` the edges that end at :obj:`nodes[r]`, without
    the edge :obj:`skip[r]` (one of them, or :obj:`-1`), as :obj:`(edge, r)`.
    """
    deg = degree(dst, num_nodes, dtype=torch.long)
    count = deg[nodes] - (skip >= 0).long()
    check_size(
        count.sum(), max_pairs, 'pairs of edges', 'max_pairs', alternative
    )

    # In `order`, the edges into a node are one run. Copy a run for each row.
    order = dst.argsort(stable=True)
    shift = (deg.cumsum(0) - deg)[nodes] - (count.cumsum(0) - count)
    row = torch.repeat_interleave(count)
    position = _arange_like(row) + shift[row]

    # Runs are in edge order, so from the skipped edge on, take the next one.
    skip = skip.masked_fill(skip < 0, dst.size(0))
    return order[position + (order[position] >= skip[row])], row


def _arange_like(vector: Tensor) -> Tensor:
    return torch.arange(vector.size(0), device=vector.device)
