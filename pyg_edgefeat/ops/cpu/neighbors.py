"""Kernels of `ops.neighbors`. Each op's backward is mostly the others."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.functions import add, exp, leaky_relu, prefetch_row
from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, inline, num_parts
from pyg_edgefeat.ops.cpu.memory import Array, empty, optional
from pyg_edgefeat.ops.cpu.simd import (
    LANES,
    full,
    load,
    prefetch,
    store,
    total,
    where,
)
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

AHEAD = 16  # How many edges ahead rows are fetched from memory.


def in_degree(graph: Graph) -> ndarray:
    ptr = sorted_by(graph, TARGET)[0]
    return np.subtract(ptr[1:], ptr[:-1], out=empty(len(ptr) - 1))


def neighbor_sum(
    graph: Graph, weight: Array, x: ndarray, bias: Array = None
) -> ndarray:
    return sum_into(graph, TARGET, weight, x, bias=bias)


def neighbor_sum_backward(
    grad: ndarray,
    needs: Sequence[bool],
    graph: Graph,
    weight: Array,
    x: ndarray,
) -> tuple:
    return (
        needs[0] and edge_dot(graph, grad, x),
        needs[1] and sum_into(graph, SOURCE, weight, grad, heads=x.shape[1]),
    )


def edge_dot(
    graph: Graph,
    target: ndarray,
    source: ndarray,
    into: Array = None,
    row: int = OTHER,
) -> ndarray:
    """Adds to `into`, if given. `row` is as in :func:`sum_into`."""
    out = empty(graph.num_edges, target.shape[1]) if into is None else into
    parts = num_parts(out.size * max(target.shape[2], LANES))
    edges = *sorted_by(graph, TARGET), row
    _dot(parts, *edges, target, source, into is not None, out)
    return out


def edge_dot_backward(
    grad: ndarray,
    needs: Sequence[bool],
    graph: Graph,
    target: ndarray,
    source: ndarray,
) -> tuple:
    heads = source.shape[1]
    return (
        needs[0] and neighbor_sum(graph, grad, source),
        needs[1] and sum_into(graph, SOURCE, grad, target, heads=heads),
    )


def edge_add(
    graph: Graph,
    target: Array,
    source: Array,
    edge: Array,
    scale: Array = None,
) -> ndarray:
    """`scale` is a column with a factor for each edge."""
    terms = [optional(term, 2) for term in (target, source, edge, scale)]
    channels = max(term.shape[1] for term in terms[:3])
    out = empty(graph.num_edges, channels)
    parts = num_parts(graph.num_edges * max(channels, LANES))
    _add(parts, ends(graph), *terms, out)
    return out


def edge_add_backward(
    grad: ndarray, needs: Sequence[bool], graph: Graph, *terms: Array
) -> tuple:
    return (
        needs[0] and edge_sum(graph, grad, TARGET),
        needs[1] and edge_sum(graph, grad, SOURCE),
        grad,
    )


def edge_sum(graph: Graph, edge: ndarray, end: int = TARGET) -> ndarray:
    return sum_into(graph, end, None, edge[:, None], EDGE)[:, 0]


def edge_sum_backward(
    grad: ndarray, needs: Sequence[bool], graph: Graph, edge: Array
) -> tuple:
    return (edge_add(graph, grad, None, None),)


def edge_softmax(graph: Graph, score: ndarray, slope: float) -> tuple:
    out = empty(*score.shape)
    parts = num_parts(graph.num_edges * LANES)
    _softmax(parts, *sorted_by(graph, TARGET), score, float(slope), out)
    return out, out


def edge_softmax_backward(
    grad: ndarray,
    needs: Sequence[bool],
    alpha: ndarray,
    graph: Graph,
    score: ndarray,
    slope: float,
    out: Array = None,
) -> tuple:
    out = empty(*score.shape) if out is None else out
    parts = num_parts(graph.num_edges * LANES)
    edges = sorted_by(graph, TARGET)
    _softmax_backward(parts, *edges, score, float(slope), alpha, grad, out)
    return (out,)


def sum_into(
    graph: Graph,
    end: int,
    weight: Array,
    x: ndarray,
    row: int = OTHER,
    heads: int = 0,
    bias: Array = None,
    own: Array = None,
) -> ndarray:
    """Sum into each edge's `end` the rows of `x` at its `EDGE` or `OTHER`.

    One head in `x` serves all heads, and `heads=1` sums them. `own` weighs
    each node's own row, like a loop.
    """
    ptr, entries = sorted_by(graph, end)
    width = (x if weight is None else weight).shape[1]
    out = empty(len(ptr) - 1, heads or width, x.shape[2])
    work = (len(entries) + len(ptr)) * width * max(x.shape[2], LANES)
    terms = optional(weight, 2), x, optional(bias, 2), optional(own, 2)
    kernel = _sum_rows if x.shape[2] >= 2 * LANES else _sum_vectors
    kernel(num_parts(work), ptr, entries, row, *terms, out)
    return out


def spread_to_edges(
    graph: Graph, weight: ndarray, target: ndarray, into: Array = None
) -> ndarray:
    """`sum over h of weight[k, h] * target[i, h]`, added to any `into`."""
    out = empty(len(weight), target.shape[2]) if into is None else into
    parts = num_parts(weight.size * max(target.shape[2], LANES))
    _spread(parts, ends(graph), weight, target, into is not None, out)
    return out


@Kernel
def _sum_rows(part, parts, ptr, entries, row, weight, x, bias, own, out):
    """An edge at a time, for long rows: its indices are read once."""
    last = len(entries) - 1
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for h in range(out.shape[1]):
            for c in range(0, x.shape[2], LANES):
                store(_initial(x, bias, own, i, h, c), out, i, h, c)
        for p in range(ptr[i], ptr[i + 1]):
            ahead = min(p + AHEAD // 2, last)
            prefetch_row(x[entries[ahead, row]])
            prefetch(weight, entries[ahead, EDGE], 0)
            k, j = entries[p, EDGE], entries[p, row]
            for h in range(max(x.shape[1], out.shape[1])):
                h_in, h_out = min(h, x.shape[1] - 1), min(h, out.shape[1] - 1)
                factor = full(weight[k, h]) if weight.size else full(1)
                for c in range(0, x.shape[2], LANES):
                    add(factor * load(x, j, h_in, c), out, i, h_out, c)


@inline
def _initial(x, bias, own, i, h, c):
    result = load(bias, h, c) if bias.size else full(0)
    return result + own[i, h] * load(x, i, h, c) if own.size else result


@Kernel
def _sum_vectors(part, parts, ptr, entries, row, weight, x, bias, own, out):
    """A vector at a time, for short rows: the sum stays in registers."""
    weighted, last = weight.size > 0, len(entries) - 1
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for h in range(max(x.shape[1], out.shape[1])):
            h_in, h_out = min(h, x.shape[1] - 1), min(h, out.shape[1] - 1)
            for c in range(0, x.shape[2], LANES):
                if h > h_out:
                    result = load(out, i, 0, c)
                else:
                    result = _initial(x, bias, own, i, h, c)
                for p in range(ptr[i], ptr[i + 1]):
                    ahead = min(p + AHEAD, last)
                    prefetch(x, entries[ahead, row], h_in, c)
                    prefetch(x, entries[ahead, row], h_in, c + LANES // 2)
                    value = load(x, entries[p, row], h_in, c)
                    if weighted:
                        prefetch(weight, entries[ahead, EDGE], h)
                        result += weight[entries[p, EDGE], h] * value
                    else:
                        result += value
                store(result, out, i, h_out, c)


@Kernel
def _dot(part, parts, ptr, entries, row, target, source, accumulate, out):
    last = len(entries) - 1
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for p in range(ptr[i], ptr[i + 1]):
            k, j = entries[p, EDGE], entries[p, row]
            prefetch_row(source[entries[min(p + AHEAD // 2, last), row]])
            prefetch(out, entries[min(p + AHEAD, last), EDGE], 0)
            for h in range(out.shape[1]):
                h_in = min(h, source.shape[1] - 1)
                result = full(0)
                for c in range(0, target.shape[2], LANES):
                    result += load(target, i, h, c) * load(source, j, h_in, c)
                dot = total(result)
                out[k, h] = out[k, h] + dot if accumulate else dot


@Kernel
def _add(part, parts, edges, target, source, edge, scale, out):
    start, stop = even_share(part, parts, len(edges))
    for k in range(start, stop):
        for c in range(0, out.shape[1], LANES):
            result = load(edge, k, c) if edge.size else full(0)
            if target.size:
                result += load(target, edges[k, TARGET], c)
            if source.size:
                result += load(source, edges[k, SOURCE], c)
            store(result * scale[k, 0] if scale.size else result, out, k, c)


@Kernel
def _spread(part, parts, edges, weight, target, accumulate, out):
    start, stop = even_share(part, parts, len(edges))
    for k in range(start, stop):
        for c in range(0, out.shape[1], LANES):
            result = load(out, k, c) if accumulate else full(0)
            for h in range(weight.shape[1]):
                result += weight[k, h] * load(target, edges[k, TARGET], h, c)
            store(result, out, k, c)


@Kernel
def _softmax(part, parts, ptr, entries, score, slope, out):
    last = len(entries) - 1
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for h in range(0, score.shape[1], LANES):
            top, norm = full(-math.inf), full(0)
            for p in range(ptr[i], ptr[i + 1]):
                ahead = entries[min(p + AHEAD, last), EDGE]
                prefetch(score, ahead, h)
                prefetch(out, ahead, h)
                z = leaky_relu(load(score, entries[p, EDGE], h), slope)
                top = where(z > top, z, top)
            for p in range(ptr[i], ptr[i + 1]):
                z = leaky_relu(load(score, entries[p, EDGE], h), slope)
                norm += exp(z - top)
            scale = 1.0 / norm
            for p in range(ptr[i], ptr[i + 1]):
                z = leaky_relu(load(score, entries[p, EDGE], h), slope)
                store(exp(z - top) * scale, out, entries[p, EDGE], h)


@Kernel
def _softmax_backward(
    part, parts, ptr, entries, score, slope, alpha, grad, out
):
    last = len(entries) - 1
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for h in range(0, score.shape[1], LANES):
            mean = full(0)
            for p in range(ptr[i], ptr[i + 1]):
                ahead = entries[min(p + AHEAD, last), EDGE]
                prefetch(alpha, ahead, h)
                prefetch(grad, ahead, h)
                prefetch(score, ahead, h)
                prefetch(out, ahead, h)
                k = entries[p, EDGE]
                mean += load(alpha, k, h) * load(grad, k, h)
            for p in range(ptr[i], ptr[i + 1]):
                k = entries[p, EDGE]
                result = load(alpha, k, h) * (load(grad, k, h) - mean)
                rises = load(score, k, h) > 0.0
                store(where(rises, result, result * slope), out, k, h)
