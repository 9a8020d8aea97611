"""Kernels of `ops.incident_attention`, in O(E log d) time.

An edge with query `s` attends, at each of its two ends, to the keys `t` of
the edges into that node. `exp(LeakyReLU(s + t))` is `exp(s) exp(t)` where
`t > -s`, and `exp(slope s) exp(slope t)` elsewhere. So with a node's edges
sorted by key, one binary search splits them, and two running sums answer:

    below[p] = sum over m < p of exp(slope (t[m] - t[p - 1])) value[m]
    above[p] = sum over m >= p of exp(t[m] - t[-2]) value[m]

No exponent is positive. An edge must skip its own reverse, which is done by
subtraction. That would cancel if the reverse held most of the weight, so the
edge with the top key stays out of the sums and is added on its own.

Backward is the adjoint: gradients drop into a bucket at their split, and the
running sums go the other way.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.functions import add, prefetch_row
from pyg_edgefeat.ops.cpu.kernel import Kernel, inline, num_parts
from pyg_edgefeat.ops.cpu.memory import empty, sum_parts
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, store, total
from pyg_edgefeat.ops.cpu.topology import (
    EDGE,
    OTHER,
    SOURCE,
    TARGET,
    node_share,
    reverse,
    sorted_by,
)
from pyg_edgefeat.ops.graph import Graph

# The tables of the node at hand. Each row holds a vector in `rows`, and in
# `mass` a number that goes through the same sums: 1 for a value, and
# `grad . out` for a gradient.
_BELOW, _ABOVE, _TO_BELOW, _TO_ABOVE = range(4)
# Further columns of `mass`: the sorted keys, and the factors of the two sums.
_KEY, _FADE, _RISE = range(4, 7)
_EDGE_BITS = 2**32 - 1


def incident_attention(
    graph: Graph, query: ndarray, key: ndarray, value: ndarray, slope: float
) -> tuple[ndarray, ...]:
    if slope < 0:
        raise ValueError(
            f"'negative_slope' must not be negative (got {slope})"
        )
    parts = num_parts(4 * key.size * max(value.shape[2], LANES))
    ptr, entries = sorted_by(graph, TARGET)
    order = np.empty(key.shape[::-1], np.int64)
    _sort(parts, ptr, entries, key.view(np.int32), order)

    # For each edge and head: the top score, and the sum of weights below it.
    out, norm = empty(*value.shape), empty(*key.shape, 2)
    args = ptr, order, reverse(graph), query, key, value, float(slope)
    tables = _tables(parts, ptr, value)
    for end in (TARGET, SOURCE):
        _attend(parts, *args, *tables, *sorted_by(graph, end), end, out, norm)
    return out, out, norm, order


def incident_attention_backward(
    grad: ndarray,
    needs: Sequence[bool],
    out: ndarray,
    norm: ndarray,
    order: ndarray,
    graph: Graph,
    query: ndarray,
    key: ndarray,
    value: ndarray,
    slope: float,
) -> tuple:
    parts = num_parts(4 * key.size * max(value.shape[2], LANES))
    ptr, entries = sorted_by(graph, TARGET)
    args = ptr, order, reverse(graph), query, key, value, float(slope)
    tables = _tables(parts, ptr, value)
    edges = entries, *sorted_by(graph, SOURCE)
    grads = empty(2, *query.shape), empty(*key.shape), empty(*value.shape)
    _attend_backward(parts, *args, *tables, *edges, out, norm, grad, *grads)
    return sum_parts(grads[0]), *grads[1:]


def _tables(
    parts: int, ptr: ndarray, value: ndarray
) -> tuple[ndarray, ndarray]:
    """Room for the busiest node. Pages that stay untouched cost nothing."""
    size = int((ptr[1:] - ptr[:-1]).max(initial=1))
    return empty(parts, 4, size, value.shape[2]), np.empty((parts, size, 7))


@Kernel
def _sort(part, parts, ptr, entries, bits, order):
    """Shellsort each node's edges, packed behind their keys' ordered bits."""
    start, stop = node_share(part, parts, ptr)
    for h in range(len(order)):
        for p in range(ptr[start], ptr[stop]):
            key = np.int64(bits[entries[p, EDGE], h])
            key = key if key >= 0 else key ^ 0x7FFFFFFF
            order[h, p] = key << 32 | entries[p, EDGE]
        for i in range(start, stop):
            run, gap = order[h, ptr[i] : ptr[i + 1]], 1
            while 6 * gap < len(run):
                gap = 9 * gap // 4 + 2
            while gap > 0:
                for p in range(gap, len(run)):
                    item = run[p]
                    while p >= gap and run[p - gap] > item:
                        run[p] = run[p - gap]
                        p -= gap
                    run[p] = item
                gap = 0 if gap == 1 else max(4 * gap // 9, 1)


@inline
def _exp(x: float) -> float:
    return 0.0 if x < -80 else 1.0 if x == 0 else math.exp(np.float32(x))


@inline
def _leaky(z: float, slope: float) -> float:
    return z if z > 0 else z * slope


@inline
def _running_sums(run, key, value, h, slope, rows, mass):
    """Fill `below` and `above` from a node's sorted edges, for head `h`."""
    last = len(run) - 1
    for m in range(len(run)):
        mass[m, _KEY] = key[run[m] & _EDGE_BITS, h]
    mass[0, _BELOW] = mass[last, _ABOVE] = 0
    for c in range(0, value.shape[2], LANES):
        store(full(0), rows, _BELOW, 0, c)
        store(full(0), rows, _ABOVE, last, c)
    for m in range(last):
        prefetch_row(value[run[min(m + 8, last)] & _EDGE_BITS])
        fade = _exp(slope * (mass[max(m - 1, 0), _KEY] - mass[m, _KEY]))
        mass[m, _FADE], mass[m + 1, _BELOW] = fade, fade * mass[m, _BELOW] + 1
        for c in range(0, value.shape[2], LANES):
            term = load(value, run[m] & _EDGE_BITS, h, c)
            term += fade * load(rows, _BELOW, m, c)
            store(term, rows, _BELOW, m + 1, c)
    for m in range(last - 1, -1, -1):
        rise = _exp(mass[m, _KEY] - mass[last - 1, _KEY])
        mass[m, _RISE], mass[m, _ABOVE] = rise, mass[m + 1, _ABOVE] + rise
        for c in range(0, value.shape[2], LANES):
            term = rise * load(value, run[m] & _EDGE_BITS, h, c)
            store(load(rows, _ABOVE, m + 1, c) + term, rows, _ABOVE, m, c)


