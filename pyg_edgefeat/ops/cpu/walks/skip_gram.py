"""Skip-gram with negative sampling, as small matrix products.

The nodes of a tile, a stretch of a walk, share their negative samples, so
the tile's scores and gradients are dense products. A step has two phases.
First, threads take walks and compute gradients while the table stands still.
Then they take rows of the table, and add up each row's gradients in the order
of the walks. Nothing races, and the number of threads changes no result.
"""

import math

import numpy as np
from numpy import float32, ndarray, uint64

from pyg_edgefeat.ops.cpu.functions import add, sigmoid
from pyg_edgefeat.ops.cpu.gemm import copy_row, gemm
from pyg_edgefeat.ops.cpu.kernel import (
    Kernel,
    even_share,
    function,
    inline,
    num_parts,
)
from pyg_edgefeat.ops.cpu.memory import empty, zeros
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, prefetch, store, total
from pyg_edgefeat.ops.cpu.walks.rng import split, uniform

TILE = 32  # Nodes of a walk that share their negative samples.
SHARED = 32  # The samples that they share.
_AHEAD = 8  # Rows between a prefetch and its use.
# Adagrad's sum of squares starts here, not at 0. Rare nodes then take plain
# gradient steps rather than overfit, and only frequent ones are slowed.
_DAMPING = 30.0


class SkipGram:
    """Trains `table` in place, by Adagrad with one step size per row.

    Args:
        table: Each node's vector as a centre, then each one's as a context.
        noise: Nodes, from which negative samples are drawn uniformly.
        shape: The most walks of one step, and their length.
        window: How far a node's context reaches to each side.
        negatives: The weight of the negative samples for each positive pair.
        lr: The learning rate.
    """

    def __init__(
        self,
        table: ndarray,
        noise: ndarray,
        shape: tuple[int, int],
        window: int,
        negatives: int,
        lr: float,
    ) -> None:
        (batch, length), dim = shape, table.shape[1]
        self.table, self.noise, self.lr = table, noise, float(lr)
        self.squares = np.zeros(len(table), float32)
        self.first = np.full(len(table), -1)
        self.noise_weight = negatives / SHARED

        # word2vec shrinks each window at random. This is the chance that a
        # pair stays in it: a row for each context, a column for each centre.
        reach = min(window, length)
        gap = abs(np.arange(-reach, TILE + reach)[:, None] - np.arange(TILE))
        self.band = float32((gap > 0) * (1 - (gap - 1) / window).clip(0))

        # A walk has a slot for each centre, context and negative sample.
        slots = 2 * length + SHARED * math.ceil(length / TILE)
        self.rows = np.empty((batch, slots), np.int64)
        self.grads = empty(batch, slots, dim)
        self.parts = min(batch, num_parts(self.grads.size))
        self.scratch = [
            zeros(self.parts, *size)
            for size in [(slots, dim), (dim, TILE), (len(gap) + SHARED, TILE)]
        ]

    def step(self, walks: ndarray, key: int) -> None:
        """Learn from `walks`, which are padded with -1."""
        rows, grads = self.rows[: len(walks)], self.grads[: len(walks)]
        _gradients(
            self.parts,
            *(self.table, walks, self.band, self.noise, self.noise_weight),
            *(key, *self.scratch, rows, grads),
        )
        _update(
            self.parts,
            *(rows.reshape(-1), grads.reshape(rows.size, -1), self.lr),
            *(self.first, self.squares, self.table),
        )


