"""Kernels of `ops.incident`."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.incident_attention import (  # noqa: F401
    incident_attention,
    incident_attention_backward,
)
from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, num_parts
from pyg_edgefeat.ops.cpu.memory import empty
from pyg_edgefeat.ops.cpu.neighbors import edge_sum
from pyg_edgefeat.ops.cpu.simd import LANES, load, store
from pyg_edgefeat.ops.cpu.topology import SOURCE, TARGET, ends, reverse
from pyg_edgefeat.ops.graph import Graph


def reverse_edges(graph: Graph) -> ndarray:
    return reverse(graph).astype(np.int64)


def non_backtracking_sum(
    graph: Graph, edge: ndarray, end: int = TARGET
) -> ndarray:
    out, sums = empty(*edge.shape), edge_sum(graph, edge, end)
    parts = num_parts(edge.size)
    _all_but_reverse(
        parts, ends(graph), 1 - end, reverse(graph), sums, edge, out
    )
    return out


def non_backtracking_sum_backward(
    grad: ndarray, needs: Sequence[bool], graph: Graph, edge: ndarray
) -> tuple:
    return (non_backtracking_sum(graph, grad, SOURCE),)


@Kernel
def _all_but_reverse(part, parts, edges, end, reverse, sums, edge, out):
    start, stop = even_share(part, parts, len(edges))
    for k in range(start, stop):
        for c in range(0, out.shape[1], LANES):
            result = load(sums, edges[k, end], c)
            if reverse[k] >= 0:
                result -= load(edge, reverse[k], c)
            store(result, out, k, c)
