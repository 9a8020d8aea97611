"""Kernels of `ops.edge_shares` and `ops.diffuse`."""

import math
from collections.abc import Sequence

from numpy import ndarray

from pyg_edgefeat.ops.cpu.functions import exp, leaky_relu, maximum, minimum
from pyg_edgefeat.ops.cpu.heads import head_dot, head_dot_backward
from pyg_edgefeat.ops.cpu.kernel import Kernel, inline, num_parts
from pyg_edgefeat.ops.cpu.memory import Array, empty, optional, zeros
from pyg_edgefeat.ops.cpu.neighbors import (
    AHEAD,
    edge_dot,
    edge_sum,
    neighbor_sum,
    sum_into,
)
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
    node_share,
    sorted_by,
)
from pyg_edgefeat.ops.graph import Graph

_PEAK, _SCALE = range(2)  # What is kept of each node, for backward.


def edge_shares(
    graph: Graph,
    weight: ndarray,
    x: Array,
    att: Array,
    slope: float,
    floor: float,
) -> tuple:
    score = None if x is None or att is None else head_dot(x[:, None], att)
    out = empty(*weight.shape)
    stats = empty(graph.num_targets, 2, weight.shape[1])
    args = *sorted_by(graph, TARGET), weight, optional(score, 2), float(slope)
    _shares(num_parts(len(out) * LANES), *args, float(floor), stats, out)
    return out, stats, score


def edge_shares_backward(
    grad: ndarray,
    needs: Sequence[bool],
    stats: ndarray,
    score: Array,
    graph: Graph,
    weight: ndarray,
    x: Array = None,
    att: Array = None,
    slope: float = 0.0,
    floor: float = 0.0,
) -> tuple:
    d_weight = empty(*weight.shape) if needs[0] else None
    d_z = None if score is None else zeros(len(weight), 1)
    args = *sorted_by(graph, TARGET), weight, optional(score, 2), float(slope)
    results = optional(d_weight, 2), optional(d_z, 2)
    _shares_backward(
        num_parts(len(grad) * LANES), *args, stats, grad, *results
    )
    if d_z is None or x is None or att is None:
        return d_weight, None, None
    d_score, d_x = empty(len(x), 2), empty(*x.shape)
    for end in SOURCE, TARGET:
        d_score[:, end] = edge_sum(graph, d_z, end)[:, 0]
    d_att = head_dot_backward(
        d_score, x[:, None], att, d_x[:, None], fill=True
    )
    return d_weight, d_x, d_att


def diffuse(graph: Graph, weight: ndarray, x: ndarray, floor: float) -> tuple:
    back = graph.reversed()
    shares, stats, _ = edge_shares(back, weight, None, None, 0.0, floor)
    middle = neighbor_sum(back, shares, x[:, None])
    return neighbor_sum(graph, weight, middle), shares, stats, middle


def diffuse_backward(
    grad: ndarray,
    needs: Sequence[bool],
    shares: ndarray,
    stats: ndarray,
    middle: ndarray,
    graph: Graph,
    weight: ndarray,
    x: ndarray,
    floor: float,
) -> tuple:
    back, d_weight = graph.reversed(), None
    d_middle = neighbor_sum(back, weight, grad)
    if needs[0]:
        d_shares = edge_dot(back, d_middle, x[:, None])
        d_weight = edge_shares_backward(
            d_shares, needs, stats, None, back, weight
        )[0]
        edge_dot(graph, grad, middle, d_weight)
    d_x = sum_into(graph, TARGET, shares, d_middle, heads=1)[:, 0]
    return d_weight, d_x


@inline
def _score(score, i, j):
    return full(score[j, SOURCE] + score[i, TARGET])


@inline
def _gain(score, i, j, slope, peak):
    """The factor by which attention multiplies an edge's weights."""
    if not score.size:
        return full(1)
    return exp(
        minimum(leaky_relu(_score(score, i, j), slope) - peak, full(10))
    )


@Kernel
def _shares(
    part, parts, ptr, entries, weight, score, slope, floor, stats, out
):
    last = len(entries) - 1
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for h in range(0, weight.shape[1], LANES):
            peak, norm = full(-math.inf), full(0)
            for p in range(ptr[i], ptr[i + 1] if score.size else 0):
                z = leaky_relu(_score(score, i, entries[p, OTHER]), slope)
                z = where(load(weight, entries[p, EDGE], h) > 0.0, z, peak)
                peak = maximum(z, peak)
            peak = where(peak > -math.inf, peak, 0.0)
            for p in range(ptr[i], ptr[i + 1]):
                prefetch(weight, entries[min(p + AHEAD, last), EDGE], h)
                prefetch(out, entries[min(p + AHEAD, last), EDGE], h)
                gain = _gain(score, i, entries[p, OTHER], slope, peak)
                norm += gain * load(weight, entries[p, EDGE], h)
            scale = 1.0 / where(norm > floor, norm, 1.0)
            for p in range(ptr[i], ptr[i + 1]):
                k, j = entries[p, EDGE], entries[p, OTHER]
                gain = _gain(score, i, j, slope, peak)
                store(gain * load(weight, k, h) * scale, out, k, h)
            store(peak, stats, i, _PEAK, h)
            store(scale, stats, i, _SCALE, h)


@Kernel
def _shares_backward(
    part, parts, ptr, entries, weight, score, slope, stats, grad, d_weight, d_z
):
    """Shares that were not divided are too small to matter in `mean`."""
    last = len(entries) - 1
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for h in range(0, weight.shape[1], LANES):
            peak, scale = load(stats, i, _PEAK, h), load(stats, i, _SCALE, h)
            mean = full(0)
            for p in range(ptr[i], ptr[i + 1]):
                prefetch(weight, entries[min(p + AHEAD, last), EDGE], h)
                prefetch(grad, entries[min(p + AHEAD, last), EDGE], h)
                k, j = entries[p, EDGE], entries[p, OTHER]
                share = _gain(score, i, j, slope, peak) * load(weight, k, h)
                mean += share * scale * load(grad, k, h)
            for p in range(ptr[i], ptr[i + 1]):
                k, j = entries[p, EDGE], entries[p, OTHER]
                result = _gain(score, i, j, slope, peak) * scale
                result *= load(grad, k, h) - mean
                if d_weight.size:
                    store(result, d_weight, k, h)
                if d_z.size:
                    result *= where(_score(score, i, j) > 0.0, 1.0, slope)
                    d_z[k, 0] += total(result * load(weight, k, h))
