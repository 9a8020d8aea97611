"""Kernels of `ops.diffusion`."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, num_parts
from pyg_edgefeat.ops.cpu.memory import Array, column_sums, empty, optional
from pyg_edgefeat.ops.cpu.neighbors import (
    AHEAD,
    edge_add,
    edge_sum,
    in_degree,
    sum_into,
)
from pyg_edgefeat.ops.cpu.shares import (  # noqa: F401
    diffuse,
    diffuse_backward,
    edge_shares,
    edge_shares_backward,
)
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, prefetch, total
from pyg_edgefeat.ops.cpu.topology import (
    EDGE,
    OTHER,
    SOURCE,
    TARGET,
    ends,
    node_share,
    sorted_by,
)
from pyg_edgefeat.ops.graph import Graph

# Numbers for each node or edge are columns here, as the other kernels want.


def symmetric_sum(
    graph: Graph, x: ndarray, weight: Array, bias: Array, loop: float
) -> tuple:
    weight = None if weight is None else weight[:, None]
    scale = (
        in_degree(graph)[:, None]
        if weight is None
        else edge_sum(graph, weight)
    )
    scale += loop
    np.divide(1, np.sqrt(scale), out=scale, where=scale != 0)
    scaled = _scaled(graph, scale, weight)
    own = loop * scale * scale if loop else None
    return _sum(graph, TARGET, x, scaled, own, bias), scale, scaled, own


def symmetric_sum_backward(
    grad: ndarray,
    needs: Sequence[bool],
    scale: ndarray,
    scaled: ndarray,
    own: Array,
    graph: Graph,
    x: ndarray,
    weight: Array,
    bias: Array,
    loop: float,
) -> tuple:
    d_weight = None
    if needs[1] and weight is not None:
        dots, own_dots = _scaled_dots(graph, grad, x, scale)
        pull = dots * weight[:, None]  # The gradient of a scale's logarithm.
        pull = edge_sum(graph, pull) + edge_sum(graph, pull, SOURCE)
        d_degree = (pull / 2 + loop * own_dots) * scale * -scale
        d_weight = edge_add(graph, d_degree, None, dots)[:, 0]
    d_x = needs[0] and _sum(graph, SOURCE, grad, scaled, own)
    return d_x, d_weight, needs[2] and column_sums(grad)


def node_graph_sum(
    graph: Graph, x: ndarray, gate: ndarray, bias: Array
) -> tuple:
    proper, scale, _ = _censnet_scales(graph)
    gate = gate[:, None] * proper
    scaled, own = _scaled(graph, scale, gate), edge_sum(graph, gate) * scale**2
    return _sum(graph, TARGET, x, scaled, own, bias), scaled, own


def node_graph_sum_backward(
    grad: ndarray,
    needs: Sequence[bool],
    scaled: ndarray,
    own: ndarray,
    graph: Graph,
    x: ndarray,
    *others: Array,
) -> tuple:
    (proper, scale, _), d_gate = _censnet_scales(graph), None
    if needs[1]:
        dots, own_dots = _scaled_dots(graph, grad, x, scale)
        d_gate = edge_add(graph, own_dots, None, dots, proper)[:, 0]
    d_x = needs[0] and _sum(graph, SOURCE, grad, scaled, own)
    return d_x, d_gate, needs[2] and column_sums(grad)


def line_graph_sum(graph: Graph, edge: ndarray, gate: ndarray) -> tuple:
    scale = _censnet_scales(graph)[2]
    sums = sum_into(graph, TARGET, scale, edge[:, None], EDGE)[:, 0]
    gated = sums * gate[:, None]
    return edge_add(graph, gated, gated, None, scale), sums


def line_graph_sum_backward(
    grad: ndarray,
    needs: Sequence[bool],
    sums: ndarray,
    graph: Graph,
    edge: ndarray,
    gate: ndarray,
) -> tuple:
    scale, rows = _censnet_scales(graph)[2], grad[:, None]
    d_gated = sum_into(graph, TARGET, scale, rows, EDGE)[:, 0]
    d_gated += sum_into(graph, SOURCE, scale, rows, EDGE)[:, 0]
    d_gate = np.einsum('nc,nc->n', d_gated, sums, out=empty(len(gate)))
    if not needs[0]:
        return None, d_gate
    d_gated *= gate[:, None]
    return edge_add(graph, d_gated, None, None, scale), d_gate


def _censnet_scales(graph: Graph) -> tuple[ndarray, ndarray, ndarray]:
    """1 for an edge that is no loop, and the scales of nodes and of edges."""
    if 'censnet' not in graph.memo:
        source, target = ends(graph).T
        proper = (source != target).astype(np.float32)[:, None]
        degree = edge_sum(graph, proper)
        count = edge_add(graph, degree, np.maximum(degree - 1, 0), None)
        edges = proper / np.sqrt(np.maximum(count, 1))
        graph.memo['censnet'] = proper, 1 / np.sqrt(degree + 1), edges
    return graph.memo['censnet']


def _scaled(graph: Graph, scale: ndarray, weight: Array) -> ndarray:
    """Each edge's weight, times the scales at its two ends."""
    out = empty(graph.num_edges, 1)
    _weigh(num_parts(len(out)), ends(graph), scale, optional(weight, 2), out)
    return out


def _sum(
    graph: Graph,
    end: int,
    x: ndarray,
    weight: ndarray,
    own: Array,
    bias: Array = None,
) -> ndarray:
    bias = None if bias is None else bias[None]
    return sum_into(graph, end, weight, x[:, None], bias=bias, own=own)[:, 0]


def _scaled_dots(
    graph: Graph, grad: ndarray, x: ndarray, scale: ndarray
) -> tuple[ndarray, ndarray]:
    """The gradients of the weights of edges and of own rows, unscaled."""
    out = empty(graph.num_edges, 1), empty(len(x), 1)
    parts = num_parts((graph.num_edges + len(x)) * max(x.shape[1], LANES))
    _dots(parts, *sorted_by(graph, TARGET), grad, x, scale, *out)
    return out


@Kernel
def _weigh(part, parts, edges, scale, weight, out):
    start, stop = even_share(part, parts, len(edges))
    for k in range(start, stop):
        both = scale[edges[k, SOURCE], 0] * scale[edges[k, TARGET], 0]
        out[k, 0] = both * weight[k, 0] if weight.size else both


@Kernel
def _dots(part, parts, ptr, entries, grad, x, scale, out, own):
    last = len(entries) - 1
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for p in range(ptr[i], ptr[i + 1] + 1):  # The last turn is its own.
            j = entries[p, OTHER] if p < ptr[i + 1] else i
            ahead = (
                entries[min(p + AHEAD // 2, last), OTHER] if p < last else i
            )
            result = full(0)
            for c in range(0, x.shape[1], LANES):
                prefetch(x, ahead, c)
                result += load(grad, i, c) * load(x, j, c)
            dot = scale[i, 0] * scale[j, 0] * total(result)
            if p < ptr[i + 1]:
                out[entries[p, EDGE], 0] = dot
            else:
                own[i, 0] = dot
