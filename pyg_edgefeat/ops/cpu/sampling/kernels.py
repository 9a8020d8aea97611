"""The two steps of neighbour sampling that do not vectorise.

Both run on the calling thread, which is safe in a forked worker.
"""

from numpy import ndarray
from torch import Tensor

from pyg_edgefeat.ops.cpu.kernel import Kernel
from pyg_edgefeat.ops.cpu.walks.rng import split, uniform


def subsets(size: Tensor, count: Tensor, name: Tensor, key: int) -> Tensor:
    """Joins one uniform subset of `range(size[i])` with `count[i]` members
    for each `i`. A subset depends on no other, but on `key` and `name[i]`.
    """
    out = size.new_empty(int(count.sum()))
    arrays = (t.contiguous().numpy() for t in (size, count, name))
    _subsets(1, *arrays, key, out.numpy())
    return out


def first_places(values: Tensor) -> Tensor:
    """Where each of the integers occurs first."""
    table = values.new_full((2 * len(values),), -1)
    out = values.new_empty(len(values))
    _first_places(1, values.contiguous().numpy(), table.numpy(), out.numpy())
    return out


@Kernel
def _subsets(
    part: int,
    parts: int,
    size: ndarray,
    count: ndarray,
    name: ndarray,
    key: int,
    out: ndarray,
) -> None:
    start = 0
    for i in range(len(size)):
        own, spare = split(key, name[i]), size[i] - count[i]
        for j in range(count[i]):  # Floyd's algorithm.
            pick = last = spare + j
            if spare > 0:
                pick = int(uniform(own, j) * (last + 1))
                for k in range(start, start + j):
                    if out[k] == pick:
                        pick = last
            out[start + j] = pick
        start += count[i]


@Kernel
def _first_places(
    part: int, parts: int, values: ndarray, table: ndarray, out: ndarray
) -> None:
    for i in range(len(values)):
        slot = int(uniform(0, values[i]) * len(table))
        while table[slot] >= 0 and values[table[slot]] != values[i]:
            slot = slot + 1 if slot + 1 < len(table) else 0
        if table[slot] < 0:
            table[slot] = i
        out[i] = table[slot]
