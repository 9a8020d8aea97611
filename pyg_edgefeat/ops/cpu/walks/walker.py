"""Second-order random walks, in memory linear in the edges.

Having come from `t` to `v`, a walk takes the edge to `x` with probability
proportional to its weight times a bias: `1/p` if `x` is `t`, 1 if `t` has an
edge to `x`, and `1/q` otherwise. A step proposes edges by weight and accepts
them by bias. After too many rejections it scans the edges of `v` instead.
Both ways draw from the exact distribution.
"""

import numpy as np
from numpy import ndarray, uint64
from torch import Tensor

from pyg_edgefeat.ops.cpu.kernel import (
    Kernel,
    even_share,
    function,
    inline,
    num_parts,
)
from pyg_edgefeat.ops.cpu.simd import prefetch
from pyg_edgefeat.ops.cpu.walks.rng import split, uniform

_WORK_PER_STEP = 100
_ABREAST = 16


class Walker:
    """Walks on a graph of sorted, distinct edges with positive weights."""

    def __init__(
        self, ptr: Tensor, target: Tensor, weight: Tensor, p: float, q: float
    ) -> None:
        share, cumulative = np.empty((2, len(target)))
        hashed = np.full(2 * len(target), -1, np.int32)
        edges = ptr.numpy(), target.int().numpy()
        self.graph = *edges, share, cumulative, hashed
        _index(num_parts(len(target)), weight.numpy(), *self.graph)
        self.bias = 1 / float(p), 1.0, 1 / float(q)

    def __call__(self, starts: ndarray, length: int, key: int) -> ndarray:
        """One walk from each start, padded with -1 after a dead end."""
        walks = np.full((len(starts), length), -1)
        walks[:, 0] = starts
        parts = num_parts(walks.size * _WORK_PER_STEP)
        _walk(parts, *self.graph, self.bias, key, walks)
        return walks


@inline
def _probe(ptr: ndarray, hashed: ndarray, v: int, x: int) -> int:
    """Where `x` is, or would be, in the half-full hash set of `v`."""
    start, stop = 2 * ptr[v], 2 * ptr[v + 1]
    slot = start + int(uniform(v, x) * (stop - start))
    while hashed[slot] != x and hashed[slot] >= 0:
        slot = slot + 1 if slot + 1 < stop else start
    return slot


@Kernel
def _index(
    part: int,
    parts: int,
    weight: ndarray,
    ptr: ndarray,
    target: ndarray,
    share: ndarray,
    cumulative: ndarray,
    hashed: ndarray,
) -> None:
    """Each node's shares of weight, their running sums, its set of targets."""
    first, last = even_share(part, parts, len(ptr) - 1)
    for v in range(first, last):
        total = 0.0
        for e in range(ptr[v], ptr[v + 1]):
            total += weight[e]
            cumulative[e] = total
            hashed[_probe(ptr, hashed, v, target[e])] = target[e]
        for e in range(ptr[v], ptr[v + 1]):
            share[e] = weight[e] / total
            cumulative[e] /= total


@inline
def _search(values: ndarray, start: int, stop: int, value: float) -> int:
    """The first index with at least `value`, or else the last of the range."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start += half * (values[uint64(start + half - 1)] < value)
        size -= half
    return start


@inline
def _propose(cumulative: ndarray, start: int, stop: int, u: float) -> int:
    """An edge drawn by weight. With equal weights, the first guess holds."""
    e = start + int(u * (stop - start))
    if u <= cumulative[e] and (e == start or cumulative[e - 1] < u):
        return e
    return _search(cumulative, start, stop, u)


@inline
def _distance(ptr: ndarray, hashed: ndarray, t: int, x: int) -> int:
    """The hops from `t` to `x`, a node that is at most two away."""
    if x == t:
        return 0
    return 1 if hashed[_probe(ptr, hashed, t, x)] == x else 2


@function
def _scan(graph: tuple, bias: tuple, t: int, v: int, key: uint64) -> int:
    """The next node, from one pass over the edges of `v`."""
    ptr, target, share, _, hashed = graph
    chosen, total = target[ptr[v]], 0.0
    for e in range(ptr[v], ptr[v + 1]):
        mass = share[e] * bias[_distance(ptr, hashed, t, target[e])]
        total += mass
        if uniform(key, e) * total < mass:
            chosen = target[e]
    return chosen


@inline
def _step(graph: tuple, bias: tuple, t: int, v: int, key: uint64) -> int:
    """The node after `t` and `v`."""
    ptr, target, share, cumulative, hashed = graph
    start, stop = ptr[v], ptr[v + 1]
    floor, ceiling = min(bias[1], bias[2]), max(bias[1], bias[2])
    # What the way back has above the ceiling is drawn separately, so that a
    # small `p` causes no rejections.
    back = 0.0
    if bias[0] > ceiling:
        e = _search(target, start, stop, t)
        excess = share[e] * (bias[0] - ceiling) if target[e] == t else 0.0
        back = excess / (excess + ceiling)

    for trial in range(stop - start):  # As many as a scan would cost.
        if back > 0 and uniform(key, 3 * trial) < back:
            return t
        u = uniform(key, 3 * trial + 1)
        x = target[_propose(cumulative, start, stop, u)]
        height = uniform(key, 3 * trial + 2) * ceiling
        if x != t and height < floor:  # Spares the search.
            return x
        if height < bias[_distance(ptr, hashed, t, x)]:
            return x
    return _scan(graph, bias, t, v, split(key, -1))


@Kernel
def _walk(
    part: int,
    parts: int,
    ptr: ndarray,
    target: ndarray,
    share: ndarray,
    cumulative: ndarray,
    hashed: ndarray,
    bias: tuple,
    key: uint64,
    walks: ndarray,
) -> None:
    graph = ptr, target, share, cumulative, hashed
    first, last = even_share(part, parts, len(walks))
    # A few walks advance side by side, so that their cache misses overlap.
    for block in range(first, last, _ABREAST):
        for i in range(1, walks.shape[1]):
            for w in range(block, min(block + _ABREAST, last)):
                v, step_key = walks[w, i - 1], split(split(key, w), i)
                if v < 0 or ptr[v] == ptr[v + 1]:
                    continue
                if i == 1:
                    u = uniform(step_key, 0)
                    x = target[_propose(cumulative, ptr[v], ptr[v + 1], u)]
                else:
                    x = _step(graph, bias, walks[w, i - 2], v, step_key)
                walks[w, i] = x
                # Fetch the edge that the next step will propose first.
                u = uniform(split(split(key, w), i + 1), 1)
                e = ptr[x] + int(u * (ptr[x + 1] - ptr[x]))
                prefetch(target, e)
                prefetch(cumulative, e)
