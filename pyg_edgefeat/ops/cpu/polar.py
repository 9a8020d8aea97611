"""The Newton-Schulz iteration on small matrices, each of which stays in cache.

In PyTorch, the fifteen calls take longer than their products.
"""

import math

from numpy import ndarray

from pyg_edgefeat.ops.arrays import on_arrays
from pyg_edgefeat.ops.cpu.gemm import gemm
from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, num_parts
from pyg_edgefeat.ops.cpu.memory import copy, empty
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, store, total


@on_arrays
def newton_schulz(
    tall: ndarray, steps: int, polynomial: tuple[float, ...], eps: float
) -> ndarray:
    """Scale each matrix to norm 1, then repeat `x = x @ p(x.T @ x)`."""
    count, rows, columns = tall.shape
    parts = min(count, num_parts(tall.size * columns))
    scratch = empty(parts, rows, columns), empty(parts, 2, columns, columns)
    out = copy(tall)
    _iterate(parts, out, steps, polynomial, eps, *scratch)
    return out


@Kernel
def _iterate(part, parts, matrices, steps, polynomial, eps, spare, squares):
    (a, b, c), gram, factor = polynomial, squares[part, 0], squares[part, 1]
    start, stop = even_share(part, parts, len(matrices))
    for n in range(start, stop):
        x, old, norm = matrices[n], spare[part], full(0)
        for row in range(len(x)):
            for k in range(0, len(gram), LANES):
                norm += load(x, row, k) * load(x, row, k)
        scale = 1 / (math.sqrt(total(norm)) + eps)
        for step in range(steps):
            for row in range(len(x)):
                for k in range(0, len(gram), LANES):
                    store(
                        load(x, row, k) * (1 if step else scale), old, row, k
                    )
            gemm(old.T, old, gram, False)
            gemm(gram, gram, factor, False)
            for row in range(len(gram)):
                for k in range(0, len(gram), LANES):
                    value = b * load(gram, row, k) + c * load(factor, row, k)
                    store(value, factor, row, k)
                factor[row, row] += a
            gemm(old, factor, x, False)
