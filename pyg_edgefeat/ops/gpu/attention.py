# mypy: allow-untyped-defs
"""Kernels of `ops.additive_attention`. Scores and weights are in float32.

New loops need no graph of their own: they are one more edge in each run.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from pyg_edgefeat.ops.attention import by_head, check_terms
from pyg_edgefeat.ops.gpu.kernel import empty, load, matmul
from pyg_edgefeat.ops.gpu.neighbors import (
    dot,
    edge_add,
    gather_sum,
    row_sum,
    softmax,
    softmax_backward,
)
from pyg_edgefeat.ops.gpu.sweep import per_edge, per_head, per_node
from pyg_edgefeat.ops.gpu.topology import SOURCE, TARGET, Runs, sorted_by
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import common_dtype


def additive_attention(graph: Graph, *args: Any) -> tuple:
    source, target, att_source, att_target, edge, att_edge = args[:6]
    keep, bias, slope, loops = args[6:]
    check_terms(graph, *args[:7], loops)
    runs, heads = _runs(graph, TARGET, loops), source.shape[1]
    s = _head_dot(source, att_source)
    t = _head_dot(source if target is None else target, att_target)
    if edge is not None and att_edge is not None:
        edge = _head_dot(by_head(edge, att_edge), att_edge)
    sums = stored = None
    if loops and edge is not None:
        ins, inputs = sorted_by(graph, TARGET), (edge, heads)
        sums = per_node(
            ins, _proper, inputs, (2, heads), 2, None, torch.float32
        )

    score = empty(source, runs.with_loops, heads, dtype=torch.float32)
    per_edge(runs, _score, (t, s, edge, heads, sums), score)
    if loops:
        stored = (graph.source == graph.target).unsqueeze(1)
        score[: len(stored)].masked_fill_(stored, -torch.inf)
    alpha = softmax(runs, score, slope)
    weight = alpha if keep is None else alpha * keep
    out = gather_sum(runs, weight, source, common_dtype(args))
    out = out if bias is None else out.add_(bias)
    return out, score, alpha, sums, stored


def additive_attention_backward(
    grad: Tensor,
    needs: Sequence[bool],
    score: Tensor,
    alpha: Tensor,
    sums: Tensor,
    stored: Tensor,
    graph: Graph,
    *args: Any,
) -> tuple:
    source, target, att_source, att_target, edge, att_edge = args[:6]
    keep, _, slope, loops = args[6:]
    ins, outs = _runs(graph, TARGET, loops), _runs(graph, SOURCE, loops)
    d_alpha = dot(ins, grad, source, torch.float32)
    weight, d_keep = alpha, None
    if keep is not None:
        d_alpha, weight, d_keep = d_alpha * keep, alpha * keep, d_alpha * alpha
    d_score = softmax_backward(ins, d_alpha, alpha, score, slope)

    d_source = gather_sum(outs, weight, grad, grad.dtype)
    d_target = d_att_source = d_att_target = d_edge = d_att_edge = None
    if att_source is not None:
        d_s = row_sum(outs, d_score)
        d_source.addcmul_(d_s.unsqueeze(2), att_source)
        d_att_source = _to_att(d_s, source)
    if att_target is not None:
        d_t = row_sum(ins, d_score)
        if target is None:
            d_source.addcmul_(d_t.unsqueeze(2), att_target)
        elif needs[1]:
            d_target = _to_rows(d_t, att_target, target)
        d_att_target = _to_att(d_t, source if target is None else target)

    if edge is not None and (needs[4] or needs[5]):
        d_edge = d_score
        if loops:
            d_edge = _through_means(graph, d_score, sums).masked_fill_(
                stored, 0
            )
        if att_edge is not None:
            if loops:  # The features of a replaced loop may be anything.
                edge = edge.masked_fill(stored, 0)
            rows = by_head(edge, att_edge)
            d_att_edge = _to_att(d_edge, rows)
            if needs[4]:
                d_edge = _to_rows(d_edge, att_edge, rows).flatten(1)
    return (
        *(d_source, d_target, d_att_source, d_att_target, d_edge, d_att_edge),
        *(d_keep, needs[7] and grad.sum(dim=0)),
    )


def _runs(graph: Graph, end: int, loops: bool) -> Runs:
    count = min(graph.num_sources, graph.num_targets) * loops
    return sorted_by(graph, end)._replace(loops=count or None)


@triton.jit
def _times_att(inputs, i, j, k, c, mask):
    x, width, att, size = inputs
    return (load(x, k * width + c % width, mask) * load(att, c, c < size),)


def _head_dot(x: Tensor, att: Tensor | None) -> Tensor | None:
    """`out[r, h] = x[r, h] . att[h]`. One head in `x` serves all heads."""
    if att is None:
        return None
    inputs = x, x.shape[1] * x.shape[2], att, att.numel()
    rows, (heads, channels) = Runs(len(x), len(x)), att.shape
    return per_head(rows, _times_att, inputs, heads, channels, torch.float32)


def _to_att(grad: Tensor, x: Tensor) -> Tensor:
    """The gradient of `att` in :func:`_head_dot`."""
    out = matmul(grad.t(), x.flatten(1)).unflatten(1, x.shape[1:])
    return out.squeeze(1) if x.shape[1] == 1 else out.diagonal().t()


def _to_rows(grad: Tensor, att: Tensor, x: Tensor) -> Tensor:
    """That of `x`."""
    if x.shape[1] == 1:
        return matmul(grad, att).unsqueeze(1)
    return grad.unsqueeze(2) * att


@triton.jit
def _score(inputs, i, j, k, c, mask):
    """With `sums`, a loop takes the mean of its node's other edge scores."""
    t, s, edge, heads, sums = inputs
    z = load(t, i * heads + c, mask) + load(s, j * heads + c, mask)
    if sums is not None:
        sums += 2 * i * heads + c
        count = tl.maximum(load(sums, heads, mask & (i == j)), 1.0)
        z += load(sums, 0, mask & (i == j)) / count
        mask &= i != j
    return (z + load(edge, k * heads + c, mask),)


@triton.jit
def _proper(inputs, i, j, k, c, mask):
    """An edge's score and a count of one, unless it is a loop."""
    edge, heads = inputs
    mask &= i != j
    return load(edge, k * heads + c, mask), mask.to(tl.float32)


def _through_means(graph: Graph, grad: Tensor, sums: Tensor) -> Tensor:
    """Hand each new loop's gradient to the edges that it is the mean of."""
    stored, added = grad[: graph.num_edges], grad[graph.num_edges :]
    if missing := len(sums) - len(added):
        added = F.pad(added, (0, 0, 0, missing))
    return edge_add(graph, added / sums[:, 1], None, stored)
