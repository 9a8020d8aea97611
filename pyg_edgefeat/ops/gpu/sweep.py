# mypy: allow-untyped-defs, disable-error-code="assignment"
"""The three loops over edges that the ops share.

An op supplies `message(inputs, i, j, k, c, mask)`, which is compiled into the
loop. It computes the columns `c` for the edges `k`, where `i` is the endpoint
that the runs are sorted by and `j` is the other. It returns a tuple of
`slots` values, which lie side by side in a row of the output. Even where
`mask` is false, `k` is the number of some edge.

`inputs` holds contiguous tensors, `None`, widths and floats. Each tensor is
read in its own type, and all arithmetic is in float32. Each output element has
one writer and a fixed order of summation, so results repeat bit for bit.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_edgefeat.ops.gpu.kernel import (
    empty,
    kernel,
    launch,
    load,
    load_index,
    pack,
    tile,
    tile_columns,
)
from pyg_edgefeat.ops.gpu.topology import Runs
from pyg_edgefeat.ops.op import common_dtype

CHUNK = 32  # The fewest edges in a piece. Runs of over four pieces are split.
_VARYING = 'edge', 'node', 'other', 'size', 'loops'


def per_node(
    runs: Runs,
    message: Any,
    inputs: Sequence,
    shape: Sequence[int],
    slots: int = 1,
    merge: Any = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Sum each run's messages into a row of this `shape`; zero if it has none.

    An associative `merge(a, b)` of two tuples replaces the sum. The result is
    in `dtype`, by default the common type of the inputs.

    Long runs are split across programs: the positions are cut into equal
    pieces, and an early round sums each piece that lies within one run.
    """
    like, width = _first_tensor(inputs), math.prod(shape) // slots
    out = empty(like, runs.nodes, *shape, dtype=dtype or common_dtype(inputs))
    shift = runs.size.bit_length()  # A piece has 2**shift edges.
    if runs.longest > 4 * CHUNK:  # This makes the longest walk about shortest.
        shift = max(CHUNK, math.isqrt(runs.longest // 2)).bit_length() - 1
    pieces = empty(like, runs.size >> shift, *shape, dtype=torch.float32)
    args = pack(inputs), *_edges(runs), runs.nodes, runs.ptr, pieces, shift
    steps = message, merge, slots
    for early, rows in (1, len(pieces)), (0, runs.nodes):
        if rows > 0:
            launch(_reduce, rows, width, out, *args, early, *steps)
    return out


def per_edge(
    runs: Runs, message: Any, inputs: Sequence, out: Tensor, slots: int = 1
) -> Tensor:
    """Write each edge's message to its row of `out`, which may be an input."""
    width = math.prod(out.shape[1:]) // slots
    launch(
        _map, len(out), width, out, pack(inputs), *_edges(runs), message, slots
    )
    return out


def per_head(
    runs: Runs,
    message: Any,
    inputs: Sequence,
    heads: int,
    channels: int,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Sum each edge's message over the channels of each head, to `[E, H]`."""
    like, dtype = _first_tensor(inputs), dtype or common_dtype(inputs)
    out = empty(like, runs.with_loops, heads, dtype=dtype)
    args = pack(inputs), *_edges(runs), message, heads, channels
    launch(_dot, out.numel(), tile_columns(channels), out, *args)
    return out


def _edges(runs: Runs) -> tuple:
    return runs.size, runs.loops, runs.edge, runs.node, runs.other


def _first_tensor(inputs: Sequence) -> Tensor:
    return next(value for value in inputs if isinstance(value, Tensor))


@triton.jit
def _edge_at(p, size, loops, edge, node, other):
    """The `i`, `j` and `k` at each position, and whether there is one."""
    live = p < size
    i, j = load_index(node, p, live), load_index(other, p, live)
    k = load_index(edge, p, live)
    if loops is not None:
        added = ~live & (p - size < loops)
        i, j = tl.where(added, p - size, i), tl.where(added, p - size, j)
        k, live = tl.where(added, p, k), live | added
    return i, j, k, live


@triton.jit
def _store(
    out, values, row, c, mask, SLOTS: tl.constexpr, WIDTH: tl.constexpr
):
    for slot in tl.static_range(SLOTS):
        address = out + (row * SLOTS + slot) * WIDTH + c
        tl.store(address, values[slot].to(out.dtype.element_ty), mask)


@kernel(*_VARYING, 'count', 'ptr', 'shift', 'early')
def _reduce(
    out, inputs, size, loops, edge, node, other,
    count, ptr, pieces, shift, early,
    MESSAGE: tl.constexpr, MERGE: tl.constexpr, SLOTS: tl.constexpr,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each row of the tile walks one run or piece, so short ones share a
    program. A run skips its pieces, and then takes their results.
    """
    row, c = tile(WIDTH, ROWS, COLUMNS)
    if early != 0:
        start, stop, live = _piece(row, count, node, ptr, shift)
    else:
        live = row < count
        start = load_index(ptr, row, live)
        stop = load_index(ptr, row + 1, live)
    # The run holds `whole` pieces from the `first`, and `length` other edges.
    first = -(-start >> shift)
    whole = tl.where(live & (early == 0), (stop >> shift) - first, 0)
    whole = tl.maximum(whole, 0)
    length = tl.where(live, stop - start - (whole << shift), 0).to(tl.int32)
    state = (tl.full((ROWS, COLUMNS), 0.0, tl.float32),) * SLOTS

    i = load_index(node, start, length > 0)
    step, steps = 0, tl.max(length)
    while step < steps:
        p, has = start + step, step < length
        p += tl.where(p >= (first << shift), (whole << shift), 0)
        j, k = load_index(other, p, has), load_index(edge, p, has)
        new = MESSAGE(inputs, i, j, k, c, has & (c < WIDTH))
        state = _fold(state, new, step == 0, has & (c < WIDTH), MERGE, SLOTS)
        step += 1

    step, steps = 0, tl.max(whole.to(tl.int32))
    while step < steps:
        mask, is_first = (step < whole) & (c < WIDTH), step + length == 0
        piece = ()
        for slot in tl.static_range(SLOTS):
            at = ((first + step) * SLOTS + slot) * WIDTH + c
            piece += (load(pieces, at, mask),)
        state = _fold(state, piece, is_first, mask, MERGE, SLOTS)
        step += 1

    live &= c < WIDTH
    if early != 0:
        _store(pieces, state, row, c, live, SLOTS, WIDTH)
    else:
        if loops is not None:
            i, mask = tl.where(row < loops, row, 0), live & (row < loops)
            loop = MESSAGE(inputs, i, i, size + i, c, mask)
            state = _fold(state, loop, stop == start, mask, MERGE, SLOTS)
        _store(out, state, row, c, live, SLOTS, WIDTH)


@triton.jit
def _piece(row, count, node, ptr, shift):
    """Where a piece starts and stops, and whether it lies within one run."""
    start, stop = row << shift, (row + 1) << shift
    inside = start >= load_index(ptr, row * 0, True)
    inside &= stop <= load_index(ptr, row * 0 + count, True)
    last = load_index(node, stop - 1, inside)
    return start, stop, inside & (load_index(node, start, inside) == last)


@triton.jit
def _fold(state, new, first, mask, MERGE: tl.constexpr, SLOTS: tl.constexpr):
    if MERGE is not None:
        merged = MERGE(state, new)
    result = ()
    for slot in tl.static_range(SLOTS):
        if MERGE is None:
            value = state[slot] + new[slot]
        else:
            value = tl.where(first, new[slot], merged[slot])
        result += (tl.where(mask, value, state[slot]),)
    return result


@kernel(*_VARYING)
def _map(
    out, inputs, size, loops, edge, node, other,
    MESSAGE: tl.constexpr, SLOTS: tl.constexpr,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    p, c = tile(WIDTH, ROWS, COLUMNS)
    i, j, k, live = _edge_at(p, size, loops, edge, node, other)
    mask = live & (c < WIDTH)
    _store(out, MESSAGE(inputs, i, j, k, c, mask), k, c, mask, SLOTS, WIDTH)


@kernel(*_VARYING)
def _dot(
    out, inputs, size, loops, edge, node, other,
    MESSAGE: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """A row of the tile is one head of one edge."""
    row, c = tile(WIDTH, ROWS, COLUMNS)
    p, head = row // HEADS, (row % HEADS).to(tl.int32)
    i, j, k, live = _edge_at(p, size, loops, edge, node, other)
    total = tl.full((ROWS, COLUMNS), 0.0, tl.float32)
    for start in range(0, CHANNELS, COLUMNS):
        mask = live & (start + c < CHANNELS)
        new = MESSAGE(inputs, i, j, k, head * CHANNELS + start + c, mask)
        total += tl.where(mask, new[0], 0.0)
    result = tl.sum(total, 1, keep_dims=True)
    _store(out, (result,), k, head, live, 1, HEADS)
