"""Kernels of `ops.relations`.

Neighbours are pooled for each pair of node and type that occurs, a tile of
pairs at a time, and each tile is multiplied by its type's matrix. The input's
gradient is the same on the reversed graph, with transposed matrices.
"""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.edge_types import NODE, by_type, fill_scale
from pyg_edgefeat.ops.cpu.functions import add
from pyg_edgefeat.ops.cpu.gemm import TILE, copy_row, gemm
from pyg_edgefeat.ops.cpu.kernel import Kernel, num_parts
from pyg_edgefeat.ops.cpu.memory import copy, empty, optional, sum_parts, zeros
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, prefetch, store
from pyg_edgefeat.ops.cpu.topology import (
    EDGE,
    OTHER,
    SOURCE,
    TARGET,
)
from pyg_edgefeat.ops.graph import Graph


def typed_sum(
    graph: Graph, edge_type: ndarray, x: ndarray, weight: ndarray, mean: bool
) -> tuple[ndarray, ndarray]:
    scale = empty(graph.num_edges)
    out = zeros(graph.num_targets, weight.shape[2])
    parts = num_parts(graph.num_edges * sum(weight.shape[1:]))
    edges = by_type(graph, TARGET, edge_type, len(weight), parts)
    fill_scale(parts, *edges, bool(mean), scale)
    _run(parts, edges, scale, x, weight, out, None, None)
    return out, scale


def typed_sum_backward(
    grad: ndarray,
    needs: Sequence[bool],
    scale: ndarray,
    graph: Graph,
    edge_type: ndarray,
    x: ndarray,
    weight: ndarray,
    mean: bool,
) -> tuple:
    work = graph.num_edges * sum(weight.shape[1:])
    parts = num_parts(work)
    if needs[2]:  # Each part clears and sums a gradient of all the matrices.
        parts = min(parts, 2 + work // max(weight.size, 1))
    edges = by_type(graph, SOURCE, edge_type, len(weight), parts)
    d_x = zeros(*x.shape) if needs[1] else None
    d_weights = zeros(parts, *weight.shape) if needs[2] else None
    _run(
        parts,
        edges,
        scale,
        grad,
        copy(weight.swapaxes(1, 2)),
        d_x,
        x,
        d_weights,
    )
    return None, d_x, None if d_weights is None else sum_parts(d_weights)


def _run(
    parts: int,
    edges: tuple[ndarray, ndarray],
    scale: ndarray,
    x: ndarray,
    weight: ndarray,
    out: ndarray | None,
    own: ndarray | None,
    outer: ndarray | None,
) -> None:
    tiles = [empty(parts, TILE, width) for width in weight.shape[1:]]
    nodes = np.empty((parts, TILE), np.int32)
    results = optional(out, 2), optional(own, 2), optional(outer, 4)
    _multiply(parts, *edges, scale, x, weight, nodes, *tiles, *results)


@Kernel
def _multiply(
    part, parts, ptr, entries, scale, x, weight, nodes, pooled, rows,
    out, own, outer,
):  # fmt: skip
    """`out[i] += pooled @ weight[r]`, and `outer[r] += own[i].T @ pooled`."""
    nodes, pooled, rows = nodes[part], pooled[part], rows[part]
    for r in range(len(weight)):
        p, stop = ptr[part, r], ptr[part, r + 1]
        while p < stop:
            first, count = p, 0
            while p < stop:
                if p == first or entries[p, NODE] != entries[p - 1, NODE]:
                    if count == TILE:
                        break
                    nodes[count] = entries[p, NODE]
                    for c in range(0, rows.shape[1], 16):
                        if out.size:
                            prefetch(out, nodes[count], c)
                        if outer.size:
                            prefetch(own, nodes[count], c)
                    count += 1
                    for c in range(0, x.shape[1], LANES):
                        store(full(0), pooled, count - 1, c)
                ahead = min(p + 12, stop - 1)
                prefetch(scale, entries[ahead, EDGE])
                for c in range(0, x.shape[1], 16):
                    prefetch(x, entries[ahead, OTHER], c)
                factor = scale[entries[p, EDGE]]
                for c in range(0, x.shape[1], LANES):
                    value = factor * load(x, entries[p, OTHER], c)
                    add(value, pooled, count - 1, c)
                p += 1
            if out.size:
                for t in range(count):
                    copy_row(out, nodes[t], rows, t)
                gemm(pooled[:count], weight[r], rows[:count], True)
                for t in range(count):
                    copy_row(rows, t, out, nodes[t])
            if outer.size:
                for t in range(count):
                    copy_row(own, nodes[t], rows, t)
                gemm(rows[:count].T, pooled[:count], outer[part, r], True)
