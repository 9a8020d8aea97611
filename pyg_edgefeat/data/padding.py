"""Batches of a few fixed sizes, cut with no wait for the device."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_edgefeat.data.graphs import Graphs, take

_SLACK, _GROWTH = 1.1, 1.25  # The least size over the mean, and the next.
_CROWDING = 4  # Padding nodes get at most this many times the mean degree.


class Size(NamedTuple):
    r"""The rows of a batch, which a padded one has in different numbers."""

    nodes: int
    edges: int


class Padded(NamedTuple):
    r"""A padded batch, and which of its nodes and edges are real."""

    graphs: Graphs
    is_node: Tensor
    is_edge: Tensor


def padded_size(size: Size, mean_nodes: float, mean_edges: float) -> Size:
    r"""Returns the least of the fixed sizes that holds a batch, with enough
    spare nodes to spread the spare edges over.
    """
    degree = _padding_degree(mean_nodes, mean_edges)
    for step in itertools.count():
        scale = _SLACK * _GROWTH**step
        nodes = 8 * math.ceil(scale * mean_nodes / 8)
        edges = 8 * math.ceil(scale * mean_edges / 8) + 4
        if 0 <= edges - size.edges < degree * (nodes - size.nodes):
            break
    return Size(nodes, edges)


def highest_degree(
    graphs: Graphs, mean_nodes: float, mean_edges: float
) -> int:
    r"""Returns a bound on the edges into, and out of, any padded node."""
    real = (int(end.bincount(minlength=1).max()) for end in graphs.edge_index)
    return max(*real, math.ceil(_padding_degree(mean_nodes, mean_edges)))


def _padding_degree(mean_nodes: float, mean_edges: float) -> float:
    return _CROWDING * max(mean_edges / mean_nodes, 1)


def pad(graphs: Graphs, ids: Tensor, size: Size) -> Padded:
    r"""Returns the graphs :obj:`ids`, padded to :obj:`size`.

    An id of -1 stands for an empty graph, and the last id must be one. That
    graph gets the padding: a ring of nodes, apart from the real ones, whose
    rows repeat the inputs of the first node and edge and have no labels.
    """
    node, batch, shift, is_node = _rows(graphs.ptr['node'], ids, size.nodes)
    edge, owner, _, is_edge = _rows(graphs.ptr['edge'], ids, size.edges)
    edge = graphs.order['edge'].index_select(0, edge)

    real = graphs.edge_index.index_select(1, edge) - shift[owner]
    first = is_node.sum()
    ring = torch.arange(size.edges + 1, device=ids.device)
    ring = first + ring % (size.nodes - first)
    edge_index = real.where(is_edge, torch.stack([ring[:-1], ring[1:]]))

    assert graphs.y is not None
    rows, is_real = {
        'graph': (ids, ids >= 0),
        'node': (node, is_node),
        'edge': (edge, is_edge),
    }[graphs.unit]
    batched = replace(
        graphs,
        nodes=take(graphs.nodes, node),
        edges=take(graphs.edges, edge),
        edge_index=edge_index,
        batch=batch,
        num_graphs=len(ids),
        y=graphs.y[rows].where(is_real.unsqueeze(1), torch.nan),
    )
    return Padded(batched, is_node, is_edge)


def _rows(ptr: Tensor, ids: Tensor, size: int) -> tuple[Tensor, ...]:
    """`join_ranges` up to `size` with row 0, and which rows are real."""
    stop = ptr[ids + 1]
    ends = (stop - ptr[ids]).clamp(min=0).cumsum(0)
    shift, row = stop - ends, torch.arange(size, device=ids.device)
    owner = torch.searchsorted(ends[:-1], row, right=True)
    is_real = row < ends[-1]
    return (row + shift[owner]) * is_real, owner, shift, is_real
