# mypy: allow-untyped-defs
"""Kernels of `ops.moments`: every aggregate from one pass over the edges.

A node's statistics are, in order: the count, the mean, the sum of squared
deviations, the minimum, the maximum, and how many edges reach each extreme.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_edgefeat.ops.gpu.kernel import higher, load
from pyg_edgefeat.ops.gpu.neighbors import added
from pyg_edgefeat.ops.gpu.sweep import per_node
from pyg_edgefeat.ops.gpu.terms import Terms
from pyg_edgefeat.ops.gpu.topology import TARGET, sorted_by
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.messages import VARIANCE_FLOOR
from pyg_edgefeat.ops.op import common_dtype


def moments(graph: Graph, *args: Any) -> tuple[Tensor, Tensor]:
    terms, names = Terms(*args[:-1]), args[-1].split()
    runs, shape = sorted_by(graph, TARGET), (7, terms.source.shape[1])
    rows = terms.rows()
    stats = per_node(runs, _of_one, rows, shape, 7, _merge, torch.float32)
    count, mean, squares, low, high, _, _ = stats.unbind(dim=1)
    found = {'mean': mean, 'min': low, 'max': high}
    if 'sum' in names:
        found['sum'] = mean * count
    if 'var' in names or 'std' in names:
        var = found['var'] = squares / count.clamp(min=1)
        found['std'] = var.sqrt().masked_fill_(var <= VARIANCE_FLOOR, 0)
    out = torch.stack([found[name] for name in names], dim=1)
    return out.to(common_dtype(rows)), stats


def moments_backward(
    grad: Tensor,
    needs: Sequence[bool],
    stats: Tensor,
    graph: Graph,
    *args: Any,
) -> tuple:
    """Equal extremes share their gradient evenly, as in PyTorch."""
    terms, names = Terms(*args[:-1]), args[-1].split()
    count, _, squares, _, _, at_low, at_high = stats.unbind(dim=1)
    # A node without edges divides by zero, but no edge reads its factors.
    factors = stats.new_zeros(len(stats), 4, stats.shape[2])
    shared, spread, to_low, to_high = factors.unbind(dim=1)
    for name, g in zip(names, grad.unbind(dim=1), strict=True):
        match name:
            case 'sum':
                shared += g
            case 'mean':
                shared.addcdiv_(g, count)
            case 'min':
                to_low.addcdiv_(g, at_low)
            case 'max':
                to_high.addcdiv_(g, at_high)
            case 'var':
                spread.addcdiv_(g, count, value=2)
            case 'std':
                var = squares / count
                slope = g / (var.sqrt() * count)
                spread += slope.masked_fill_(var <= VARIANCE_FLOOR, 0)
    inputs = *terms.rows(), stats, factors
    return terms.backward(needs, graph, _to_edge, inputs)


@triton.jit
def _of_one(inputs, i, j, k, c, mask):
    z = added(inputs, i, j, k, c, mask)
    # Tied to `z`, the counts get its layout, and skip shared memory.
    one = tl.where(z != z, z, 1.0)
    return one, z, z - z, z, z, one, one  # A NaN reaches the squares too.


@triton.jit
def _merge(a, b):
    """Chan's update, which is free of cancellation, and the extremes."""
    count, gap = a[0] + b[0], b[1] - a[1]
    shift = gap * (b[0] / count)
    squares = a[2] + b[2] + gap * shift * a[0]
    low, at_low = higher(-a[3], a[5], -b[3], b[5])
    high, at_high = higher(a[4], a[6], b[4], b[6])
    return count, a[1] + shift, squares, -low, high, at_low, at_high


@triton.jit
def _to_edge(inputs, i, j, k, c, mask):
    width, stats, factors = inputs[3:]
    stats += 7 * i * width + c
    factors += 4 * i * width + c
    z = added(inputs, i, j, k, c, mask)
    grad = load(factors, 0, mask)
    grad += (z - load(stats, width, mask)) * load(factors, width, mask)
    for side in tl.static_range(2):
        extreme = load(stats, (3 + side) * width, mask)
        share = load(factors, (2 + side) * width, mask)
        grad += tl.where(z == extreme, share, 0.0)
    return (grad,)
