"""Kernels of `ops.relations`.

Neighbours are pooled into one row for each pair of type and node, and then
multiplied. Backward does the same along the reversed edges.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_edgefeat.ops.gpu.neighbors import gather_sum
from pyg_edgefeat.ops.gpu.pairs import pairs_at
from pyg_edgefeat.ops.gpu.topology import SOURCE, TARGET, Runs
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import common_dtype


def typed_sum(
    graph: Graph, edge_type: Tensor, x: Tensor, weight: Tensor, mean: bool
) -> tuple[Tensor]:
    ins = pairs_at(graph, TARGET, edge_type, len(weight))
    shares = ins.shares if mean else None
    out: Any = None
    for slab, runs in zip(ins.slabs, ins.to_nodes, strict=True):
        out = slab.collect(_pool(runs, shares, x), weight, out)
    return (out.to(common_dtype([x, weight])),)


def typed_sum_backward(
    grad: Tensor,
    needs: Sequence[bool],
    graph: Graph,
    edge_type: Tensor,
    x: Tensor,
    weight: Tensor,
    mean: bool,
) -> tuple:
    types = edge_type, len(weight)
    outs, d_x, d_weight = pairs_at(graph, SOURCE, *types), None, []
    shares = pairs_at(graph, TARGET, *types).shares if mean else None
    for slab, runs in zip(outs.slabs, outs.to_nodes, strict=True):
        rows = _pool(runs, shares, grad)
        if needs[1]:
            d_x = slab.collect(rows, weight.mT, d_x)
        if needs[2]:
            d_weight.append(slab.outer(x, rows))
        del rows  # Before the next slab's are made.
    return None, d_x, needs[2] and torch.cat(d_weight)


def _pool(runs: Runs, shares: Tensor | None, x: Tensor) -> Tensor:
    """Shares apply before the sum, which could overflow in float16."""
    return gather_sum(runs, shares, x.unsqueeze(1), x.dtype).squeeze(1)
