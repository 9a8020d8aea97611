# mypy: allow-untyped-defs
"""Kernels of `ops.neighbors`. Each op's backward is mostly the others."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_edgefeat.ops.gpu.kernel import empty, leak, load, load_heads
from pyg_edgefeat.ops.gpu.sweep import per_edge, per_head, per_node
from pyg_edgefeat.ops.gpu.topology import SOURCE, TARGET, Runs, sorted_by
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import common_dtype


def in_degree(graph: Graph) -> Tensor:
    return sorted_by(graph, TARGET).lengths(graph.target.device)


@triton.jit
def _weighted(inputs, i, j, k, c, mask):
    x, x_heads, weight, _, channels = inputs
    width = x_heads * channels
    value = load(x, j * width + c % width, mask)  # One head may serve all.
    if weight is not None:
        value *= load_heads(weight, k, c, inputs[3], inputs[4])
    return (value,)


def gather_sum(
    runs: Runs, weight: Tensor | None, x: Tensor, dtype: Any = None
) -> Tensor:
    """Sum over each run the rows of `x` at the edges' other ends."""
    heads, channels = (x if weight is None else weight).shape[1], x.shape[2]
    inputs = x, x.shape[1], weight, heads, channels
    return per_node(runs, _weighted, inputs, (heads, channels), dtype=dtype)


def _to_sources(
    graph: Graph, weight: Tensor | None, x: Tensor, heads: int
) -> Tensor:
    out = gather_sum(sorted_by(graph, SOURCE), weight, x)
    return out if out.shape[1] == heads else out.sum(1, keepdim=True)


def neighbor_sum(graph: Graph, weight: Tensor | None, x: Tensor) -> Tensor:
    return gather_sum(sorted_by(graph, TARGET), weight, x)


def neighbor_sum_backward(
    grad: Tensor,
    needs: Sequence[bool],
    graph: Graph,
    weight: Tensor | None,
    x: Tensor,
) -> tuple:
    return (
        needs[0] and edge_dot(graph, grad, x),
        needs[1] and _to_sources(graph, weight, grad, x.shape[1]),
    )


@triton.jit
def _product(inputs, i, j, k, c, mask):
    target, width, source, source_width = inputs
    x = load(source, j * source_width + c % source_width, mask)
    return (load(target, i * width + c, mask) * x,)


def dot(
    runs: Runs, target: Tensor, source: Tensor, dtype: Any = None
) -> Tensor:
    """For each edge and head, the product of the rows at its two ends."""
    _, heads, channels = target.shape
    inputs = target, heads * channels, source, source.shape[1] * channels
    return per_head(runs, _product, inputs, heads, channels, dtype)


def edge_dot(graph: Graph, target: Tensor, source: Tensor) -> Tensor:
    return dot(sorted_by(graph, TARGET), target, source)


def edge_dot_backward(
    grad: Tensor,
    needs: Sequence[bool],
    graph: Graph,
    target: Tensor,
    source: Tensor,
) -> tuple:
    return (
        needs[0] and neighbor_sum(graph, grad, source),
        needs[1] and _to_sources(graph, grad, target, source.shape[1]),
    )


@triton.jit
def added(inputs, i, j, k, c, mask):
    """The sum of three rows. `inputs` starts with them and their width."""
    target, source, edge, width = inputs[:4]
    z = load(target, i * width + c, mask) + load(source, j * width + c, mask)
    return z + load(edge, k * width + c, mask)


@triton.jit
def _added(inputs, i, j, k, c, mask):
    return (added(inputs, i, j, k, c, mask),)


def add(
    runs: Runs,
    target: Tensor | None,
    source: Tensor | None,
    edge: Tensor | None,
    dtype: Any = None,
) -> Tensor:
    """For each edge, the sum of those rows that are given."""
    terms = target, source, edge
    like = next(term for term in terms if term is not None)
    width, dtype = like.shape[1], dtype or common_dtype(terms)
    out = empty(like, runs.size, width, dtype=dtype)
    return per_edge(runs, _added, (*terms, width), out)


def edge_add(graph: Graph, *terms: Any) -> Tensor:
    return add(sorted_by(graph, TARGET), *terms)


