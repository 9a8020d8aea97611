# mypy: allow-untyped-defs
"""Kernels of `ops.readout`. A node's statistics are its sum, its maximum, and
how many edges reach that.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_edgefeat.ops.gpu.kernel import empty, higher, load
from pyg_edgefeat.ops.gpu.sweep import per_edge, per_node
from pyg_edgefeat.ops.gpu.topology import TARGET, sorted_by
from pyg_edgefeat.ops.graph import Graph


def sum_and_max(graph: Graph, edge: Tensor) -> tuple[Tensor, Tensor]:
    runs, width = sorted_by(graph, TARGET), edge.shape[1]
    inputs = edge, width
    stats = per_node(
        runs, _of_one, inputs, (3, width), 3, _merge, torch.float32
    )
    return stats[:, :2].to(edge.dtype, copy=True), stats


def sum_and_max_backward(
    grad: Tensor,
    needs: Sequence[bool],
    stats: Tensor,
    graph: Graph,
    edge: Tensor,
) -> tuple:
    inputs, out = (edge, edge.shape[1], stats, grad), empty(edge, *edge.shape)
    return (per_edge(sorted_by(graph, TARGET), _to_edge, inputs, out),)


@triton.jit
def _of_one(inputs, i, j, k, c, mask):
    edge, width = inputs
    z = load(edge, k * width + c, mask)
    return z, z, tl.full(z.shape, 1.0, tl.float32)


@triton.jit
def _merge(a, b):
    best, ties = higher(a[1], a[2], b[1], b[2])
    return a[0] + b[0], best, ties


@triton.jit
def _to_edge(inputs, i, j, k, c, mask):
    edge, width, stats, grad = inputs
    stats += 3 * i * width + c
    grad += 2 * i * width + c
    is_best = load(edge, k * width + c, mask) == load(stats, width, mask)
    share = load(grad, width, mask) / load(stats, 2 * width, mask)
    return (load(grad, 0, mask) + tl.where(is_best, share, 0.0),)
