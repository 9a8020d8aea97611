# mypy: allow-untyped-defs
"""Kernels of `ops.messages`: what each op computes at one edge."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_edgefeat.ops.gpu.kernel import (
    empty,
    leak,
    load,
    load_heads,
    relu,
    softplus,
    through_relu,
)
from pyg_edgefeat.ops.gpu.modulation import (  # noqa: F401
    modulated_sum,
    modulated_sum_backward,
)
from pyg_edgefeat.ops.gpu.moments import moments, moments_backward  # noqa: F401
from pyg_edgefeat.ops.gpu.neighbors import added
from pyg_edgefeat.ops.gpu.sweep import per_edge, per_head, per_node
from pyg_edgefeat.ops.gpu.terms import Terms
from pyg_edgefeat.ops.gpu.topology import SOURCE, TARGET, sorted_by
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import common_dtype


@triton.jit
def _relu(inputs, i, j, k, c, mask):
    return (relu(added(inputs, i, j, k, c, mask)),)


@triton.jit
def _relu_backward(inputs, i, j, k, c, mask):
    width, grad = inputs[3:]
    z = added(inputs, i, j, k, c, mask)
    return (through_relu(z, load(grad, i * width + c, mask)),)


def relu_sum(graph: Graph, source: Tensor, *edge: Tensor) -> Tensor:
    rows = Terms(None, source, *edge).rows()
    return per_node(sorted_by(graph, TARGET), _relu, rows, source.shape[1:])


def relu_sum_backward(
    grad: Tensor, needs: Sequence[bool], graph: Graph, *args: Tensor
) -> tuple:
    terms = Terms(None, *args)
    inputs = *terms.rows(), grad
    return terms.backward((False, *needs), graph, _relu_backward, inputs)[1:]


@triton.jit
def _rectified(inputs, i, j, k, c, mask):
    z = added(inputs, i, j, k, c, mask)
    return (z * leak(z, inputs[4]),)


@triton.jit
def _rectified_backward(inputs, i, j, k, c, mask):
    width, slope, grad = inputs[3:]
    factor = leak(added(inputs, i, j, k, c, mask), slope)
    return (factor * load(grad, k * width + c, mask),)


def _with_bias(*args: Any) -> Terms:
    target, source, edge, weight, bias = args
    return Terms(
        target, source if bias is None else source + bias, edge, weight
    )


def rectified_add(graph: Graph, *args: Any) -> Tensor:
    rows = _with_bias(*args[:5]).rows()
    out = rows[2].to(common_dtype(args))  # It overwrites the edge term.
    inputs = *rows, float(args[5])
    return per_edge(sorted_by(graph, TARGET), _rectified, inputs, out)


def rectified_add_backward(
    grad: Tensor, needs: Sequence[bool], graph: Graph, *args: Any
) -> tuple:
    needs, slope = (needs[0], needs[1] or needs[4], *needs[2:]), float(args[5])
    if slope == 1:
        grads = Terms(*args[:4]).spread(needs, graph, grad)
    else:
        terms = _with_bias(*args[:5])
        inputs = *terms.rows(), slope, grad
        grads = terms.backward(needs, graph, _rectified_backward, inputs)
    return *grads, needs[4] and grads[1].sum(dim=0)


@triton.jit
def _gate_and_core(inputs, i, j, k, c, mask):
    gate = tl.sigmoid(added(inputs, i, j, k, c, mask))
    return gate, added(inputs, i, j, k, inputs[3] // 2 + c, mask)


@triton.jit
def _gated_softplus(inputs, i, j, k, c, mask):
    gate, core = _gate_and_core(inputs, i, j, k, c, mask)
    return (gate * softplus(core),)


@triton.jit
def _gated_softplus_backward(inputs, i, j, k, c, mask):
    gate, core = _gate_and_core(inputs, i, j, k, c, mask)
    width, grad = inputs[3:]
    gated = load(grad, i * (width // 2) + c, mask) * gate
    return gated * (1 - gate) * softplus(core), gated * tl.sigmoid(core)


def gated_softplus_sum(graph: Graph, *args: Tensor) -> Tensor:
    runs, rows = sorted_by(graph, TARGET), Terms(*args).rows()
    return per_node(runs, _gated_softplus, rows, args[0].shape[2:])


def gated_softplus_sum_backward(
    grad: Tensor, needs: Sequence[bool], graph: Graph, *args: Tensor
) -> tuple:
    terms = Terms(*args)
    inputs = *terms.rows(), grad
    return terms.backward(needs, graph, _gated_softplus_backward, inputs, 2)


@triton.jit
def _gated(inputs, i, j, k, c, mask):
    source, edge, width = inputs
    gate = tl.sigmoid(load(edge, k * width + c, mask))
    return gate * load(source, j * width + c, mask), gate


@triton.jit
def _gated_to_edge(inputs, i, j, k, c, mask):
    source, edge, width, grad = inputs
    gate = tl.sigmoid(load(edge, k * width + c, mask))
    x = load(source, j * width + c, mask)
    d_gate = load(grad, 2 * i * width + c, mask) * x
    d_gate += load(grad, (2 * i + 1) * width + c, mask)
    return (d_gate * gate * (1 - gate),)


@triton.jit
def _gated_to_source(inputs, j, i, k, c, mask):
    _, edge, width, grad = inputs
    gate = tl.sigmoid(load(edge, k * width + c, mask))
    return (gate * load(grad, 2 * i * width + c, mask),)


def gated_sum(graph: Graph, source: Tensor, edge: Tensor) -> Tensor:
    runs, width = sorted_by(graph, TARGET), edge.shape[1]
    return per_node(runs, _gated, (source, edge, width), [2, width], 2)


def gated_sum_backward(
    grad: Tensor,
    needs: Sequence[bool],
    graph: Graph,
    source: Tensor,
    edge: Tensor,
) -> tuple:
    ins, outs = sorted_by(graph, TARGET), sorted_by(graph, SOURCE)
    width = edge.shape[1]
    inputs = source, edge, width, grad
    return (
        needs[0] and per_node(outs, _gated_to_source, inputs, [width]),
        needs[1]
        and per_edge(ins, _gated_to_edge, inputs, empty(edge, *edge.shape)),
    )


@triton.jit
def _score(inputs, i, j, k, c, mask):
    att, slope = inputs[4:]
    z = added(inputs, i, j, k, c, mask)
    return (
        load(att, tl.broadcast_to(c, mask.shape), mask) * z * leak(z, slope),
    )


@triton.jit
def _score_backward(inputs, i, j, k, c, mask):
    att, slope, grad = inputs[4:7]
    d_score = load_heads(grad, k, c, inputs[7], inputs[8])
    factor = leak(added(inputs, i, j, k, c, mask), slope)
    return (
        d_score * factor * load(att, tl.broadcast_to(c, mask.shape), mask),
    )


@triton.jit
def _score_to_att(inputs, i, j, k, c, mask):
    slope, grad = inputs[5:7]
    d_score = load_heads(grad, k, c, inputs[7], inputs[8])
    z = added(inputs, i, j, k, c, mask)
    return (d_score * z * leak(z, slope),)


def additive_score(graph: Graph, *args: Any) -> Tensor:
    terms, att, slope = Terms(*args[:4]), *args[4:]
    inputs = *terms.rows(), att, float(slope)
    return per_head(sorted_by(graph, TARGET), _score, inputs, *att.shape)


def additive_score_backward(
    grad: Tensor, needs: Sequence[bool], graph: Graph, *args: Any
) -> tuple:
    terms, att, slope = Terms(*args[:4]), *args[4:]
    inputs = *terms.rows(), att, float(slope), grad, *att.shape
    runs = sorted_by(graph, TARGET)
    d_att = needs[4] and per_node(
        runs, _score_to_att, inputs, att.shape, dtype=torch.float32
    ).sum(dim=0)
    return *terms.backward(needs, graph, _score_backward, inputs), d_att
