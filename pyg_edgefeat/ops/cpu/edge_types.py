"""Sort edges by type, for kernels with one matrix per type."""

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.kernel import Kernel, inline
from pyg_edgefeat.ops.cpu.topology import (
    EDGE,
    OTHER,
    node_share,
    sorted_by,
)
from pyg_edgefeat.ops.graph import Graph

NODE = 2  # A third column of `entries`: the node that they were sorted by.


def by_type(
    graph: Graph, end: int, edge_type: ndarray, num_types: int, parts: int
) -> tuple[ndarray, ndarray]:
    """Sort each part's edges by type, then by their `end`.

    A part's edges of type `r` are `entries[ptr[part, r]:ptr[part, r + 1]]`.
    """
    ptr = np.zeros((parts, num_types + 2), np.int64)
    entries = np.empty((graph.num_edges, 3), np.int32)
    types = np.empty(graph.num_edges, np.int32)
    _sort(parts, *sorted_by(graph, end), edge_type, types, ptr, entries)
    return ptr, entries


@Kernel
def _sort(part, parts, node_ptr, by_node, edge_type, types, ptr, entries):
    start, stop = node_share(part, parts, node_ptr)
    ptr, num_types = ptr[part], ptr.shape[1] - 2
    for p in range(node_ptr[start], node_ptr[stop]):
        r = edge_type[by_node[p, EDGE]]
        types[p] = r if 0 <= r < num_types else -1
    for p in range(node_ptr[start], node_ptr[stop]):
        if types[p] >= 0:
            ptr[types[p] + 2] += 1
    ptr[0] = ptr[1] = node_ptr[start]
    for r in range(num_types):
        ptr[r + 2] += ptr[r + 1]
    for i in range(start, stop):
        for p in range(node_ptr[i], node_ptr[i + 1]):
            if types[p] >= 0:
                slot = ptr[types[p] + 1]
                ptr[types[p] + 1] = slot + 1
                entries[slot, EDGE] = by_node[p, EDGE]
                entries[slot, OTHER] = by_node[p, OTHER]
                entries[slot, NODE] = i


@Kernel
def fill_scale(part, parts, ptr, entries, mean, scale):
    """Each edge's weight in the sum or mean over its pair of node and type."""
    for r in range(ptr.shape[1] - 2):
        p, stop = ptr[part, r], ptr[part, r + 1]
        while p < stop:
            after = _end_of_pair(entries, p, stop)
            for q in range(p, after):
                scale[entries[q, EDGE]] = 1 / (after - p) if mean else 1.0
            p = after


@inline
def _end_of_pair(entries: ndarray, p: int, stop: int) -> int:
    after = p + 1
    while after < stop and entries[after, NODE] == entries[p, NODE]:
        after += 1
    return after