def edge_add_backward(
    grad: Tensor, needs: Sequence[bool], graph: Graph, *terms: Tensor | None
) -> tuple:
    return (
        needs[0] and edge_sum(graph, grad, TARGET),
        needs[1] and edge_sum(graph, grad, SOURCE),
        grad,
    )


def row_sum(runs: Runs, edge: Tensor, dtype: Any = None) -> Tensor:
    """Sum over each run the edges' own rows."""
    inputs = None, None, edge, math.prod(edge.shape[1:])
    return per_node(runs, _added, inputs, edge.shape[1:], dtype=dtype)


def edge_sum(graph: Graph, edge: Tensor, end: int = TARGET) -> Tensor:
    return row_sum(sorted_by(graph, end), edge)


def edge_sum_backward(
    grad: Tensor, needs: Sequence[bool], graph: Graph, edge: Tensor
) -> tuple:
    return (edge_add(graph, grad, None, None),)


@triton.jit
def _leaky(z, slope):
    """Minus infinity masks an edge, whatever the slope."""
    return tl.where(z == -float('inf'), z, z * leak(z, slope))


@triton.jit
def _top_and_total(inputs, i, j, k, c, mask):
    """The top score, and the sum of the exponentials relative to it."""
    score, slope, heads = inputs
    z = _leaky(load(score, k * heads + c, mask), slope)
    return z, tl.full(z.shape, 1.0, tl.float32)


@triton.jit
def _merge_totals(a, b):
    # Equal tops may both be minus infinity.
    fade = tl.where(a[0] == b[0], 1.0, tl.exp(-tl.abs(a[0] - b[0])))
    total = tl.where(a[0] > b[0], a[1] + fade * b[1], fade * a[1] + b[1])
    return tl.maximum(a[0], b[0]), total


@triton.jit
def _softmax(inputs, i, j, k, c, mask):
    score, slope, heads, totals = inputs
    z = load(score, k * heads + c, mask)
    top = load(totals, 2 * i * heads + c, mask)
    # The minimum rounds the product as `top` was; a fused one could exceed it.
    weight = tl.exp(tl.minimum(_leaky(z, slope), top) - top)
    return (weight / load(totals, (2 * i + 1) * heads + c, mask),)


def softmax(runs: Runs, score: Tensor, slope: float) -> Tensor:
    heads = score.shape[1]
    inputs = score, float(slope), heads
    totals = per_node(
        runs,
        _top_and_total,
        inputs,
        (2, heads),
        2,
        _merge_totals,
        torch.float32,
    )
    out = empty(score, *score.shape)
    return per_edge(runs, _softmax, (*inputs, totals), out)


def edge_softmax(graph: Graph, score: Tensor, slope: float) -> tuple:
    return (softmax(sorted_by(graph, TARGET), score, slope),) * 2


@triton.jit
def _expected(inputs, i, j, k, c, mask):
    grad, alpha, heads = inputs
    at = k * heads + c
    return (load(alpha, at, mask) * load(grad, at, mask),)


@triton.jit
def _softmax_backward(inputs, i, j, k, c, mask):
    grad, alpha, mean, score, slope, heads = inputs
    at = k * heads + c
    centered = load(grad, at, mask) - load(mean, i * heads + c, mask)
    factor = leak(load(score, at, mask), slope)
    return (load(alpha, at, mask) * centered * factor,)


def softmax_backward(
    runs: Runs, grad: Tensor, alpha: Tensor, score: Tensor, slope: float
) -> Tensor:
    out, heads = empty(score, *score.shape), score.shape[1]
    mean = per_node(
        runs, _expected, (grad, alpha, heads), [heads], dtype=torch.float32
    )
    inputs = grad, alpha, mean, score, float(slope), heads
    return per_edge(runs, _softmax_backward, inputs, out)


def edge_softmax_backward(
    grad: Tensor,
    needs: Sequence[bool],
    alpha: Tensor,
    graph: Graph,
    *args: Any,
) -> tuple:
    return (softmax_backward(sorted_by(graph, TARGET), grad, alpha, *args),)
