"""Check a graph's indices, and sort its edges by either endpoint.

Kernels read only the copies made here, so a later edit of the user's
`edge_index` cannot lead them out of bounds.
"""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, function, num_parts
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import MAX_ROWS

SOURCE, TARGET = 0, 1  # The columns of `ends`.
EDGE, OTHER = 0, 1  # The columns of `entries`.


def ends(graph: Graph) -> ndarray:
    """The checked source and target of each edge, as `[E, 2]`."""
    memo = graph.memo
    if 'ends' not in memo:
        if graph.flipped is not None:
            memo['ends'] = ends(graph.flipped)[:, ::-1].copy()
        else:
            memo['ends'] = _checked(graph)
    return memo['ends']


def sorted_by(graph: Graph, end: int) -> tuple[ndarray, ndarray]:
    """The edges in stable order of their `SOURCE` or their `TARGET`.

    Returns `ptr` and `entries`. Node `i` has `entries[ptr[i]:ptr[i + 1]]`,
    each of which holds the number of an `EDGE` and its `OTHER` endpoint.
    """
    if graph.flipped is not None:
        return sorted_by(graph.flipped, 1 - end)
    key = 'by_target' if end == TARGET else 'by_source'
    if key not in graph.memo:
        edges = ends(graph)
        nodes = graph.num_targets if end == TARGET else graph.num_sources
        parts = min(num_parts(len(edges)), len(edges) // (nodes + 1) + 1)
        slots = np.zeros((parts, nodes), np.int32)
        ptr, entries = np.empty(nodes + 1, np.int32), np.empty_like(edges)
        _count(parts, edges, end, slots)
        _scan(1, slots, ptr)
        _place(parts, edges, end, slots, entries)
        graph.memo[key] = ptr, entries
    return graph.memo[key]


def replace_loops(graph: Graph) -> tuple[Graph, ndarray | slice]:
    """The graph without its loops and then with one on each node.

    The second result selects the edges that stay.
    """
    if 'replace_loops' not in graph.memo:
        edges, counts = ends(graph), (graph.num_sources, graph.num_targets)
        proper = edges[:, SOURCE] != edges[:, TARGET]
        kept = slice(None) if proper.all() else proper.nonzero()[0]
        nodes = np.arange(min(counts), dtype=np.int32).repeat(2)
        pairs = edges.view(np.int64)[kept, 0], nodes.view(np.int64)
        edges = np.concatenate(pairs).view(np.int32).reshape(-1, 2)
        source, target = map(torch.from_numpy, edges.T)
        found = Graph(source, target, *counts)
        _check_size(found)
        found.memo['ends'] = edges
        graph.memo['replace_loops'] = found, kept
    return graph.memo['replace_loops']


def _check_size(graph: Graph) -> None:
    if (rows := graph.most_rows()) > MAX_ROWS:
        raise ValueError(
            f'Expected at most {MAX_ROWS} nodes and edges (got {rows})'
        )


def _checked(graph: Graph) -> ndarray:
    index = _as_array(graph.source), _as_array(graph.target)
    if index[0].shape != index[1].shape:
        raise ValueError('Sources and targets differ in number')
    counts = graph.num_sources, graph.num_targets
    _check_size(graph)
    out = np.empty((graph.num_edges, 2), np.int32)
    parts = num_parts(graph.num_edges)
    bad = np.empty(parts, np.bool_)
    _narrow(parts, *index, *counts, out, bad)
    if True in bad.tolist():
        for nodes, count in zip(index, counts, strict=True):
            for node in nodes[(nodes < 0) | (nodes >= count)][:1]:
                raise IndexError(
                    f"'edge_index' holds the index {node}, but there are "
                    f'{count} nodes, so it must lie in [0, {count - 1}]'
                )
    return out


def _as_array(index: Tensor) -> ndarray:
    return np.ascontiguousarray(index.numpy(force=True), np.int64)


def reverse(graph: Graph) -> ndarray:
    """Each edge's reverse or -1, paired as `utils.reverse_edges` does."""
    if 'reverse' not in graph.memo:
        nodes, edges = graph.num_targets, graph.num_edges
        if graph.num_sources != nodes:
            raise ValueError('Edges of a bipartite graph have no reverse')
        parts = min(num_parts(4 * edges), edges // (nodes + 1) + 1)
        first = np.full((parts, nodes), -1, np.int32)
        following, out = np.empty((2, edges), np.int32)
        sides = *sorted_by(graph, TARGET), *sorted_by(graph, SOURCE)
        _pair(parts, *sides, first, following, out)
        graph.memo['reverse'] = out
    return graph.memo['reverse']


@function
def node_share(part: int, parts: int, ptr: ndarray) -> tuple[int, int]:
    """The start and stop of a part's nodes, for equal nodes plus edges."""
    start, stop = even_share(part, parts, len(ptr) - 1 + ptr[-1])
    return _node_after(ptr, start), _node_after(ptr, stop)


@function
def _node_after(ptr: ndarray, work: int) -> int:
    low, high = 0, len(ptr) - 1
    while low < high:
        middle = (low + high) // 2
        if middle + ptr[middle] < work:
            low = middle + 1
        else:
            high = middle
    return low


@Kernel
def _narrow(part, parts, source, target, num_sources, num_targets, out, bad):
    start, stop = even_share(part, parts, len(out))
    source, target, out = source[start:stop], target[start:stop], out[start:]
    outside = False
    for k in range(len(source)):
        j, i = source[k], target[k]
        outside |= (j < 0) | (j >= num_sources) | (i < 0) | (i >= num_targets)
        out[k, SOURCE], out[k, TARGET] = j, i
    bad[part] = outside


@Kernel
def _count(part, parts, edges, end, slots):
    start, stop = even_share(part, parts, len(edges))
    for k in range(start, stop):
        slots[part, edges[k, end]] += 1


@Kernel
def _scan(part, parts, slots, ptr):
    """Turn each part's count at each node into the first slot it may fill."""
    ptr[0] = filled = 0
    for i in range(slots.shape[1]):
        for other in range(len(slots)):
            slots[other, i], filled = filled, filled + slots[other, i]
        ptr[i + 1] = filled


@Kernel
def _place(part, parts, edges, end, slots, entries):
    start, stop = even_share(part, parts, len(edges))
    for k in range(start, stop):
        i = edges[k, end]
        slot = slots[part, i]
        slots[part, i] = slot + 1
        entries[slot, EDGE], entries[slot, OTHER] = k, edges[k, 1 - end]


@Kernel
def _pair(part, parts, in_ptr, ins, out_ptr, outs, first, following, reverse):
    """At each node, queue the out-edges by target for the in-edges to take."""
    first = first[part]
    start, stop = node_share(part, parts, in_ptr)
    for i in range(start, stop):
        for p in range(out_ptr[i + 1] - 1, out_ptr[i] - 1, -1):
            following[p], first[outs[p, OTHER]] = first[outs[p, OTHER]], p
        for p in range(in_ptr[i], in_ptr[i + 1]):
            head = first[ins[p, OTHER]]
            reverse[ins[p, EDGE]] = -1 if head < 0 else outs[head, EDGE]
            if head >= 0:
                first[ins[p, OTHER]] = following[head]
        for p in range(out_ptr[i], out_ptr[i + 1]):
            first[outs[p, OTHER]] = -1
