# mypy: allow-untyped-defs
"""What all kernels share: tiles, launches, loads and elementary functions.

A program works on a tile of rows by columns. Widths are compile-time
constants and counts of rows never are, so a new graph compiles nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_edgefeat.ops.gpu.topology import ceil_div
from pyg_edgefeat.ops.op import common_dtype

TILE = 512  # Elements: a 16-byte load for each thread of four warps.
MAX_COLUMNS = 128


def kernel(*varying: str) -> Callable:
    """`triton.jit`, blind to the value and alignment of these arguments."""
    return triton.jit(
        do_not_specialize=varying, do_not_specialize_on_alignment=varying
    )


def launch(
    function: Any, rows: int, width: int, out: Tensor, *args: Any
) -> None:
    """Call `function(out, *args, WIDTH, ROWS, COLUMNS)` on each tile."""
    columns = tile_columns(width)
    programs = ceil_div(rows, TILE // columns) * ceil_div(width, columns)
    if programs > 0:
        with torch.cuda.device_of(out):
            function[(programs,)](out, *args, width, TILE // columns, columns)


def tile_columns(width: int) -> int:
    return min(1 << max(width - 1, 0).bit_length(), MAX_COLUMNS)


def pack(inputs: Sequence) -> tuple:
    """Make widths constants. It stays flat: Triton 3.6 mistypes nesting."""
    return tuple(tl.constexpr(x) if isinstance(x, int) else x for x in inputs)


def empty(like: Tensor, *shape: int, dtype: Any = None) -> Tensor:
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` in their common type: with `out`, autocast does not apply."""
    dtype = common_dtype([a, b])
    out = empty(a, *a.shape[:-1], b.shape[-1], dtype=dtype)
    return torch.matmul(a.to(dtype), b.to(dtype), out=out)


@triton.jit
def tile(WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's rows, in 64 bits, and its columns."""
    across: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    program = tl.program_id(0)
    row = (program // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)
    return row[:, None], column[None, :]


@triton.jit
def load_index(index, position, mask):
    """Read in 64 bits. `None` reads as the position itself."""
    if index is None:
        return tl.where(mask, position, 0)
    else:
        return tl.load(index + position, mask, 0).to(tl.int64)


@triton.jit
def load(tensor, offset, mask):
    """Read in float32. `None` reads as zero."""
    if tensor is None:
        return 0.0
    else:
        return tl.load(tensor + offset, mask, 0.0).to(tl.float32)


@triton.jit
def load_heads(tensor, k, c, HEADS: tl.constexpr, CHANNELS: tl.constexpr):
    """`tensor[k, c // CHANNELS]`, for the tile's columns `c`.

    It reads each value once. Loaded by element, they would get a layout of
    their own, and the tile would pass through shared memory to meet them.
    Pass the sizes as items of `inputs`, since unpacking makes them tensors.
    """
    rows: tl.constexpr = k.shape[0]
    columns: tl.constexpr = c.shape[1]
    if HEADS == 1:
        return tl.load(tensor + k).to(tl.float32)
    else:
        # The largest power of two that divides both.
        alike: tl.constexpr = (CHANNELS | columns) & -(CHANNELS | columns)
        across: tl.constexpr = (HEADS * CHANNELS + columns - 1) // columns
        first = tl.program_id(0) % across * columns
        first += tl.arange(0, columns // alike)[None, :] * alike
        head = first // CHANNELS
        values = load(tensor, k * HEADS + head, head < HEADS)[:, :, None]
        values = tl.broadcast_to(values, (rows, columns // alike, alike))
        return tl.reshape(values, (rows, columns))


@triton.jit
def relu(x):
    return tl.where(x < 0, 0.0, x)


@triton.jit
def through_relu(x, grad):
    """The gradient of `x`, from that of `relu(x)`."""
    return tl.where(x <= 0, 0.0, grad)


@triton.jit
def leak(x, slope):
    """The factor by which a leaky ReLU scales `x`, and its gradient."""
    return tl.where(x > 0, 1.0, slope)


@triton.jit
def higher(a, a_count, b, b_count):
    """The maximum, and the sum of the counts of those that reach it."""
    top = tl.maximum(a, b, tl.PropagateNan.ALL)
    count = tl.where(a == top, a_count, 0.0) + tl.where(b == top, b_count, 0.0)
    return top, count


@triton.jit
def softplus(x):
    """`max(x, 0) + log(1 + t)` with `t = exp(-|x|)`, by series if small."""
    t = tl.exp(-tl.abs(x))
    series = t * (1 - t * (1 / 2 - t * (1 / 3 - t / 4)))
    return relu(x) + tl.where(t < 0.03, series, tl.log(1 + t))
