"""Elementary functions on vectors, accurate to float32 rounding.

NaN in gives NaN out.
"""

from numpy import ndarray

from pyg_edgefeat.ops.cpu.kernel import inline
from pyg_edgefeat.ops.cpu.simd import (
    LANES,
    Vector,
    as_exponent,
    full,
    load,
    prefetch,
    store,
    where,
)

# Adding this rounds to a whole number n, and leaves n + 127 in the low bits.
_ROUND = 1.5 * 2**23 + 127


@inline
def exp(x: Vector) -> Vector:
    """The exponential of `x <= 0`, as `2^n exp(r)` with a small `r`."""
    rounded = x * 1.4426950408889634 + _ROUND
    n = rounded - _ROUND
    r = x - n * 0.693359375 + n * 2.1219444005469057e-4  # ln 2, in two parts.
    series = ((r * (1 / 5040) + 1 / 720) * r + 1 / 120) * r + 1 / 24
    series = (((series * r + 1 / 6) * r + 0.5) * r + 1.0) * r + 1.0
    return where(x < -80.0, 0.0, series * as_exponent(rounded))


@inline
def _decay(x: Vector) -> Vector:
    return exp(where(x > 0.0, 0.0 - x, x))


@inline
def sigmoid(x: Vector) -> Vector:
    decay = _decay(x)
    return where(x > 0.0, 1.0, decay) / (1.0 + decay)


@inline
def softplus(x: Vector) -> Vector:
    """`max(x, 0) + log(1 + t)` with `t = exp(-|x|)`, by the artanh series."""
    decay = _decay(x)
    s = decay / (2.0 + decay)
    q = where(s < 1e-6, 0.0, s) * s  # Subnormal numbers are slow.
    series = ((q * (2 / 13) + 2 / 11) * q + 2 / 9) * q + 2 / 7
    return relu(x) + s * (((series * q + 2 / 5) * q + 2 / 3) * q + 2.0)


@inline
def relu(x: Vector) -> Vector:
    return where(x < 0.0, 0.0, x)


@inline
def through_relu(x: Vector, grad: Vector) -> Vector:
    """The gradient of `x`, from that of `relu(x)`."""
    return where(x > 0.0, grad, where(x == x, 0.0, grad))


@inline
def leaky_relu(x: Vector, slope: float) -> Vector:
    return where(x > 0.0, x, x * slope)


@inline
def rectified(x: Vector, slope: float) -> Vector:
    """Either ReLU. They differ at minus infinity, with a slope of zero."""
    return leaky_relu(x, slope) if slope else relu(x)


@inline
def through_rectified(x: Vector, grad: Vector, slope: float) -> Vector:
    return (
        where(x > 0.0, grad, grad * slope) if slope else through_relu(x, grad)
    )


@inline
def maximum(a: Vector, b: Vector) -> Vector:
    return where(a == a, where(a > b, a, b), a)


@inline
def minimum(a: Vector, b: Vector) -> Vector:
    return where(a == a, where(a < b, a, b), a)


@inline
def add(value: Vector, array: ndarray, *index: int) -> None:
    """Add `value` to the lanes from `array[index]` on."""
    store(load(array, *index) + value, array, *index)


# A row is a contiguous array of shape `[slices, channels]`.


@inline
def add_row(row: ndarray, out: ndarray) -> None:
    for s in range(len(row)):
        for c in range(0, row.shape[1], LANES):
            add(load(row, s, c), out, s, c)


@inline
def clear_row(row: ndarray) -> None:
    for s in range(len(row)):
        for c in range(0, row.shape[1], LANES):
            store(full(0), row, s, c)


@inline
def prefetch_row(row: ndarray) -> None:
    for offset in range(0, row.shape[0] * row.shape[1], 16):
        prefetch(row, 0, offset)