@inline
def _weights(s, top_score, run, skip, key, h, slope, mass):
    """The split, and the weights of `below`, `above`, the top and `skip`."""
    last = len(run) - 1
    split, size = 0, last
    while size > 0:
        half = size // 2
        split += 0 if s + mass[split + half, _KEY] > 0 else size - half
        size = half
    below = above = top = skipped = 0.0
    if split > 0:
        below = _exp(slope * (s + mass[split - 1, _KEY]) - top_score)
    if split < last:
        above = _exp(s + mass[last - 1, _KEY] - top_score)
    if skip != run[last] & _EDGE_BITS:
        top = _exp(_leaky(s + mass[last, _KEY], slope) - top_score)
        if skip >= 0:
            skipped = -_exp(_leaky(s + key[skip, h], slope) - top_score)
    return split, below, above, top, skipped


@Kernel
def _attend(
    part, parts, ptr, order, reverse, query, key, value, slope,
    rows, mass, end_ptr, entries, end, out, norm,
):  # fmt: skip
    """Attend at each edge's `end`: `TARGET` first, then merge in `SOURCE`."""
    rows, mass = rows[part], mass[part]
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for h in range(len(order)):
            run = order[h, ptr[i] : ptr[i + 1]]
            if len(run) > 0 and end_ptr[i] < end_ptr[i + 1]:
                _running_sums(run, key, value, h, slope, rows, mass)
            top_edge = run[-1] & _EDGE_BITS if len(run) > 0 else -1
            for p in range(end_ptr[i], end_ptr[i + 1]):
                prefetch_row(out[entries[min(p + 8, len(entries) - 1), EDGE]])
                k, j = entries[p, EDGE], entries[p, OTHER]
                s = np.float64(query[k, h])
                skip = reverse[k] if end == SOURCE else -1
                best = len(run) - 1 - (skip == top_edge)
                meets = best >= 0 and (end == TARGET or i != j)

                top_score, weight, kept = np.float32(-math.inf), 0.0, 1.0
                if end == SOURCE:
                    top_score, weight = norm[k, h, 0], norm[k, h, 1]
                if meets:
                    score = np.float32(_leaky(s + mass[best, _KEY], slope))
                    if not score <= top_score:
                        kept, top_score = _exp(top_score - score), score
                    split, below, above, top, skipped = _weights(
                        s, top_score, run, skip, key, h, slope, mass
                    )
                    weight = kept * weight + top + skipped
                    weight += below * mass[split, _BELOW]
                    weight += above * mass[split, _ABOVE]
                norm[k, h, 0], norm[k, h, 1] = top_score, weight

                scale = 1 / weight if end == SOURCE else 1.0
                for c in range(0, out.shape[2], LANES):
                    result = (
                        kept * load(out, k, h, c) if end == SOURCE else full(0)
                    )
                    if meets:
                        result += below * load(rows, _BELOW, split, c)
                        result += above * load(rows, _ABOVE, split, c)
                        result += top * load(value, top_edge, h, c)
                        if skipped != 0:
                            result += skipped * load(value, skip, h, c)
                    store(scale * result, out, k, h, c)


