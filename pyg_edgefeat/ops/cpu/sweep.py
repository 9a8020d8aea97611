"""The loop over edges that all of `ops.messages` share.

Edges go by target, a tile at a time. The edge term is computed for one tile
and stays in cache, so no message is ever written out. An op supplies only
what happens at one edge, on rows of shape `[slices, C]`:

- `visit(target, source, term, out, rank, param, scalar)` updates the output
  row. `rank` counts the target's earlier edges.
- `visit_backward(target, source, term, grad, d_target, d_source, d_term,
  param, d_param, scalar)` adds to `d_target`, `d_source` and `d_param`, and
  sets `d_term`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.functions import add, clear_row, prefetch_row
from pyg_edgefeat.ops.cpu.gemm import TILE, copy_row, gemm, prefetch_rows
from pyg_edgefeat.ops.cpu.kernel import (
    Kernel,
    inline,
    macro,
    num_parts,
)
from pyg_edgefeat.ops.cpu.memory import copy, empty, optional, sum_parts, zeros
from pyg_edgefeat.ops.cpu.partial_sums import PartialSums, clear_sums, row_of
from pyg_edgefeat.ops.cpu.simd import (
    Vector,
    load,
    store,
)
from pyg_edgefeat.ops.cpu.topology import (
    EDGE,
    OTHER,
    TARGET,
    node_share,
    sorted_by,
)
from pyg_edgefeat.ops.graph import Graph


class Terms(NamedTuple):
    """An op's inputs, or their gradients."""

    target: ndarray | None
    source: ndarray
    edge: ndarray | None = None
    weight: ndarray | None = None
    param: ndarray | None = None


class Sweep:
    """The forward and backward kernels for one kind of message.

    With `per_edge`, the output has a row for each edge, not each target.
    """

    def __init__(
        self, visit: Callable, visit_backward: Callable, per_edge: bool = False
    ) -> None:
        self.per_edge = per_edge
        name = visit.__name__
        self._forward = Kernel(_forward(visit, per_edge), name)
        self._backward = Kernel(_backward(visit_backward, per_edge), name)

    def forward(
        self, graph: Graph, terms: Terms, row: tuple, scalar: float = 0.0
    ) -> ndarray:
        """Return the output, each of whose rows has the shape `row`."""
        out = empty(
            graph.num_edges if self.per_edge else graph.num_targets, *row
        )
        parts = _num_parts(graph, terms)
        inputs = _inputs(graph, terms, parts)
        self._forward(parts, *inputs, float(scalar), _rows(out))
        return out

    def backward(
        self,
        grad: ndarray,
        needs: Sequence[bool],
        graph: Graph,
        terms: Terms,
        scalar: float = 0.0,
    ) -> Terms:
        """Return the gradients. `needs` is for the edge and the weight."""
        target, source, edge, weight, param = terms
        row = _rows(source).shape[1:]
        d_source = PartialSums(graph, _num_parts(graph, terms), *row)
        parts = d_source.parts

        d_target = None if target is None else empty(*target.shape)
        d_edge = d_weights = d_params = transposed = None
        if edge is not None and needs[0]:
            d_edge = empty(*edge.shape)
        if weight is not None and needs[0]:
            transposed = copy(_matrix(weight).T)
        if weight is not None and needs[1]:
            d_weights = zeros(parts, *_matrix(weight).shape)
        if param is not None:
            d_params = zeros(parts, *param.shape)

        self._backward(
            parts,
            *_inputs(graph, terms, parts),
            float(scalar),
            _rows(grad),
            optional(transposed, 2),
            *_tiles(parts, source),
            _targets(graph, d_target),
            d_source.arrays,
            optional(d_edge, 2),
            optional(d_weights, 3),
            np.empty((parts, 0, 0), np.float32) if param is None else d_params,
        )
        if weight is not None and d_weights is not None:
            d_weights = sum_parts(d_weights).reshape(weight.shape)
        return Terms(
            d_target,
            d_source.merged().reshape(source.shape),
            d_edge,
            d_weights,
            None if d_params is None else sum_parts(d_params),
        )


@inline
def added(a: ndarray, b: ndarray, e: ndarray, s: int, c: int) -> Vector:
    """The sum of an edge's three rows, at slice `s` and channel `c`."""
    return load(a, s, c) + load(b, s, c) + load(e, s, c)


@inline
def spread(
    grad: Vector, da: ndarray, db: ndarray, de: ndarray, s: int, c: int
) -> None:
    """Hand the gradient of `added` to the three rows."""
    add(grad, da, s, c)
    add(grad, db, s, c)
    store(grad, de, s, c)


def _rows(array: ndarray) -> ndarray:
    return array if array.ndim == 3 else array[:, None]


def _matrix(weight: ndarray) -> ndarray:
    return weight.reshape(len(weight), math.prod(weight.shape[1:]))


def _targets(graph: Graph, target: ndarray | None) -> ndarray:
    if target is None:
        return np.empty((graph.num_targets, 0, 0), np.float32)
    return _rows(target)


