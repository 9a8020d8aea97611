"""Products head by head, too narrow for BLAS to be fast."""

from numpy import ndarray

from pyg_edgefeat.ops.cpu.functions import add
from pyg_edgefeat.ops.cpu.gemm import TILE, gemm
from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, num_parts
from pyg_edgefeat.ops.cpu.memory import (
    Array,
    empty,
    optional,
    sum_parts,
    zeros,
)
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, store, total, where


def head_dot(x: ndarray, att: ndarray) -> ndarray:
    """`out[r, h] = x[r, h] . att[h]`. One head in `x` serves all heads."""
    out = empty(len(x), len(att))
    _dot(num_parts(len(x) * att.size), x, att, out)
    return out


def head_dot_backward(
    grad: ndarray, x: ndarray, att: ndarray, d_x: Array, fill: bool = False
) -> ndarray:
    """Add to `d_x`, or `fill` it. Returns the gradient of `att`.

    A row whose gradient is zero counts for nothing, even if it is infinite.
    """
    parts = num_parts(len(x) * att.size)
    d_att = zeros(parts, *att.shape)
    _dot_backward(parts, grad, x, att, optional(d_x, 3), not fill, d_att)
    return sum_parts(d_att)


def head_product(x: ndarray, weight: ndarray, into: Array = None) -> ndarray:
    """`x[r, h] @ weight[h]`, added to `into` if that is given."""
    out = empty(*x.shape[:2], weight.shape[2]) if into is None else into
    _product(num_parts(x.size + out.size), x, weight, out, into is not None)
    return out


def head_outer(a: ndarray, b: ndarray) -> ndarray:
    """`out[h] = a[:, h].T @ b[:, h]`."""
    parts = num_parts(a.size + b.size)
    out = zeros(parts, *a.shape[1:], b.shape[2])
    _outer(parts, a, b, out)
    return sum_parts(out)


@Kernel
def _product(part, parts, x, weight, out, accumulate):
    start, stop = even_share(part, parts, len(x))
    for first in range(start, stop, TILE):
        last = min(first + TILE, stop)
        for h in range(len(weight)):
            gemm(x[first:last, h], weight[h], out[first:last, h], accumulate)


@Kernel
def _outer(part, parts, a, b, out):
    start, stop = even_share(part, parts, len(a))
    for first in range(start, stop, TILE):
        last = min(first + TILE, stop)
        for h in range(a.shape[1]):
            gemm(a[first:last, h].T, b[first:last, h], out[part, h], True)


@Kernel
def _dot(part, parts, x, att, out):
    start, stop = even_share(part, parts, len(x))
    for row in range(start, stop):
        for h in range(len(att)):
            own, result = min(h, x.shape[1] - 1), full(0)
            for c in range(0, x.shape[2], LANES):
                result += load(x, row, own, c) * load(att, h, c)
            out[row, h] = total(result)


@Kernel
def _dot_backward(part, parts, grad, x, att, d_x, accumulate, d_att):
    start, stop = even_share(part, parts, len(x))
    for first in range(start, stop, TILE):
        rows = range(first, min(first + TILE, stop))
        for h in range(len(att)):
            own = min(h, x.shape[1] - 1)
            for c in range(0, x.shape[2], LANES):
                vector, result = load(att, h, c), full(0)
                for row in rows:
                    g = full(grad[row, h])
                    result += where(g == 0.0, 0.0, g * load(x, row, own, c))
                add(result, d_att, part, h, c)
                if d_x.size and (accumulate or h > own):
                    for row in rows:
                        add(grad[row, h] * vector, d_x, row, own, c)
                elif d_x.size:
                    for row in rows:
                        store(grad[row, h] * vector, d_x, row, own, c)
