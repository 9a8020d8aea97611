"""Kernels of `ops.readout`."""

import math
from collections.abc import Sequence

from numpy import ndarray

from pyg_edgefeat.ops.cpu.functions import add, maximum
from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, num_parts
from pyg_edgefeat.ops.cpu.memory import empty
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, store, where
from pyg_edgefeat.ops.cpu.topology import (
    EDGE,
    TARGET,
    ends,
    node_share,
    sorted_by,
)
from pyg_edgefeat.ops.graph import Graph

_SUM, _MAX = range(2)


def sum_and_max(graph: Graph, edge: ndarray) -> tuple:
    out = empty(graph.num_targets, 2, edge.shape[1])
    ties = empty(graph.num_targets, edge.shape[1])
    _reduce(num_parts(edge.size), *sorted_by(graph, TARGET), edge, out, ties)
    return out, out[:, _MAX].copy(), ties


def sum_and_max_backward(
    grad: ndarray,
    needs: Sequence[bool],
    best: ndarray,
    ties: ndarray,
    graph: Graph,
    edge: ndarray,
) -> tuple:
    out, share = empty(*edge.shape), grad[:, _MAX] / ties
    _spread(num_parts(edge.size), ends(graph), edge, best, grad, share, out)
    return (out,)


@Kernel
def _reduce(part, parts, ptr, entries, edge, out, ties):
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        lowest = -math.inf if ptr[i] < ptr[i + 1] else 0.0
        for c in range(0, edge.shape[1], LANES):
            store(full(0), out, i, _SUM, c)
            store(full(lowest), out, i, _MAX, c)
            store(full(0), ties, i, c)
        for first in range(ptr[i], ptr[i + 1], 64):  # Rows stay in cache.
            for c in range(0, edge.shape[1], LANES):
                best, count = load(out, i, _MAX, c), load(ties, i, c)
                result = full(0)
                for p in range(first, min(first + 64, ptr[i + 1])):
                    x = load(edge, entries[p, EDGE], c)
                    count = where(x > best, 0.0, count)
                    best = maximum(x, best)
                    count += where(x == best, 1.0, 0.0)
                    result += x
                add(result, out, i, _SUM, c)
                store(best, out, i, _MAX, c)
                store(count, ties, i, c)


@Kernel
def _spread(part, parts, edges, edge, best, grad, share, out):
    start, stop = even_share(part, parts, len(edges))
    for k in range(start, stop):
        i = edges[k, TARGET]
        for c in range(0, edge.shape[1], LANES):
            wins = load(edge, k, c) == load(best, i, c)
            result = where(wins, load(share, i, c), 0.0)
            store(result + load(grad, i, _SUM, c), out, k, c)
