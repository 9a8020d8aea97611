"""Kernels of `ops.modulation`.

Edges go by type, a tile at a time. A tile's sources are projected for each
edge and its targets once each, in cache, and again in backward.
"""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.edge_types import NODE, by_type, fill_scale
from pyg_edgefeat.ops.cpu.functions import (
    add,
    prefetch_row,
    relu,
    through_relu,
)
from pyg_edgefeat.ops.cpu.gemm import TILE, copy_row, gemm, prefetch_rows
from pyg_edgefeat.ops.cpu.kernel import Kernel, function, inline, num_parts
from pyg_edgefeat.ops.cpu.memory import copy, empty, sum_parts, zeros
from pyg_edgefeat.ops.cpu.partial_sums import PartialSums, clear_sums, row_of
from pyg_edgefeat.ops.cpu.simd import LANES, load, store
from pyg_edgefeat.ops.cpu.topology import EDGE, OTHER, TARGET
from pyg_edgefeat.ops.graph import Graph


def typed_modulated_sum(
    graph: Graph,
    edge_type: ndarray,
    target: ndarray,
    source: ndarray,
    film: ndarray,
    bias: ndarray,
    weight: ndarray,
    mean: bool,
) -> tuple[ndarray, ndarray]:
    parts = num_parts(graph.num_edges * sum(weight.shape[1:]))
    edges = by_type(graph, TARGET, edge_type, len(weight), parts)
    scale, out = empty(graph.num_edges), zeros(len(target), weight.shape[2])
    fill_scale(parts, *edges, bool(mean), scale)
    inputs = _inputs(parts, target, source, film, bias, weight)
    _forward(parts, *edges, scale, inputs, out)
    return out, scale


