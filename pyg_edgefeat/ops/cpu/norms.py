"""Kernels of `ops.norms`."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.arrays import on_arrays
from pyg_edgefeat.ops.cpu.functions import add, relu, through_relu
from pyg_edgefeat.ops.cpu.gemm import TILE
from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, inline, num_parts
from pyg_edgefeat.ops.cpu.memory import (
    Array,
    empty,
    optional,
    sum_parts,
    zeros,
)
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, store, total
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.norms import Moments

# `stats` holds a mean and the reciprocal of a deviation: in a row for each row
# of `x` under layer norm, and in a row each under batch norm.


def normalized_update(
    graph: Graph,
    x: ndarray,
    weight: ndarray,
    bias: ndarray,
    keep: Array,
    old: Array,
    eps: float,
    moments: Moments | None,
) -> tuple:
    parts, out = num_parts(2 * x.size), empty(*x.shape)
    if moments is None:
        stats, ones = empty(len(x), 2), np.ones(x.shape[1], np.float32)
        _row_stats(parts, x, ones, float(eps), stats)
    else:
        stats = empty(2, x.shape[1])
        stats[0] = moments.mean.numpy()
        stats[1] = 1 / np.sqrt(moments.var.numpy() + eps)
    terms = x, stats, moments is None, weight, bias, optional(keep, 2)
    _update(parts, *terms, optional(old, 2), out)
    return out, stats


def normalized_update_backward(
    grad: ndarray,
    needs: Sequence[bool],
    stats: ndarray,
    graph: Graph,
    x: ndarray,
    weight: ndarray,
    bias: ndarray,
    keep: Array,
    old: Array,
    eps: float,
    moments: Moments | None,
) -> tuple:
    parts = num_parts(2 * x.size)
    d_x, partial = empty(*x.shape), zeros(parts, 2, x.shape[1])
    d_keep = empty(*x.shape) if needs[3] else None
    terms = x, stats, moments is None, weight, bias, optional(keep, 2), grad
    _update_backward(parts, *terms, d_x, partial, optional(d_keep, 2))
    d_affine = sum_parts(partial)
    if moments is not None:  # Running statistics do not depend on `x`.
        means = (
            d_affine * weight / len(x)
            if moments.of_batch
            else np.zeros_like(stats)
        )
        _through_columns(parts, x, stats, means, d_x)
    return d_x, *d_affine, d_keep, grad


@on_arrays
def column_moments(x: ndarray) -> tuple[ndarray, ndarray]:
    """The mean and the variance, in two passes so that nothing cancels."""
    parts, found = num_parts(x.size), [zeros(x.shape[1])]
    for square in False, True:
        partial = zeros(parts, x.shape[1])
        _column_sums(parts, x, found[-1], square, partial)
        found.append(sum_parts(partial) / len(x))
    return found[1], found[2]


@Kernel
def _column_sums(part, parts, x, center, square, out):
    start, stop = even_share(part, parts, len(x))
    for first in range(start, stop, TILE):
        for c in range(0, x.shape[1], LANES):
            result = full(0)
            for row in range(first, min(first + TILE, stop)):
                value = load(x, row, c) - load(center, c)
                result += value * value if square else value
            add(result, out, part, c)


@Kernel
def _row_stats(part, parts, x, ones, eps, stats):
    """`ones` loads as zero past the row's end."""
    start, stop = even_share(part, parts, len(x))
    width = x.shape[1]
    for row in range(start, stop):
        result = full(0)
        for c in range(0, width, LANES):
            result += load(x, row, c)
        mean, result = total(result) / width, full(0)
        for c in range(0, width, LANES):
            centered = (load(x, row, c) - mean) * load(ones, c)
            result += centered * centered
        stats[row, 0] = mean
        stats[row, 1] = 1 / math.sqrt(total(result) / width + eps)


@inline
def _standard(x, stats, by_row, row, c):
    if by_row:
        return (load(x, row, c) - stats[row, 0]) * stats[row, 1]
    return (load(x, row, c) - load(stats, 0, c)) * load(stats, 1, c)


@Kernel
def _update(part, parts, x, stats, by_row, weight, bias, keep, old, out):
    start, stop = even_share(part, parts, len(x))
    for row in range(start, stop):
        for c in range(0, x.shape[1], LANES):
            z = _standard(x, stats, by_row, row, c)
            y = relu(z * load(weight, c) + load(bias, c))
            y = y * load(keep, row, c) if keep.size else y
            store(y + load(old, row, c) if old.size else y, out, row, c)


@Kernel
def _update_backward(
    part, parts, x, stats, by_row, weight, bias, keep, grad,
    d_x, d_affine, d_keep,
):  # fmt: skip
    """Under batch norm, `d_x` gets the gradient of the standardised `x`."""
    start, stop = even_share(part, parts, len(x))
    width = x.shape[1]
    for row in range(start, stop):
        along, across = full(0), full(0)
        for c in range(0, width, LANES):
            z, g = _standard(x, stats, by_row, row, c), load(grad, row, c)
            y = z * load(weight, c) + load(bias, c)
            if d_keep.size:
                store(g * relu(y), d_keep, row, c)
            g = through_relu(y, g * load(keep, row, c) if keep.size else g)
            add(g * z, d_affine, part, 0, c)
            add(g, d_affine, part, 1, c)
            g *= load(weight, c)
            along, across = along + g, across + g * z
            store(g, d_x, row, c)
        if by_row:
            shift, tilt = total(along) / width, total(across) / width
            for c in range(0, width, LANES):
                z = _standard(x, stats, True, row, c)
                g = load(d_x, row, c) - shift - tilt * z
                store(g * stats[row, 1], d_x, row, c)


@Kernel
def _through_columns(part, parts, x, stats, means, d_x):
    start, stop = even_share(part, parts, len(x))
    for row in range(start, stop):
        for c in range(0, x.shape[1], LANES):
            tilted = load(means, 0, c) * _standard(x, stats, False, row, c)
            g = load(d_x, row, c) - load(means, 1, c) - tilted
            store(g * load(stats, 1, c), d_x, row, c)
