# mypy: allow-untyped-defs
"""Kernels of `ops.incident`."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl  # noqa: F401 (The interpreter looks for it.)
from torch import Tensor

from pyg_edgefeat.ops.gpu.incident_attention import (  # noqa: F401
    incident_attention,
    incident_attention_backward,
)
from pyg_edgefeat.ops.gpu.kernel import empty, load
from pyg_edgefeat.ops.gpu.neighbors import row_sum
from pyg_edgefeat.ops.gpu.sweep import per_edge
from pyg_edgefeat.ops.gpu.topology import SOURCE, TARGET, reverse, sorted_by
from pyg_edgefeat.ops.graph import Graph


def reverse_edges(graph: Graph) -> Tensor:
    return reverse(graph).clone()


@triton.jit
def _all_but_reverse(inputs, i, back, k, c, mask):
    sums, edge, width = inputs
    skipped = load(edge, back * width + c, mask & (back >= 0))
    return (load(sums, i * width + c, mask) - skipped,)


def non_backtracking_sum(
    graph: Graph, edge: Tensor, end: int = TARGET
) -> Tensor:
    runs = sorted_by(graph, 1 - end).leading_to(reverse(graph))
    # Rounded any further, a sum would not survive the subtraction.
    sums = row_sum(sorted_by(graph, end), edge, torch.float32)
    inputs = sums, edge, edge.shape[1]
    return per_edge(runs, _all_but_reverse, inputs, empty(edge, *edge.shape))


def non_backtracking_sum_backward(
    grad: Tensor, needs: Sequence[bool], graph: Graph, edge: Tensor
) -> tuple:
    return (non_backtracking_sum(graph, grad, SOURCE),)
