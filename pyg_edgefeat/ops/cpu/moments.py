"""Kernels of `ops.moments`: every aggregate from one pass over the edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.functions import maximum, minimum
from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, inline, num_parts
from pyg_edgefeat.ops.cpu.memory import empty
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, sqrt, store, where
from pyg_edgefeat.ops.cpu.sweep import Sweep, Terms, added, spread
from pyg_edgefeat.ops.cpu.topology import TARGET, sorted_by
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.messages import MOMENTS, VARIANCE_FLOOR

# Positions in `MOMENTS`.
_SUM, _MEAN, _MIN, _MAX, _VAR, _STD = range(len(MOMENTS))
# A node's statistics: three values, and three tallies about them. Backward
# replaces each tally by a factor of the gradient, and adds the `_SHARED` one.
_CENTER, _LOW, _HIGH, _SQUARES, _AT_LOW, _AT_HIGH, _SHARED = range(7)


def moments(graph: Graph, *args: Any) -> tuple[ndarray, ndarray]:
    terms, codes = Terms(*args[:-1]), _codes(args[-1])
    channels = terms.source.shape[1]
    stats = _SWEEP.forward(graph, terms, (6, channels))
    out = empty(graph.num_targets, len(codes), channels)
    ptr = sorted_by(graph, TARGET)[0]
    _finish(num_parts(stats.size), ptr, stats, codes, out)
    return out, stats


def moments_backward(
    grad: ndarray,
    needs: Sequence[bool],
    stats: ndarray,
    graph: Graph,
    *args: Any,
) -> tuple:
    terms, codes = Terms(*args[:-1]), _codes(args[-1])
    factors = empty(graph.num_targets, 7, stats.shape[2])
    ptr = sorted_by(graph, TARGET)[0]
    _factors(num_parts(stats.size), ptr, stats, codes, grad, factors)
    return _SWEEP.backward(factors, needs[2:], graph, terms)[:4]


def _codes(names: str) -> np.ndarray:
    return np.array([MOMENTS.index(name) for name in names.split()])


@inline
def _tally(a, b, e, stats, rank, param, scalar):
    """Welford's update, which is free of cancellation, and the extremes."""
    share = 1 / (rank + 1)
    for c in range(0, b.shape[1], LANES):
        z, center = added(a, b, e, 0, c), load(stats, _CENTER, c)
        moved = center + (z - center) * share
        store(moved, stats, _CENTER, c)
        squares = load(stats, _SQUARES, c) + (z - center) * (z - moved)
        store(squares, stats, _SQUARES, c)

        low = z if rank == 0 else load(stats, _LOW, c)
        high = z if rank == 0 else load(stats, _HIGH, c)
        at_low = load(stats, _AT_LOW, c) + where(z == low, 1.0, 0.0)
        at_high = load(stats, _AT_HIGH, c) + where(z == high, 1.0, 0.0)
        store(where(z < low, 1.0, at_low), stats, _AT_LOW, c)
        store(where(z > high, 1.0, at_high), stats, _AT_HIGH, c)
        store(minimum(z, low), stats, _LOW, c)
        store(maximum(z, high), stats, _HIGH, c)


@inline
def _tally_backward(a, b, e, factors, da, db, de, param, d_param, scalar):
    for c in range(0, b.shape[1], LANES):
        z, dz = added(a, b, e, 0, c), load(factors, _SHARED, c)
        dz += (z - load(factors, _CENTER, c)) * load(factors, _SQUARES, c)
        low, high = load(factors, _LOW, c), load(factors, _HIGH, c)
        dz += where(z == low, load(factors, _AT_LOW, c), 0.0)
        dz += where(z == high, load(factors, _AT_HIGH, c), 0.0)
        spread(dz, da, db, de, 0, c)


_SWEEP = Sweep(_tally, _tally_backward)


@Kernel
def _finish(part, parts, ptr, stats, codes, out):
    start, stop = even_share(part, parts, len(out))
    for i in range(start, stop):
        count = max(ptr[i + 1] - ptr[i], 1)
        for n in range(len(codes)):
            for c in range(0, out.shape[2], LANES):
                if codes[n] == _MIN:
                    value = load(stats, i, _LOW, c)
                elif codes[n] == _MAX:
                    value = load(stats, i, _HIGH, c)
                elif codes[n] == _MEAN:
                    value = load(stats, i, _CENTER, c)
                elif codes[n] == _SUM:
                    value = load(stats, i, _CENTER, c) * count
                else:
                    value = load(stats, i, _SQUARES, c) / count
                    if codes[n] == _STD:
                        value = where(value < VARIANCE_FLOOR, 0.0, sqrt(value))
                store(value, out, i, n, c)


@Kernel
def _factors(part, parts, ptr, stats, codes, grad, out):
    """Equal extremes share their gradient evenly, as in PyTorch."""
    start, stop = even_share(part, parts, len(out))
    for i in range(start, stop):
        count = max(ptr[i + 1] - ptr[i], 1)
        for c in range(0, out.shape[2], LANES):
            shared = squares = at_low = at_high = full(0)
            for n in range(len(codes)):
                g = load(grad, i, n, c)
                if codes[n] == _MIN:
                    at_low += g / load(stats, i, _AT_LOW, c)
                elif codes[n] == _MAX:
                    at_high += g / load(stats, i, _AT_HIGH, c)
                elif codes[n] == _MEAN:
                    shared += g / count
                elif codes[n] == _SUM:
                    shared += g
                elif codes[n] == _VAR:
                    squares += g * (2 / count)
                else:
                    var = load(stats, i, _SQUARES, c) / count
                    slope = g / (sqrt(var) * count)
                    squares += where(var < VARIANCE_FLOOR, 0.0, slope)
            for value in range(_SQUARES):
                store(load(stats, i, value, c), out, i, value, c)
            store(squares, out, i, _SQUARES, c)
            store(at_low, out, i, _AT_LOW, c)
            store(at_high, out, i, _AT_HIGH, c)
            store(shared, out, i, _SHARED, c)