def typed_modulated_sum_backward(
    grad: ndarray,
    needs: Sequence[bool],
    scale: ndarray,
    graph: Graph,
    edge_type: ndarray,
    target: ndarray,
    source: ndarray,
    film: ndarray,
    bias: ndarray,
    weight: ndarray,
    mean: bool,
) -> tuple:
    work = graph.num_edges * sum(weight.shape[1:])
    # Each part clears and sums a gradient of all the matrices.
    parts = min(num_parts(work), 2 + work // max(weight.size, 1))
    d_source = PartialSums(graph, parts, 1, source.shape[1])
    parts = d_source.parts
    edges = by_type(graph, TARGET, edge_type, len(weight), parts)
    inputs = _inputs(parts, target, source, film, bias, weight)

    flat = inputs[2:5]
    transposed = copy(flat[0].swapaxes(1, 2)), copy(weight.swapaxes(1, 2))
    d_target = zeros(*target.shape)
    d_weights = [zeros(parts, *tensor.shape) for tensor in flat]
    d_films = empty(parts, TILE, *bias.shape[1:])
    _backward(
        parts, *edges, scale, inputs, grad, *transposed, _flat(d_films),
        d_films, d_target, d_source.arrays, *d_weights,
    )  # fmt: skip

    d_film, d_bias, d_weight = map(sum_parts, d_weights)
    d_film, d_bias = d_film.reshape(film.shape), d_bias.reshape(bias.shape)
    return None, d_target, d_source.merged()[:, 0], d_film, d_bias, d_weight


def _inputs(
    parts: int,
    target: ndarray,
    source: ndarray,
    film: ndarray,
    bias: ndarray,
    weight: ndarray,
) -> tuple:
    """The op's tensors, and each part's tiles, as `_project` takes them."""
    films = empty(parts, TILE, *bias.shape[1:])
    return (
        *(target, source, _flat(film), _flat(bias), weight),
        *(empty(parts, TILE, t.shape[-1]) for t in (target, source, weight)),
        *(_flat(films), films, np.empty((parts, TILE), np.int32)),
    )


def _flat(array: ndarray) -> ndarray:
    """With shift and scale in one dimension."""
    return array.reshape(*array.shape[:-2], 2 * array.shape[-1])


@function
def _project(part, r, entries, inputs):
    """Project a tile of `entries`. `row` leads from an edge to its target."""
    target, source, film, bias, weight = inputs[:5]
    targets, sources, values, flat, films, row = inputs[5:]
    count = 0
    for t in range(len(entries)):
        if t == 0 or entries[t, NODE] != entries[t - 1, NODE]:
            copy_row(target, entries[t, NODE], targets[part], count)
            copy_row(bias, r, flat[part], count)
            count += 1
        row[part, t] = count - 1
        copy_row(source, entries[t, OTHER], sources[part], t)
    targets, sources = targets[part, :count], sources[part, : len(entries)]
    values = values[part, : len(entries)]
    gemm(targets, film[r], flat[part, :count], True)
    gemm(sources, weight[r], values, False)
    return targets, sources, values, films[part], row[part]


@inline
def _prefetch(entries, p, inputs):
    """Start to fetch both ends of an edge of the next tile, and name them."""
    p = min(p + TILE, len(entries) - 1)
    i, j = entries[p, NODE], entries[p, OTHER]
    prefetch_rows(inputs[0], i, i + 1)
    prefetch_rows(inputs[1], j, j + 1)
    return i, j


@Kernel
def _forward(part, parts, ptr, entries, scale, inputs, out):
    for r in range(ptr.shape[1] - 2):
        typed = entries[ptr[part, r] : ptr[part, r + 1]]
        for first in range(0, len(typed), TILE):
            tile = typed[first : first + TILE]
            _, _, values, films, row = _project(part, r, tile, inputs)
            for t in range(len(tile)):
                _prefetch(typed, first + t, inputs)
                share, film = scale[tile[t, EDGE]], films[row[t]]
                for c in range(0, out.shape[1], LANES):
                    z = load(film, 0, c) + load(film, 1, c) * load(
                        values, t, c
                    )
                    add(share * relu(z), out, tile[t, NODE], c)


@Kernel
def _backward(
    part, parts, ptr, entries, scale, inputs, grad, film_t, weight_t,
    d_flat, d_films, d_target, d_source, d_film, d_bias, d_weight,
):  # fmt: skip
    clear_sums(d_source, part)
    for r in range(ptr.shape[1] - 2):
        typed = entries[ptr[part, r] : ptr[part, r + 1]]
        for first in range(0, len(typed), TILE):
            tile = typed[first : first + TILE]
            targets, sources, values, films, row = _project(
                part, r, tile, inputs
            )
            d_rows = d_flat[part, : len(targets)]
            for t in range(len(tile)):
                i, j = _prefetch(typed, first + t, inputs)
                prefetch_rows(grad, i, i + 1)
                prefetch_row(row_of(d_source, part, j))
                share, film = scale[tile[t, EDGE]], films[row[t]]
                d_row, new = (
                    d_films[part, row[t]],
                    t == 0 or row[t] != row[t - 1],
                )
                for c in range(0, grad.shape[1], LANES):
                    gamma, value = load(film, 1, c), load(values, t, c)
                    z = load(film, 0, c) + gamma * value
                    dz = through_relu(z, share * load(grad, tile[t, NODE], c))
                    store(dz * gamma, values, t, c)  # Now its gradient.
                    if new:
                        store(dz, d_row, 0, c)
                        store(dz * value, d_row, 1, c)
                    else:
                        add(dz, d_row, 0, c)
                        add(dz * value, d_row, 1, c)

            gemm(targets.T, d_rows, d_film[part, r], True)
            gemm(sources.T, values, d_weight[part, r], True)
            gemm(d_rows, film_t[r], targets, False)
            gemm(values, weight_t[r], sources, False)
            for t in range(len(tile)):
                _add_row(sources, t, row_of(d_source, part, tile[t, OTHER]), 0)
                if t == 0 or row[t] != row[t - 1]:
                    _add_row(targets, row[t], d_target, tile[t, NODE])
                    _add_row(d_rows, row[t], d_bias[part], r)


@inline
def _add_row(source, i, target, j):
    for c in range(0, source.shape[1], LANES):
        add(load(source, i, c), target, j, c)