def _tiles(parts: int, source: ndarray) -> tuple[ndarray, ndarray]:
    """A tile of rows like `source`'s for each part: flat, and in slices."""
    row = (1, *source.shape[1:])[-2:]
    flat = empty(parts, TILE, math.prod(row))
    return flat, flat.reshape(parts, TILE, *row)


def _inputs(graph: Graph, terms: Terms, parts: int) -> tuple:
    target, source, edge, weight, param = terms
    features = 0 if edge is None else edge.shape[1]
    channels = math.prod(source.shape[1:])
    if weight is not None and edge is None:
        raise ValueError("'weight' is given without 'edge'")
    if weight is None and edge is not None and features != channels:
        raise ValueError(
            f'Edge features must have {channels} channels, like the node '
            f'features that they are added to, but have {features}'
        )
    tiles = _tiles(parts, source)
    if not features:
        tiles[0].fill(0)
    return (
        *sorted_by(graph, TARGET),
        _targets(graph, target),
        _rows(source),
        optional(edge, 2),
        optional(None if weight is None else _matrix(weight), 2),
        optional(param, 2),
        empty(parts, TILE, features),
        *tiles,
    )


def _num_parts(graph: Graph, terms: Terms) -> int:
    return num_parts(4 * graph.num_edges * math.prod(terms.source.shape[1:]))


@macro
def _edge_term(entries, first, count, edge, weight, features, term):
    """Fill `term` for `count` edges from `first`, by way of `features`."""
    if edge.size:
        for t in range(count):
            rows = features if weight.size else term
            copy_row(edge, entries[first + t, EDGE], rows, t)
    if weight.size:
        gemm(features[:count], weight, term[:count], False)


@inline
def _advance(i, p, stop, ptr, array):
    """The target of entry `p`. Clears the rows of `array` up to that one."""
    while i < stop and ptr[i + 1] <= p:
        i += 1
        if i < stop and array.size:
            clear_row(array[i])
    return i


def _forward(visit: Callable, per_edge: bool) -> Callable:
    def forward(
        part, parts, ptr, entries, target, source, edge, weight, param,
        features, flat, term, scalar, out,
    ):  # fmt: skip
        features, flat, term = features[part], flat[part], term[part]
        sums = out[:0] if per_edge else out
        start, stop = node_share(part, parts, ptr)
        i, end = start - 1, ptr[stop]
        for first in range(ptr[start], end, TILE):
            count = min(TILE, end - first)
            _edge_term(entries, first, count, edge, weight, features, flat)
            for t in range(count):
                p = first + t
                i = _advance(i, p, stop, ptr, sums)
                later = entries[min(p + TILE, end - 1), EDGE]
                prefetch_rows(edge, later, later + 1)
                ahead = entries[min(p + 8, end - 1)]
                prefetch_row(source[ahead[OTHER]])
                if per_edge:
                    prefetch_row(out[ahead[EDGE]])
                k, j = entries[p, EDGE], entries[p, OTHER]
                row, rank = out[k] if per_edge else out[i], p - ptr[i]
                visit(target[i], source[j], term[t], row, rank, param, scalar)
        _advance(i, end, stop, ptr, sums)

    return forward


def _backward(visit: Callable, per_edge: bool) -> Callable:
    def backward(
        part, parts, ptr, entries, target, source, edge, weight, param,
        features, flat, term, scalar, grad, transposed, d_flat, d_term,
        d_target, d_source, d_edge, d_weight, d_param,
    ):  # fmt: skip
        features, flat, term = features[part], flat[part], term[part]
        d_flat, d_term, d_param = d_flat[part], d_term[part], d_param[part]
        start, stop = node_share(part, parts, ptr)
        i, end = start - 1, ptr[stop]
        clear_sums(d_source, part)
        for first in range(ptr[start], end, TILE):
            count = min(TILE, end - first)
            _edge_term(entries, first, count, edge, weight, features, flat)
            for t in range(count):
                p = first + t
                i = _advance(i, p, stop, ptr, d_target)
                later = entries[min(p + TILE, end - 1), EDGE]
                prefetch_rows(edge, later, later + 1)
                ahead = entries[min(p + 8, end - 1)]
                prefetch_row(source[ahead[OTHER]])
                prefetch_row(row_of(d_source, part, ahead[OTHER]))
                if per_edge:
                    prefetch_row(grad[ahead[EDGE]])
                k, j = entries[p, EDGE], entries[p, OTHER]
                visit(
                    target[i], source[j], term[t],
                    grad[k] if per_edge else grad[i],
                    d_target[i], row_of(d_source, part, j), d_term[t],
                    param, d_param, scalar,
                )  # fmt: skip
            if d_weight.size:
                gemm(features[:count].T, d_flat[:count], d_weight[part], True)
            if transposed.size:
                gemm(d_flat[:count], transposed, features[:count], False)
            if d_edge.size:
                rows = features if transposed.size else d_flat
                for t in range(count):
                    copy_row(rows, t, d_edge, entries[first + t, EDGE])
        _advance(i, end, stop, ptr, d_target)

    return backward