@inline
def _assign(
    walk: ndarray, noise: ndarray, key: uint64, nodes: int, rows: ndarray
) -> int:
    """Name each slot's row of the table, or -1. Returns the walk's length."""
    rows[:] = -1
    length = 0
    while length < len(walk) and walk[length] >= 0:
        rows[length] = walk[length]
        rows[len(walk) + length] = nodes + walk[length]
        length += 1
    for k in range((length + TILE - 1) // TILE * SHARED):
        sample = noise[int(uniform(key, k) * len(noise))]
        rows[2 * len(walk) + k] = nodes + sample
    return length


@inline
def _gather(table: ndarray, rows: ndarray, out: ndarray) -> None:
    for slot in range(len(rows)):
        ahead = max(rows[min(slot + _AHEAD, len(rows) - 1)], 0)
        for c in range(0, table.shape[1], 16):
            prefetch(table, ahead, c)
        if rows[slot] >= 0:
            copy_row(table, rows[slot], out, slot)


@inline
def _slopes(
    band: ndarray, noise_weight: float, positive: ndarray, negative: ndarray
) -> None:
    """Replace scores by the objective's derivatives with respect to them."""
    for c in range(0, TILE, LANES):
        pairs = full(0)
        for j in range(len(positive)):
            weight = load(band, j, c)
            pairs += weight
            store(weight * sigmoid(0 - load(positive, j, c)), positive, j, c)
        weight = pairs * -noise_weight
        for j in range(len(negative)):
            store(weight * sigmoid(load(negative, j, c)), negative, j, c)


@function
def _backward(
    slopes: ndarray, i: slice, j: slice, vectors: ndarray, grads: ndarray
) -> None:
    """Add the gradients of the pairs of centres `i` and contexts `j`."""
    slopes = slopes[:, : i.stop - i.start]
    gemm(slopes, vectors[i], grads[j], True)
    gemm(slopes.T, vectors[j], grads[i], True)


@Kernel
def _gradients(
    part: int,
    parts: int,
    table: ndarray,
    walks: ndarray,
    band: ndarray,
    noise: ndarray,
    noise_weight: float,
    key: uint64,
    vectors: ndarray,
    columns: ndarray,
    scores: ndarray,
    rows: ndarray,
    grads: ndarray,
) -> None:
    own, transposed = vectors[part], columns[part]
    size, reach = walks.shape[1], (len(band) - TILE) // 2
    first, last = even_share(part, parts, len(walks))
    for w in range(first, last):
        nodes = len(table) // 2
        length = _assign(walks[w], noise, split(key, w), nodes, rows[w])
        _gather(table, rows[w], own)
        grads[w] = 0
        for start in range(0, length, TILE):
            stop = min(start + TILE, length)
            left, right = max(start - reach, 0), min(stop + reach, length)
            offset = 2 * size + start // TILE * SHARED
            centres = slice(start, stop)
            contexts = slice(size + left, size + right)
            samples = slice(offset, offset + SHARED)

            for i in range(stop - start):
                for c in range(len(transposed)):
                    transposed[c, i] = own[uint64(start + i), c]
            positive = scores[part][: right - left]
            negative = scores[part][-SHARED:]
            gemm(own[contexts], transposed, positive, False)
            gemm(own[samples], transposed, negative, False)
            weights = band[left - start + reach :]
            _slopes(weights, noise_weight, positive, negative)
            _backward(positive, centres, contexts, own, grads[w])
            _backward(negative, centres, samples, own, grads[w])


@inline
def _owns(part: int, parts: int, row: int) -> bool:
    """Rows are dealt out in blocks, so that parts share few cache lines."""
    return row >= 0 and (row >> 4) % parts == part


@Kernel
def _update(
    part: int,
    parts: int,
    rows: ndarray,
    grads: ndarray,
    lr: float,
    first: ndarray,
    squares: ndarray,
    table: ndarray,
) -> None:
    """Add up each row's gradients in its `first` slot, then take a step."""
    dim = table.shape[1]
    for slot in range(len(rows)):
        row = rows[slot]
        if _owns(part, parts, row):
            if first[row] < 0:
                first[row] = slot
            else:
                for c in range(0, dim, LANES):
                    add(load(grads, slot, c), grads, first[row], c)

    for slot in range(len(rows)):
        row = rows[slot]
        if _owns(part, parts, row) and first[row] == slot:
            first[row] = -1
            square = full(0)
            for c in range(0, dim, LANES):
                square += load(grads, slot, c) * load(grads, slot, c)
            squares[row] += total(square) / dim
            size = lr / math.sqrt(_DAMPING + squares[row])
            for c in range(0, dim, LANES):
                add(size * load(grads, slot, c), table, row, c)
