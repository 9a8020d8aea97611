"""Kernels of `ops.dense`."""

from collections.abc import Sequence

import torch
from numpy import ndarray

from pyg_edgefeat.ops.arrays import on_arrays
from pyg_edgefeat.ops.cpu.functions import add, rectified, through_rectified
from pyg_edgefeat.ops.cpu.gemm import ROWS, TILE, copy_row, gemm, prefetch_rows
from pyg_edgefeat.ops.cpu.heads import head_dot, head_dot_backward
from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, num_parts
from pyg_edgefeat.ops.cpu.memory import (
    Array,
    column_sums,
    copy,
    empty,
    optional,
    sum_parts,
    zeros,
)
from pyg_edgefeat.ops.cpu.simd import CPU_NAME, LANES, full, load, store
from pyg_edgefeat.ops.dense import NARROW

#: Whether PyTorch's BLAS is MKL on an AMD processor. With AVX-512 it runs at
#: half speed. With AVX2 it is as fast as `gemm`, but splits a product so that
#: rows move between the cores' caches.
_MKL_ON_AMD = (
    CPU_NAME.startswith('znver') and torch.backends.mkl.is_available()
)
_CACHED = 1 << 17  # The elements of a matrix that stays in L2.
_DEPTH = 256  # Rows of the right factor that are swept together.
_SPAN = 32  # Rows of both factors of a weight's gradient that stay in L1.
_THIN = 32  # Up to this width of either factor, BLAS is slow at that gradient.


def beats_blas(rows: int, matrix_size: int) -> bool:
    """Whether `gemm` multiplies so many rows by such a matrix the faster."""
    return _MKL_ON_AMD and (
        LANES == 32 or (matrix_size <= 256**2 and rows * matrix_size >= 4e7)
    )


@on_arrays
def linear(x: ndarray, weight: ndarray, bias: Array) -> ndarray:
    """`weight` comes as an array, so that a transposed one is not copied."""
    if len(weight) <= NARROW and bias is None:
        return head_dot(x[:, None], copy(weight))
    return _product(x, weight.T, bias)


@on_arrays
def linear_backward(
    grad: ndarray, needs: Sequence[bool], x: ndarray, weight: ndarray
) -> tuple:
    if len(weight) <= NARROW and not needs[2]:
        d_x = empty(*x.shape) if needs[0] else None
        rows = None if d_x is None else d_x[:, None]
        return (
            d_x,
            head_dot_backward(grad, x[:, None], copy(weight), rows, fill=True),
            None,
        )
    d_x = _product(grad, weight, None) if needs[0] else None
    if not (needs[1] or needs[2]):
        return d_x, None, None
    if min(weight.shape) > _THIN and not beats_blas(len(x), weight.size):
        d_bias = column_sums(grad) if needs[2] else None
        if weight.flags.f_contiguous:  # Its gradient is laid out like it.
            return d_x, _blas(x.T, grad, None).T, d_bias
        return d_x, _blas(grad.T, x, None), d_bias

    # Each part sums a product of its own, so few rows are worth few parts.
    parts = min(num_parts(x.size + grad.size), -(-len(x) // TILE))
    d_biases = zeros(parts, len(weight)) if needs[2] else None
    # Vectors run along the product's rows, which must not be too short.
    flip = x.shape[1] < min(len(weight), LANES)
    d_weights = empty(parts, *(weight.shape[::-1] if flip else weight.shape))
    _outer(parts, grad, x, flip, d_weights, optional(d_biases, 2))
    d_weight = sum_parts(d_weights)
    d_bias = None if d_biases is None else sum_parts(d_biases)
    return d_x, d_weight.T if flip else d_weight, d_bias


def _product(a: ndarray, b: ndarray, bias: Array) -> ndarray:
    if not beats_blas(len(a), b.size):
        return _blas(a, b, bias)
    out = empty(len(a), b.shape[1])
    shift = optional(None if bias is None else bias[None], 2)
    b = b if b.flags.c_contiguous else copy(b)
    _matmul(num_parts(a.size + out.size), a, b, shift, out)
    return out


def _blas(a: ndarray, b: ndarray, bias: Array) -> ndarray:
    out = empty(len(a), b.shape[1])
    if bias is None:
        torch.mm(*map(torch.from_numpy, (a, b)), out=torch.from_numpy(out))
    else:
        terms = map(torch.from_numpy, (bias, a, b))
        torch.addmm(*terms, out=torch.from_numpy(out))
    return out


@on_arrays
def rectify(x: ndarray, other: Array, slope: float) -> ndarray:
    out = empty(*x.shape)
    _rectify(num_parts(x.size), x, optional(other, 2), slope, out)
    return out


@on_arrays
def rectify_backward(grad: ndarray, out: ndarray, slope: float) -> ndarray:
    d_x = empty(*out.shape)
    _rectify_backward(num_parts(out.size), grad, out, slope, d_x)
    return d_x


@Kernel
def _rectify(part, parts, x, other, slope, out):
    start, stop = even_share(part, parts, len(x))
    for row in range(start, stop):
        for c in range(0, x.shape[1], LANES):
            z = load(x, row, c)
            if other.size:
                z += load(other, row, c)
            store(rectified(z, slope), out, row, c)


@Kernel
def _rectify_backward(part, parts, grad, out, slope, d_x):
    start, stop = even_share(part, parts, len(out))
    for row in range(start, stop):
        for c in range(0, out.shape[1], LANES):
            y, g = load(out, row, c), load(grad, row, c)
            store(through_rectified(y, g, slope), d_x, row, c)


@Kernel
def _matmul(part, parts, x, matrix, bias, out):
    start, stop = even_share(part, parts, len(x))
    small = matrix.size <= _CACHED  # It can be swept for every few rows.
    step = ROWS if small else TILE
    for first in range(start, stop, step):
        last = min(first + step, stop)
        if small:
            prefetch_rows(x, last, last + step)
            prefetch_rows(out, last, last + step)
        if bias.size:
            for row in range(first, last):
                copy_row(bias, 0, out, row)
        for k in range(0, len(matrix), _DEPTH):
            left, right = x[first:last, k : k + _DEPTH], matrix[k : k + _DEPTH]
            gemm(left, right, out[first:last], k > 0 or bias.size > 0)


@Kernel
def _outer(part, parts, grad, x, flip, out, column_sum):
    """`grad.T @ x`, or its transpose, and the sums of `grad`'s columns."""
    left, right = (x, grad) if flip else (grad, x)
    start, stop = even_share(part, parts, len(x))
    height = left.shape[1]
    for first in range(start, stop, _SPAN):
        last = min(first + _SPAN, stop)
        for r in range(0, height, ROWS):
            low, high = _SPAN * r // height, _SPAN * (r + ROWS) // height
            prefetch_rows(left, last + low, last + min(high, _SPAN))
            prefetch_rows(right, last + low, last + min(high, _SPAN))
            columns = left[first:last, r : r + ROWS].T
            gemm(
                columns,
                right[first:last],
                out[part, r : r + ROWS],
                first > start,
            )
        if column_sum.size:
            for c in range(0, grad.shape[1], LANES):
                result = full(0)
                for row in range(first, last):
                    result += load(grad, row, c)
                add(result, column_sum, part, c)