@inline
def _dot(a: ndarray, i: int, h: int, b: ndarray, j: int, g: int) -> float:
    """`a[i, h] . b[j, g]`."""
    result = full(0)
    for c in range(0, a.shape[2], LANES):
        result += load(a, i, h, c) * load(b, j, g, c)
    return total(result)


@inline
def _add_row(factor, source, i, h, target, j, g):
    """`target[j, g] += factor * source[i, h]`."""
    for c in range(0, source.shape[2], LANES):
        add(factor * load(source, i, h, c), target, j, g, c)


@Kernel
def _attend_backward(
    part, parts, ptr, order, reverse, query, key, value, slope,
    rows, mass, ins, out_ptr, outs, out, norm, grad, d_query, d_key, d_value,
):  # fmt: skip
    rows, mass = rows[part], mass[part]
    start, stop = node_share(part, parts, ptr)
    for i in range(start, stop):
        for h in range(len(order)):
            for p in range(out_ptr[i], out_ptr[i + 1]):
                d_query[SOURCE, outs[p, EDGE], h] = 0
            run = order[h, ptr[i] : ptr[i + 1]]
            if len(run) == 0:
                continue
            _running_sums(run, key, value, h, slope, rows, mass)
            for m in range(len(run)):
                mass[m, _TO_BELOW] = mass[m, _TO_ABOVE] = 0
                d_key[run[m] & _EDGE_BITS, h] = 0
                for c in range(0, value.shape[2], LANES):
                    store(full(0), rows, _TO_BELOW, m, c)
                    store(full(0), rows, _TO_ABOVE, m, c)
                    store(full(0), d_value, run[m] & _EDGE_BITS, h, c)

            for end in range(2):
                end_ptr, entries = (
                    (ptr, ins) if end == TARGET else (out_ptr, outs)
                )
                for p in range(end_ptr[i], end_ptr[i + 1]):
                    ahead = entries[min(p + 8, len(entries) - 1), EDGE]
                    prefetch_row(grad[ahead])
                    prefetch_row(out[ahead])
                    k, j = entries[p, EDGE], entries[p, OTHER]
                    if end == SOURCE and i == j:
                        continue
                    s = np.float64(query[k, h])
                    skip = reverse[k] if end == SOURCE else -1
                    split, below, above, top, skipped = _weights(
                        s, norm[k, h, 0], run, skip, key, h, slope, mass
                    )
                    scale = 1 / np.float64(norm[k, h, 1])
                    center = _dot(grad, k, h, out, k, h)

                    mass[split, _TO_BELOW] += scale * below * center
                    mass[split, _TO_ABOVE] += scale * above * center
                    _add_row(scale * below, grad, k, h, rows, _TO_BELOW, split)
                    _add_row(scale * above, grad, k, h, rows, _TO_ABOVE, split)
                    # The gradients of a softmax's inputs sum to zero, so
                    # those of the positive scores give that of the query.
                    positive = _dot(grad, k, h, rows, _ABOVE, split)
                    positive -= center * mass[split, _ABOVE]
                    positive *= above
                    for alone in range(2):
                        weight = skipped if alone else top
                        m = skip if alone else run[-1] & _EDGE_BITS
                        if weight != 0:
                            _add_row(scale * weight, grad, k, h, d_value, m, h)
                            d_weight = _dot(grad, k, h, value, m, h)
                            d_score = weight * (d_weight - center)
                            rises = s + key[m, h] > 0
                            leak = 1 if rises else slope
                            d_key[m, h] += scale * d_score * leak
                            positive += d_score if rises else 0.0
                    d_query[end, k, h] = scale * (1 - slope) * positive

            _empty_buckets(run, value, h, slope, rows, mass, d_key, d_value)


@inline
def _empty_buckets(run, value, h, slope, rows, mass, d_key, d_value):
    """The adjoint of `_running_sums`."""
    last = len(run) - 1
    for m in range(1, last):
        mass[m, _TO_ABOVE] += mass[m - 1, _TO_ABOVE]
        _add_row(1.0, rows, _TO_ABOVE, m - 1, rows, _TO_ABOVE, m)
    for m in range(last - 1, -1, -1):
        k, rise, fade = run[m] & _EDGE_BITS, mass[m, _RISE], mass[m, _FADE]
        _add_row(rise, rows, _TO_ABOVE, m, d_value, k, h)
        _add_row(1.0, rows, _TO_BELOW, m + 1, d_value, k, h)
        above = _dot(value, k, h, rows, _TO_ABOVE, m) - mass[m, _TO_ABOVE]
        below = _dot(value, k, h, rows, _TO_BELOW, m + 1)
        below -= mass[m + 1, _TO_BELOW]
        d_key[k, h] += rise * above + slope * below
        mass[m, _TO_BELOW] += fade * mass[m + 1, _TO_BELOW]
        _add_row(fade, rows, _TO_BELOW, m + 1, rows, _TO_BELOW, m)
